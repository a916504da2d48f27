"""The deterministic strategies on tables small enough to solve by hand or by brute force."""

import itertools
import math

import numpy as np
import pytest
from markov import Markov

import penwright as pw

# From a, b looks best but leads nowhere in particular; c leads surely to d.
GARDEN_PATH = [[0, 0.6, 0.4, 0], [0.3, 0.2, 0.25, 0.25], [0, 0, 0, 1], [0.25, 0.25, 0.25, 0.25]]


def random_table(seed, size=5):
    return np.random.default_rng(seed).dirichlet(np.ones(size), size)


def test_a_beam_finds_what_greedy_misses():
    chain = Markov(GARDEN_PATH)
    assert chain.generate([[0]], "greedy", max_new_tokens=2)[0].text == "ba"
    [found] = chain.generate([[0]], "beam:width=2", max_new_tokens=2)
    assert (found.text, found.score) == ("cd", pytest.approx(math.log(0.4) / 2))


@pytest.mark.parametrize("length_penalty", [0, 1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_enough_beam_finds_the_brute_force_ranking(seed, length_penalty):
    table, end = random_table(seed), 4
    paths = [
        path
        for length in range(1, 5)
        for path in itertools.product(range(5), repeat=length)
        if end not in path[:-1] and (path[-1] == end or length == 4)
    ]

    def score(path):
        return sum(math.log(table[a, b]) for a, b in itertools.pairwise((0, *path))) / len(path) ** length_penalty

    spec = f"beam:width=625,length_penalty={length_penalty}"
    found = Markov(table).generate([[0]], spec, samples=5, max_new_tokens=4, end_tokens=(end,))
    assert [result.score for result in found] == pytest.approx(sorted(map(score, paths), reverse=True)[:5], abs=1e-5)
    assert [result.score for result in found] == pytest.approx([score(result.tokens) for result in found], abs=1e-5)


def test_early_stopping_settles_for_the_first_hypotheses_to_end():
    table = [[0, 0.5, 0.05, 0.45], [0, 0, 0.7, 0.3], [0, 0, 0.99, 0.01], [0, 0, 0, 1]]
    options = {"max_new_tokens": 8, "end_tokens": (3,)}
    assert Markov(table).generate([[0]], "beam:width=2,early_stopping=true", **options)[0].tokens == [3]
    assert Markov(table).generate([[0]], "beam:width=2", **options)[0].text == "bccccccc"


def test_diverse_groups_avoid_each_others_tokens():
    chain = Markov([[0.5, 0.3, 0.2]] * 3)
    texts = {
        penalty: [
            r.text
            for r in chain.generate([[0]], f"diverse:width=3,groups=3,penalty={penalty}", samples=3, max_new_tokens=2)
        ]
        for penalty in (0, 5)
    }
    assert texts == {0: ["aa", "aa", "aa"], 5: ["aa", "bb", "cc"]}


@pytest.mark.parametrize(("alpha", "winner"), [(0.6, "c"), (0.25, "b")])
def test_contrastive_search_weighs_confidence_against_similarity(alpha, winner):
    """p = (0.5, 0.3) and cosines (0.9, 0.4): at alpha 0.6 the scores are -0.34 and -0.12."""
    states = [[1, 0], [0.9, math.sqrt(1 - 0.81)], [0.4, math.sqrt(1 - 0.16)], [-1, 0]]
    chain = Markov([[0.01, 0.5, 0.3, 0.19]] * 4, states)
    assert chain.generate([[0]], f"contrastive:k=2,alpha={alpha}", max_new_tokens=1)[0].text == winner


@pytest.mark.parametrize("spec", ["contrastive:k=4,alpha=0", "contrastive:k=1", "beam:width=1", "sample:top_k=1"])
def test_limiting_cases_are_greedy(spec):
    chain = Markov(random_table(7))
    expected = chain.generate([[0], [3]], "greedy", max_new_tokens=9)
    assert [r.tokens for r in chain.generate([[0], [3]], spec, max_new_tokens=9)] == [r.tokens for r in expected]


def test_calibration_uncovers_what_one_large_dimension_hides():
    states = np.hstack([np.eye(3), np.full((3, 1), 100)])
    chain = Markov([[0.45, 0.3, 0.25]] * 3, states)
    assert chain.generate([[0]], "contrastive:k=3", max_new_tokens=2)[0].text == "aa"
    assert chain.generate([[0]], "calibrated:k=3", max_new_tokens=2)[0].text == "bc"


def test_in_calibrated_search_the_end_token_cannot_win_on_novelty():
    chain = Markov([[0.6, 0.4], [0.5, 0.5]])
    assert chain.generate([[0]], "contrastive:k=2", max_new_tokens=3, end_tokens=(1,))[0].tokens == [1]
    assert chain.generate([[0]], "calibrated:k=2", max_new_tokens=3, end_tokens=(1,))[0].tokens == [0, 0, 0]


@pytest.mark.parametrize(("end_p", "tokens"), [(0.55, [1]), (0.65, [0, 0])])
def test_end_p_is_how_sure_the_model_must_be_to_end(end_p, tokens):
    chain = Markov([[0.4, 0.6], [0.5, 0.5]])
    assert chain.generate([[0]], f"calibrated:end_p={end_p}", max_new_tokens=2, end_tokens=(1,))[0].tokens == tokens


@pytest.mark.parametrize(
    ("options", "winner"), [("tolerance=0", "c"), ("tolerance=0.6", "b"), ("tolerance=0,min_p=0.7", "b")]
)
def test_tolerance_forgives_a_related_token_and_min_p_drops_an_unlikely_one(options, winner):
    chain = Markov([[0, 0.6, 0.4]] * 3, [[1, 0], [0.6, 0.8], [0, 1]])
    chain.calibration = lambda: (0, 1)
    assert chain.generate([[0]], f"calibrated:{options}", max_new_tokens=1)[0].text == winner


def test_sampled_first_tokens_vary_and_the_search_goes_on_from_them():
    chain = Markov(random_table(1), np.random.default_rng(1).normal(size=(5, 3)))
    results = chain.generate([[0]], "contrastive:k=3,sample_first=2", samples=12, max_new_tokens=7)
    assert len({result.text for result in results}) > 3
    for result in results:
        assert (
            chain.generate([[0, *result.tokens[:2]]], "contrastive:k=3", max_new_tokens=5)[0].tokens
            == result.tokens[2:]
        )


@pytest.mark.parametrize("spec", ["greedy", "beam", "diverse", "sample", "contrastive", "calibrated"])
def test_a_dead_end_is_an_error_and_never_token_zero(spec):
    with pytest.raises(pw.InputError, match="No token with a finite score is left after 2 new tokens"):
        Markov(random_table(0, 3)).generate([[0]], f"{spec}:no_repeat_ngram=1", max_new_tokens=5)


def test_waiting_prompts_take_the_place_of_finished_ones():
    countdown = Markov(np.eye(8)[[0, 0, 1, 2, 3, 4, 5, 6]])
    results = countdown.generate([[7], [2], [2], [3]], "greedy", batch_size=2, max_new_tokens=9, end_tokens=(0,))
    assert [result.text for result in results] == ["gfedcb", "b", "b", "cb"]
    assert countdown.batches == [2, 1, 2, 1, 2, 2]
