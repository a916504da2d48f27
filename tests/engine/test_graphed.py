"""The graphed back end's padding and bookkeeping, on a CPU, where a replay calls the recorded function again."""

import weakref

import pytest
import torch
from tiny_models import build_model, build_tokenizer

import penwright as pw
from penwright.engine import backends, banks, graphed, shared

PROMPTS = [list(range(10, 90)), [9, 8], list(range(100, 133)), [3], [90, 5, 90, 5, 200, 31, 8]]


@pytest.fixture
def recordings(monkeypatch):
    """Each recording keeps the tensors that it saw, as a real one keeps their addresses."""
    made = []

    class Recorder:
        def __init__(self, device):
            pass

        def record(self, function):
            made.append(None)
            seen = weakref.WeakKeyDictionary({bank: dict(bank.tensors) for bank in all_banks})

            def replay():
                current = {bank: bank.tensors for bank in seen}
                for bank in seen:
                    bank.tensors = seen[bank]
                result = function()
                for bank in seen:
                    bank.tensors = current[bank]
                return result

            return replay

    all_banks, admit = weakref.WeakSet(), banks.Bank.admit
    monkeypatch.setattr(banks.Bank, "admit", lambda bank, pool: (all_banks.add(bank), admit(bank, pool)))
    monkeypatch.setattr(graphed, "Recorder", Recorder)
    monkeypatch.setattr(graphed, "_FEWEST_SLOTS", 8)
    monkeypatch.setattr(banks, "_SHORT", 3)
    monkeypatch.setattr(shared, "PASS_TOKENS", 16)
    monkeypatch.setattr(backends, "_choices", lambda device, precision, backend: [backend])
    return made


def load(stock, backend="graphed"):
    return pw.load(stock, build_tokenizer(), backend=backend)


def tokens(model, prompts, spec="greedy", **options):
    return [result.tokens for result in model.generate(prompts, spec, **{"max_new_tokens": 20, "seed": 1} | options)]


@pytest.mark.parametrize("family", ["mistral", "t5"])
@pytest.mark.parametrize("spec", ["sample", "beam:width=3", "calibrated:k=5,min_p=0.3"])
def test_padded_steps_equal_eager_ones_while_prompts_join_and_leave(recordings, family, spec):
    stock = build_model(family)
    assert tokens(load(stock), PROMPTS, spec, batch_size=3) == tokens(load(stock, "eager"), PROMPTS, spec)


def test_repeated_work_needs_no_new_recordings(recordings):
    model = load(build_model("gpt2"))
    first, _ = tokens(model, PROMPTS[:2]), tokens(model, PROMPTS[:2])
    recordings.clear()
    assert (tokens(model, PROMPTS[:2]), recordings) == (first, [])


def test_interleaved_runs_share_the_banks(recordings):
    model = load(build_model("llama"))
    stream = model.stream([9, 8], "greedy", max_new_tokens=40)
    next(stream)
    tokens(model, [[4, 5], [6, 7], [8]], "beam")
    list(stream)
    assert [stream.result.tokens] == tokens(model, [[9, 8]], max_new_tokens=40)


def test_a_bank_that_grows_longer_gives_up_its_idle_lanes(recordings):
    model = load(build_model("gpt2"))
    tokens(model, [[token] for token in range(10, 42)], max_new_tokens=2)
    tokens(model, [[10]], min_new_tokens=40, max_new_tokens=40)
    [branches] = model.engine.frontier().start([[10]])
    assert branches.cache.pool.bank.lanes == 1


def test_reading_prompts_alone_leaves_no_bank_behind(recordings):
    frontier = load(build_model("gpt2")).engine.frontier()
    bank = weakref.ref(frontier.start([[10, 11]] * 8)[0].cache.pool.bank)
    assert bank() is None


@pytest.mark.parametrize(("limit", "is_kept"), [(4096, True), (8, False)])
def test_a_large_idle_bank_is_freed_when_other_prompts_come(recordings, monkeypatch, limit, is_kept):
    monkeypatch.setattr(graphed, "_KEPT_SLOTS", limit)
    model = load(build_model("gpt2"))
    expected = tokens(model, PROMPTS[:1])
    bank = weakref.ref(model.engine.frontier().start(PROMPTS[:1])[0].cache.pool.bank)
    assert bank() is not None
    tokens(model, PROMPTS[1:2])
    assert (bank() is not None) == is_kept
    assert tokens(model, PROMPTS[:1]) == expected


def test_keys_that_are_not_numbers_do_not_reach_a_later_run(recordings):
    stock = build_model("llama", tie_word_embeddings=False)
    stock.get_input_embeddings().weight.data[200] = torch.nan
    model = load(stock)
    expected = tokens(model, [[20, 21]], max_new_tokens=3)
    with pytest.raises(pw.ModelError, match="not numbers"):
        tokens(model, [[20, 21, 200]])
    assert tokens(model, [[20, 21]], max_new_tokens=3) == expected
