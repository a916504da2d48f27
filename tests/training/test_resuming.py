"""Whatever stops a run, nothing is lost and nothing else is overwritten."""

import contextlib
import json
import math
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from runs import At, CrashError, contents, log_of, record_of, sentences, weights_of, write_lines

import penwright as pw
from penwright.engine.teaching import Teacher

OPTIONS = {"steps": 8, "batch_size": 2, "ema": 0.5, "valid": sentences(3, 1), "validate_every": 2}


def assert_same_run(found, expected):
    assert log_of(found) == log_of(expected)
    torch.testing.assert_close(weights_of(found), weights_of(expected), atol=0, rtol=0)
    assert contents(found).keys() == contents(expected).keys()


@pytest.mark.parametrize(
    ("objective", "extra"),
    [
        ("simctg", {"precision": "bfloat16"}),
        ("mle", {"lora": 2}),
        ("unlikelihood:sequence_share=0.5,new_tokens=12,ngram=1", {}),
        (
            "mle",
            {"family": "t5", "source": sentences(8), "target": sentences(8, 2), "valid": None, "validate_every": None},
        ),
    ],
)
def test_a_run_that_crashes_after_each_checkpoint_ends_as_an_unbroken_one(train, objective, extra):
    """Dropout is on, and step 4 ends an epoch."""
    options = OPTIONS | extra
    whole = train(objective, out="whole", **options)
    for step in (1, 3, 4, 5, 7):
        with pytest.raises(CrashError):
            train(objective, save_every=1, watcher=At(step + 1), **options)
    resumed = train(objective, watcher=(watcher := At()), **options)
    assert "resuming from step 7" in watcher.said
    assert_same_run(resumed.folder, whole.folder)
    assert (resumed.kept_step, resumed.valid, resumed.tokens) == (whole.kept_step, whole.valid, whole.tokens)


