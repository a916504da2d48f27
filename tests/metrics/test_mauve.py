import numpy as np
import pytest

from penwright.errors import InputError
from penwright.metrics.mauve import divergence_area, mauve


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ([0.3, 0.7], [0.3, 0.7], 1),
        ([1, 0], [0, 1], 0.00407210),
        ([0.5, 0.5, 0], [0, 0.5, 0.5], 0.09257236),
        ([0.7, 0.2, 0.1], [0.4, 0.4, 0.2], 0.89989203),
    ],
)
def test_known_areas(p, q, expected):
    assert divergence_area(p, q) == pytest.approx(expected, abs=1e-8)
    assert divergence_area(q, p) == pytest.approx(expected, abs=1e-8)


def features(seed, shift=0.0, texts=200):
    return np.random.default_rng(seed).normal(size=(texts, 8)) + shift


def test_equal_sets_score_one_and_separate_sets_the_least_possible():
    assert mauve(features(0), 3 * features(0)).by_seed == pytest.approx([1] * 5)
    assert mauve(features(0, 9), features(1, -9, texts=150)).by_seed == pytest.approx([0.00407210] * 5, abs=1e-8)


def test_the_seeds_lie_round_the_value_that_mauve_text_gives():
    estimate = mauve(features(1, 0.4), features(0), seeds=10)
    mean_of_version_0_4_over_20_seeds = 0.747
    assert min(estimate.by_seed) < mean_of_version_0_4_over_20_seeds < max(estimate.by_seed)
    assert estimate.score.low < min(estimate.by_seed) < max(estimate.by_seed) < estimate.score.high


def test_the_paired_test_tells_a_shift_from_another_sample():
    near, also_near, far = (mauve(features(seed, shift), features(0)) for seed, shift in [(1, 0), (2, 0), (3, 1)])
    assert near.versus(also_near).p_value > 0.2
    assert near.versus(far).p_value < 0.01
    assert near.versus(far).low > 0


@pytest.mark.parametrize(
    ("generated", "message"),
    [(features(1, texts=49), "needs 50 texts"), (features(1)[:, :4], "200, 4"), (features(1) * np.nan, "NaN")],
)
def test_unusable_features_are_refused(generated, message):
    with pytest.raises(InputError, match=message):
        mauve(generated, features(0))
