import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

from penwright.errors import InputError
from penwright.metrics import evaluate, measure, paired_test
from penwright.metrics.estimates import RESAMPLES


def of_lengths(lengths):
    return ["word " * length for length in lengths]


@pytest.mark.parametrize("size", [12, 300])
def test_the_interval_of_a_mean_is_close_to_students(size):
    lengths = np.random.default_rng(0).binomial(100, 0.5, size)
    score = evaluate(of_lengths(lengths), "length")["length"]
    low, high = stats.ttest_1samp(lengths, 0).confidence_interval()
    assert (score.low, score.high) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_the_interval_of_distinct_covers_the_mean_of_other_samples():
    random = np.random.default_rng(0)
    samples = [[" ".join(map(str, random.zipf(1.3, 20))) for _ in range(40)] for _ in range(40)]
    scores = [evaluate(sample, "distinct-2")["distinct-2"] for sample in samples]
    values = np.array([score.value for score in scores])
    assert np.mean([score.low <= values.mean() <= score.high for score in scores]) >= 0.9
    assert np.mean([score.high - score.low for score in scores]) < 6 * values.std()


def test_too_few_texts_give_no_interval():
    scores = evaluate(["a b a b a b", *["short"] * 3], ["rep-2", "length"])
    assert [(score.low, score.high) for score in scores.values()] == [(None, None)] * 2
    assert "ci=none" in json.dumps(dataclasses.asdict(scores["length"]), allow_nan=False)


def test_texts_that_cannot_be_scored_do_not_make_a_sample_larger():
    score = evaluate(["a b a b a b", *[""] * 30], "rep-2")["rep-2"]
    assert (score.value, score.low, score.high) == (50, None, None)
    assert "empty=30" in score.signature


@pytest.mark.parametrize("size", [2, 5, 10])
def test_the_p_value_is_that_of_the_exact_permutation_test(size):
    random = np.random.default_rng(size)
    first = random.integers(10, 90, size)
    second = first - random.integers(-2, 5, size)
    exact = stats.permutation_test((first - second,), np.mean, permutation_type="samples").pvalue
    difference = paired_test(of_lengths(first), of_lengths(second), "length")["length"]
    assert difference.value == pytest.approx(np.mean(first - second))
    sampling_error = np.sqrt(exact * (1 - exact) / RESAMPLES)
    assert difference.p_value == pytest.approx(exact, abs=4 * sampling_error)


def test_pairing_finds_a_difference_that_the_separate_intervals_hide():
    lengths = np.random.default_rng(0).integers(10, 90, 30)
    longer, shorter = (system["length"] for system in measure([of_lengths(lengths + 1), of_lengths(lengths)], "length"))
    assert longer.score.low < shorter.score.high
    difference = longer.versus(shorter)
    assert (difference.low, difference.value, difference.high) == pytest.approx((1, 1, 1))
    assert difference.p_value < 0.002


def test_a_system_does_not_differ_from_itself():
    outputs = [f"a b a b c {n} d" for n in range(10)]
    differences = paired_test(outputs, outputs, references=["a b c d"] * 10)
    assert len(differences) == 8
    assert {(one.value, one.low, one.high, one.p_value) for one in differences.values()} == {(0, 0, 0, 1)}


def test_compared_systems_share_a_splitter():
    english, chinese = ["good day"] * 6, ["你好吗"] * 6
    difference = paired_test(english, chinese, "length")["length"]
    assert difference.value == -1
    assert "splitter=chinese" in difference.signature
    [first], [second] = measure([english], "length"), measure([chinese], "length")
    with pytest.raises(InputError, match="Measure them together"):
        first["length"].versus(second["length"])
