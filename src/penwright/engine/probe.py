"""Checks a frontier on a tiny tree of hypotheses against the model's plain forward pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from penwright.engine.eager import to_floats
from penwright.engine.frontier import Floats, Frontier, Growth, UnsupportedError
from penwright.engine.inference import inference

_PROMPT = (5, 9, 7)
_NEIGHBOUR = (8, 6)
_PATHS = ((11, 4), (10, 12))


@dataclass(frozen=True)
class Probe:
    """The final states and logits at the ends of the two paths."""

    states: Floats
    logits: Floats
    vocabulary: int

    @classmethod
    @inference()
    def take(cls, model: Any, start_token: int | None, vocabulary: int) -> Probe:
        def batch(rows: list[tuple[int, ...]]) -> torch.Tensor:
            return torch.tensor(rows, device=model.device) % vocabulary

        if start_token is None:
            inputs = {"input_ids": batch([_PROMPT + path for path in _PATHS])}
        else:
            targets = batch([(start_token, *path) for path in _PATHS])
            inputs = {"input_ids": batch([_PROMPT, _PROMPT]), "decoder_input_ids": targets}
        mask = torch.ones_like(inputs["input_ids"])
        output = model(**inputs, attention_mask=mask, use_cache=False, output_hidden_states=True, return_dict=True)
        states = (output.hidden_states if start_token is None else output.decoder_hidden_states)[-1]
        return cls(to_floats(states[:, -1]), to_floats(output.logits[:, -1]), vocabulary)

    def check(self, frontier: Frontier, tolerance: float, rounding: float = 0) -> None:
        """Fork, swap the branches and extend them, beside another prompt of another length."""

        def ids(tokens: tuple[int, ...]) -> list[int]:
            return [token % self.vocabulary for token in tokens]

        firsts, seconds = zip(*_PATHS, strict=True)
        neighbour, branches = frontier.start([ids(_NEIGHBOUR), ids(_PROMPT)])
        frontier.extend([Growth(neighbour, [0], ids((3,))), Growth(branches, [0, 0], ids(firsts[::-1]))])
        frontier.extend([Growth(branches, [1, 0], ids(seconds))])
        [logits] = frontier.logits([(branches, [0, 1])])
        require_close(branches.states, self.states, tolerance, rounding)
        require_close(logits, self.logits, tolerance, rounding)


def require_close(found: Floats, expected: Floats, tolerance: float, rounding: float = 0) -> None:
    """Errors are measured against what differs between rows, which a large constant part would otherwise hide.

    An error within the share `rounding` of the values themselves passes in any case.
    """
    if found.shape != expected.shape:
        raise UnsupportedError("its results have another shape than the plain forward pass gives")
    finite = np.isfinite(expected).all(axis=0)
    error = np.abs(found - expected)[:, finite].mean()
    spread, size = np.abs(np.diff(expected[:, finite], axis=0)).mean(), np.abs(expected[:, finite]).mean()
    if not error <= max(tolerance * spread, rounding * size):
        raise UnsupportedError("its results differ from the plain forward pass")
