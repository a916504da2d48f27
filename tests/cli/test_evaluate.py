import dataclasses
import json
import subprocess
import sys

import pytest

import penwright as pw
from penwright.data import write_jsonl

REFERENCES = [
    f"{animal} number {n} sat on the mat all day"
    for n, animal in enumerate(["cat", "dog", "hen", "fox", "owl", "elk", "ant", "bee"])
]


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def test_json_has_the_promised_shape(run_cli, write):
    [scores] = run_cli("evaluate", write("out.txt", ["a b a b a b"] * 5), "--metric", "rep-2", "--json").rows
    assert list(scores) == ["rep-2"]
    assert list(scores["rep-2"]) == ["value", "low", "high", "signature"]
    assert scores["rep-2"]["value"] == 50


def test_the_table_gives_intervals_and_signatures(run_cli, write):
    out = run_cli("evaluate", write("out.txt", REFERENCES), "--references", write("ref.txt", REFERENCES)).out
    assert "100.0 (100.0 to 100.0)" in next(line for line in out.splitlines() if line.startswith("bleu"))
    assert "|refs=1|texts=8|ci=bootstrap" in out


def test_results_bring_their_own_references(run_cli, write):
    results = write("out.jsonl", [{"prompt": "p", "text": text, "references": [text]} for text in REFERENCES])
    assert run_cli("evaluate", results, "--metric", "chrf", "--json").rows[0]["chrf"]["value"] == 100


def test_a_baseline_gets_a_paired_test(run_cli, write):
    ours = write("ours.jsonl", [{"id": f"x{n}", "text": text, "references": text} for n, text in enumerate(REFERENCES)])
    arguments = ("evaluate", ours, "--baseline", write("base.txt", ["the mat"] * 8), "--metric", "chrf")
    chrf = run_cli(*arguments, "--json").rows[0]["chrf"]
    assert chrf["difference"]["value"] == pytest.approx(100 - chrf["baseline"]["value"])
    assert chrf["difference"]["p_value"] < 0.05
    assert f"+{chrf['difference']['value']:.1f}" in run_cli(*arguments).out


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ([{"id": 1, "text": "b"}, {"id": 0, "text": "a"}], "differ in the id of example 1"),
        ([{"text": "a", "references": "other"}, {"text": "b"}], "differ in the references of example 1"),
        ([{"text": "a"}], "2 outputs and another 1"),
    ],
)
def test_a_baseline_for_other_examples_is_refused(run_cli, write, theirs, cause):
    ours = write("ours.jsonl", [{"id": n, "text": "a", "references": "r"} for n in range(2)])
    outcome = run_cli("evaluate", ours, "--baseline", write("theirs.jsonl", theirs))
    assert outcome.status == 2
    assert cause in outcome.err


def test_samples_that_share_an_id_are_resampled_together(run_cli, write):
    results = write("out.jsonl", [{"id": n // 4, "text": text} for n, text in enumerate(REFERENCES)])
    assert "texts=8|groups=2|ci=none" in run_cli("evaluate", results).out


def test_a_baseline_is_judged_on_its_own_prompts(run_cli, write, tiny_folder):
    ours, theirs = (write(f"{word}.jsonl", [{"prompt": word, "text": " sat"}]) for word in ("cat", "dog"))
    judged = ("--json", "--metric", spec := f"gen-ppl:model={tiny_folder('gpt2')}")
    paired = run_cli("evaluate", ours, "--baseline", theirs, *judged)
    assert paired.rows[0][spec]["baseline"] == run_cli("evaluate", theirs, *judged).rows[0][spec]
    assert "differ in their prompts" in paired.err


@pytest.mark.parametrize(("metric", "cause"), [("blue", "Did you mean 'bleu'"), ("bleu", "needs a reference")])
def test_a_mistake_is_one_message(run_cli, write, metric, cause):
    outcome = run_cli("evaluate", write("out.txt", REFERENCES), "--metric", metric)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


def test_model_free_metrics_import_no_torch(write):
    path = write("out.txt", REFERENCES)
    command = [sys.executable, "-X", "importtime", "-m", "penwright", "evaluate", "-", "--references", path]
    done = subprocess.run(command, input=path.read_text(), capture_output=True, text=True, check=True)
    assert "rouge-l" in done.stdout
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(("family", "chat"), [("gpt2", False), ("gpt2", True), ("t5", False)])
def test_saved_results_score_as_they_do_in_python(run_cli, tiny_folder, tmp_path, family, chat):
    results = pw.load(tiny_folder(family, chat)).generate(["one", "two"], "sample", seed=0, chat=chat, max_new_tokens=9)
    results = [dataclasses.replace(result, text=text) for result, text in zip(results, ["ness", "fold"], strict=True)]
    write_jsonl(tmp_path / "results.jsonl", (result.to_json() for result in results))
    metric = f"gen-ppl:model={tiny_folder('llama')}"
    [scores] = run_cli("evaluate", tmp_path / "results.jsonl", "--metric", metric, "--json").rows
    assert scores[metric]["value"] == pw.evaluate(results, metric)[metric].value
    glued = pw.evaluate(["ness", "fold"], f"{metric},join=exact", sources=["one", "two"]).popitem()[1].value
    assert (scores[metric]["value"] == glued) == (family == "gpt2" and not chat)
