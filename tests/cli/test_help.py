"""`--help` is written by hand, so that it imports nothing heavy. These hold it to the code."""

import re

import pytest
from rich.console import Console

from penwright.cli import app
from penwright.defaults import DEFAULT_MODEL
from penwright.metrics.evaluation import DEFAULT_METRICS, DEFAULT_REFERENCE_METRICS
from penwright.objectives import Method


@pytest.fixture
def help_of(run_cli, monkeypatch):
    monkeypatch.setattr(app, "_console", Console(width=1000))
    return lambda command: run_cli(command, "--help").out


def entry(text, name):
    return re.search(rf"^│[ *]+{name} +(.*?) *│$", text, re.MULTILINE)[1]


@pytest.mark.parametrize(
    "command", ["generate", "restyle", "serve", "compare", "evaluate", "train", "inspect", "ratings"]
)
def test_a_line_breaks_only_where_the_terminal_ends(help_of, command):
    assert re.findall(r"^│ {5,}\S.*?  ", help_of(command), re.MULTILINE) == []


@pytest.mark.parametrize("command", ["generate", "compare", "serve", "inspect"])
def test_the_default_model_is_shown(help_of, command):
    assert entry(help_of(command), "--model").endswith(f"[default: {DEFAULT_MODEL}]")


def test_evaluate_names_its_default_metrics(help_of):
    words = re.findall(r"[\w-]+", entry(help_of("evaluate"), "--metric").partition("By default")[2])
    assert {*DEFAULT_METRICS, *DEFAULT_REFERENCE_METRICS} <= {*words}


def test_compare_states_its_own_seed_and_samples(help_of):
    text = help_of("compare")
    assert entry(text, "--seed").endswith("[default: 0]")
    assert "Without prompts" in entry(text, "--samples")
    assert "128" in entry(text, "--max-new-tokens")


def test_train_names_every_objective_and_what_each_flag_holds(help_of):
    text = help_of("train")
    ours = {name for name, kind in Method.known.items() if kind.__module__.startswith("penwright.")}
    assert ours <= {*re.findall(r"[\w-]+", entry(text, "OBJECTIVE"))}
    kinds = {"--steps": "INT", "--minutes": "FLOAT", "--decay": "CHOICE", "--data": "PATH", "--separator": "STR"}
    assert {flag: entry(text, flag).split()[0] for flag in kinds} == kinds
