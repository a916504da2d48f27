import itertools

import numpy as np
import pytest

from penwright.comparison.verdict import decide
from penwright.metrics import measure
from penwright.metrics.evaluation import named_metrics

DIVERSITY = named_metrics(["diversity"])


def texts(vocabulary, count=12, seed=0):
    """The smaller the vocabulary, the more they repeat."""
    return [" ".join(map(str, words)) for words in np.random.default_rng(seed).integers(vocabulary, size=(count, 60))]


def verdict(human, **systems):
    human, *measured = measure([human, *systems.values()], ["diversity"])
    return decide(dict(zip(systems, measured, strict=True)), human, DIVERSITY, task=False)


def test_the_closest_is_named_and_not_the_most_diverse():
    found = verdict(texts(8), loops=texts(2, seed=1), near=texts(8, seed=2), noise=texts(1000, seed=3))
    assert (found.closest, found.contenders) == ("near", ["near"])


def test_equals_cannot_be_told_apart():
    found = verdict(texts(8), a=texts(9, seed=1), b=texts(9, seed=1), loops=texts(2))
    assert (found.closest, found.contenders) == (None, ["a", "b"])
    assert "cannot tell which of a and b" in found.sentence


def test_a_few_prompts_tell_nothing():
    found = verdict(texts(8, 4), near=texts(8, 4), loops=texts(1, 4))
    assert found.closest is None
    assert "takes 5 texts" in found.sentence


@pytest.mark.parametrize("vocabulary", [6, 8])
def test_among_equal_systems_a_winner_is_rarely_named(vocabulary):
    humans = measure([texts(8, seed=seed) for seed in range(5)], ["diversity"])
    systems = measure([texts(vocabulary, seed=seed) for seed in range(5, 25)], ["diversity"])
    trials = itertools.product(humans, itertools.combinations(systems, 2))
    decided = [decide({"a": a, "b": b}, human, DIVERSITY, task=False).closest is not None for human, (a, b) in trials]
    assert np.mean(decided) <= 0.05


def test_a_task_is_judged_by_its_references():
    references = texts(1000)
    measured = measure([texts(1000, seed=1), references], ["diversity", "chrf"], references=references)
    found = decide(
        dict(zip(["wrong", "right"], measured, strict=True)),
        measured[0],
        named_metrics(["diversity", "chrf"]),
        task=True,
    )
    assert (found.closest, found.basis) == ("right", ["chrf"])


def test_a_leader_that_mostly_wrote_nothing_is_flagged():
    metrics = named_metrics(["diversity", "length"])
    human, silent, loops = measure([texts(8, 30), [*texts(8, 10, seed=1), *[""] * 20], texts(2, 30)], metrics)
    found = decide({"silent": silent, "loops": loops}, human, metrics, task=False)
    assert found.closest == "silent"
    assert "under half as long" in found.sentence
