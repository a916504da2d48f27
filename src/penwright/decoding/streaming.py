"""The text of a search that is still running."""

from collections.abc import Iterator

from penwright.decoding import scheduler
from penwright.decoding.jobs import Job, Run, Search
from penwright.decoding.text import find_stop, without_partial_stop
from penwright.records import Generation


class Follower:
    """Hands over one result's text as it becomes certain."""

    def __init__(self, search: Search, number: int = 0) -> None:
        self._search, self._number = search, number
        self._decoded = search.tree.empty_text
        self.tokens = 0
        """How many of the result's tokens are certain."""
        self.text = ""
        """All that has been handed over."""

    @property
    def result(self) -> Generation | None:
        return None if (results := self._search.task.result) is None else results[self._number]

    def read(self) -> str:
        """What is new since the last call."""
        shown, self.text = len(self.text), self.result.text if self.result else self._certain_text()
        return self.text[shown:]

    def _certain_text(self) -> str:
        tree, first = self._search.tree, self.tokens
        paths = [tuple(tree.spoken(candidate)) for candidate in tree.committed(self._number)]
        low, high = min(paths), max(paths)
        while self.tokens < len(low) and low[self.tokens] == high[self.tokens]:
            self.tokens += 1
        self._decoded = tree.host.detokenizer.extend(self._decoded, low[first : self.tokens])
        text, stop = self._decoded.settled, tree.rules.stop
        return without_partial_stop(text[: find_stop(text, stop)], stop)


class Stream(Iterator[str]):
    """Pieces of one continuation. Once they run out, `result` holds the whole `Generation`."""

    result: Generation | None = None

    def __init__(self, run: Run, job: Job) -> None:
        self._pieces = self._read(run, job)

    def __next__(self) -> str:
        return next(self._pieces)

    def _read(self, run: Run, job: Job) -> Iterator[str]:
        [search] = job.searches(run)
        follower = Follower(search)
        for _ in scheduler.run([search.task]):
            self.result = follower.result
            if piece := follower.read():
                yield piece
