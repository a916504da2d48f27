"""From a prompt and its controls to canvases, whose lengths are settled before denoising."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penwright.diffusion.canvas import NOTHING_FITS, Canvas, Request
from penwright.diffusion.lengths import Lengths
from penwright.diffusion.vocabulary import UNSPACED_CHARACTER, Vocabulary
from penwright.diffusion.words import Kind, best_kinds
from penwright.engine.frontier import Integers
from penwright.errors import InputError
from penwright.options import GAP
from penwright.prompts import checked_text


class Demands(NamedTuple):
    """What controls need of a whole text."""

    fewest: int = 0
    exactly: int | None = None
    """Tokens."""
    phrases: tuple[str, ...] = ()


_NO_DEMANDS = Demands()


class Planner:
    def __init__(self, vocabulary: Vocabulary, lengths: Lengths) -> None:
        self._vocabulary, self._lengths = vocabulary, lengths

    def request(
        self,
        prompt: str,
        length: int | None,
        fewest: int = 0,
        most: int | None = None,
        demands: Demands = _NO_DEMANDS,
    ) -> Request:
        """`length` counts the words of the result's text, and the next two the tokens that are written."""
        longest, least = self._lengths.longest, self._vocabulary.least_per_word
        infills = bool(GAP.search(checked_text(prompt, longest)))
        parts = GAP.split(prompt) if infills else [prompt, ""]
        tokens = [self._tokens(part, is_first=not index) for index, part in enumerate(parts)]
        marks = [_mark(part if part and infills else " ") for part in parts[:-1]]
        gaps, given = len(parts) - 1, sum(map(len, tokens))
        phrases = [*map(self._phrase, demands.phrases)]
        phrase_words, words = sum(len(phrase.split()) for phrase in demands.phrases), length
        if phrases and Kind.GAP_AFTER_SPACE not in marks:
            raise InputError("A phrase needs a gap with a space before it.")
        least_words = gaps + max(0, phrase_words - 1)
        if length is not None:
            kept = len("x".join(parts).split()) - gaps if infills else 0
            if (words := length - kept) < least_words:
                what = "its phrases" if phrases else "a word in each gap"
                raise InputError(f"With {what} the text has {kept + least_words} words, more than length={length}.")
        filling = least * ((words or least_words) - phrase_words) + sum(map(len, phrases))
        needed = max(fewest, (demands.exactly or demands.fewest) - given, filling - int(self._spared(marks).sum()))
        if given + needed > longest:
            what = "The text" if length is None else f"A text of {length:,} words"
            raise InputError(
                f"{what} needs at least {given + needed:,} tokens, but the model writes at most {longest:,}. "
                "Ask for less, or train it on longer texts."
            )
        if most is not None and needed > most:
            raise InputError(f"The text needs at least {needed:,} new tokens, more than max_new_tokens={most}.")
        if (exactly := demands.exactly) is not None:
            if given + needed > exactly:
                raise InputError(f"The text needs {given + needed} tokens or more, but its controls have {exactly}.")
            most = needed
        if self._vocabulary.pad is not None and fewest and not infills:
            raise InputError("min_new_tokens does not apply to a run that pads its texts. Give a length.")
        most = min(longest - given, most or longest)
        request = Request(parts, tokens, marks, infills, words, needed, most, phrases, phrase_words)
        self._require_possible(self._canvas(request, needed, np.random.default_rng(0)))
        return request

    def canvases(self, request: Request, random: np.random.Generator, tries: int) -> list[Canvas]:
        """One canvas, or up to `tries` that differ in the widths of their gaps or the places of their phrases."""
        if not request.infills:
            total = request.most if self._vocabulary.pad is not None else self._total(request, random)
            # A phrase often opens its text, which chance would seldom try.
            tried = range(tries if request.phrases else 1)
            drawn = (self._canvas(request, total, random, opens=tries > 1 and not number) for number in tried)
            return list({tuple(canvas.pins): canvas for canvas in drawn}.values())
        found = {}
        for share in (np.arange(tries) + random.random()) / tries:
            total = self._total(request, random)
            if request.words is None:
                # A gap is more often a word or two than the rest of a usual text, so the tries crowd at the short end.
                usual = min(request.most, max(total, 4 * request.fewest))
                total = min(usual, math.floor(request.fewest * ((usual + 1) / request.fewest) ** share))
            canvas = self._canvas(request, total, random)
            found[*canvas.widths, *canvas.pins] = canvas
        return list(found.values())

    def _total(self, request: Request, random: np.random.Generator) -> int:
        if request.words is not None:
            if Kind.ATTACHED not in self._vocabulary.present_kinds:
                return request.fewest
            return min(max(self._lengths.for_words(request.words, random), request.fewest), request.most)
        given = sum(map(len, request.tokens))
        return self._lengths.draw(given + request.fewest, given + request.most, random) - given

    def _canvas(self, request: Request, total: int, random: np.random.Generator, *, opens: bool = False) -> Canvas:
        """Whole words are shared out first, so that the gaps can hold as many as were asked for."""
        gaps, least = len(request.parts) - 1, self._vocabulary.least_per_word
        words, widths, pinned = np.ones(gaps, np.int64), -self._spared(request.marks), sum(map(len, request.phrases))
        if pinned:
            host = random.choice(np.flatnonzero(np.array(request.marks) == Kind.GAP_AFTER_SPACE))
            words[host], widths[host] = request.phrase_words, pinned - least * request.phrase_words
        shares = random.dirichlet(np.ones(gaps))
        words += random.multinomial((request.words or words.sum()) - words.sum(), shares)
        widths += least * words
        widths += random.multinomial(total - widths.sum(), shares if request.words is None else words / words.sum())
        pins: list[tuple[int, int]] = []
        if pinned:
            skips = least * np.sort(random.integers((widths[host] - pinned) // least + 1, size=len(request.phrases)))
            if opens or (request.words is not None and words[host] == request.phrase_words):
                skips[0] = 0
            for skip, phrase in zip(skips.tolist(), random.permutation(len(skips)), strict=True):
                pins += enumerate(request.phrases[phrase], int(widths[:host].sum()) + skip + len(pins))
        pad, unused = self._vocabulary.pad, self._lengths.longest - total - sum(map(len, request.tokens))
        return Canvas(request, widths.tolist(), () if pad is None else [pad] * unused, pins)

    def _require_possible(self, canvas: Canvas) -> None:
        if canvas.is_ruled:
            available = np.where(np.isin(np.arange(len(Kind)), self._vocabulary.present_kinds), 0, -np.inf)
            words = None if canvas.words is None else np.array([canvas.words])
            if not best_kinds(canvas.scores(available)[None], words)[1].all():
                raise InputError(NOTHING_FITS)

    def _tokens(self, part: str, *, is_first: bool) -> list[int]:
        if not (text := part.strip()):
            return []
        if is_first or part[0].isspace():
            # In a script without spaces, most characters are known only without one.
            is_bare = UNSPACED_CHARACTER.match(text) and any(self._vocabulary.unknown_parts(f" {text[0]}"))
            text = text if is_bare else f" {text}"
        return self._vocabulary.given(text)

    def _phrase(self, text: str) -> list[int]:
        spelt = self._vocabulary.decode(tokens := self._tokens(text, is_first=True))
        if spelt.casefold().split() != text.casefold().split():
            raise InputError(f"The model would write the phrase {text!r:.40} as {spelt.strip()!r:.40}. Ask for that.")
        return tokens

    def _spared(self, marks: Sequence[Kind]) -> Integers:
        """[gaps]: where a space is a token, a gap that needs none takes one token less."""
        return np.array([(mark != Kind.GAP_AFTER_SPACE) * (self._vocabulary.least_per_word - 1) for mark in marks])


def _mark(before: str) -> Kind:
    if before[-1].isspace():
        return Kind.GAP_AFTER_SPACE
    return Kind.GAP_IN_WORD if before[-1].isalnum() else Kind.GAP_AFTER_SIGN
