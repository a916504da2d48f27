import gzip
import io
import json
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import safetensors.torch
from jobs import read_bytes, results_in, wait_for_output, write_prompts


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def test_a_job_killed_twice_ends_as_an_uninterrupted_one(job, command, tmp_path):
    write_prompts(tmp_path / "in.jsonl", 300)
    options = {"samples": 3, "batch_size": 4, "output": (out := tmp_path / "out.jsonl.gz")}
    for turn in range(2):
        size = out.stat().st_size if turn else 0
        with subprocess.Popen([sys.executable, "-m", "penwright", *command(**options)], stderr=-1) as process:
            wait_for_output(process, out, size + 3000)
            process.send_signal(signal.SIGSTOP)
            refused = job("--overwrite", **options)
            process.kill()
            assert (b"resuming" in process.stderr.read()) == bool(turn)
        assert (refused.status, "Another process is writing" in refused.err) == (2, True)
    resumed = job(**options)
    assert (resumed.status, "resuming" in resumed.err) == (0, True)
    job(samples=3, output="whole.jsonl")
    assert read_bytes(out) == (tmp_path / "whole.jsonl").read_bytes()
    assert results_in(out) == job("--json", samples=3, output=None).rows
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl.gz", "whole.jsonl"]


def test_a_row_torn_within_a_line_or_between_its_samples_is_made_again(job, out):
    job(samples=3)
    whole = out.read_bytes()
    ends = [0, *(place + 1 for place, byte in enumerate(whole) if byte == ord("\n"))]
    for size, done in {7: 0, 99: 0, ends[1] - 1: 0, ends[3]: 1, ends[5]: 1, ends[7] + 9: 2, len(whole) - 1: 5}.items():
        out.write_bytes(whole[:size])
        outcome = job("--json", samples=3)
        assert out.read_bytes() == whole
        assert outcome.rows == results_in(out, stamps=True)[3 * done :]
        assert outcome.err == (f"penwright: resuming out.jsonl after row {done}\n" if done else "")


def test_unseeded_rows_are_kept_and_a_torn_rows_samples_share_one_seed(job, out):
    job(seed=None, samples=2)
    before = results_in(out)
    keep_lines(out, 5)
    job(seed=None, samples=2)
    after = results_in(out)
    assert after[:4] == before[:4]
    assert [row["id"] for row in after] == [row["id"] for row in before]
    assert before[4]["settings"]["seed"] != after[4]["settings"]["seed"] == after[5]["settings"]["seed"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_a_finished_job_loads_no_model_and_touches_nothing(job, command, tmp_path, name):
    job(output=name)
    before = (tmp_path / name).stat().st_mtime_ns
    again = [sys.executable, "-X", "importtime", "-m", "penwright", *command(output=name)]
    outcome = subprocess.run(again, capture_output=True, text=True, check=True)
    assert "already complete" in outcome.stderr
    assert "torch" not in {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert (tmp_path / name).stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"strategy": "sample:top_p=0.9"}, "another strategy"),
        ({"seed": 2}, "other options"),
        ({"seed": None}, "other options"),
        ({"samples": 2}, "other options"),
        ({"stop": "x"}, "other options"),
        ({"logprobs": True}, "other options"),
        ({"precision": "int8"}, "another model or precision"),
        ({"field": "id"}, "another input"),
    ],
)
def test_other_settings_are_refused(job, out, changes, complaint):
    job()
    out.write_bytes(torn := out.read_bytes()[:-30])
    outcome = job(**changes)
    assert (outcome.status, complaint in outcome.err, out.read_bytes()) == (2, True, torn)


