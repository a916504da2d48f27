"""penwright as a user gets it: built, and installed in a new environment."""

import json
import re
import shlex
import subprocess
import tarfile
import zipfile

import httpx2
import pyarrow.parquet
import pytest
from diffusion_runs import rule_tagger, save_encoder, save_pictures
from install.environments import EXTRAS, MODEL, ROOT, environment

PROMPTS = ["The old lighthouse", "Once upon a time"]
SHORT = ("--max-new-tokens", 12)
IMPORT_EVERYTHING = """
import importlib, json, pkgutil, penwright
failed = []
for module in pkgutil.walk_packages(penwright.__path__, "penwright."):
    # Importing the kernels would build them a second time.
    if module.name.startswith(("penwright.__main__", "penwright.engine.compiled.")):
        continue
    try:
        importlib.import_module(module.name)
    except ImportError:
        failed.append(module.name)
print(json.dumps([penwright.__file__, failed]))
"""


def in_checkout(*folders):
    """The files that git tracks or would track."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *folders]
    return {
        name for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines() if (ROOT / name).exists()
    }


def do_the_main_job(installed):
    model = ("--model", MODEL, *SHORT)
    search = ("--backend", "compiled", "--strategy", "contrastive", "--output", "texts.jsonl")
    installed.run(installed.folder / "bin" / "penwright", "generate", *PROMPTS, *model, *search)
    rows = [json.loads(line) for line in (installed.folder / "texts.jsonl").read_text().splitlines()]
    assert [(row["prompt"], len(row["tokens"])) for row in rows] == [(prompt, 12) for prompt in PROMPTS]
    installed.penwright("compare", *PROMPTS, *model, "--report", "report.html")
    report = (installed.folder / "report.html").read_text()
    assert all(part in report for part in ("<svg", "<style", *PROMPTS))
    [scores] = installed.rows("evaluate", "texts.jsonl")
    assert 0 < scores["diversity"]["value"] <= 1


def test_the_wheel_holds_the_package_with_its_pages_and_nothing_else(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert {f"src/{name}" for name in held} == in_checkout("src")
    assert {"penwright/serve/playground.html", "penwright/report/templates/page.html", "penwright/py.typed"} <= held


def test_the_sdist_holds_the_source_and_the_manual_and_nothing_else(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    beside = {"PKG-INFO", "pyproject.toml", ".gitignore", "README.md", "CHANGELOG.md", "LICENSE"}
    assert held == in_checkout("src", "docs") | beside


def test_the_wheel_does_the_main_job(base):
    do_the_main_job(base)


def test_only_the_server_needs_an_extra_to_be_imported(base):
    place, failed = json.loads(base.run(base.python, "-c", IMPORT_EVERYTHING).stdout)
    assert place.startswith(str(base.folder))
    assert [name for name in failed if not name.startswith("penwright.serve.")] == []


def advice(installed, extra, *command):
    """The packages that a command asks for, in its last words."""
    complaint = installed.penwright(*command, status=2).stderr
    asked = re.search(rf"needs the '{extra}' extra\. Run: pip install (.*)$", complaint)
    assert asked, complaint
    return shlex.split(asked[1])


def test_a_command_whose_extra_is_missing_names_the_packages(base):
    assert sorted(advice(base, "serve", "serve")) == sorted(EXTRAS["serve"])


@pytest.mark.every_install
def test_a_git_url_does_the_main_job(tmp_path):
    with environment(tmp_path / "venv") as installed:
        installed.install(f"git+{ROOT.as_uri()}")
        do_the_main_job(installed)
        installed.install(*advice(installed, "parquet", *(command := reading_parquet(tmp_path, MODEL))))
        installed.penwright(*command)


def reading_parquet(folder, model):
    pyarrow.parquet.write_table(pyarrow.table({"prompt": PROMPTS}), folder / "prompts.parquet")
    return "generate", "--input", folder / "prompts.parquet", "--model", model, *SHORT


def write_texts(folder):
    (folder / "texts.txt").write_text("".join(f"{prompt} was {count}.\n" for prompt in PROMPTS for count in range(8)))
    return folder / "texts.txt"


def training(folder, model, *options):
    run = ("--data", write_texts(folder), "--steps", 2, "--out", folder / "run")
    return "train", "simctg", "--model", model, "--lora", 2, *run, *options


def training_with_a_board(folder, model):
    return training(folder, model, "--tensorboard")


def training_on_pictures(folder, model):
    for name, caption in save_pictures(folder / "pictures").items():
        (folder / "pictures" / name).with_suffix(".txt").write_text(caption)
    objective = f"analog-bits:width=64,layers=1,encoder={save_encoder(folder / 'encoder')}"
    return "train", objective, "--data", folder / "pictures", "--steps", 2, "--out", folder / "run"


def tagging(folder, model):
    (folder / "out.jsonl").write_text(json.dumps({"text": "red wine", "control": {"pos": "NOUN NOUN"}}))
    return "evaluate", folder / "out.jsonl", "--metric", f"pos-match:tagger={rule_tagger(folder / 'tagger', {})}"


# extra: (the extras that it is used with, its command)
USES = {
    "parquet": ([], reading_parquet),
    "train": ([], training),
    "tensorboard": (["train"], training_with_a_board),
    "images": (["train"], training_on_pictures),
    "spacy": ([], tagging),
}


@pytest.fixture
def copy(base, tmp_path):
    with environment(tmp_path / "venv", like=base) as copied:
        yield copied


@pytest.mark.every_install
@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"serve", "ray"}))
def test_an_extra_is_asked_for_and_is_then_enough(extra, copy, wheel, tmp_path, tiny_folder):
    others, make_command = USES[extra]
    command = make_command(tmp_path, tiny_folder("gpt2"))
    for other in others:
        copy.install(f"{wheel}[{other}]")
    assert len(advice(copy, extra, *command)) == len(EXTRAS[extra])
    copy.install(f"{wheel}[{extra}]")
    copy.penwright(*command)


@pytest.mark.every_install
def test_the_serve_extra_serves_text_and_the_playground(copy, wheel):
    copy.install(f"{wheel}[serve]")
    command = [copy.python, "-m", "penwright", "serve", "--model", MODEL, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **copy.options) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                assert client.get("/health").status_code == client.get("/metrics").status_code == 200
                assert "<html" in client.get("/").text
                reply = client.post("/v1/completions", json={"model": MODEL, "prompt": PROMPTS[0], "max_tokens": 4})
                assert reply.json()["usage"]["completion_tokens"] == 4
        finally:
            server.terminate()


@pytest.mark.every_install
def test_the_ray_extra_brings_what_a_job_imports(copy, wheel, tmp_path):
    """Ray is not started here: the tests of `batch` do that, where it can reach nothing."""
    job = ("--input", write_texts(tmp_path), "--output", tmp_path / "out.jsonl", "--model", MODEL)
    copy.run(copy.python, "-c", "import ray", status=1)
    assert len(advice(copy, "ray", "generate", *job, "--ray")) == len(EXTRAS["ray"])
    copy.install(f"{wheel}[ray]")
    copy.run(copy.python, "-c", "import pandas, ray.data, penwright.batch.cluster")
