"""ROUGE (Lin 2004): the mean F-measure of each text against its best reference."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import ClassVar

import numpy as np

from penwright.errors import InputError
from penwright.metrics.corpus import Corpus, Tokens
from penwright.metrics.estimates import Floats
from penwright.metrics.metric import SummedMetric, averaged
from penwright.metrics.ngrams import Order, ngrams, overlap, overlap_matrix

_MOST_WORDS, _MOST_LINES = 50_000, 1000
"""Of one text, since the cost of a common subsequence is the product of two lengths."""


class _Rouge(SummedMetric):
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)
    needs_references: ClassVar[bool] = True


class RougeN(_Rouge):
    """Matches are n-grams."""

    name: ClassVar[str] = "rouge-n"

    n: Order

    def statistics(self, corpus: Corpus) -> Floats:
        def compare(output: Tokens, reference: Tokens) -> float:
            ours, theirs = Counter(ngrams(output, self.n)), Counter(ngrams(reference, self.n))
            return _f_measure(overlap(ours, theirs), ours.total(), theirs.total())

        split = corpus.splitter.terms
        return _best(compare, corpus.output_tokens(split), corpus.reference_tokens(split))

    def pairwise(self, corpus: Corpus) -> Floats:
        texts = corpus.output_tokens(corpus.splitter.terms)
        matches = overlap_matrix([Counter(ngrams(text, self.n)) for text in texts])
        sizes = matches.diagonal()
        return np.asarray(np.vectorize(_f_measure)(matches, sizes[:, None], sizes))


class RougeL(_Rouge):
    """Matches are the longest common subsequence."""

    name: ClassVar[str] = "rouge-l"

    def statistics(self, corpus: Corpus) -> Floats:
        def compare(output: Tokens, reference: Tokens) -> float:
            _require_short(self.name, "words", _MOST_WORDS, len(output), len(reference))
            [last] = deque(_lcs_columns(output, reference), maxlen=1)
            return _f_measure(len(reference) - last.bit_count(), len(output), len(reference))

        split = corpus.splitter.terms
        return _best(compare, corpus.output_tokens(split), corpus.reference_tokens(split))


class RougeLsum(_Rouge):
    """Matches are, in each line of the reference, the union of its longest subsequences with the output's lines."""

    name: ClassVar[str] = "rouge-lsum"

    def statistics(self, corpus: Corpus) -> Floats:
        def lines(text: str) -> list[list[str]]:
            return [terms for line in text.split("\n") if (terms := corpus.splitter.terms(line))]

        def compare(output: list[list[str]], reference: list[list[str]]) -> float:
            _require_short(self.name, "words", _MOST_WORDS, sum(map(len, output)), sum(map(len, reference)))
            _require_short(self.name, "lines", _MOST_LINES, len(output), len(reference))
            available: Counter[Hashable] = Counter(chain(*output))
            matched: Counter[Hashable] = Counter()
            for line in reference:
                positions = {position for ours in output for position in _lcs_positions(ours, line)}
                matched.update(line[position] for position in positions)
            return _f_measure(overlap(matched, available), available.total(), sum(map(len, reference)))

        return _best(compare, map(lines, corpus.outputs), (map(lines, texts) for texts in corpus.references))


def _best[Text](
    compare: Callable[[Text, Text], float], outputs: Iterable[Text], references: Iterable[Iterable[Text]]
) -> Floats:
    examples = zip(outputs, references, strict=True)
    return averaged([max(compare(output, text) for text in texts) for output, texts in examples])


def _require_short(metric: str, unit: str, most: int, *lengths: int) -> None:
    if max(lengths) > most:
        raise InputError(f"{metric} compares texts of up to {most:,} {unit}, not {max(lengths):,}. Use rouge-2.")


def _f_measure(matches: float, output_size: float, reference_size: float) -> float:
    return 2 * matches / max(1, output_size + reference_size)


def _lcs_columns(output: Sequence[Hashable], reference: Sequence[Hashable]) -> Iterator[int]:
    """The usual table of subsequence lengths, with a whole column in one integer.

    In column j, bit i is clear where reference[i] lengthens the longest subsequence shared with output[:j].
    """
    places: dict[Hashable, int] = {}
    for position, token in enumerate(reference):
        places[token] = places.get(token, 0) | 1 << position
    column = full = (1 << len(reference)) - 1
    yield column
    for token in output:
        if hits := column & places.get(token, 0):
            column = ((column + hits) | (column - hits)) & full
        yield column


def _lcs_positions(output: Sequence[Hashable], reference: Sequence[Hashable]) -> Iterator[int]:
    """Where one longest subsequence lies in the reference. Which one matters, so ties go as in rouge-score."""
    columns = list(_lcs_columns(output, reference))
    i, j = len(reference), len(output)
    while i and j:
        if reference[i - 1] == output[j - 1]:
            i, j = i - 1, j - 1
            yield i
        elif columns[j] >> (i - 1) & 1:
            i -= 1
        else:
            j -= 1
