"""One system's texts, and the work that its metrics share."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any, cast

from penwright.errors import InputError
from penwright.metrics.splitters import Splitter
from penwright.records import Asked, Prompt

type Tokens = Sequence[int]
type Split = Callable[[str], list[str]]


@dataclass(frozen=True)
class Corpus:
    """Every sequence has one entry per example, which is empty or None where the example lacks it."""

    outputs: Sequence[str]
    references: Sequence[Sequence[str]]
    sources: Sequence[Prompt | None]
    splitter: Splitter
    verbatim: bool = False
    """A model has just written the outputs, so none has lost its leading space."""
    groups: Sequence[int] | None = None
    """Where examples are samples for the same prompt, the number of that prompt. They are resampled together."""
    later: Sequence[Corpus] = field(default=(), repr=False, compare=False)
    """The systems that will be measured after this one, on the same examples."""
    asked: Sequence[Asked] = ()
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.outputs)

    def shared[*Arguments, Result](
        self, work: Callable[[Corpus, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """`work(corpus, *arguments)`, done once however many metrics ask for it. The arguments must be hashable."""
        if (work, arguments) not in self._results:
            self._results[work, arguments] = work(self, *arguments)
        return cast(Result, self._results[work, arguments])

    def jointly[*Arguments, Result](
        self, work: Callable[[Sequence[Corpus], *Arguments], Sequence[Result]], *arguments: *Arguments
    ) -> Result:
        """Like `shared`, for work that gives each of several systems a result, reading their references once."""
        if (work, arguments) not in self._results:
            corpora = [self, *self.later]
            for corpus, result in zip(corpora, work(corpora, *arguments), strict=True):
                corpus._results[work, arguments] = result
        return cast(Result, self._results[work, arguments])

    def source_texts(self) -> list[str]:
        """Of a chat, the last turn."""
        turns: list[Any] = [source if isinstance(source, str) or not source else source[-1] for source in self.sources]
        texts: list[Any] = [turn.get("content") if isinstance(turn, Mapping) else turn for turn in turns]
        if not all(isinstance(text, str) for text in texts):
            raise InputError("Each output needs the text that it was made from. Give those as sources.")
        return texts

    def output_tokens(self, split: Split) -> list[Tokens]:
        return list(map(self.shared(_encoder, split), self.outputs))

    def reference_tokens(self, split: Split) -> list[list[Tokens]]:
        encode = self.shared(_encoder, split)
        return [list(map(encode, references)) for references in self.references]


def _encoder(_: Corpus, split: Split) -> Callable[[str], Tokens]:
    """Splits each text once, and keeps four bytes for each token."""
    vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
    return cache(lambda text: array("I", [*map(vocabulary.__getitem__, split(text))]))
