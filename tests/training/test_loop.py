"""What the loop does with a budget, a batch and a validation set."""

import json
import math
import types
import xml.etree.ElementTree as ET
from pathlib import Path

import peft
import pytest
import torch
import transformers
from runs import log_of, record_of, sentences, weights_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_models import END, build_tokenizer

import penwright as pw
from penwright import recipe
from penwright.training import loop
from penwright.training.corpus import Shuffle


def stock_loss(model, texts):
    rows = [torch.tensor([[*build_tokenizer()(text)["input_ids"], END]]) for text in texts]
    counts = [row.numel() - 1 for row in rows]
    return sum(model(row, labels=row).loss * count for row, count in zip(rows, counts, strict=True)) / sum(counts)


def opened(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize(("pass_tokens", "ema"), [(1, 0), (1000, 0), (1000, 0.3)])
def test_a_run_equals_a_plain_torch_loop(train, tiny_folder, pass_tokens, ema):
    texts, rates = sentences(8), [0.5e-3, 1e-3, 1e-3, 0.75e-3, 0.5e-3, 0.25e-3]
    options = {"learning_rate": 1e-3, "warmup": 1 / 3, "weight_decay": 0.5, "clip": 2, "dropout": 0, "ema": ema}
    result = train(family="llama", data=texts, steps=6, batch_size=3, pass_tokens=pass_tokens, **options)
    model, order = opened(tiny_folder("llama")), Shuffle(8, 3, 0)
    matrices, others = ([one for one in model.parameters() if (one.dim() > 1) == kind] for kind in (True, False))
    optimiser = torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0}], weight_decay=0.5)
    average = {name: weight.clone() for name, weight in model.state_dict().items()}
    for step, (rate, row) in enumerate(zip(rates, log_of(result.folder), strict=True)):
        optimiser.zero_grad()
        (loss := stock_loss(model, [texts[index] for index in order.batch(step)])).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 2).item()
        assert norm > 2
        assert (row["loss"], row["gradient_norm"], row["rate"]) == pytest.approx((loss.item(), norm, rate), rel=1e-3)
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
        for name, weight in model.state_dict().items():
            average[name].lerp_(weight, 1 - min(ema, (step + 1) / (step + 10)))
    torch.testing.assert_close(opened(result).state_dict(), average, atol=3e-5, rtol=0)


def test_each_epoch_meets_every_row_once_in_an_order_of_its_own():
    met = [row for step in range(20) for row in Shuffle(30, 3, 5).batch(step)]
    assert sorted(met[:30]) == sorted(met[30:]) == list(range(30))
    assert list(range(30)) != met[:30] != met[30:]


def test_the_best_weights_are_kept_and_patience_ends_a_run(train):
    valid = sentences(6, seed=1)
    result = train(data=["a cat."] * 2, valid=valid, steps=200, learning_rate=0.003, validate_every=2, patience=3)
    losses = {row["step"]: row["valid_loss"] for row in log_of(result.folder) if "valid_loss" in row}
    assert result.kept_step == min(losses, key=losses.get) == result.steps - 6
    assert stock_loss(opened(result), valid).item() == pytest.approx(result.valid["loss"], rel=1e-4)
    assert result.valid["loss"] == min(losses.values()) < result.untrained["loss"]


