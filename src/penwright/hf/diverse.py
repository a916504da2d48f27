"""`num_beam_groups`: penwright's diverse beam search, with transformers' processors and criteria between its steps.

transformers 4.55.4 kept a row for every beam to the end, and its results depend on those rows in ways that penwright's
own do not. They are kept here too, as a [prompts, groups, beams, tokens] tensor.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from penwright.decoding.strategies import Diverse
from penwright.decoding.strategies.beam import Group, best_results
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats
from penwright.errors import OptionError
from penwright.hf.lockstep import Lockstep, Pause, plant
from penwright.hf.request import Request

_SPARE_BEAM = -1e9
"""The score at which a group's beams but the first begin. They count only where few tokens are allowed."""


class _WatchedTree(Tree):
    latest_logits: Floats
    grown: list[Hypothesis]
    """The beams that a group's step made, which the group forgets if that step was its last."""

    async def raw_logits(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        self.latest_logits = await super().raw_logits(hypotheses)
        return self.latest_logits

    def child(self, parent: Hypothesis, token: int | np.integer) -> Hypothesis:
        if not (child := super().child(parent, token)).stop_reason:
            self.grown.append(child)
        return child


class _PausingDiverse(Diverse):
    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        """Pauses before each step to show the groups, and before each group's turn to have its scores processed."""

        async def show_groups(*groups: Group) -> None:
            await Pause(groups)

        async def show_scores(hypotheses: Sequence[Hypothesis], log_probs: Floats) -> None:
            await Pause(log_probs)

        return await self._search(tree, show_scores, show_groups)


def diverse_search(request: Request) -> Any:
    strategy = _strategy(request.config)
    trees = plant(request, _WatchedTree, request.ends)
    with contextlib.closing(Lockstep(strategy.search(tree, []) for tree in trees)) as searches:
        beams = _Beams(request, strategy, trees, searches)
        while beams.step():
            pass
    return beams.result()


def _strategy(config: Any) -> Diverse:
    size = config.num_beams // config.num_beam_groups
    conflicts = {
        "do_sample=True. Pass do_sample=False": config.do_sample,
        "diversity_penalty=0, which makes every group the same. Try 1.0": not config.diversity_penalty,
        "early_stopping='never'. Use True or False": config.early_stopping == "never" and config.length_penalty > 0,
        "guidance_scale, which follows a single text. Leave it out": config.guidance_scale not in (None, 1),
        "encoder_repetition_penalty, which transformers 4 gave to the wrong beams. Leave it out": size > 1
        and config.encoder_repetition_penalty not in (None, 1),
    }
    for conflict, applies in conflicts.items():
        if applies:
            raise OptionError(f"num_beam_groups={config.num_beam_groups} does not work with {conflict}.")
    if config.num_beams % config.num_beam_groups:
        raise OptionError(
            f"num_beams={config.num_beams} must be a multiple of num_beam_groups={config.num_beam_groups}."
        )
    return _PausingDiverse(
        width=config.num_beams,
        groups=config.num_beam_groups,
        penalty=config.diversity_penalty,
        length_penalty=config.length_penalty,
        early_stopping=config.early_stopping is True,
    )


class _Beams:
    def __init__(self, request: Request, strategy: Diverse, trees: list[_WatchedTree], searches: Lockstep) -> None:
        self._request, self._strategy, self._trees, self._searches = request, strategy, trees, searches
        self._size = strategy.width // strategy.groups
        self._rows = request.input_ids.unflatten(0, (len(trees), strategy.groups, self._size))
        searches.advance(range(len(trees)))
        self._groups: list[Sequence[Group]] = [searches.shown(prompt) for prompt in range(len(trees))]
        for group in (group for groups in self._groups for group in groups):
            group.live, group.totals = group.live * self._size, [0.0] + [_SPARE_BEAM] * (self._size - 1)
        self._history: list[list[list[list[Hypothesis]]]] = []
        """[steps, prompts, groups, beams]: what was live before each step."""

    def step(self) -> bool:
        """Give every group its turn. Returns whether the search goes on."""
        request, live = self._request, [[group.live for group in groups] for groups in self._groups]
        searching = [prompt for prompt, beams in enumerate(live) if any(beams)]
        for prompt in searching:
            request.require_room(prompt, len(self._history))
        self._history.append(live)
        self._searches.advance(searching)
        vocabulary = self._trees[searching[0]].latest_logits.shape[1]
        logits = None if request.logits is None else self._logits(searching, vocabulary)
        scores, rows = zip(*(self._turn(index, vocabulary) for index in range(self._strategy.groups)), strict=True)
        request.record(logits, None if request.scores is None else torch.stack(scores, dim=1).flatten(0, 2))
        self._rows = torch.stack(rows, dim=1)
        if not any(group.live for groups in self._groups for group in groups):
            return False
        # A criterion ends no single beam: it ends the whole batch, once every row meets one.
        return not request.criteria(self._rows.flatten(0, 2), request.scores).all()

    def result(self) -> Any:
        request, count = self._request, self._request.config.num_return_sequences
        best = [(prompt, *found) for prompt in range(len(self._groups)) for found in self._best(prompt, count)]
        texts = [hypothesis.tokens[: -1 if hypothesis.stop_reason else None] for _, _, hypothesis in best]
        start = request.rows.shape[1]
        width = min(start + max(map(len, texts)) + 1, request.criteria.max_length or request.config.max_length)
        sequences = request.rows.new_full((len(best), width), request.pad or 0)
        indices = torch.full_like(sequences, -1)
        for row, ((prompt, group, hypothesis), text) in enumerate(zip(best, texts, strict=True)):
            # However a text ended, it gets the first of the end tokens if there is room.
            tokens = [*request.rows[prompt].tolist(), *text, *request.ends[:1]][:width]
            sequences[row, : len(tokens)] = sequences.new_tensor(tokens)
            if request.scores is not None:
                indices[row, : len(hypothesis.tokens)] = indices.new_tensor(self._ancestry(prompt, group, hypothesis))
        if request.scores is None:
            return request.result(sequences)
        scores = sequences.new_tensor([hypothesis.score for _, _, hypothesis in best], dtype=torch.float32)
        return request.result(sequences, sequences_scores=scores, beam_indices=indices)

    def _turn(self, index: int, vocabulary: int) -> tuple[Tensor, Tensor]:
        """Advance one group of every prompt. Returns its processed scores and its new rows, by prompt and beam."""
        request, rows, live = self._request, self._rows[:, index], self._history[-1]
        members = [prompt for prompt, beams in enumerate(live) if beams[index]]
        scores = rows.new_zeros((*rows.shape[:2], vocabulary), dtype=torch.float32)
        for prompt in members:
            log_probs = self._searches.shown(prompt)
            if (over := sum(not beams for beams in live[prompt][:index])) and request.pad in range(vocabulary):
                # The padding of a group that is over counted as tokens that it took.
                log_probs[:, request.pad] -= np.float32(self._strategy.penalty * over * self._size)
            scores[prompt, : len(log_probs)] = torch.from_numpy(log_probs)
            self._trees[prompt].grown = []
        scores = request.processors(rows.flatten(0, 1), scores.flatten(0, 1)).unflatten(0, rows.shape[:2])
        for prompt in members:
            log_probs = self._searches.shown(prompt)
            log_probs[:] = scores[prompt, : len(log_probs)].float().cpu().numpy()
        self._searches.advance(members)
        # A group that is over had copies of the batch's first row, and padding after them.
        grown = torch.cat([rows[0, 0], rows.new_tensor([request.pad or 0])]).repeat(*rows.shape[:2], 1)
        for prompt in members:
            if beams := [beam.tokens for beam in self._trees[prompt].grown]:
                starts = request.rows[prompt].expand(len(beams), -1)
                grown[prompt, : len(beams)] = torch.cat([starts, rows.new_tensor(beams)], dim=1)
        return scores, grown

    def _logits(self, searching: Sequence[int], vocabulary: int) -> Tensor:
        logits = np.zeros((*self._rows.shape[:3], vocabulary), np.float32)
        for prompt in searching:
            in_use = np.arange(self._size) < np.array([[len(beams)] for beams in self._history[-1][prompt]])
            logits[prompt, in_use] = self._trees[prompt].latest_logits
        return torch.from_numpy(logits).flatten(0, 2).to(self._rows.device)

    def _best(self, prompt: int, count: int) -> list[tuple[int, Hypothesis]]:
        """A prompt's results, each with the number of its group. Beams that are still live compete as they stand."""
        scale, found = len(self._history) ** self._strategy.length_penalty, list[tuple[int, Hypothesis]]()
        for index, group in enumerate(self._groups[prompt]):
            live = zip(group.live, group.totals, strict=False)
            rivals = group.finished + [dataclasses.replace(beam, score=total / scale) for beam, total in live]
            found += [(index, hypothesis) for hypothesis in best_results(rivals, min(self._size, len(rivals)))]
        groups = {id(hypothesis): index for index, hypothesis in found}
        return [(groups[id(best)], best) for best in best_results([hypothesis for _, hypothesis in found], count)]

    def _ancestry(self, prompt: int, group: int, hypothesis: Hypothesis) -> list[int]:
        """For each token, the row of that step's scores from which it was taken."""
        first = prompt * self._strategy.width + group * self._size
        return [
            first + [beam.tokens for beam in live[prompt][group]].index(hypothesis.tokens[:step])
            for step, live in enumerate(self._history[: len(hypothesis.tokens)])
        ]
