"""The manual is true: its examples run as they are written, and its links, scripts and quoted figures exist."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest
from manual import FENCED, PAGES, ROOT, blocks, commands, fill_in, save_inputs, save_models
from style_runs import train_style

import penwright as pw
from penwright.cli import app
from penwright.metrics import annotators, judged
from penwright.objectives import parse_method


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
        if arguments[0] == "serve":  # It never ends, and has tests of its own.
            continue
        if arguments[0] == "restyle" and not Path(run := arguments[arguments.index("--model") + 1]).exists():
            train_style(run, style={"negative": "bad.txt", "positive": "good.txt"}, steps=2)
        if arguments[0] == "ratings":
            for copy in ("first.csv", "second.csv"):
                fill_in(Path("ratings.csv"), Path(copy))
        outcome = run_cli(*shortened(arguments))
        assert outcome.status == 0, f"penwright {' '.join(arguments)}\n{outcome.err}"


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


@pytest.mark.parametrize("page", PAGES)
def test_scripts_exist_and_have_their_options(page):
    for script, rest in re.findall(r"python ((?:recipes|benchmarks)/\S+\.py)([^`\n]*)", PAGES[page]):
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


def test_the_summary_quotes_each_figure_as_its_section_has_it():
    def figures(text):
        return set(re.findall(r"\d+\.\d+", text))

    rows = [line for line in PAGES["docs/results.md"].splitlines() if line.startswith("| [")]
    assert rows
    for row in rows:
        target, anchor = next(links("docs/results.md", row))
        assert figures(row) <= figures(sections(f"docs/{target.name}")[anchor]), row
