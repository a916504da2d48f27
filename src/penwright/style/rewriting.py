"""From sentences to their words in another style, by either method."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from penwright.style import scripts
from penwright.style.deletion import Deletion, budget, delete
from penwright.style.english import mended
from penwright.style.options import Restyle
from penwright.style.ranking import Candidate, best
from penwright.style.surface import Edit, edited, edits_between
from penwright.style.system import Styles

USUAL_ALPHA = {"sst": 0.7, "gaps": 0.01}
SPARE_TOKENS, _FILLING_TOKENS = 5, 16
_ROUNDS, _RUNNERS_UP = 2, 2
_NEUTRAL = 0.5
"""Gaps are made until the old style is no longer the likelier. What fills them must do the rest."""

Write = Callable[[Sequence[Sequence[int]], Sequence[int], int], Sequence[Sequence[tuple[Sequence[int], float]]]]
"""From sources, the most tokens for each, and a beam's width, to each one's best texts and their log-probabilities."""


@dataclass(frozen=True)
class Draft:
    words: Sequence[str]
    kept: Sequence[bool]
    """Which of them must stay."""
    source: int
    """The style that it is to lose."""
    budget: int = 0
    """How many more of its words may go."""


def rewrite(
    styles: Styles, write: Write, drafts: Sequence[Draft], target: int, options: Restyle
) -> list[Sequence[str]]:
    drafts = [dataclasses.replace(one, budget=budget(len(one.words), options.beta)) for one in drafts]
    rewriter = _Rewriter(styles, write, target, cast(float, options.alpha), options.width)
    return rewriter.whole(drafts) if styles.method == "sst" else rewriter.by_gaps(drafts)


@dataclass(frozen=True)
class _Rewriter:
    styles: Styles
    write: Write
    target: int
    alpha: float
    width: int

    def whole(self, drafts: Sequence[Draft]) -> list[Sequence[str]]:
        """The paper's greedy rewriting, less any change to a word that must stay, or to one that was never seen."""
        lexicon, deletions = self.styles.lexicon, self._delete(drafts, self.alpha)
        sources = [
            scripts.content_source(lexicon, self.target, one.words, deletion.left)
            for one, deletion in zip(drafts, deletions, strict=True)
        ]
        found: list[Sequence[str]] = []
        limits = [len(lexicon.spell(one.words)) + SPARE_TOKENS for one in drafts]
        for one, written in zip(drafts, self.write(sources, limits, 1), strict=True):
            words = [word or "" for tokens, _ in written for word in lexicon.read(tokens, one.words)]
            edits = [edit for edit in edits_between(one.words, words) if self._is_allowed(one, edit)]
            found.append(self._mended(one, edits) or one.words)
        return found

    def by_gaps(self, drafts: list[Draft]) -> list[Sequence[str]]:
        """Fill several sets of gaps, and keep the best. A sentence that is still doubtful goes round again."""
        waiting = [index for index, one in enumerate(drafts) if one.budget]
        for _ in range(_ROUNDS):
            if not waiting:
                break
            some = [drafts[index] for index in waiting]
            found = best(self.styles, [one.words for one in some], self._candidates(some), self.target, self.alpha)
            chosen = zip(waiting, found, strict=True)
            waiting = []
            for index, (edits, is_done) in chosen:
                drafts[index] = _applied(drafts[index], edits)
                waiting += [index] if edits and drafts[index].budget > 0 and not is_done else []
        return [one.words for one in drafts]

    def _candidates(self, drafts: Sequence[Draft]) -> list[list[Candidate]]:
        lexicon, found = self.styles.lexicon, [[Candidate((), 0.0)] for _ in drafts]
        deletions = self._delete(drafts, _NEUTRAL)
        asked = [(index, gaps) for index, one in enumerate(drafts) for gaps in _gap_sets(one, deletions[index])]
        sources = [scripts.gapped_source(lexicon, self.target, drafts[index].words, gaps) for index, gaps in asked]
        written = self.write(sources, [_FILLING_TOKENS] * len(sources), self.width)
        for (index, gaps), own in zip(asked, written, strict=True):
            readings = ((scripts.read_fillings(lexicon, tokens, gaps), logprob) for tokens, logprob in own)
            found[index] += [
                Candidate(self._tidied(drafts[index], edits), logprob) for edits, logprob in readings if edits
            ]
        return found

    def _delete(self, drafts: Sequence[Draft], alpha: float) -> list[Deletion]:
        products, sentences = self.styles.read([one.words for one in drafts])
        sources, budgets, kept = zip(*((one.source, one.budget, one.kept) for one in drafts), strict=True)
        return delete(self.styles.classifier, products, sentences, sources, alpha, budgets, kept)

    def _mended(self, draft: Draft, edits: Sequence[Edit]) -> list[str]:
        words = edited(draft.words, edits)
        return mended(draft.words, words) if self.styles.lexicon.is_english else words

    def _tidied(self, draft: Draft, edits: Sequence[Edit]) -> Sequence[Edit]:
        words = self._mended(draft, edits)
        return edits if words == edited(draft.words, edits) else edits_between(draft.words, words)

    def _is_allowed(self, draft: Draft, edit: Edit) -> bool:
        lexicon = self.styles.lexicon
        return not any(draft.kept[edit.start : edit.end]) and lexicon.read(lexicon.spell(edit.words)) == edit.words


def _gap_sets(draft: Draft, deletion: Deletion) -> list[scripts.Gaps]:
    """The deletion's first word, alone and with either neighbour; its last two depths; and each runner-up alone."""
    if not (order := deletion.order):
        return []
    sets = [order[:1], order[:-1], order, *([order[0], order[0] + side] for side in (-1, 1))]
    sets += [[place] for place in deletion.ranking[1 : 1 + _RUNNERS_UP]]
    allowed = (places for places in sets if 0 < len(places) <= draft.budget and {*places} <= {*deletion.ranking})
    return [*dict.fromkeys(map(scripts.gaps_of, allowed))]


def _applied(draft: Draft, edits: Sequence[Edit]) -> Draft:
    kept = [*draft.kept]
    for start, end, new in reversed(edits):
        kept[start:end] = [True] * len(new)
    spent = sum(edit.end - edit.start for edit in edits)
    return Draft(edited(draft.words, edits), kept, draft.source, draft.budget - spent)
