"""Every family, on every back end that takes it, against the plain reference."""

import functools

import numpy as np
import pytest
import reference
from tiny_models import COPYING, END, OTHER_SHARED, SHARED, stock_model

from penwright.engine import banks, shared

PROMPTS = [list(range(40, 60)), [77], [90, 5, 90, 5, 200, 31, 8]]
LIMIT = 14
CASES = [(family, backend) for family in SHARED for backend in ("compiled", "eager", "copying")]
CASES += [(family, "auto") for family in OTHER_SHARED | COPYING]

pytestmark = pytest.mark.parametrize(("family", "backend"), CASES)


@functools.cache
def expected(family, algorithm, **options):
    return [algorithm(reference.Plain(stock_model(family), prompt, [END]), LIMIT, **options) for prompt in PROMPTS]


def test_the_probe_picks_the_fastest_back_end_that_fits(tiny, family, backend):
    best = "copying" if family in COPYING else "compiled"
    model = tiny(family) if backend == "compiled" else tiny(family, backend)
    [result] = model.generate([[5]], "greedy", max_new_tokens=1)
    assert result.settings["backend"] == (best if backend == "auto" else backend)


def test_greedy_with_blocking_and_log_probabilities(tiny, family, backend):
    results = tiny(family, backend).generate(PROMPTS, "greedy:no_repeat_ngram=2", max_new_tokens=LIMIT, logprobs=True)
    assert [result.tokens for result in results] == expected(family, reference.greedy, no_repeat=2)
    rescored = reference.Plain(stock_model(family), PROMPTS[0], [END]).logprobs(results[0].tokens)
    np.testing.assert_allclose(results[0].logprobs, rescored, atol=5e-4)


def test_contrastive_search_in_a_batch_of_exactly_k(tiny, family, backend):
    results = tiny(family, backend).generate(PROMPTS, "contrastive:k=3,alpha=0.5", max_new_tokens=LIMIT)
    assert [result.tokens for result in results] == expected(family, reference.contrastive, k=3, alpha=0.5)


@pytest.mark.parametrize(
    ("name", "options"), [("beam", {"width": 3}), ("diverse", {"width": 4, "groups": 2, "penalty": 0.7})]
)
def test_beam_searches(tiny, family, backend, name, options):
    spec = f"{name}:" + ",".join(f"{key}={value}" for key, value in options.items())
    results = tiny(family, backend).generate(PROMPTS, spec, max_new_tokens=LIMIT, samples=3)
    best = [found for ranked in expected(family, reference.beam, **options) for found in ranked[:3]]
    assert [result.tokens for result in results] == [tokens for _, tokens in best]
    np.testing.assert_allclose([result.score for result in results], [score for score, _ in best], atol=5e-4)


def test_long_texts_read_in_parts_while_prompts_join_and_leave(tiny, family, backend, monkeypatch):
    monkeypatch.setattr(shared, "PASS_TOKENS", 16)
    monkeypatch.setattr(banks, "_SHORT", 3)
    prompts = [list(range(10, 90)), [9, 8], list(range(100, 133)), [3]]
    options = {"max_new_tokens": 70, "min_new_tokens": 70, "logprobs": True, "batch_size": 3, "seed": 1}
    results = tiny(family, backend).generate(prompts, "sample", **options)
    for prompt, result in zip(prompts, results, strict=True):
        log_probs, _ = reference.Plain(stock_model(family), prompt, [END])(result.tokens[:-1])
        assert result.logprobs[-1] == pytest.approx(log_probs[result.tokens[-1]].item(), abs=1e-3)
