"""A diffusion run's tokenizer: trained on the user's text or taken from a model, and what each token spells."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from penwright.data.places import LETTER, PLACE, UNSPACED
from penwright.diffusion.words import Kind
from penwright.engine.frontier import Integers, batches
from penwright.errors import InputError

Unit = Literal["characters", "words", "subwords"]

CHARACTERS_AT_ONCE = 1 << 18

_UNKNOWN = "<unk>"
UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
_RUNS = rf" ?[{LETTER}]+| ?[^\s{LETTER}]|\s"
_WORDS = rf" ?(?:{PLACE})|\s"
_STRETCH = re.compile(r".{1,16384}(?= |\Z)|.{16384}", re.DOTALL)
"""A tokenizer needs a hundred times a text's size, so a long one is read in stretches that end before a space."""
_WORD_PIECE_KINDS = {
    Kind.ATTACHED: regex.compile(r"##\S+|[.,!?;:%)\]}。、，！？]"),
    Kind.JOINER: regex.compile(r"['’/-]"),
    Kind.OPENER: regex.compile(r"[(\[{\p{Sc}]"),
    Kind.UNSPACED: regex.compile(r"\p{Han}"),
    Kind.SPACED: regex.compile(r"\S+"),
}


class Vocabulary:
    """Every text is read with a space before it, so that its first word is like any other."""

    def __init__(self, tokenizer: Tokenizer, size: int | None = None, *, padded: bool = False) -> None:
        """`size` is for a network that knows more ids than the tokenizer. With `padded`, one more id is for padding."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        # A text that spells a special token is text.
        tokenizer.encode_special_tokens = True
        self.tokenizer, self.size = tokenizer, (size or max(tokenizer.get_vocab().values()) + 1) + padded
        self.pad = self.size - 1 if padded else None
        self._special = [index for index, token in tokenizer.get_added_tokens_decoder().items() if token.special]
        self.is_of_words = isinstance(tokenizer.model, models.WordLevel)
        self._is_word_piece = isinstance(tokenizer.model, models.WordPiece)

    @classmethod
    def learn(cls, texts: Iterable[str], unit: Unit, size: int, fewest: int) -> Self:
        """At most `size` tokens, but for an alphabet that is larger. A subword must occur `fewest` times."""
        options: dict[str, Any] = {"special_tokens": [_UNKNOWN], "show_progress": False}
        trainer: trainers.Trainer
        if unit == "words":
            tokenizer = Tokenizer(models.WordLevel(unk_token=_UNKNOWN))
            trainer = trainers.WordLevelTrainer(vocab_size=size, **options)
        else:
            tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
            trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=fewest, **options)
        tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.Fuse()
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORDS if unit == "words" else _RUNS), "isolated")
        tokenizer.train_from_iterator((stretch for text in texts for stretch in _stretches(text)), trainer)
        return cls(tokenizer)

    def encode(self, texts: Sequence[str]) -> list[Integers]:
        """Whole texts. What the vocabulary lacks becomes a token that is `unknown`."""
        stretches = [_stretches(text) for text in texts]
        found = (
            np.array(encoding.ids, np.int64)
            for some in batches(itertools.chain(*stretches), len, CHARACTERS_AT_ONCE)
            for encoding in self.tokenizer.encode_batch_fast(some, add_special_tokens=False)
        )
        return [np.concatenate(list(itertools.islice(found, len(own)))) for own in stretches]

    def given(self, text: str) -> list[int]:
        """A piece of a text, with any space that it has before it. All but its white space must be known."""
        if any(part.isspace() for part in self.unknown_parts(text)):
            text = re.sub(r"\s+", " ", text)
        if lacking := next(self.unknown_parts(text), None):
            word = next((word for word in text.split() if lacking.strip() in word), lacking)
            part = "" if word == lacking.strip() else f", which lacks {lacking!r}"
            raise InputError(f"{word!r:.60} is outside the model's vocabulary{part}. Reword the text.")
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def unknown_parts(self, text: str) -> Iterator[str]:
        for stretch in _STRETCH.findall(text):
            encoding = self.tokenizer.encode(stretch, add_special_tokens=False)
            spans = itertools.compress(encoding.offsets, self.unknown[encoding.ids])
            yield from (stretch[start:end] for start, end in spans)

    def decode(self, tokens: Sequence[int]) -> str:
        """With the first token's space, if it has one. Padding ends the text."""
        tokens = self.unpadded(tokens)
        # Only a tokenizer that spells characters in bytes has pieces that are no text on their own.
        return self._after_a_word([tokens])[0] if "\ufffd" in (text := "".join(self.spell(tokens))) else text

    def unpadded(self, tokens: Sequence[int]) -> list[int]:
        return list(itertools.takewhile(lambda token: token != self.pad, tokens))

    def spell(self, tokens: Sequence[int]) -> list[str]:
        """Each token's part of the text."""
        pieces = [self._pieces[token] for token in tokens]
        if self._is_word_piece:
            for place, token in enumerate(tokens[:-1], 1):
                if self.kinds[token] in (Kind.JOINER, Kind.OPENER):
                    pieces[place] = pieces[place].lstrip()
        return pieces

    def windows(self, tokens: Integers, limit: int) -> Iterator[Integers]:
        """A text of any length as texts of at most `limit` tokens, cut before a word where one is near."""
        start = 0
        while len(tokens) - start > limit:
            earliest = start + limit // 2 + 1
            cuts = np.flatnonzero(self.starts_word[tokens[earliest : start + limit + 1]])
            end = earliest + int(cuts[-1]) if len(cuts) else start + limit
            yield tokens[start:end]
            start = end
        if len(tokens):
            yield tokens[start:]

    @functools.cached_property
    def unknown(self) -> NDArray[np.bool_]:
        """[size]: the special tokens. In an encoded text that can only be the unknown one, and none is ever written."""
        found = np.ones(self.size, bool)
        found[list(self.tokenizer.get_vocab().values())] = False
        found[self._special] = True
        found[self.size - (self.pad is not None) :] = False
        return found

    @functools.cached_property
    def kinds(self) -> Integers:
        """[size]: each token's `Kind`."""
        if self._is_word_piece:
            kinds = np.array([_word_piece_kind(name) for name in self._names])
        else:
            kinds = np.array([_kind(piece) for piece in self._pieces])
        kinds[self.unknown] = Kind.OTHER
        kinds[self.size - (self.pad is not None) :] = Kind.PAD
        return kinds

    @functools.cached_property
    def present_kinds(self) -> Integers:
        return np.unique(self.kinds[~self.unknown])

    @functools.cached_property
    def least_per_word(self) -> int:
        """Where a space is a token of its own, a word takes two."""
        return 1 if Kind.SPACED in self.present_kinds else 2

    @functools.cached_property
    def starts_word(self) -> NDArray[np.bool_]:
        return np.isin(self.kinds, (Kind.SPACED, Kind.BLANK, Kind.OPENER))

    @functools.cached_property
    def extends_word(self) -> NDArray[np.bool_]:
        """[size]: the tokens that would make the word before them another."""
        return np.array([piece[:1].isalnum() and not UNSPACED_CHARACTER.match(piece) for piece in self._pieces])

    @functools.cached_property
    def _names(self) -> list[str]:
        return [self.tokenizer.id_to_token(token) or "" for token in range(self.size)]

    @functools.cached_property
    def _pieces(self) -> list[str]:
        if not self._is_word_piece:
            return self._after_a_word([[token] for token in range(self.size)])
        # WordPiece forgets the spacing, and its own decoder would put spaces around hyphens and inside brackets.
        return [
            f" {name}" if kind in (Kind.SPACED, Kind.OPENER) else name.removeprefix("##") * (kind != Kind.OTHER)
            for name, kind in zip(self._names, self.kinds.tolist(), strict=True)
        ]

    def _after_a_word(self, texts: list[list[int]]) -> list[str]:
        """A decoder may drop the space that starts a text."""
        word = self.tokenizer.encode("a", add_special_tokens=False).ids
        first, *decoded = self.tokenizer.decode_batch([word, *(word + tokens for tokens in texts)])
        return [text[len(first) :] for text in decoded]


def spaced(text: str) -> str:
    return f" {unicodedata.normalize('NFC', text.strip())}"


def _stretches(text: str) -> list[str]:
    return _STRETCH.findall(spaced(text))


def _kind(piece: str) -> Kind:
    if piece.isspace():
        return Kind.BLANK
    if piece.split() == [piece.removeprefix(" ")]:
        return Kind.SPACED if piece[0] == " " else Kind.ATTACHED
    return Kind.OTHER


def _word_piece_kind(name: str) -> Kind:
    return next((kind for kind, pattern in _WORD_PIECE_KINDS.items() if pattern.fullmatch(name)), Kind.OTHER)
