"""The manual is true: its examples run as they are written, and its links, scripts and quoted figures exist."""

import contextlib
import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import FENCED, PAGES, ROOT, blocks, column, commands, fill_in, save_inputs, save_models
from servers import Server
from style_runs import train_style

import penwright as pw
from penwright.cli import app
from penwright.metrics import annotators, judged
from penwright.objectives import Method, parse_method
from penwright.specs import parse_spec

NEEDED = {"bound": {"model": "run"}}
ONLY_PARSING = """
import argparse, runpy, shlex, sys

parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda parser: sys.exit(not parse(parser))
for line in sys.argv[1:]:
    sys.argv = shlex.split(line)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, line
"""


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.csv").write_text("prompt\nThe old lighthouse\n")
    namespace = {"__name__": "example"}
    for example in blocks(page, "python"):
        exec(example, namespace)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    save_models(folder)
    save_inputs(folder)
    return folder


@pytest.fixture
def workplace(stand_ins, tmp_path, monkeypatch):
    """Judges stay loaded under their names, so the stand-ins must neither meet the real ones nor outlive the test."""

    def forget_judges():
        for function in [*vars(judged).values(), *vars(annotators).values()]:
            if hasattr(function, "cache_clear"):
                function.cache_clear()

    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    # spaCy prefers an installed pipeline to a folder of the same name.
    monkeypatch.setattr("spacy.util.is_package", lambda name: False)
    forget_judges()
    yield
    forget_judges()


def shortened(arguments):
    """Two steps stand in for a budget in minutes, and this process for Ray."""
    if "--minutes" in arguments:
        place = arguments.index("--minutes")
        return [*arguments[:place], "--steps", "2", *arguments[place + 2 :]]
    return arguments[: arguments.index("--ray")] if "--ray" in arguments else arguments


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_command_lines_run(page, run_cli):
    for arguments in commands(page):
        app.parse_args(arguments)
        if arguments[0] == "serve":  # It never ends, so it has a test of its own.
            continue
        if arguments[0] == "restyle" and not Path(run := arguments[arguments.index("--model") + 1]).exists():
            train_style(run, style={"negative": "bad.txt", "positive": "good.txt"}, steps=2)
        if arguments[0] == "ratings":
            for copy in ("first.csv", "second.csv"):
                fill_in(Path("ratings.csv"), Path(copy))
        outcome = run_cli(*shortened(arguments))
        assert outcome.status == 0, f"penwright {' '.join(arguments)}\n{outcome.err}"


@pytest.mark.usefixtures("workplace")
def test_the_server_answers_the_examples(capsys):
    page, usual = "docs/serving.md", "http://127.0.0.1:8000"
    [[_, *arguments]], [client] = commands(page), blocks(page, "py")
    [curl] = (shlex.split(block) for block in blocks(page, "") if block.startswith("curl"))
    with Server(*arguments) as server:
        exec(client.replace(usual, server.url), {})
        streamed = server.ask(curl[1].removeprefix(usual), json.loads(curl[curl.index("-d") + 1]))
    assert capsys.readouterr().out
    assert streamed.text.endswith("data: [DONE]\n\n")


def is_spec(text):
    for parse in (pw.parse_any_strategy, pw.parse_metric, lambda spec: parse_method(spec, {"data": ["A text."]}, {})):
        with contextlib.suppress(pw.OptionError):
            return bool(parse(text))
    return False


def test_specs_in_the_prose_parse():
    # A value in capitals, such as RUN, is for the reader to fill in.
    specs = {spec for text in PAGES.values() for spec in re.findall(r"`([a-z][\w-]*:\w+=[^`A-Z]+)`", text)}
    assert len(specs) > 20
    assert [spec for spec in specs if not is_spec(spec)] == []


def stated_defaults():
    """Each option's class, name and text. A row without a name goes on from the one above."""
    name = None
    for page in PAGES:
        for _, cell in column(page, "Spec, with defaults"):
            strategy = pw.parse_any_strategy(spec := cell.split("`")[1])
            yield from ((type(strategy), *option) for option in parse_spec(spec)[1].items())
        for first, cell in column(page, "Options, with defaults"):
            name = first.split("`")[1] if first else name
            for option in re.findall(r"`(\w+)=([^`A-Z]+)`", cell.partition(". ")[0]):
                yield Method.known.get(name) or type(pw.parse_metric(name, **NEEDED.get(name, {}))), *option


def test_stated_defaults_are_the_real_ones():
    checked = 0
    for kind, option, text in stated_defaults():
        default = {field.name: field.default for field in dataclasses.fields(kind)}[option]
        # None stands for a default that depends on the model or on another option.
        if default not in (None, dataclasses.MISSING):
            stated = text if isinstance(default, str) else json.loads(text)
            assert stated == default, f"{kind.name}:{option}"
            checked += 1
    assert checked > 60


def test_flags_in_the_prose_exist(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    texts = [run_cli(command, "--help").out for command in {line[0] for page in PAGES for line in commands(page)}]
    texts += [script.read_text() for folder in ("recipes", "benchmarks") for script in ROOT.glob(f"{folder}/*.py")]
    known = {flag for text in texts for flag in re.findall(r"--([\w-]+)", text)}
    known |= {field.name.replace("_", "-") for kind in Method.known.values() for field in dataclasses.fields(kind)}
    named = {flag for text in PAGES.values() for flag in re.findall(r"`--([\w-]+)", FENCED.sub("", text))}
    assert named - known - {"help"} == set()


def test_recipes_take_their_documented_arguments():
    """In a process of their own, since one of them registers an objective."""
    lines = {line for text in PAGES.values() for line in re.findall(r"python recipes/([^`\n]*)", text)}
    outcome = subprocess.run(
        [sys.executable, "-c", ONLY_PARSING, *lines], cwd=ROOT / "recipes", capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("page", PAGES)
def test_benchmarks_exist_and_have_their_options(page):
    for script, rest in re.findall(r"python (benchmarks/\S+\.py)([^`\n]*)", PAGES[page]):
        source = (ROOT / script).read_text() + (ROOT / "benchmarks/harness.py").read_text()
        assert [option for option in re.findall(r"--(?!help)[\w-]+", rest) if f'"{option}"' not in source] == [], script


def sections(page):
    """Each heading's anchor, and the text down to the next heading."""
    _, *parts = re.split(r"^#+ (.*)", FENCED.sub("", PAGES[page]), flags=re.MULTILINE)
    anchors = (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def links(page, text):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", text)):
        yield ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in links(page, PAGES[page]):
        assert target.exists()
        assert not anchor or anchor in sections(target.relative_to(ROOT.resolve()).as_posix()), f"{target}#{anchor}"


def test_every_page_and_picture_is_linked_to():
    linked = {target for page, text in PAGES.items() for target, _ in links(page, text) if target != ROOT / page}
    assert {file.resolve() for file in ROOT.glob("docs/**/*.*")} - linked == set()


def test_the_summary_quotes_each_figure_as_its_section_has_it():
    def figures(text):
        return set(re.findall(r"\d+\.\d+", text))

    rows = [line for line in PAGES["docs/results.md"].splitlines() if line.startswith("| [")]
    assert rows
    for row in rows:
        target, anchor = next(links("docs/results.md", row))
        assert figures(row) <= figures(sections(f"docs/{target.name}")[anchor]), row
