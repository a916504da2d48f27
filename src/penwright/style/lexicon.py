"""The words of a run's training texts, and the generator's tokens for any word."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from penwright.style.english import is_english
from penwright.style.sentences import is_fixed
from penwright.style.surface import Spelling

GAPS = tuple(f"<extra_id_{number}>" for number in range(8))
"""As T5 names them, which has learnt to fill them."""
_MOST_TOKENS = 8
"""Of a word. A longer one is read by its start, and never written."""
_REMEMBERED, _COMMON = 1 << 16, 500


def style_mark(style: int) -> str:
    return f"<style_{style}>"


class Lexicon:
    def __init__(self, forms: Sequence[str], tokenizer: Any) -> None:
        """`forms` are the words as they are usually spelt inside a sentence, the commonest first."""
        self.forms = {form.lower(): form for form in forms}
        self.words, self._tokenizer = [*self.forms], tokenizer
        self.is_english = is_english(self.forms)
        self.spelling = Spelling(self.forms | ({"i": "I"} if self.is_english else {}), {*self.words[:_COMMON]})
        self._unknown: int = tokenizer.unk_token_id
        self._marks = functools.cache(tokenizer.convert_tokens_to_ids)
        self.numbers = {word: number for number, word in enumerate(self.words)}
        self._known = dict(zip(self.words, self._encode(self.words), strict=True))
        self._others = functools.lru_cache(_REMEMBERED)(lambda word: self._encode([word])[0])
        self.gaps: list[int] = tokenizer.convert_tokens_to_ids([*GAPS])

    def mark(self, style: int) -> int:
        return int(self._marks(style_mark(style)))

    def tokens(self, word: str) -> tuple[int, ...]:
        return self._known.get(word) or self._others(word)

    def is_unknown(self, word: str) -> bool:
        return self._unknown in self.tokens(word)

    def spell(self, words: Iterable[str]) -> list[int]:
        return [token for word in words for token in self.tokens(word)]

    def read(self, tokens: Sequence[int], given: Iterable[str] = ()) -> list[str | None]:
        """The words that tokens spell. None is for one that may not be written, unless it is among the `given`."""
        own = {self.tokens(word): word for word in given}
        firsts = {spelt[0] for spelt in own}
        starts = [place for place, token in enumerate(tokens) if not place or token in self._firsts or token in firsts]
        spellings = (tuple(tokens[start:end]) for start, end in itertools.pairwise([*starts, len(tokens)]))
        return [own.get(spelt) or self._writable.get(spelt) for spelt in spellings]

    @functools.cached_property
    def _writable(self) -> Mapping[tuple[int, ...], str]:
        return {
            spelt: word
            for word, spelt in reversed(self._known.items())
            if not (is_fixed(word) or len(spelt) == _MOST_TOKENS or self.is_unknown(word))
        }

    @functools.cached_property
    def _firsts(self) -> set[int]:
        return {spelt[0] for spelt in self._known.values()}

    def _encode(self, words: Sequence[str]) -> list[tuple[int, ...]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        found = self._tokenizer([f" {word[:256]}" for word in words], verbose=False, **options)["input_ids"]
        return [tuple(tokens[:_MOST_TOKENS]) or (self._unknown,) for tokens in found]
