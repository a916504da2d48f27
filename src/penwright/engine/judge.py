"""What all judges have in common. A judge is a model that reads finished texts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from penwright.engine.frontier import Floats

type Ids = tuple[int, ...]

_WORTH_COMPILING = 16_384
"""A job that reads this many tokens ends sooner if it waits for the kernels than if it starts without them."""


class Judge(ABC):
    """Nothing is ever padded, so a text's results do not depend on the texts read beside it."""

    def __init__(self, name: str, tokenizer: Any, window: int) -> None:
        self.name, self.tokenizer, self.window = name, tokenizer, window
        special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        self._closing, self._added = special[::-1].index(0), sum(special)

    @abstractmethod
    def warm_up(self) -> None:
        """Wait for the compiled kernels, and change over to them if they fit the model."""

    @abstractmethod
    def features(self, texts: Iterable[Ids]) -> dict[Ids, Floats]:
        """One vector for each text, which must fit the window."""

    def expect(self, texts: Iterable[Ids]) -> None:
        """Warm up if these texts repay it."""
        if sum(map(len, texts)) >= _WORTH_COMPILING:
            self.warm_up()

    def tokenize(self, texts: Iterable[str], *, special: bool = True) -> list[Ids]:
        valid = [text.encode(errors="replace").decode() for text in texts]  # Tokenizers refuse a lone surrogate.
        encoded = self.tokenizer(valid, add_special_tokens=special, verbose=False)["input_ids"] if valid else []
        return list(map(tuple, encoded))

    def is_empty(self, text: Ids) -> bool:
        """Whether it has only the special tokens that the tokenizer adds."""
        return len(text) <= self._added

    def cut(self, text: Ids, limit: int | None = None) -> Ids:
        """Keep what fits the limit and the window: the start, and any special tokens that close a text."""
        limit = max(min(limit or self.window, self.window), self._added + 1)
        return text if len(text) <= limit else text[: limit - self._closing] + text[len(text) - self._closing :]


def by_length(texts: Iterable[Ids]) -> Sequence[Ids]:
    """Each text once, the longest first: like lengths attend together, and a lack of memory shows at once."""
    return sorted(dict.fromkeys(texts), key=len, reverse=True)
