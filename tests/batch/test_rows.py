import gzip
import json
import shutil

import numpy as np
import pytest
from diffusion_runs import save_encoder, save_pictures, train_diffusion
from jobs import results_in, write_prompts
from style_runs import pile, train_style

import penwright as pw
from penwright.batch import Job, generate_file, requests_of, run_job, worker
from penwright.data import Row


def test_bad_rows_are_named_and_counted_in_every_run_and_the_rest_complete(job, out, tmp_path):
    good = job("--json", output=None).rows
    lines = (tmp_path / "in.jsonl").read_text().splitlines()
    long, steered = json.dumps({"prompt": "a" * 999}), '{"prompt": "a", "control": {"food": "Thai"}}'
    lines = ["{broken", *lines[:2], "", long, *lines[2:4], '{"id": 1}', steered, *lines[4:], long]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    causes = {1: "not valid JSON", 5: "The prompt has 999", 8: "no value", 9: "control does not", 12: "The prompt has"}
    first = job()
    assert [f"in.jsonl, line {line}: {cause}" in first.err for line, cause in causes.items()] == [True] * 5
    out.write_bytes(out.read_bytes()[:-700])
    for outcome in first, job(), job():
        assert (outcome.status, outcome.err.count("skipped"), "5 of 11 rows failed" in outcome.err) == (2, 5, True)
        assert all(f"line {line}: " in outcome.err for line in causes)
    assert results_in(out) == good


def test_a_mistake_in_the_options_is_one_message_and_leaves_no_file(job, out):
    outcome = job(strategy="greedy", samples=2)
    assert (outcome.status, outcome.err.count("\n"), out.exists()) == (2, 1, False)


def test_a_dead_end_costs_only_its_own_row(tiny, tiny_folder, tmp_path, out):
    doomed = {tuple(tiny("gpt2").prompts.text(f"prompt {n}")) for n in (0, 7, 8, 29)}

    def ban_all(logits, history):
        if tuple(history.prompt) in doomed and len(history.generated) == 2:
            logits[:] = -np.inf

    options = {"seed": 1, "samples": 2, "min_new_tokens": 4, "max_new_tokens": 4}
    source, strategy = write_prompts(tmp_path / "in.jsonl", 30), pw.Sample(filters=[ban_all])
    summary = generate_file(source, out, tiny_folder("gpt2"), strategy, batch_size=5, **options)
    assert [failure.partition(": No token")[0] for failure in summary.failures] == [
        f"{source}, line {line}" for line in (1, 8, 9, 30)
    ]
    expected = tiny("gpt2").generate([f"prompt {n}" for n in range(30) if n not in (0, 7, 8, 29)], "sample", **options)
    assert [(row["prompt"], row["tokens"]) for row in results_in(out)] == [(one.prompt, one.tokens) for one in expected]


def test_the_rows_before_a_fault_of_the_whole_file_are_finished(job, out, tmp_path):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress((tmp_path / "in.jsonl").read_bytes())[:-4])
    outcome = job(input="in.jsonl.gz")
    assert (outcome.status, "broken gzip" in outcome.err, len(results_in(out))) == (2, True, 6)


def test_the_input_is_read_only_a_chunk_ahead_of_the_output(tiny, tiny_folder, out, monkeypatch):
    monkeypatch.setattr(worker, "_CHUNK_ROWS", 10)
    ahead = []

    def rows():
        for number in range(95):
            ahead.append(number - (len(results_in(out)) if number else 0))
            yield Row(number, f"prompt {number}", (), number, {})

    options = {"seed": 1, "max_new_tokens": 3}
    job = Job(model=tiny_folder("gpt2"), strategy=pw.Sample(), options=options, loading={}, load=lambda: tiny("gpt2"))
    assert run_job(job, requests_of(rows()), out, sources=[]).rows == 95
    assert max(ahead) == 10
    expected = tiny("gpt2").generate([f"prompt {number}" for number in range(95)], "sample", **options)
    assert [row["tokens"] for row in results_in(out)] == [one.tokens for one in expected]


def test_a_model_that_changes_while_it_is_loaded_writes_nothing(tiny, tiny_folder, tmp_path, out):
    folder = shutil.copytree(tiny_folder("gpt2"), tmp_path / "run")

    def load():
        shutil.copy(f"{tiny_folder('t5')}/model.safetensors", folder)
        return tiny("gpt2")

    job = Job(model=str(folder), strategy=pw.Greedy(), options={}, loading={}, load=load)
    with pytest.raises(pw.ModelError, match="not the model that the job began with"):
        run_job(job, requests_of([Row(0, "a", (), 1, {})]), out, sources=[])
    assert not out.exists()


def resumed(run_cli, out, *arguments):
    """The outcome of a job that goes on from a third of its output."""
    run_cli(*arguments, "--output", out)
    out.write_bytes(out.read_bytes()[: out.stat().st_size // 3])
    outcome = run_cli(*arguments, "--output", out)
    assert "resuming" in outcome.err
    return outcome


def test_a_diffusion_run_follows_each_rows_controls(run_cli, tmp_path, out):
    train_diffusion("d3pm", tmp_path / "run")
    rows = ["prompt,control", *(f"the,length={words}" for words in range(2, 8)), "the cat,"]
    (path := tmp_path / "in.csv").write_text("\n".join(rows))
    arguments = ("generate", "--model", tmp_path / "run", "--input", path, "--seed", 1, "--samples", 2)
    expected = run_cli(*arguments, "--json").rows
    path.write_text("\n".join([*rows, "the,length=many", "the,=1"]))
    assert "2 of 9 rows failed" in resumed(run_cli, out, *arguments).err
    assert results_in(out) == expected
    assert [len(row["text"].split()) for row in expected[:12:2]] == [2, 3, 4, 5, 6, 7]


def test_a_folder_of_pictures_is_a_job_that_knows_them_by_their_contents(run_cli, tmp_path, out):
    for name, caption in save_pictures(folder := tmp_path / "pictures").items():
        (folder / name).with_suffix(".txt").write_text(caption)
    train_diffusion("d3pm", tmp_path / "run", data=folder, encoder=save_encoder(tmp_path / "encoder"))
    arguments = ("generate", "--model", tmp_path / "run", "--image", folder, "--seed", 1)
    expected = run_cli(*arguments, "--json").rows
    (folder / "green1.png").write_text("no picture")
    assert "green1.png is not a picture" in resumed(run_cli, out, *arguments).err
    assert results_in(out) == [row for row in expected if not row["id"].endswith("green1.png")]
    shutil.copy(folder / "red0.png", folder / "blue0.png")
    assert "have changed" in run_cli(*arguments, "--output", out).err


def test_restyling_resumes_towards_the_same_style_only(run_cli, tmp_path, out):
    run = train_style(tmp_path / "run").folder
    (path := tmp_path / "in.txt").write_text("\n".join(pile("sour")[:9]))
    arguments = ("restyle", "--model", run, "--input", path, "--backend", "eager", "--to")
    assert resumed(run_cli, out, *arguments, "sweet").status == 0
    assert results_in(out) == run_cli(*arguments, "sweet", "--json").rows
    assert "other options" in run_cli(*arguments, "sour", "--output", out).err
    assert "Use `penwright restyle`" in run_cli("generate", *arguments[1:5], "--output", tmp_path / "other").err
