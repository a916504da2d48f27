"""The frontier for any architecture: the model's own forward pass and cache, copied for each hypothesis.

Prompts run one at a time. With no padding anywhere, no model's way of numbering positions can go wrong.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from penwright.engine.eager import to_floats
from penwright.engine.frontier import Branches, Floats, Growth
from penwright.engine.inference import inference


@dataclass
class _Cache:
    tokens: Tensor
    source: Any
    """What the encoder returned, if there is one."""
    stock: Any = None
    logits: Tensor | None = None


class CopyingFrontier:
    """With `reuse=False` every step reads the whole text again: right even where a cache cannot be reordered."""

    def __init__(self, model: Any, start_token: int | None = None, *, reuse: bool = True) -> None:
        self._model = model
        self._start_token = start_token
        self._reuse = reuse
        # LongRoPE changes its frequencies once a text outgrows this length, which outdates every cached key.
        rope = getattr(model.config, "rope_parameters", None) or {}
        self._rescaled_after = rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}

    @inference()
    def start(self, prompts: Sequence[Sequence[int]]) -> list[Branches]:
        started = []
        for prompt in prompts:
            cache = _Cache(self._tensor([prompt]), None)
            if self._start_token is not None:
                source = self._model.get_encoder()(cache.tokens, attention_mask=torch.ones_like(cache.tokens))
                cache = _Cache(self._tensor([[self._start_token]]), source)
            states = to_floats(self._forward(cache)[0])
            source_states = None if cache.source is None else to_floats(cache.source[0][0])
            started.append(Branches(states[-1:], states, cache, source_states))
        return started

    @inference()
    def extend(self, growths: Sequence[Growth]) -> None:
        for branches, parents, tokens in growths:
            cache: _Cache = branches.cache
            if cache.tokens.shape[1] == self._rescaled_after:
                cache.stock = None
            if cache.stock is not None and list(parents) != list(range(len(cache.tokens))):
                cache.stock.reorder_cache(self._tensor(parents))
            cache.tokens = torch.cat([cache.tokens[list(parents)], self._tensor(tokens)[:, None]], dim=1)
            branches.states = to_floats(self._forward(cache)[:, -1])

    def logits(self, picks: Sequence[tuple[Branches, Sequence[int]]]) -> list[Floats]:
        return [to_floats(branches.cache.logits[list(rows)]) for branches, rows in picks]

    @inference()
    def logits_along(self, text: Sequence[int]) -> Tensor:
        """[tokens, vocabulary] for a causal model. Here the head cannot be run apart from the rest."""
        logits: Tensor = self._model(input_ids=self._tensor([text]), use_cache=False, return_dict=True).logits[0]
        return logits

    def _forward(self, cache: _Cache) -> Tensor:
        unread = cache.tokens if cache.stock is None else cache.tokens[:, -1:]
        options = self._options | {"use_cache": self._reuse, "output_hidden_states": True, "return_dict": True}
        if cache.stock is not None:
            options["cache"] = cache.stock
        if cache.source is None:
            output = self._model(input_ids=unread, **options)
        else:
            source = type(cache.source)(last_hidden_state=cache.source[0].expand(len(unread), -1, -1))
            output = self._model(decoder_input_ids=unread, encoder_outputs=source, **options)
        cache.stock = output.cache if self._reuse else None
        cache.logits = output.logits[:, -1]
        states: Tensor = (output.hidden_states if cache.source is None else output.decoder_hidden_states)[-1]
        return states

    def _tensor(self, ids: Sequence[int] | Sequence[Sequence[int]]) -> Tensor:
        return torch.tensor(ids, device=self._model.device)
