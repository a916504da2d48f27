import dataclasses
import functools
import json

import pytest

import penwright as pw
from penwright.cli import main


@functools.cache
def _tiny(family, backend="auto"):
    from tiny_models import build_tokenizer, stock_model

    model = pw.load(stock_model(family), build_tokenizer(), backend=backend)
    model.warm_up()
    return model


@pytest.fixture(scope="session")
def tiny():
    """`tiny("gpt2")` is a loaded random model of that family, with a byte-level tokenizer."""
    return _tiny


@pytest.fixture(scope="session")
def real():
    """`real(name)` is a model from the Hub. The last few stay loaded."""

    @functools.lru_cache(maxsize=4)
    def load(name):
        model = pw.load(name, device="cpu")
        model.warm_up()
        return model

    return load


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """`tiny_folder("gpt2")` is the path of a saved tiny model. Tests that change it copy it first."""

    @functools.cache
    def save(family, chat=False):
        from tiny_models import build_tokenizer, stock_model

        folder = tmp_path_factory.mktemp(family)
        stock_model(family).save_pretrained(folder)
        build_tokenizer(chat).save_pretrained(folder)
        return str(folder)

    return save


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run_cli(capsys):
    """Run the command in this process. Gives its `status`, `out`, `err`, and `rows` if it printed JSON Lines."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run