def test_a_budget_in_minutes_sets_the_schedule_and_is_kept(train, monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    for module in (loop, recipe):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    update = loop.Weights.update

    def slow_update(*arguments):
        clock.now += 2
        update(*arguments)

    monkeypatch.setattr(loop.Weights, "update", slow_update)
    result = train(minutes=2, learning_rate=0.001, started=-20)
    rates = [row["rate"] for row in log_of(result.folder)]
    assert 110 <= result.seconds <= 118
    assert result.steps == (result.seconds - 20) / 2
    peak = rates.index(max(rates))
    assert (rates[: peak + 1], rates[peak:]) == (sorted(rates[: peak + 1]), sorted(rates[peak:], reverse=True))
    assert (peak, max(rates)) == (pytest.approx(5, abs=1), pytest.approx(0.001, rel=0.03))
    assert 0 < rates[-1] < 0.0001


@pytest.mark.parametrize(("decay", "third"), [("linear", 0.5), ("cosine", 0.5), ("constant", 1)])
def test_decays(train, decay, third):
    rates = [row["rate"] for row in log_of(train(decay=decay, warmup=0, learning_rate=0.01).folder)]
    second = {"linear": 0.75, "cosine": (1 + math.cos(math.pi / 4)) / 2, "constant": 1}[decay]
    assert rates[:3] == pytest.approx([0.01, 0.01 * second, 0.01 * third])


def test_epochs_become_steps_and_the_resolved_settings_are_saved(train):
    result = train("simctg", epochs=2, batch_size=3, margin=0.25)
    record = record_of(result.folder)
    assert (record["penwright_run"], record["objective"], result.steps) == (1, "simctg:margin=0.25,shrink=true", 6)
    assert (record["settings"]["steps"], record["settings"]["max_length"]) == (6, 160)
    assert record["settings"]["learning_rate"] == max(row["rate"] for row in log_of(result.folder))


def test_unlikelihood_runs_its_two_stages(train):
    log = log_of(train("unlikelihood:sequence_share=0.5,new_tokens=20", steps=16).folder)
    assert [row["stage"] for row in log] == ["token"] * 8 + ["sequence"] * 8
    assert [{"sequence" in row for row in half} for half in (log[:8], log[8:])] == [{False}, {False, True}]


@pytest.mark.parametrize("family", ["gpt2", "t5", "bart", "bloom"])
def test_the_result_is_an_ordinary_model_with_no_pickle(train, tiny_folder, family):
    data = [{"source": text, "target": text.upper()} for text in sentences(8)]
    result = train("simctg", family=family, data=data, valid=data, steps=12, precision="bfloat16", dropout=0.05)
    assert result.valid["mle"] < result.untrained["mle"]
    assert {path.suffix for path in result.folder.iterdir()} <= {".json", ".jsonl", ".safetensors", ".svg", ".jinja"}
    _, report = transformers.AutoModel.from_pretrained(result, output_loading_info=True)
    assert not report["missing_keys"]
    before, after = (json.loads(Path(one, "config.json").read_text()) for one in (tiny_folder(family), result))
    assert after.pop("penwright")["format"] == 1
    assert after == before
    assert {weight.dtype for weight in weights_of(result.folder).values()} == {torch.float32}
    assert pw.load(result).generate("a cat", "greedy", max_new_tokens=3)[0].tokens
    labels = "".join(ET.parse(result.folder / "loss.svg").getroot().itertext())
    assert [name for name in ("mle", "contrastive", "valid mle") if name not in labels] == []


def test_lora_gives_a_merged_model_and_an_adapter_that_agree(train, tiny_folder):
    result = train(lora=2, learning_rate=0.01, valid=sentences(4))
    base = opened(tiny_folder("gpt2"))
    assert torch.equal(opened(result).transformer.wte.weight, base.transformer.wte.weight)
    for model in (opened(result), peft.PeftModel.from_pretrained(base, result.folder / "adapter")):
        assert stock_loss(model, sentences(4)).item() == pytest.approx(result.valid["loss"], rel=1e-4)
    assert result.valid["loss"] < result.untrained["loss"] - 0.1


def test_tensorboard_gets_the_log(train):
    folder = train(tensorboard=True).folder
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in log_of(folder)])


def test_a_seed_decides_the_run_and_the_callers_generator_is_left_alone(train):
    before = torch.get_rng_state()
    first, again, other = (log_of(train(out=name, seed=seed).folder) for name, seed in (("a", 1), ("b", 1), ("c", 2)))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


def test_validating_changes_nothing_in_training(train):
    alone, watched = train(out="alone"), train(valid=sentences(3), validate_every=1)
    assert [row["loss"] for row in log_of(alone.folder)] == [row["loss"] for row in log_of(watched.folder)]
    assert log_of(alone.folder)[0]["loss"] != log_of(train(out="plain", dropout=0).folder)[0]["loss"]


def test_a_trained_model_can_be_trained_further(train):
    first = train(valid=sentences(4))
    second = train(out="further", model=first, valid=sentences(4))
    assert second.untrained == pytest.approx(first.valid)
