"""From rows to results, with one model. It is the same in one process and in each of Ray's actors."""

import dataclasses
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from penwright.batch.job import Identity, Job, Request
from penwright.engine.frontier import batches
from penwright.errors import InputError, ModelError, OptionError
from penwright.records import Generation

if TYPE_CHECKING:
    from penwright.loading import AnyModel

_CHUNK_ROWS = 2048
"""The batch drains at the end of each chunk, so a chunk is many batches long."""
_BATCHES_IN_CHUNK = 16
_CHUNK_BYTES = 32_000_000


class Outcome(NamedTuple):
    request: Request
    results: Sequence[Generation] = ()
    failure: str | None = None
    """Where the row is, and why it has no results."""


def chunks_of(requests: Iterable[Request], rows: int) -> Iterator[list[Request]]:
    """Of this many rows, or fewer if they are long."""
    share = _CHUNK_BYTES // rows
    return batches(requests, lambda request: max(share, request.weight), share * rows)


def in_this_process(job: Job, identity: Identity, requests: Iterable[Request]) -> Generator[Outcome]:
    worker = Worker(job, identity)
    for chunk in chunks_of(requests, max(_CHUNK_ROWS, _BATCHES_IN_CHUNK * (job.checked_options.batch_size or 0))):
        yield from worker.outcomes(chunk)


class Worker:
    """An InputError is one row's failure. Any other error is the job's."""

    def __init__(self, job: Job, identity: Identity) -> None:
        self._job, self._identity, self._samples = job, identity, job.checked_options.samples

    def outcomes(self, chunk: Sequence[Request]) -> Iterator[Outcome]:
        """One for each row, in order, as soon as it is ready."""
        refused = {request.number: request.flaw for request in chunk if request.flaw}
        fit = [request for request in chunk if not request.flaw]
        try:
            results = self._start(fit)
        except InputError, OptionError:
            refused |= {request.number: refusal for request in fit if (refusal := self._refusal(request))}
            fit = [request for request in fit if request.number not in refused]
            results = self._start(fit)
        made = self._finish(fit, results)
        for request in chunk:
            yield Outcome(request, failure=refused[request.number]) if request.number in refused else next(made)

    @functools.cached_property
    def _model(self) -> AnyModel:
        model = self._job.load()
        if self._job.identity() != self._identity:
            raise ModelError(
                f"{self._job.model} is not the model that the job began with. Wait until its training has ended, and "
                "on a cluster give every machine the same copy, or name a commit with --revision."
            )
        # Otherwise the back end would change when the kernels happen to be ready, and the ties with it.
        model.warm_up()
        return model

    def _start(self, requests: Sequence[Request]) -> Iterator[Generation]:
        """This checks every row, and computes nothing yet."""
        if not requests:
            return iter(())
        options: Any = dict(self._job.options)
        if any(request.control for request in requests):
            common = options.get("control") or {}
            options["control"] = [{**common, **(request.control or {})} or None for request in requests]
        if requests[0].image:
            options["image"] = [request.image for request in requests]
        return self._model.generate_lazily([request.prompt for request in requests], self._job.strategy, **options)

    def _refusal(self, request: Request) -> str | None:
        try:
            self._start([request])
        except InputError as error:
            return f"{request.place}: {error}"
        except OptionError as error:
            if not request.control:
                raise
            # If the options fail without the row's own controls too, that is raised here.
            self._refusal(dataclasses.replace(request, control=None))
            return f"{request.place}: {error}"
        return None

    def _finish(self, requests: Sequence[Request], results: Iterator[Generation]) -> Iterator[Outcome]:
        """A row that fails halfway takes its batch with it and is not named, so it is found by halving the rest."""
        for done, request in enumerate(requests):
            try:
                own = list(itertools.islice(results, self._samples))
            except InputError as error:
                failure, rest = f"{request.place}: {error}", requests[done:]
                break
            yield Outcome(
                request, [dataclasses.replace(one, id=request.id, references=request.references) for one in own]
            )
        else:
            return
        if len(rest) == 1:
            yield Outcome(request, failure=failure)
            return
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
            yield from self._finish(half, self._start(half))
