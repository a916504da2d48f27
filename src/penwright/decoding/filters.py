"""Filters change the scores of the next token, given the text so far. These are the ones against repetition."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import regex

from penwright.engine.frontier import Floats, Integers

DRY_BREAKERS = frozenset('\n:"*')
_LONGEST_DRY_MATCH = 50
_WORD_ALLOWANCE = 4
_JOINED = regex.compile(r"(?:(?!\p{Han})[\p{L}\p{N}]){2}")


@dataclass(frozen=True)
class History:
    """What a filter knows about one hypothesis."""

    prompt: tuple[int, ...]
    """For an encoder-decoder model, the decoder's start token: the source is not part of the text."""
    generated: tuple[int, ...]
    decode: Callable[[tuple[int, ...]], str]

    @functools.cached_property
    def tokens(self) -> Integers:
        """The prompt, then the generated tokens."""
        return np.array(self.prompt + self.generated, np.int64)

    def continues_word(self, token: int) -> bool:
        """Whether `token` would join a letter or a digit to another. A Chinese character is a word of its own."""
        last = (self.generated or self.prompt)[-1:]
        before = self.decode(last)
        return bool(_JOINED.fullmatch(before[-1:] + self.decode((*last, token))[len(before) :][:1]))


type Filter = Callable[[Floats, History], Floats | None]
"""Changes the scores in place, or returns new ones. Minus infinity bans a token."""


def block_ngrams(
    scores: Floats, history: History, *, size: int, window: int | None, prompt: bool, spare_words: bool
) -> None:
    """Ban the tokens that would repeat an n-gram lying within the last `window` tokens.

    A ban in the middle of a word forces a misspelling, most often of a name. With `spare_words`, such a token is banned
    only in a repeat several times as long, which a loop of letters or digits soon becomes.
    """
    tokens = history.tokens[0 if prompt else len(history.prompt) :][-(window or 0) :]
    longest = size * _WORD_ALLOWANCE if spare_words else size
    followers, lengths = _repeats(tokens, longest - 1)
    banned: Integers | list[int] = tokens if size == 1 else followers[lengths >= size - 1]
    if spare_words:
        banned = [token for token in set(map(int, banned)) if not history.continues_word(token)]
        scores[followers[lengths == longest - 1]] = -np.inf
    scores[banned] = -np.inf


def penalise_repetition(scores: Floats, history: History, *, penalty: float) -> None:
    """Keskar et al. 2019, in the sign-aware form that transformers uses. The prompt counts."""
    seen = scores[history.tokens]
    scores[history.tokens] = np.where(seen < 0, seen * penalty, seen / penalty)


def penalise_counts(scores: Floats, history: History, *, presence: float, frequency: float) -> None:
    """OpenAI's presence and frequency penalties, over the generated tokens."""
    tokens, counts = np.unique(history.tokens[len(history.prompt) :], return_counts=True)
    scores[tokens] -= presence + frequency * counts


def penalise_dry(
    scores: Floats, history: History, *, multiplier: float, base: float, allowed: int, breakers: bool
) -> None:
    """DRY: a token that would extend a repeat of n >= `allowed` tokens loses `multiplier * base ** (n - allowed)`.

    With `breakers`, a repeat does not run across a line break, colon, quote or asterisk, so that the recurring
    frame of a dialogue or a list goes unpunished.
    """

    def breaks(token: int) -> bool:
        return breakers and not DRY_BREAKERS.isdisjoint(history.decode((token,)))

    recent = history.tokens[: -_LONGEST_DRY_MATCH - allowed : -1].tolist()
    longest = next((count for count, token in enumerate(recent) if breaks(token)), len(recent))
    followers, lengths = _repeats(history.tokens, longest)
    order = np.argsort(lengths)
    for token, length in dict(zip(followers[order].tolist(), lengths[order].tolist(), strict=True)).items():
        if length >= allowed and not breaks(token):
            scores[token] -= min(multiplier * base ** (length - allowed), 1e30)


def _repeats(tokens: Integers, longest: int) -> tuple[Integers, Integers]:
    """For each earlier place where the text's ending occurs: the token that followed, and the length that matches."""
    ends = (tokens[:-1] == tokens[-1:]).nonzero()[0] if longest else np.empty(0, np.int64)
    lengths = np.ones(len(ends), np.int64)
    alive = np.arange(len(ends))
    for back in range(1, min(longest, len(tokens))):
        alive = alive[(ends[alive] >= back) & (tokens[ends[alive] - back] == tokens[-1 - back])]
        if not len(alive):
            break
        lengths[alive] += 1
    return tokens[ends + 1], lengths
