"""Which system is closest to human text, if the sample can tell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from penwright.metrics import Estimate, Metric
from penwright.metrics.estimates import MIN_EXAMPLES

type Measured = Mapping[str, Estimate]

_TRAITS = ("diversity", "gen-ppl", "coherence")
"""The metrics on which a continuation should match human text, and not exceed it."""
_LEVEL = 0.05


@dataclass(frozen=True)
class Verdict:
    sentence: str
    closest: str | None = None
    """None if the sample cannot tell."""
    contenders: Sequence[str] = ()
    """The systems that the sample does not rule out, the closest first."""
    basis: Sequence[str] = ()
    """The metrics that were consulted."""


def decide(
    systems: Mapping[str, Measured], human: Measured | None, metrics: Mapping[str, Metric], *, task: bool
) -> Verdict:
    """A task is judged by a score against the references, and a continuation by how far its traits lie from theirs.

    The leader is named only if it beats every other system in a two-sided paired test. That needs no correction for
    their number: to name the wrong one, a test that involves the true best has to go against it.
    """
    if human is None:
        return Verdict("The sample cannot tell which setting is closest to human text: the prompts have no references.")
    shared = [name for name in metrics if all(name in measured for measured in systems.values())]
    traits = [name for name in shared if name in human and metrics[name].name in _TRAITS]
    matches = [name for name in shared if metrics[name].needs_references][:1]
    if matches and (task or not traits):
        basis, merits = matches, {name: measured[matches[0]] for name, measured in systems.items()}
    elif traits:
        basis, merits = traits, {name: _likeness(measured, human, traits) for name, measured in systems.items()}
    else:
        return Verdict(
            "The sample cannot tell which setting is closest to human text: that takes diversity, gen-ppl, coherence "
            "or a metric that reads references, with a value for every setting."
        )
    verdict = _rank(merits, basis)
    if verdict.closest and basis == traits and _is_stunted(systems[verdict.closest], human):
        caveat = "But its texts are under half as long as the human ones, and these scores overlook what is missing."
        return replace(verdict, sentence=f"{verdict.sentence} {caveat}")
    return verdict


def _is_stunted(system: Measured, human: Measured) -> bool:
    """A short text has no room to repeat itself, and an empty one is not scored at all."""
    return "length" in human and 2 * system["length"].value < human["length"].value


def _likeness(system: Measured, human: Measured, traits: Sequence[str]) -> Estimate:
    """1 minus the mean of |s - h| / (|s| + |h|), which has no units, so that no metric outweighs another."""
    ours, theirs = (
        np.array([[side[name].value, *side[name].replicates] for name in traits]) for side in (system, human)
    )
    value, *replicates = 1 - (abs(ours - theirs) / np.maximum(abs(ours) + abs(theirs), 1e-12)).mean(axis=0)
    examples = min(side[name].examples for side in (system, human) for name in traits)
    return Estimate(value=value, replicates=np.array(replicates), examples=examples, bounds=(0, 1), signature="")


def _rank(merits: Mapping[str, Estimate], basis: Sequence[str]) -> Verdict:
    leader, *others = sorted(merits, key=lambda name: -merits[name].value)
    contenders = [leader, *(name for name in others if not _beats(merits[leader], merits[name]))]
    by = f"by {_listed(basis)}"
    if not others:
        sentence = "There is only one setting, so the sample cannot tell whether another is closer to human text."
    elif len(contenders) == 1:
        sentence = f"{leader} is closest to human text {by}, and beats every other setting in a paired test."
        return Verdict(sentence, leader, contenders, basis)
    elif merits[leader].examples < MIN_EXAMPLES:
        sentence = (
            f"The sample cannot tell which setting is closest to human text: that takes {MIN_EXAMPLES} texts each."
        )
    else:
        behind = "More prompts may tell" if len(contenders) == len(merits) else "The others trail the first"
        sentence = f"The sample cannot tell which of {_listed(contenders)} is closest to human text {by}. {behind}."
    return Verdict(sentence, None, contenders, basis)


def _beats(leader: Estimate, other: Estimate) -> bool:
    # The interval allows for a small sample, and the p-value of a summed metric is exact. Both must agree.
    difference = leader.versus(other)
    return difference.low is not None and difference.low > 0 and difference.p_value < _LEVEL


def _listed(names: Iterable[str]) -> str:
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last