@pytest.mark.parametrize("role", ["model", "amateur"])
def test_a_model_is_known_by_its_files_and_not_by_its_name(job, tiny_folder, tmp_path, role):
    folder = shutil.copytree(tiny_folder("gpt2"), tmp_path / "run")
    options = {"model": "run"} if role == "model" else {"strategy": "amateur:model=run,width=2"}
    job(**options, output="run/out.jsonl")
    keep_lines(folder / "out.jsonl", 2)
    (folder / "scores.json").write_text("{}")
    assert job(**options | {"model": folder}, output="run/out.jsonl").status == 0
    keep_lines(folder / "out.jsonl", 2)
    weights = {name: one.clone() for name, one in safetensors.torch.load_file(folder / "model.safetensors").items()}
    next(iter(weights.values())).view(-1)[1] += 1
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert "the model has changed" in job(**options, output="run/out.jsonl").err


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [lines[0].replace("prompt 0", "prompt O"), *lines[1:]],
        lambda lines: [lines[0].replace("p0", "q0"), *lines[1:]],
        lambda lines: [lines[1], lines[0], *lines[2:]],
        lambda lines: ["{broken", *lines[1:]],
        lambda lines: lines[:2],
    ],
)
def test_a_change_to_the_rows_that_are_done_is_refused(job, out, tmp_path, change):
    job()
    keep_lines(out, 3)
    (tmp_path / "in.jsonl").write_text("\n".join(change((tmp_path / "in.jsonl").read_text().splitlines())))
    outcome = job()
    assert (outcome.status, "have changed" in outcome.err, len(results_in(out))) == (2, True, 3)


def test_the_same_rows_may_come_again_on_standard_input_with_more_after_them(job, out, tmp_path, monkeypatch):
    job()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(write_prompts(tmp_path / "in.jsonl", 9).read_bytes())))
    assert "after row 6" in job(input="-", batch_size=2).err
    assert results_in(out) == job("--json", output=None).rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.jsonl", b"My notes"),
        ("out.jsonl", b"My notes\n"),
        ("out.jsonl", b'{"job": "baker"}\n'),
        ("out.jsonl", b'{"format": 1, "id": 0, "text": "typed"}'),
        ("out.jsonl", b"\x89PNG\xff\n"),
        ("out.gz", b"not gzipped"),
        ("out.gz", gzip.compress(b"[1]\n", mtime=0)),
    ],
    ids=range(7),
)
def test_an_unrelated_file_is_replaced_only_when_asked(job, tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert "already exists" in job(output=name).err
    assert job("--overwrite", output=name, model="in.jsonl").status == 2
    assert job("--overwrite", output=name, strategy="greedy", samples=2).status == 2
    assert path.read_bytes() == content
    assert job("--overwrite", output=name).status == 0
    assert len(results_in(path)) == 6


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda lines: [*lines[:2], lines[1]], "line 3: results are doubled"),
        (lambda lines: [lines[1], lines[0]], "line 2: results are doubled"),
        (lambda lines: [lines[0], b"a note\n", lines[1]], "line 2 is no result"),
        (lambda lines: [lines[0].replace(b'"job": {"format": 1', b'"job": {"format": 2')], "Upgrade"),
    ],
)
def test_an_edited_output_is_refused(job, out, edit, complaint):
    job()
    out.write_bytes(edited := b"".join(edit(out.read_bytes().splitlines(keepends=True))))
    assert complaint in job().err
    assert out.read_bytes() == edited


def test_the_input_is_never_overwritten(job, tmp_path):
    (tmp_path / "link.jsonl").symlink_to("in.jsonl")
    assert "is the input too" in job("--overwrite", output="link.jsonl").err
    assert json.loads((tmp_path / "in.jsonl").read_text().splitlines()[0]) == {"id": "p0", "prompt": "prompt 0"}


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_a_job_that_ran_out_of_room_resumes(job, tmp_path, name):
    job(output=(whole := tmp_path / f"whole-{name}"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (whole.stat().st_size * 3 // 4, limits[1]))
    try:
        outcome = job(output=name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.status, "make room" in outcome.err) == (2, True)
    assert "resuming" in job(output=name).err
    assert read_bytes(tmp_path / name) == read_bytes(whole)
