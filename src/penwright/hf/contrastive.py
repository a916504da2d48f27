"""`penalty_alpha`: penwright's contrastive search, with transformers' processors and criteria between its steps."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from penwright.decoding.strategies import Contrastive
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats
from penwright.hf.lockstep import Lockstep, Pause, plant
from penwright.hf.request import Request


class _PausingTree(Tree):
    async def logits(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """Pauses to show the text so far, and again to have its logits processed in place."""
        await Pause(hypotheses[0])
        logits = await self.raw_logits(hypotheses)
        await Pause(logits[0])
        if not np.isfinite(logits.max()):
            raise self.dead_end(hypotheses[0])
        return logits


def contrastive_search(request: Request) -> Any:
    strategy = Contrastive(k=request.config.top_k, alpha=request.config.penalty_alpha)
    trees, streamer = plant(request, _PausingTree), request.given.get("streamer")
    sequences, device = request.rows, request.rows.device
    unfinished = torch.ones(len(trees), dtype=torch.bool, device=device)
    # With no end token there is nothing to pad with, so every text goes on until the last has met a criterion.
    pads = any(hasattr(criterion, "eos_token_id") for criterion in request.criteria) and request.pad is not None
    live = list(range(len(trees)))
    with contextlib.closing(Lockstep(strategy.search(tree, []) for tree in trees)) as searches:
        searches.advance(live)
        while unfinished.any():
            for prompt in live:
                request.require_room(prompt, sequences.shape[1] - request.rows.shape[1] + 1)
            searches.advance(live)
            logits = torch.zeros(len(trees), len(searches.shown(live[0])), dtype=torch.float32, device=device)
            logits[live] = torch.from_numpy(np.stack([searches.shown(prompt) for prompt in live])).to(device)
            scores = request.processors(sequences, logits)
            request.record(logits, scores)
            for prompt, row in zip(live, scores[live].float().cpu().numpy(), strict=True):
                searches.shown(prompt)[:] = row
            searches.advance(live)
            tokens = sequences.new_full((len(trees),), request.pad or 0)
            tokens[live] = sequences.new_tensor([searches.shown(prompt).tokens[-1] for prompt in live])
            sequences = torch.cat([sequences, tokens[:, None]], dim=1)
            if streamer is not None:
                streamer.put(tokens.cpu())
            unfinished &= ~request.criteria(sequences, request.scores)
            if pads:
                live = unfinished.nonzero().flatten().tolist()
    if streamer is not None:
        streamer.end()
    return request.result(sequences)
