import dataclasses
import functools
import json

import pytest

import penwright as pw
import penwright.engine.hub  # Its bound on the Hub's timeout also serves the tests that call transformers.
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


@pytest.fixture
def train(tiny_folder, tmp_path):
    """`pw.train` on a tiny model, in float32 on the CPU. `out` is a name inside the test's folder."""
    from runs import sentences

    def run(objective="mle", out="run", family="gpt2", **options):
        usual = {"model": tiny_folder(family), "device": "cpu", "precision": "float32"}
        usual |= {} if options.keys() & {"data", "source"} else {"data": sentences(8)}
        usual |= {} if options.keys() & {"steps", "minutes", "epochs"} else {"steps": 4}
        return pw.train(objective, out=tmp_path / out, **usual | options)

    return run
