import csv
import json
import shutil

import pytest

QUICK = ("--max-new-tokens", 24, "--backend", "eager", "--metric", "length")


@pytest.fixture
def prompts(tmp_path):
    rows = [{"id": f"p{n}", "prompt": f"Prompt {n}", "references": f" ends in way {n}, at length"} for n in range(5)]
    (tmp_path / "prompts.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return tmp_path / "prompts.jsonl"


def test_json_report_sheet_and_ratings(run_cli, tiny_folder, prompts, tmp_path):
    report, sheet = tmp_path / "report.html", tmp_path / "sheet.csv"
    outcome = run_cli(
        *("compare", "--input", prompts, "--model", tiny_folder("gpt2"), *QUICK, "--json"),
        *("--strategy", "greedy", "--strategy", "sample:top_k=2|3", "--report", report, "--sheet", sheet),
    )
    [found] = outcome.rows
    names = ["human", "greedy", "sample:top_k=2", "sample:top_k=3"]
    assert [system["name"] for system in found["systems"]] == names
    assert found["ids"] == ["p0", "p1", "p2", "p3", "p4"]
    assert all(name in report.read_text(encoding="utf-8") for name in names)

    header, *rows = csv.reader(sheet.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    made_up = [[*row[:3], 5 if row[2].startswith("ends in") else 2, 3, ""] for row in rows]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *made_up])
    [ratings] = (scored := run_cli("ratings", sheet, "--json")).rows
    assert "no ratings under informativeness" in scored.err
    assert [score["value"] for score in ratings["scores"]["coherence"].values()] == [5, 2, 2, 2]
    assert "-3.00 (-3.00 to -3.00)" in run_cli("ratings", sheet).out


def test_one_prompt_shows_its_texts_and_ends_with_the_verdict(run_cli, tiny_folder):
    outcome = run_cli("compare", "Once", "--model", tiny_folder("gpt2"), *QUICK)
    assert outcome.out.startswith("greedy\n")
    assert "tok/s" in outcome.out
    assert outcome.out.splitlines()[-1].startswith("The sample cannot tell")


def test_a_name_is_neither_markup_nor_an_escape(run_cli, tiny_folder, tmp_path):
    odd = shutil.copytree(tiny_folder("gpt2"), tmp_path / "[bold]\x1b[2J")
    out = run_cli("compare", "a", "--model", odd, "--model", tiny_folder("gpt2"), "--strategy", "greedy", *QUICK).out
    assert out.count("[bold]\\x1b[2J greedy") == 2
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--strategy", "contrastive:alpha=0.5|7"), "alpha='7'"),
        (("--metric", "blue"), "Unknown metric"),
        (("--metric", "bleu"), "needs a reference"),
        (("--samples", 2), "one text for each prompt"),
        (("--report", "notes.csv"), "already exists"),
        (("--sheet", "notes.csv"), "already exists"),
        (("--report", "missing/report.html"), "Cannot write"),
        (("--report", "new.csv", "--sheet", "new.csv"), "cannot hold both"),
        (("--sheet", "new.xlsx"), "must end in .csv"),
        (("--key", "key.jsonl"), "only together with --sheet"),
    ],
)
def test_mistakes_are_found_before_a_model_is_opened(run_cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.csv").write_text("mine")
    outcome = run_cli("compare", "Once", "--model", tmp_path, *arguments)
    assert outcome.status == 2
    assert cause in outcome.err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.csv", "mine")]


def test_a_prompt_that_does_not_fit_is_named_by_its_line(run_cli, tiny_folder, tmp_path):
    (tmp_path / "prompts.txt").write_text("short\n" + "long " * 1000)
    outcome = run_cli("compare", "--input", tmp_path / "prompts.txt", "--model", tiny_folder("gpt2"), *QUICK)
    assert outcome.status == 2
    assert "line 2" in outcome.err
