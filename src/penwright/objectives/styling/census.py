"""What the texts of all styles hold: their sentences, their words, and how each word is usually spelt."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from penwright.data.styles import Styled
from penwright.errors import InputError
from penwright.style.fluency import MOST_WORDS
from penwright.style.lexicon import Lexicon
from penwright.style.sentences import sentences_of
from penwright.training.corpus import Example
from penwright.training.framing import Tally

FEWEST_SENTENCES, MOST_STYLES = 20, 64
_MOST_SHARED = 0.9


class Census:
    def __init__(self, items: Iterable[Styled]) -> None:
        styles, numbers = (defaultdict[str, int](itertools.count().__next__) for _ in range(2))
        self.texts: list[str] = []
        self.styles_of_texts: list[int] = []
        self._sentences: list[tuple[int, ...]] = []
        inside = Counter[tuple[str, str]]()
        for name, text in items:
            self.texts.append(text)
            self.styles_of_texts.append(styles[name])
            if len(styles) > MOST_STYLES:
                raise InputError(f"There are over {MOST_STYLES} styles. Is --labels the right column?")
            for sentence in sentences_of(text):
                self._sentences.append((styles[name], *map(numbers.__getitem__, sentence.words)))
                inside.update(zip(sentence.words[1:], sentence.typed[1:], strict=True))
        if len(numbers) > MOST_WORDS:
            raise InputError(f"The texts have over {MOST_WORDS:,} different words. Give fewer.")
        self.names, self._words = [*styles], [*numbers]
        usual = {word: form for (word, form), _ in reversed(inside.most_common()) if form.lower() == word}
        self._counts = np.bincount([word for sentence in self._sentences for word in sentence[1:]], minlength=1)
        self._ranks = (order := np.argsort(-self._counts, kind="stable")).argsort()
        self._check()
        self.forms = [usual.get(self._words[word], self._words[word]) for word in order]
        """The commonest first."""

    def examples(self) -> Iterator[Example]:
        ranks = self._ranks.tolist()
        return (
            Example(np.array([style, *map(ranks.__getitem__, words)], np.int64)) for style, *words in self._sentences
        )

    def plain_sentences(self) -> Iterator[str]:
        return (" ".join(map(self._words.__getitem__, sentence[1:])) for sentence in self._sentences)

    def note(self, tally: Tally, identity: str, pretrained: Lexicon | None) -> None:
        tally.documents, tally.tokens = len(self.texts), int(self._counts.sum())
        tally.digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        if pretrained:
            tally.unknown = int(self._counts[[*map(pretrained.is_unknown, self._words)]].sum())

    def _check(self) -> None:
        if len(self.names) < 2:
            raise InputError(f"There must be at least two styles, and the texts have {len(self.names)}.")
        piles: list[set[tuple[int, ...]]] = [set() for _ in self.names]
        for sentence in self._sentences:
            piles[sentence[0]].add(sentence[1:])
        for name, pile in zip(self.names, piles, strict=True):
            if len(pile) < FEWEST_SENTENCES:
                raise InputError(
                    f"The style {name!r} has {len(pile)} different sentences. It takes at least {FEWEST_SENTENCES}, "
                    "and thousands to write well."
                )
        for (one, ours), (other, theirs) in itertools.combinations(zip(self.names, piles, strict=True), 2):
            if len(ours & theirs) > _MOST_SHARED * min(len(ours), len(theirs)):
                raise InputError(f"The styles {one!r} and {other!r} have the same sentences. Check their files.")
