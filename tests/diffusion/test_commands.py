import json
import math

import pytest
import torch
from dense_diffusion import untrained
from diffusion_runs import TEXTS, train_diffusion
from runs import write_lines

import penwright as pw


def test_train_generate_and_evaluate(run_cli, tmp_path):
    data, run, results = write_lines(tmp_path / "data.txt", TEXTS), tmp_path / "run", tmp_path / "out.jsonl"
    small = ("--width", 64, "--layers", 1, "--steps", 2)
    assert run_cli("train", "d3pm", "--kernel", "uniform", "--data", data, "--out", run, *small).status == 0
    options = ("--model", run, "--strategy", "denoise:steps=2", "--seed", 1)
    assert run_cli("generate", *options, "--samples", 6, "--length", 4, "--output", results).status == 0
    scores = run_cli("evaluate", results, "--metric", "length", "--metric", f"bound:model={run}", "--json").rows[0]
    assert scores["length"]["value"] >= 4
    bound = scores[f"bound:model={run}"]
    assert "upper bound in bits per character" in bound["signature"]
    assert bound["low"] < bound["value"] - bound["standard_error"]

    [filled] = run_cli("generate", *options, "--infill", "The ___ dog.", "--json").rows
    assert filled["text"].startswith("The ")
    assert filled["text"].endswith(" dog.")
    watched = run_cli("generate", *options, "--infill", "The ___ dog.", "--watch")
    assert watched.out == watched.err.splitlines(keepends=True)[-1] == filled["text"] + "\n"


def test_a_terminal_shows_the_drafts_in_place(run_cli, diffusion_folder, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("time.sleep", lambda _: None)
    watched = run_cli("generate", "--model", diffusion_folder("d3pm"), "--watch", "--length", 5)
    assert "▒" in watched.err
    assert "\x1b[2K" in watched.err
    assert len(watched.out.split()) == 5


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "Give a prompt"),
        (("--infill", "a ___"), "not a diffusion run"),
        (("a", "--length", 3), "not a diffusion run"),
        (("a", "--watch"), "not a diffusion run"),
        (("--infill", "a _ b"), "no gap"),
        (("a", "--length", 0), "length=0 is not valid"),
    ],
)
def test_mistakes_end_in_one_message(run_cli, tiny_folder, arguments, complaint):
    outcome = run_cli("generate", "--model", tiny_folder("gpt2"), *arguments)
    assert outcome.status == 2
    assert complaint in outcome.err


def test_compare_gives_each_model_the_strategies_of_its_kind(tiny, diffusion_folder):
    models = [pw.load(diffusion_folder("d3pm"), device="cpu"), tiny("gpt2")]
    options = {"models": models, "metrics": "length", "max_new_tokens": 8}
    found = pw.compare(None, ["unmask:steps=1|2", "sample"], samples=6, **options)
    assert [system.name.split()[-1] for system in found.systems] == ["unmask:steps=1", "unmask:steps=2", "sample"]
    assert all(len(set(system.texts)) == 6 for system in found.systems)
    with pytest.raises(pw.OptionError, match="ddim applies to none of the models"):
        pw.compare("the", ["auto", "ddim"], **options)


def test_the_report_shows_the_denoising_as_text(run_cli, tiny_folder, tmp_path):
    train_diffusion("d3pm", tmp_path / "run", data=["<script> a b c d </script>"], tokenizer="characters")
    arguments = ("--model", tmp_path / "run", "--infill", "<script> ___ </script>", "--metric", "length")
    assert run_cli("compare", *arguments, "--report", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert "▒" in page
    assert "<ins>" in page
    assert "<script" not in page


def test_a_judge_reads_a_filled_text_without_its_template(diffusion_folder, tiny, run_cli, tiny_folder, tmp_path):
    [out] = pw.load(diffusion_folder("d3pm"), device="cpu").generate("The ___ dog.")
    metric = f"gen-ppl:model={tiny_folder('gpt2')}"
    expected = pw.evaluate(out.text, metric)[metric].value
    assert pw.evaluate(out, metric)[metric].value == pytest.approx(expected)
    results = write_lines(tmp_path / "out.jsonl", [json.dumps(out.to_json())])
    assert run_cli("evaluate", results, "--metric", metric, "--json").rows[0][metric]["value"] == pytest.approx(
        expected
    )


def test_the_bound_of_a_model_that_knows_nothing_is_the_size_of_its_vocabulary():
    diffusion = untrained("absorbing", {}, size=4, length=3)
    for weight in diffusion.denoiser.head.parameters():
        torch.nn.init.zeros_(weight)
    metrics = [
        pw.parse_metric("bound", model=pw.DiffusionModel("", diffusion), per=per) for per in ("token", "character")
    ]
    per_token, per_character = pw.evaluate(["a b c", "d d a b c a"], metrics).values()
    assert (per_token.value, per_character.value) == pytest.approx((2, 2 * 9 / 16), abs=1e-5)


def test_what_the_vocabulary_lacks_is_paid_for(diffusion_folder):
    [score] = pw.evaluate(["q" * 40], f"bound:model={diffusion_folder('d3pm:tokenizer=words')}").values()
    assert score.value > math.log2(0x110000)
    assert "unknown_characters=41" in score.signature
    with pytest.raises(pw.OptionError, match="no likelihood"):
        pw.evaluate(["a"], f"bound:model={diffusion_folder('analog-bits')}")


def test_what_a_tokenizer_drops_does_not_lower_the_bound(diffusion_folder):
    metric = f"bound:model={diffusion_folder('bert')}"
    plain, loose = (pw.evaluate(text, metric)[metric] for text in ("the cat sees", "tHe CÁt   \n\n SEES"))
    assert loose.value == plain.value
    assert ["changed" in score.signature for score in (plain, loose)] == [False, True]


def test_compare_makes_a_text_for_each_length(diffusion_folder):
    [system] = pw.compare(models=diffusion_folder("d3pm"), length=[3, 4], metrics="length").systems
    assert [len(text.split()) for text in system.texts] == [3, 4]
