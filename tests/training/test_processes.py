"""Two real processes on loopback, against one."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time

import accelerate
import pytest
import torch
from runs import log_of, record_of, sentences, weights_of, write_lines

from penwright.errors import MissingExtraError, OptionError
from penwright.training.processes import Processes


def launcher(name):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if name == "torchrun":
        arguments = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    else:
        arguments = "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1"
        arguments += f" --main_process_port {port}"
    return [sys.executable, "-m", *arguments.split(), "-m", "penwright"]


@pytest.fixture
def arguments(tiny_folder, tmp_path):
    data = write_lines(tmp_path / "data.txt", sentences(9))
    options = [
        "--device",
        "cpu",
        "--precision",
        "float32",
        "--batch-size",
        "3",
        "--valid-rows",
        "4",
        "--learning-rate",
        "0.001",
    ]
    return ["train", "--model", tiny_folder("llama"), "--data", data, "--valid", data, *options]


def start(command):
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, env=os.environ | loopback, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def assert_alike(found, expected):
    for row, wanted in zip(log_of(found), log_of(expected), strict=True):
        assert row.pop("stage") == wanted.pop("stage")
        assert row == pytest.approx(wanted, rel=2e-3)
    # A key's bias cancels in the softmax, so its gradient is only rounding, which AdamW scales up to whole steps.
    ours, theirs = (
        {name: weight for name, weight in weights_of(run).items() if not name.endswith("k_proj.bias")}
        for run in (found, expected)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)


def test_accelerate_launch_gives_what_one_process_gives(run_cli, arguments, tmp_path):
    """The last validation batch has one row, so one process has none."""
    arguments += ["unlikelihood:sequence_share=0.6,new_tokens=12,ngram=1", "--steps", "8"]
    process = start([*launcher("accelerate"), *arguments, "--out", tmp_path / "two"])
    assert run_cli(*arguments, "--out", tmp_path / "one").status == 0
    out, err = process.communicate(timeout=200)
    assert (process.returncode, out.count("Trained")) == (0, 1), err
    assert record_of(tmp_path / "two")["processes"] == 2
    assert any(row.get("sequence") for row in log_of(tmp_path / "two"))
    assert_alike(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize("objective", ["cont:candidates=4", "claps"])
def test_contrast_across_the_batch_spans_the_processes(run_cli, arguments, tiny_folder, tmp_path, objective):
    arguments[1:7] = ["--model", tiny_folder("bart"), "--source", arguments[4], "--target", arguments[4]]
    arguments += [objective, "--steps", "3", "--mle-share", "0", "--dropout", "0"]
    process = start([*launcher("torchrun"), *arguments, "--out", tmp_path / "two"])
    assert run_cli(*arguments, "--out", tmp_path / "one").status == 0
    assert "Trained" in "".join(process.communicate(timeout=200))
    assert_alike(tmp_path / "two", tmp_path / "one")


def test_diffusion_corrupts_a_text_alike_in_any_process(run_cli, arguments, tmp_path):
    arguments[1:3] = ["analog-bits:width=64,layers=1", "--steps", "3"]
    process = start([*launcher("torchrun"), *arguments, "--out", tmp_path / "two"])
    assert run_cli(*arguments, "--out", tmp_path / "one").status == 0
    assert "Trained" in "".join(process.communicate(timeout=200))
    assert_alike(tmp_path / "two", tmp_path / "one")


def test_torchrun_saves_when_stopped_and_one_process_can_finish_its_run(run_cli, arguments, tmp_path):
    arguments += ["simctg", "--steps", "60"]
    process, log = start([*launcher("torchrun"), *arguments, "--out", tmp_path / "two"]), tmp_path / "two/log.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert "stopped and saved" in process.communicate(timeout=200)[1]
    assert record_of(tmp_path / "two")["processes"] == 2
    assert "resuming from step" in run_cli(*arguments, "--out", tmp_path / "two").err
    assert run_cli(*arguments, "--out", tmp_path / "one").status == 0
    assert_alike(tmp_path / "two", tmp_path / "one")


def test_one_process_leaves_accelerate_alone_and_several_must_be_joined(monkeypatch):
    monkeypatch.setattr(accelerate.PartialState, "_shared_state", {})
    assert (Processes("cpu").count, accelerate.PartialState._shared_state) == (1, {})
    accelerate.PartialState()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(OptionError, match="WORLD_SIZE is 2, but accelerate joined 1"):
        Processes("cpu")


def test_a_missing_extra_can_be_told_to_the_other_processes():
    error = MissingExtraError("Reading Parquet", "parquet")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_accelerate_launch_with_cpu_leaves_a_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "True")
    assert Processes("auto").device == torch.device("cpu")
