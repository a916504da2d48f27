"""Finds the stretches of a text that it has already said."""

from itertools import groupby

from penwright.metrics.splitters import choose_splitter

_WORDS, _CHARACTERS = 3, 4
"""The shortest repeat worth showing, in a script with spaces and in one without."""


def split_repeats(text: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it lies in a run of words that occurred earlier."""
    splitter = choose_splitter([text])
    words = splitter.words(text)
    size = _WORDS if splitter.words is str.split else _CHARACTERS
    spans, end = [], 0
    for word in words:
        start = text.index(word, end)
        spans.append((start, end := start + len(word)))

    repeated = [False] * len(text)
    first_seen: dict[tuple[str, ...], int] = {}
    for index in range(len(words) - size + 1):
        if first_seen.setdefault(tuple(words[index : index + size]), index) != index:
            start, end = spans[index][0], spans[index + size - 1][1]
            repeated[start:end] = [True] * (end - start)
    runs = groupby(zip(text, repeated, strict=True), key=lambda pair: pair[1])
    return [("".join(character for character, _ in run), marked) for marked, run in runs]
