"""Guessing ahead changes how many passes a text takes, and nothing else."""

import collections
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiny_models import build_tokenizer, stock_model

import penwright as pw
from penwright.engine.compiled import network
from penwright.engine.compiled.network import CompiledNetwork

PROMPT = "Once upon a time, in a land far away"


@pytest.fixture
def passes(monkeypatch):
    """Counts exact and rough passes. Tiny models then guess too, though it gains them nothing."""
    counts, decode = collections.Counter(), CompiledNetwork.decode

    def counted(self, spans):
        counts["exact" if self._correction is None else "rough"] += 1
        return decode(self, spans)

    monkeypatch.setattr(CompiledNetwork, "decode", counted)
    monkeypatch.setattr(network, "_WORTH_GUESSING", 2)
    monkeypatch.setattr(network, "_WORTH_ROUNDING", 0)
    return counts


def unguessed(model, spec, **options):
    """A prompt with company is never guessed for."""
    return model.generate([PROMPT, PROMPT], spec, **options)[0]


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "opt", "gemma3", "t5", "bart"])
@pytest.mark.parametrize(
    "spec", ["greedy:no_repeat_ngram=3", "sample:top_p=0.9,frequency_penalty=0.5", "sample:temperature=3,dry=1"]
)
def test_the_result_is_the_same_to_the_bit_in_far_fewer_passes(tiny, passes, family, spec):
    options = {"seed": 7, "min_new_tokens": 90, "max_new_tokens": 90, "candidates": 2}
    model = tiny(family)
    passes.clear()
    expected = unguessed(model, spec, **options)
    assert passes == {"exact": 90}
    passes.clear()
    assert model.generate(PROMPT, spec, **options) == [expected]
    assert passes["exact"] < 45 < passes["rough"]


@pytest.mark.parametrize("seed", range(12))
def test_a_guesser_that_is_often_wrong_changes_no_ending(tiny, passes, monkeypatch, seed):
    head, noise = CompiledNetwork.head, np.random.default_rng(seed)

    def noisy(self, states):
        logits = head(self, states)
        return logits if self._correction is None else logits + noise.standard_normal(logits.shape, np.float32)

    monkeypatch.setattr(CompiledNetwork, "head", noisy)
    options = {
        "seed": seed,
        "min_new_tokens": 8,
        "max_new_tokens": 20 + seed,
        "stop": ["e", "t"],
        "end_tokens": [*range(9)],
    }
    expected, stream = unguessed(tiny("llama"), "sample", **options), tiny("llama").stream(PROMPT, "sample", **options)
    assert ("".join(stream), stream.result) == (expected.text, expected)
    assert passes["rough"] or len(expected.tokens) <= 5


def test_a_text_that_is_left_alone_in_its_batch_starts_to_guess(tiny, passes):
    prompts = [PROMPT, "a" * 150]
    together = tiny("gpt2").generate(prompts, "greedy", min_new_tokens=10)
    assert passes["rough"]
    assert together[0] == unguessed(tiny("gpt2"), "greedy", min_new_tokens=10)


def test_a_filter_of_the_callers_sees_each_history_once_and_in_order(tiny, passes):
    seen = []
    strategy = pw.Greedy(filters=lambda _, history: seen.append(history.generated))
    [out] = tiny("gpt2").generate(PROMPT, strategy, min_new_tokens=20, max_new_tokens=20)
    assert seen == [tuple(out.tokens[:length]) for length in range(20)]


def test_a_dead_end_is_met_at_the_same_token(passes):
    model = pw.load(stock_model("gpt2", n_positions=400), build_tokenizer(), backend="compiled")
    with pytest.raises(pw.InputError, match="after 257 new tokens"):
        model.generate("a", "greedy:no_repeat_ngram=1", min_new_tokens=300, max_new_tokens=300)
    assert passes["rough"]


def test_short_texts_get_a_rough_copy_only_once_they_add_up(passes, monkeypatch):
    monkeypatch.setattr(network, "_WORTH_ROUNDING", 40)
    model, guessed = pw.load(stock_model("gpt2"), build_tokenizer(), backend="compiled"), []
    for _ in range(3):
        model.generate(PROMPT, "greedy", min_new_tokens=20, max_new_tokens=20)
        guessed.append(passes["rough"] > 0)
    assert guessed == [False, False, True]


def test_only_a_model_whose_weights_are_the_limit_guesses(tiny, real):
    def guesses(model, slots):
        frontier = model.engine.frontier()
        return frontier.network.rough(slots, 100, frontier.start([[5, 6, 7]])[0].states) is not None

    large = real("distilbert/distilgpt2")
    assert [guesses(large, 50), guesses(large, 100_000), guesses(tiny("gpt2"), 50)] == [True, False, False]


@pytest.mark.usefixtures("passes")
def test_threads_share_one_rough_copy(monkeypatch):
    made, rounded = [], CompiledNetwork._rounded

    def slowly(self, typical):
        time.sleep(0.1)
        made.append(rounded(self, typical))
        return made[-1]

    monkeypatch.setattr(CompiledNetwork, "_rounded", slowly)
    model = pw.load(stock_model("gpt2"), build_tokenizer(), backend="compiled")
    with ThreadPoolExecutor(4) as pool:
        texts = {*pool.map(lambda _: model.generate(PROMPT, "greedy", min_new_tokens=20)[0].text, range(4))}
    assert (len(made), len(texts)) == (1, 1)