KILLER = """
import itertools, json, os, pathlib, signal, sys
import accelerate, safetensors.torch, transformers.models.gpt2.modeling_gpt2
import penwright as pw

train, options, root = pw.train, json.loads(sys.argv[1]), pathlib.Path(sys.argv[2])

def die_at(moment):
    moments = itertools.count()

    def maybe_die(tear=lambda: None):
        if next(moments) == moment:
            tear()
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(name, arguments):
        if name in ("os.rename", "shutil.rmtree"):
            maybe_die()

    def save(tensors, path, *rest, whole=safetensors.torch.save_file):
        whole(tensors, path, *rest)
        maybe_die(lambda: os.truncate(path, os.path.getsize(path) // 2))

    sys.addaudithook(on_event)
    safetensors.torch.save_file = save

for moment in itertools.count():
    if not (child := os.fork()):
        die_at(moment)
        train("simctg", out=root / str(moment), **options)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def test_kill_9_before_any_rename_or_in_the_middle_of_a_write_loses_nothing(tiny_folder, tmp_path):
    data = str(write_lines(tmp_path / "data.txt", sentences(8)))
    options = OPTIONS | {"model": tiny_folder("gpt2"), "data": data, "save_every": 3, "device": "cpu"}
    options["valid"] = data
    command = [sys.executable, "-c", KILLER, json.dumps(options), tmp_path / "runs"]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())})
    *killed, whole = sorted((tmp_path / "runs").iterdir(), key=lambda folder: int(folder.name))
    resumed_from = set()
    for folder in killed:
        if (folder / "config.json").exists():
            torch.testing.assert_close(weights_of(folder), weights_of(whole), atol=0, rtol=0)
        pw.train("simctg", out=folder, watcher=(watcher := At()), **options)
        resumed_from |= {message.split()[-1] for message in watcher.said if message.startswith("resuming")}
        assert_same_run(folder, whole)
    assert len(killed) > 12
    assert resumed_from == {"3", "6"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_saves_the_very_step_and_a_model_that_opens(train, tmp_path, number):
    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        train(watcher=At(3, lambda: signal.raise_signal(number)), **OPTIONS)
    assert signal.getsignal(number) is before
    assert pw.load(tmp_path / "run").generate("a", "greedy", max_new_tokens=2)[0].tokens
    resumed = train(watcher=(watcher := At()), **OPTIONS)
    assert "resuming from step 3" in watcher.said
    assert_same_run(resumed.folder, train(out="whole", **OPTIONS).folder)


@contextlib.contextmanager
def disk_that_fills(size):
    """Gives a function after which no file can grow past `size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("step", "size", "named", "saved"), [(4, 100_000, "checkpoint", 3), (8, 100_000, "run", 6), (4, 900, "log", 3)]
)
def test_a_full_disk_stops_the_run_and_leaves_the_last_checkpoint(train, tmp_path, step, size, named, saved):
    with disk_that_fills(size) as fill, pytest.raises(pw.TrainingError, match=f"Cannot write .*{named}.* disk is full"):
        train(save_every=3, watcher=At(step, fill), **OPTIONS)
    assert not list((tmp_path / "run/penwright-work/drafts").iterdir())
    resumed = train(watcher=(watcher := At()), **OPTIONS)
    assert f"resuming from step {saved}" in watcher.said
    assert_same_run(resumed.folder, train(out="whole", **OPTIONS).folder)


@pytest.mark.parametrize("step", [3, 4, 7])
def test_weights_that_turn_nan_never_reach_a_checkpoint_or_a_model(train, tmp_path, monkeypatch, step):
    models, adopt = [], Teacher.__init__
    monkeypatch.setattr(Teacher, "__init__", lambda self, model: (models.append(model), adopt(self, model))[1])
    spoil = At(step, lambda: models[0].transformer.ln_f.weight.data.fill_(math.nan))
    with pytest.raises(pw.TrainingError, match=f"not finite .* after {step} steps"):
        train(save_every=1, watcher=spoil, **OPTIONS)
    with pytest.raises(pw.ModelError, match="no model yet"):
        pw.load(tmp_path / "run")
    assert_same_run(train(**OPTIONS).folder, train(out="whole", **OPTIONS).folder)


def test_a_rate_that_is_far_too_high_is_reported(train):
    with pytest.raises(pw.TrainingError, match="--learning-rate below 1e"):
        train(learning_rate=1e30)


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"objective": "simctg"}, "objective"),
        ({"steps": 5}, "steps is 5, was 4"),
        ({"seed": 1}, "seed"),
        ({"family": "llama"}, "model"),
        ({"data": sentences(8, 1)}, "data"),
        ({"valid": sentences(2)}, "valid"),
    ],
)
def test_a_different_run_is_left_as_it_is(train, tmp_path, is_finished, change, named):
    with contextlib.suppress(CrashError):
        train(save_every=1, watcher=At(None if is_finished else 3))

    before = contents(tmp_path / "run")
    with pytest.raises(pw.TrainingError, match=f"holds a different run .*{named}"):
        train(**change)
    assert contents(tmp_path / "run") == before
    assert_same_run(train().folder, train(out="whole").folder)


def test_a_file_that_changed_is_noticed_and_one_that_moved_is_not(train, tmp_path):
    data = write_lines(tmp_path / "data.txt", ["a cat.", "a dog."])
    with pytest.raises(CrashError):
        train(data=data, save_every=1, watcher=At(3))
    moved = shutil.copy(data, tmp_path / "moved.txt")
    with pytest.raises(pw.TrainingError, match="different run"):
        train(data=write_lines(data, ["a cat.", "a cow."]))
    assert train(data=moved).steps == 4


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "config.json", ".hidden", "deep/file", ""])
def test_anything_else_in_out_is_left_as_it_is(train, tmp_path, name):
    (path := tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    with pytest.raises(pw.TrainingError, match="not a run"):
        train()
    assert contents(tmp_path) == {path.relative_to(tmp_path): b"{}"}


def test_a_finished_run_is_not_repeated(train):
    first = train()
    before = contents(first.folder)
    assert train(watcher=At(1)) == first
    assert contents(first.folder) == before


def test_a_folder_serves_one_run_at_a_time(train):
    def second():
        with pytest.raises(pw.TrainingError, match="Another process is training"):
            train()

    assert_same_run(train(save_every=1, watcher=At(2, second)).folder, train(out="whole").folder)


def test_a_mistake_leaves_no_folder_to_clear_away(train, tmp_path):
    with pytest.raises(pw.InputError):
        train(data=tmp_path / "missing.txt")
    assert not (tmp_path / "run").exists()


def test_a_newer_format_and_a_damaged_checkpoint_are_named(train, tmp_path):
    with pytest.raises(CrashError):
        train(save_every=1, watcher=At(3))
    os.truncate(tmp_path / "run/penwright-work/checkpoint.safetensors", 5000)
    with pytest.raises(pw.TrainingError, match=r"checkpoint\.safetensors is damaged"):
        train()
    (tmp_path / "run/run.json").write_text(json.dumps(record_of(tmp_path / "run") | {"penwright_run": 2}))
    with pytest.raises(pw.TrainingError, match="in format 2"):
        train()
    config = train(out="other").folder / "config.json"
    config.write_text(config.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(pw.ModelError, match="in format 2"):
        pw.load(config.parent)
