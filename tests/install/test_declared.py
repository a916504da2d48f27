"""pyproject.toml against what the source imports. `test_wheel.py` shows that the base install needs no extra."""

import ast
import importlib.metadata
import re
import sys

import pytest
from install.environments import EXTRAS, PROJECT, ROOT

from penwright.errors import MissingExtraError

SOURCE = ROOT / "src" / "penwright"
USERS = {
    "parquet": ["data/tables.py"],
    "train": ["training/", "engine/teaching/", "metrics/style_judge.py"],
    "serve": ["serve/"],
    "ray": ["batch/"],
    "images": ["data/pictures.py", "serve/"],
    "spacy": ["metrics/annotators.py"],
}
"""Where an extra's packages may be imported. TensorBoard is reached through torch."""
PROVIDERS = importlib.metadata.packages_distributions()


def names(requirements):
    return {re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower() for requirement in requirements}


def imported_packages(file):
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    foreign = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"penwright"}
    return names(package for module in foreign for package in PROVIDERS.get(module, [module]))


@pytest.fixture(scope="module")
def imports():
    return {file.relative_to(SOURCE).as_posix(): imported_packages(file) for file in SOURCE.rglob("*.py")}


def test_every_import_is_declared_for_the_file_that_makes_it(imports):
    def declared(file):
        extras = [extra for extra, users in USERS.items() if file.startswith(tuple(users))]
        return names(PROJECT["dependencies"]).union(*(names(EXTRAS[extra]) for extra in extras))

    assert {file: missing for file, packages in imports.items() if (missing := packages - declared(file))} == {}


def test_the_base_install_has_nothing_that_is_never_imported(imports):
    assert names(PROJECT["dependencies"]).difference(*imports.values()) == set()


def test_every_declared_package_has_a_tested_version():
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert names(PROJECT["dependencies"]).union(*map(names, EXTRAS.values())) - names(pins) == set()


def test_source_that_was_never_installed_is_sent_to_its_folder_for_an_extra(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "requires", absent)
    assert str(MissingExtraError("Training", "train")).endswith('folder, run: pip install ".[train]"')
