"""Virtual environments outside the checkout, which hold only what pip put there."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
MODEL = "distilbert/distilgpt2"


@dataclass
class Environment:
    folder: Path

    @property
    def python(self):
        return self.folder / "bin" / "python"

    @property
    def options(self):
        """For a process that can see neither the checkout nor the kernels that it built."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return {"cwd": self.folder, "env": variables | {"PENWRIGHT_CACHE": str(self.folder / "cache")}, "text": True}

    def run(self, *command, status=0):
        done = subprocess.run(list(map(str, command)), capture_output=True, **self.options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def install(self, *requirements):
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        self.run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *requirements)

    def penwright(self, *arguments, status=0):
        # A copied environment's script names the first one's Python.
        return self.run(self.python, self.folder / "bin" / "penwright", *arguments, status=status)

    def rows(self, *arguments):
        return [json.loads(line) for line in self.penwright(*arguments, "--json").stdout.splitlines()]


@contextlib.contextmanager
def environment(folder, like=None):
    """An empty environment or a copy of one. It is deleted afterwards, since pytest would keep its gigabyte."""
    try:
        if like:
            shutil.copytree(like.folder, folder, symlinks=True, copy_function=os.link)
        else:
            venv.create(folder, symlinks=True)
        yield Environment(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
