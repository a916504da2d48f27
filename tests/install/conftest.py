import subprocess
import sys

import pytest
from install.environments import ROOT, environment


@pytest.fixture(scope="package")
def dist(tmp_path_factory):
    """A folder with the sdist, and the wheel that was built from it."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return folder


@pytest.fixture(scope="package")
def wheel(dist):
    [file] = dist.glob("*.whl")
    return file


@pytest.fixture(scope="package")
def base(wheel, tmp_path_factory):
    """The wheel, installed with no extra."""
    with environment(tmp_path_factory.mktemp("base") / "venv") as created:
        created.install(wheel)
        yield created
