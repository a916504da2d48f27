"""A canvas: a row of tokens, some given and some open, and the text that it spells once it is filled."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penwright.diffusion.vocabulary import Vocabulary
from penwright.diffusion.words import Kind
from penwright.engine.frontier import Integers

OPEN = -1
HIDDEN = "▒"
NOTHING_FITS = (
    "No tokens of the model's vocabulary make whole words here. Put a space before each gap, or ask for less."
)


class Request(NamedTuple):
    """A gap lies between each part and the next. A prompt to continue has one gap, at its end."""

    parts: Sequence[str]
    tokens: Sequence[Sequence[int]]
    marks: Sequence[Kind]
    """How each gap starts."""
    infills: bool
    words: int | None
    """In all the gaps together."""
    fewest: int
    most: int
    """Tokens in all the gaps together."""
    phrases: Sequence[Sequence[int]] = ()
    """They go in one of the gaps, and count among its tokens and words."""
    phrase_words: int = 0

    @property
    def has_choices(self) -> bool:
        return self.infills or bool(self.phrases)


@dataclass(frozen=True)
class Canvas:
    request: Request
    widths: Sequence[int]
    padding: Sequence[int] = ()
    pins: Sequence[tuple[int, int]] = ()
    """The tokens of phrases, each after its place among the open ones."""

    @property
    def words(self) -> int | None:
        return self.request.words

    @property
    def is_ruled(self) -> bool:
        return self.request.infills or self.words is not None or self.request.parts[0][-1:].isspace()

    @functools.cached_property
    def tokens(self) -> Integers:
        gaps = [*([OPEN] * width for width in self.widths), self.padding]
        return np.array([*itertools.chain(*itertools.chain(*zip(self.request.tokens, gaps, strict=True)))], np.int64)

    @property
    def start(self) -> Integers:
        """What denoising starts from: the tokens, with the phrases in their places."""
        start, open_places = self.tokens.copy(), np.flatnonzero(self.tokens == OPEN)
        for place, token in self.pins:
            start[open_places[place]] = token
        return start

    @functools.cached_property
    def script(self) -> Integers:
        """What the automaton of words reads: for each gap a mark, and `OPEN` for each of its tokens."""
        gaps = zip(self.request.marks, self.widths, strict=True)
        return np.concatenate([[mark, *[OPEN] * width] for mark, width in gaps])

    def scores(self, of_open: np.ndarray) -> np.ndarray:
        """[open tokens, kinds] -> [script, kinds]."""
        scores = np.where(self.script[:, None] == np.arange(len(Kind)), 0, -np.inf)
        scores[self.script == OPEN] = of_open
        if self.request.infills:
            scores[:, Kind.PAD] = -np.inf
        return scores

    def text(self, tokens: Integers, vocabulary: Vocabulary) -> str:
        """The parts are the user's own strings, so they survive a tokenizer that changes case or spacing."""
        fills, parts = [vocabulary.decode(fill) for fill in self._fills(tokens)], self.request.parts
        if self.request.infills:
            return "".join(part + fill.strip() for part, fill in zip(parts, [*fills, ""], strict=True))
        if not parts[0][-1:].strip():
            return fills[0].strip()
        return fills[0].rstrip() if self.words is None else f" {fills[0].strip()}"

    def pieces(self, tokens: Integers, vocabulary: Vocabulary) -> list[str]:
        """For a view of the denoising: each part, and each token of the gap after it."""
        pieces = []
        for part, fill in zip(self.request.parts, self._fills(tokens), strict=False):
            spelt = vocabulary.spell([max(token, 0) for token in fill])
            hidden = HIDDEN if vocabulary.least_per_word > 1 else f" {HIDDEN * 2}"
            first, *rest = (hidden if token == OPEN else piece for token, piece in zip(fill, spelt, strict=True))
            pieces += [part, first if part[-1:].strip() and not self.request.infills else first.lstrip(), *rest]
        return [*pieces, self.request.parts[-1]]

    def _fills(self, tokens: Integers) -> list[list[int]]:
        written = iter(tokens[self.tokens == OPEN].tolist())
        return [list(itertools.islice(written, width)) for width in self.widths]
