"""What a run starts from. It turns the user's rows into examples, and then makes the objective."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from penwright.data.corpora import read_corpus, read_pairs
from penwright.engine.checkpoint import Checkpoint
from penwright.training.corpus import Corpus, Example
from penwright.training.framing import Tally
from penwright.training.objective import Objective
from penwright.training.settings import READING, Settings


class Groundwork:
    model: str | None
    """The name of the model that is trained further, if there is one."""
    fingerprint: str | None
    """Of that model's weights."""
    max_length: int

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def checkpoint(self, name: str) -> Checkpoint:
        """The model to start from, at the revision and with the trust that the settings give."""
        settings = self.settings
        return Checkpoint(name, settings.revision, settings.trust_remote_code, settings.allow_pickle)

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        """The items in the files that these settings name: `DATA` or `VALID`."""
        settings = self.settings
        whole, source, target = (getattr(settings, name) for name in names)
        if whole is None:
            return read_pairs(source, target, separator=settings.separator, encoding=settings.encoding)
        return read_corpus(whole, **{name: getattr(settings, name) for name in READING})

    def frame(self, items: Iterable[Any], tally: Tally, folder: Path) -> Iterator[Example]:
        """Training data comes first. One process does it, and a resumed run none: what is learnt goes in `folder`."""
        raise NotImplementedError

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        raise NotImplementedError
