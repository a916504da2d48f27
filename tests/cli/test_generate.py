import json
import os
import subprocess
import sys

import pytest

from penwright.cli.terminal import printable


@pytest.fixture
def generate(run_cli, tiny_folder):
    return lambda *arguments, chat=False: run_cli(
        "generate", "--model", tiny_folder("gpt2", chat), "--max-new-tokens", 12, *arguments
    )


def test_one_prompt_streams_the_text_that_python_gives(generate, tiny):
    [expected] = tiny("gpt2").generate("Hello", "greedy", max_new_tokens=12)
    outcome = generate("Hello", "--strategy", "greedy")
    assert (outcome.status, outcome.out, outcome.err) == (0, expected.text + "\n", "")


def test_json_rows_carry_ids_references_and_settings_in_order(generate, tiny, tmp_path):
    (path := tmp_path / "prompts.csv").write_text("id,Prompt,references\nx,one,uno\ny,two,dos\n")
    rows = generate("--input", path, "--json", "--logprobs", "--strategy", "sample", "--seed", 3, "--samples", 2).rows
    expected = tiny("gpt2").generate(["one", "two"], "sample", seed=3, samples=2, max_new_tokens=12)
    assert [(row["id"], row["prompt"], row["references"]) for row in rows] == 2 * [("x", "one", ["uno"])] + 2 * [
        ("y", "two", ["dos"])
    ]
    assert [(row["tokens"], row["text"]) for row in rows] == [(result.tokens, result.text) for result in expected]
    assert all(len(row["logprobs"]) == len(row["tokens"]) and row["settings"]["seed"] == 3 for row in rows)
    assert {row["format"] for row in rows} == {1}


def test_an_output_file_is_replaced_only_when_asked_and_never_by_a_failed_run(generate, tmp_path):
    path = tmp_path / "out.jsonl"
    assert generate("a", "b", "--output", path).out == ""
    first = path.read_text()
    assert [json.loads(line)["prompt"] for line in first.splitlines()] == ["a", "b"]
    assert generate("c", "--output", path).status == 2
    assert generate("c" * 999, "--output", path, "--overwrite").status == 2
    assert path.read_text() == first
    assert generate("c", "--output", path, "--overwrite").status == 0
    assert json.loads(path.read_text())["prompt"] == "c"


def test_plain_text_is_a_message_to_a_chat_model_unless_told_otherwise(generate):
    def chat(*arguments, **options):
        return generate("Hi", "--json", *arguments, **options).rows[0]["settings"]["chat"]

    assert (chat(chat=True), chat("--no-chat", chat=True), chat()) == (True, False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a prompt"),
        (["a", "--temperature", "2"], "--temperature"),
        (["a", "--strategy", "sample:alpha=1"], "'alpha'"),
        (["a", "--samples", "many"], "many"),
        (["a", "--batch-size", "0"], "batch_size=0"),
        (["a", "--logprobs"], "--json"),
        (["a", "--chat"], "no chat template"),
        (["a", "--input", "prompts.txt"], "not both"),
        (["--input", "missing.txt"], "missing.txt"),
        (["--input", "empty.txt"], "empty.txt has no prompts"),
        (["--input", "broken.jsonl"], "line 2"),
        (["--input", "prompts.txt"], "prompts.txt, line 3: The prompt has 999 tokens"),
        (["a", "--output", "nowhere/out.jsonl"], "Cannot write"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(generate, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("\n")
    (tmp_path / "broken.jsonl").write_text('{"prompt": "a"}\n{"prompt": \n')
    (tmp_path / "prompts.txt").write_text("fine\n\n" + "a" * 999)
    outcome = generate(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_prompts_can_be_piped_in(tiny_folder):
    command = [sys.executable, "-m", "penwright", "generate", "--input", "-", "--json", "--model", tiny_folder("t5")]
    outcome = subprocess.run(command, input="안녕\nhello\n".encode(), capture_output=True, check=True)
    assert [json.loads(line)["prompt"] for line in outcome.stdout.splitlines()] == ["안녕", "hello"]
    assert outcome.stderr == b""


def test_characters_that_the_terminal_cannot_show_are_spelled_out(tiny, tiny_folder):
    [expected] = tiny("gpt2").generate("안녕", "greedy")
    command = [
        sys.executable,
        "-m",
        "penwright",
        "generate",
        "안녕",
        "--strategy",
        "greedy",
        "--model",
        tiny_folder("gpt2"),
    ]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert not expected.text.isascii()
    assert printed == f"{expected.text}\n".encode("ascii", "backslashreplace")


@pytest.mark.parametrize("arguments", [["--help"], ["generate", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "penwright", *arguments]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"torch", "transformers", "numpy", "numba", "pydantic"}


def test_text_cannot_command_a_terminal():
    assert printable("a\x1b[2J\x9b\r\n\t한") == "a\\x1b[2J\\x9b\\x0d\n\t한"
