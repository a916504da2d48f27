"""What the generator reads and writes under each method. Its source starts with the mark of the wanted style."""

import itertools
from collections.abc import Iterable, Sequence

from penwright.engine.checkpoint import Traits
from penwright.records import Generation
from penwright.style.lexicon import GAPS, Lexicon
from penwright.style.surface import Edit

MOST_GAPS = len(GAPS)
Gaps = tuple[tuple[int, int], ...]
"""Stretches of a sentence, each from its first word up to its end. One may be empty."""


def gaps_of(places: Iterable[int]) -> Gaps:
    runs = itertools.groupby(enumerate(sorted(set(places))), lambda pair: pair[1] - pair[0])
    return tuple((run[0][1], run[-1][1] + 1) for run in ([*run] for _, run in runs))[:MOST_GAPS]


def gapped_source(lexicon: Lexicon, style: int, words: Sequence[str], gaps: Gaps) -> list[int]:
    tokens, done = [lexicon.mark(style)], 0
    for mark, (start, end) in zip(lexicon.gaps, gaps, strict=False):
        tokens += [*lexicon.spell(words[done:start]), mark]
        done = end
    return tokens + lexicon.spell(words[done:])


def fillings(lexicon: Lexicon, words: Sequence[str], gaps: Gaps) -> list[int]:
    """Each after its gap's mark, but for the first, where the mark would cost a step and say nothing."""
    marked = ([mark, *lexicon.spell(words[start:end])] for mark, (start, end) in zip(lexicon.gaps, gaps, strict=False))
    return [*itertools.chain(*marked)][1:]


def read_fillings(lexicon: Lexicon, tokens: Sequence[int], gaps: Gaps) -> list[Edit] | None:
    """None unless they are words that may be written, for just these gaps."""
    cuts = [place for place, token in enumerate(tokens) if token in lexicon.gaps]
    if [tokens[cut] for cut in cuts] != lexicon.gaps[1 : len(gaps)]:
        return None
    fills = [lexicon.read(tokens[start + 1 : end]) for start, end in itertools.pairwise([-1, *cuts, len(tokens)])]
    if any(None in fill for fill in fills):
        return None
    return [Edit(*gap, [*filter(None, fill)]) for gap, fill in zip(gaps, fills, strict=True)]


def content_source(lexicon: Lexicon, style: int, words: Sequence[str], left: Iterable[int]) -> list[int]:
    """The paper's: the words that remain, with no sign of where others were."""
    return [lexicon.mark(style), *lexicon.spell(words[place] for place in left)]


def written(result: Generation, traits: Traits) -> list[int]:
    """Without the tokens that open and end it."""
    return result.tokens[traits.forced_first is not None : len(result.tokens) - (result.stop_reason == "end")]
