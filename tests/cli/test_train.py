import re
from pathlib import Path

import pytest
from runs import log_of, record_of, sentences, write_lines

from penwright.objectives import parse_method
from penwright.training.settings import read_config

CONFIGS = sorted((Path(__file__).parents[2] / "recipes/configs").glob("*.toml"))


@pytest.fixture
def command(run_cli, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "data.txt", sentences(8))
    return lambda *arguments: run_cli("train", "--model", tiny_folder("gpt2"), "--device", "cpu", *arguments)


def test_the_command_trains_what_python_trains(command, train, tmp_path):
    options = "--data data.txt --valid data.txt --steps 4 --precision float32 --no-end-token --margin 0.3"
    outcome = command("simctg", "--out", "typed", *options.split())
    expected = train("simctg:margin=0.3", valid=sentences(8), end_token=False)
    assert log_of(tmp_path / "typed") == log_of(expected.folder)
    assert f"mle {expected.untrained['mle']:.3f} -> {expected.valid['mle']:.3f}" in outcome.out
    assert "100% step 4: loss" in outcome.err
    [again] = command("simctg", "--out", "typed", "--json", *options.split()).rows
    assert (again["folder"], again["valid"]) == ("typed", expected.valid)


def test_a_terminal_gets_a_live_bar(command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "━" in command("mle", "--out", "run", "--data", "data.txt", "--steps", 3).err


def test_flags_override_a_config_as_people_save_it(command, tmp_path):
    lines = [
        '\ufeffobjective = "simctg:margin=0.9"',
        'out = "run"',
        'data = "data.txt"',
        "minutes = 9",
        "Batch-Size = 3",
    ]
    (tmp_path / "a.toml").write_bytes("\r\n".join([*lines, "seed = 4", "truncate = true"]).encode())
    assert command("--config", "a.toml", "--steps", 2, "--seed", 0, "--margin", 0.2, "--no-truncate").status == 0
    record = record_of(tmp_path / "run")
    chosen = [record["settings"][name] for name in ("steps", "minutes", "batch_size", "seed", "truncate")]
    assert (record["objective"], chosen) == ("simctg:margin=0.2,shrink=true", [2, None, 3, 0, False])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mle --data data.txt", "--out"),
        ("simcgt --out run --data data.txt", "Did you mean 'simctg'"),
        ("simctg:margin=1 --out run --data data.txt --margin 0.3", "margin is given both"),
        ("mle --out run", "--data FILE"),
        ("mle --out run --data data.txt --margin 0.3", "Unknown mle option 'margin'"),
        ("mle --out run --data data.txt --step 3", "Did you mean 'steps'"),
        ("mle --out run --data data.txt --steps ten", "steps='ten' is not valid"),
        ("mle --out run --data data.txt --steps 3 --minutes 1", "one budget"),
        ("mle --out run --source data.txt", "source together with target"),
        ("mle --out run --data data.txt --precision float16", "for GPUs"),
        ("simctg --out run --data data.txt --margin 3", "margin='3' is not valid"),
        ("mle --out run --config data.txt", "data.txt is not valid TOML"),
        ("mle --out run --config none.toml", "none.toml"),
        ("mle --out data.txt/run --data data.txt", "Cannot write"),
    ],
)
def test_a_mistake_gets_one_message(command, tmp_path, arguments, message):
    outcome = command(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert re.fullmatch(f"penwright: error: .*{re.escape(message)}.*\n", outcome.err)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_the_shipped_configs_hold_only_valid_options(path):
    options = read_config(path, {}) | {"data": "any"}
    assert parse_method(options.pop("objective", "mle"), {}, options)[1].model
