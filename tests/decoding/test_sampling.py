"""Sampling against the exact distributions, with transformers' warpers as the oracle for each cut."""

import collections
import itertools

import numpy as np
import pytest
import reference
import torch
import transformers
from markov import Markov
from scipy import stats
from tiny_models import stock_model

import penwright as pw
from penwright.decoding import scores

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
    "typical_p": transformers.TypicalLogitsWarper,
    "epsilon": transformers.EpsilonLogitsWarper,
    "eta": transformers.EtaLogitsWarper,
}
OPTIONS = [
    {},
    {"temperature": 0.6},
    {"top_k": 7},
    {"top_p": 0.8},
    {"min_p": 0.05},
    {"typical_p": 0.6},
    {"epsilon": 0.003},
    {"eta": 0.02},
    {"temperature": 1.3, "top_k": 60, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.9, "epsilon": 0.01, "eta": 0.05},
]


def exact(logits, options):
    warped = torch.as_tensor(logits).double()[None]
    for name, value in options.items():
        warped = WARPERS[name](value)(None, warped)
    return warped[0].softmax(-1).numpy()


def assert_drawn_from(counts, probabilities):
    counts, expected = np.asarray(counts), np.asarray(probabilities) * sum(counts)
    assert not counts[expected == 0].any()
    common, rare = expected >= 5, (expected > 0) & (expected < 5)
    cells = [np.append(values[common], [values[rare].sum()] if rare.any() else []) for values in (counts, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-3


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("size", [3, 511, 512, 1025, 50257])
def test_each_cut_leaves_the_exact_distribution(size, options):
    for seed in range(4):
        logits = np.random.default_rng(seed).normal(scale=3, size=size).astype(np.float32)
        logits[seed % size] = -np.inf
        chances = pw.Sample(**options).chances(logits.copy())
        np.testing.assert_allclose(chances / chances.sum(), exact(logits, options), rtol=2e-4, atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_first_tokens_of_a_model_follow_the_distribution(tiny, options):
    results = tiny("llama").generate([[9, 8]], pw.Sample(**options), samples=3000, max_new_tokens=1, seed=0)
    probabilities = exact(reference.Plain(stock_model("llama"), [9, 8], [])([])[0], options)
    assert_drawn_from(
        np.bincount([result.tokens[0] for result in results], minlength=len(probabilities)), probabilities
    )


def test_draws_are_fair_across_blocks_of_the_vocabulary():
    random = np.random.default_rng(0)
    chances = (random.random(1000) ** 6 * np.linspace(0, 1, 1000)).astype(np.float32)
    counts = np.bincount([scores.draw(chances, random) for _ in range(30_000)], minlength=1000)
    assert_drawn_from(counts, chances.astype(float) / chances.astype(float).sum())


def test_whole_samples_follow_the_joint_distribution():
    table = np.random.default_rng(3).dirichlet(np.ones(3) * 2, 3)
    counts = collections.Counter(
        tuple(r.tokens) for r in Markov(table).generate([[0]], "sample", samples=4000, max_new_tokens=3)
    )
    paths = list(itertools.product(range(3), repeat=3))
    assert_drawn_from([counts[path] for path in paths], [table[0, a] * table[a, b] * table[b, c] for a, b, c in paths])


def test_one_seed_gives_different_prompts_independent_noise():
    chain = Markov(np.full((4, 4), 0.25))
    results = chain.generate(list(itertools.product(range(4), repeat=5)), "sample", seed=7, max_new_tokens=1)
    assert_drawn_from(np.bincount([result.tokens[0] for result in results]), [0.25] * 4)


@pytest.mark.parametrize(
    "cut", ["temperature=0", "temperature=1e-4", "temperature=1e-40", "top_p=1e-9", "min_p=1", "epsilon=1"]
)
def test_extreme_settings_approach_greedy(tiny, cut):
    [expected] = tiny("gpt2").generate("abc", "greedy", max_new_tokens=30)
    assert tiny("gpt2").generate("abc", f"sample:{cut}", max_new_tokens=30, seed=0)[0].tokens == expected.tokens


@pytest.mark.parametrize("backend", ["compiled", "eager"])
def test_a_seeded_sample_depends_on_neither_batch_nor_order_nor_back_end(tiny, backend):
    prompts = [f"prompt {'x' * index}" for index in range(8)]
    options = {"seed": 7, "max_new_tokens": 20}
    alone = [tiny("gpt2").generate(prompt, "sample", **options)[0].tokens for prompt in prompts]
    model = tiny("gpt2", backend)
    for batch_size in (1, 3, 8):
        assert [r.tokens for r in model.generate(prompts, "sample", batch_size=batch_size, **options)] == alone
    assert [r.tokens for r in model.generate(prompts[::-1], "sample", **options)] == alone[::-1]


def test_samples_differ_and_more_of_them_keep_the_earlier_ones(tiny):
    few, many = (tiny("gpt2").generate("a", "sample", seed=1, samples=count, max_new_tokens=12) for count in (3, 30))
    assert [result.tokens for result in few] == [result.tokens for result in many[:3]]
    assert len({tuple(result.tokens) for result in many}) == 30


def test_each_prompt_can_have_its_own_seed_and_a_fresh_one_is_reported(tiny):
    first, second, third, unseeded = tiny("gpt2").generate(["a"] * 4, "sample", seed=[1, 2, 1, None], max_new_tokens=12)
    assert first.tokens == third.tokens != second.tokens
    [again] = tiny("gpt2").generate("a", "sample", seed=unseeded.settings["seed"], max_new_tokens=12)
    assert again.tokens == unseeded.tokens


@pytest.mark.parametrize("size", [1, 40, 1024, 5000, 50257])
def test_top_equals_a_stable_sort_without_the_banned(size):
    random = np.random.default_rng(size)
    for count, banned_share in itertools.product([1, 8, 300], [0, 0.5, 0.999]):
        values = random.normal(size=size).round(2).astype(np.float32)
        values[random.random(size) < banned_share] = -np.inf
        expected = [index for index in np.argsort(-values, kind="stable")[:count] if np.isfinite(values[index])]
        assert scores.top(values, count).tolist() == expected
