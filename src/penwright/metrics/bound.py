"""A diffusion model's variational bound on the negative log-likelihood of texts."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, ClassVar, Literal, Protocol, runtime_checkable

import numpy as np
from pydantic import BeforeValidator, Field

from penwright.diffusion.system import Diffusion
from penwright.diffusion.vocabulary import Vocabulary, spaced
from penwright.engine.checkpoint import Checkpoint, resolve_device
from penwright.errors import OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Estimate, SummedEstimate, ratio
from penwright.metrics.metric import Metric, UndefinedScoreError, expanded
from penwright.records import Score

_ENOUGH_TEXTS = 30
"""With fewer, the interval resamples the windows of the texts."""
_SPELLING_BITS = math.log2(0x110000) + 1
"""For a character of an unknown token: which it is, and whether it is the last."""


@runtime_checkable
class Loaded(Protocol):
    """What `penwright.load` returns for a diffusion run."""

    name: str
    diffusion: Diffusion


@dataclass(frozen=True)
class BoundScore(Score):
    standard_error: float | None
    """From the choice of texts and from the random corruptions together."""


class _BoundEstimate(SummedEstimate):
    @property
    def score(self) -> Score:
        plain = super().score
        if plain.low is None:
            return BoundScore(**asdict(plain), standard_error=None)
        error = float(np.nanstd(self.replicates, ddof=1))
        return BoundScore(plain.value, plain.low, plain.high, f"{plain.signature}|se={error:.2g}", error)

    def p_value(self, other: _BoundEstimate) -> float:
        """Two long texts need not have the same windows, which swapping would need."""
        return Estimate.p_value(self, other)


class Bound(Metric):
    """In bits. The true figure is lower, by an amount that is not known."""

    name: ClassVar[str] = "bound"
    bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)

    model: Annotated[str | Loaded, BeforeValidator(expanded)]
    """A run of d3pm."""
    per: Literal["character", "token"] = "character"
    steps: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """The bound of a sampler with this many steps. By default, those of training."""
    draws: Annotated[int, Field(ge=1, le=10_000)] = 8
    """Corruptions of each text."""

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return {"value": f"upper bound in bits per {self.per}"}

    def estimate(self, corpus: Corpus) -> Estimate:
        diffusion = corpus.jointly(_open, self.model) if isinstance(self.model, str) else self.model.diffusion
        if not diffusion.process.has_bound or diffusion.blueprint.encoder:
            raise OptionError(
                "bound needs a run of d3pm on plain text. The other processes have no likelihood to bound."
            )
        vocabulary, texts = diffusion.vocabulary, [spaced(text) for text in corpus.outputs if text.strip()]
        encoded = vocabulary.encode(texts)
        cut = [list(vocabulary.windows(tokens, diffusion.lengths.longest)) for tokens in encoded]
        if not (windows := list(itertools.chain(*cut))):
            raise UndefinedScoreError("bound has no value: the texts are empty.")
        # A text's draws must not depend on its place, nor its copies all share theirs.
        copies: dict[bytes, int] = {}
        seeds = (hashlib.sha256(window.tobytes()).digest() for window in windows)
        randoms = [np.random.default_rng([int.from_bytes(seed), _count(copies, seed)]) for seed in seeds]
        bits = diffusion.bounds(windows, randoms, self.draws, self.steps) / math.log(2)

        owners = np.repeat(np.arange(len(texts)), [len(own) for own in cut])
        tokens = np.array([len(window) for window in windows], float)
        shares = tokens / np.bincount(owners, tokens)[owners]
        lacking = np.array([_unknown_characters(vocabulary, *pair) for pair in zip(texts, encoded, strict=True)])
        # What a tokenizer drops is not predicted, so it must not count as if it were.
        spelt = [vocabulary.decode(own.tolist()).strip() for own in encoded]
        lengths = np.minimum([len(text) - 1 for text in texts], lacking + [len(text) for text in spelt])
        changed = sum(not lack and own != text[1:] for lack, own, text in zip(lacking, spelt, texts, strict=True))
        characters = lengths[owners] * shares
        statistics = np.column_stack(
            [bits + _SPELLING_BITS * lacking[owners] * shares, characters if self.per == "character" else tokens]
        )
        if len(texts) >= _ENOUGH_TEXTS:
            statistics = np.column_stack([np.bincount(owners, column) for column in statistics.T])
        notes = {"tokens": int(tokens.sum()), "windows": len(windows), "unknown_characters": int(lacking.sum())}
        notes["scored_as_the_tokenizer_changed_them"] = changed
        return _BoundEstimate.of(
            statistics,
            ratio,
            bounds=self.bounds,
            signature=self.signature(corpus),
            notes="|".join(filter(None, [*(f"{key}={n}" for key, n in notes.items() if n), self.footnote(corpus)])),
        )


def _count(seen: dict[bytes, int], key: bytes) -> int:
    seen[key] = seen.get(key, 0) + 1
    return seen[key]


def _unknown_characters(vocabulary: Vocabulary, text: str, tokens: np.ndarray) -> int:
    return sum(map(len, vocabulary.unknown_parts(text))) if vocabulary.unknown[tokens].any() else 0


def _open(corpora: Sequence[Corpus], name: str) -> list[Diffusion]:
    return [Diffusion.open(Checkpoint(name), resolve_device("auto"))] * len(corpora)
