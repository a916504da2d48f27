"""From checked requests to finished texts: draws canvases, denoises them in batches, and picks the best of each."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from penwright.diffusion.canvas import OPEN, Canvas
from penwright.diffusion.controls.guidance import Guidance
from penwright.diffusion.controls.targets import Target
from penwright.diffusion.process import sample
from penwright.diffusion.samplers import Sampler
from penwright.diffusion.sheet import Sheet
from penwright.diffusion.system import Diffusion
from penwright.engine.frontier import Integers, batches
from penwright.engine.teaching.head import MOST_LOGITS

_DRAWS = 16
"""Of the loss by which the fillings of a text are ranked."""
_FRAMES = 32


@dataclass
class Job:
    """One text to write, on any one of its canvases."""

    canvases: Sequence[Canvas]
    sampler: Sampler
    random: np.random.Generator
    image: Tensor | None
    keeps_trace: bool
    target: Target
    drafts: list[list[Integers]] = field(default_factory=list)
    """For each canvas: its drafts so far, or only the last."""

    def note(self, drafts: Iterable[Integers]) -> None:
        self.drafts = self.drafts or [[] for _ in self.canvases]
        for kept, draft in zip(self.drafts, drafts, strict=False):
            if not self.keeps_trace:
                kept[:] = [draft]
            elif not kept or not np.array_equal(kept[-1], draft):
                kept.append(draft.copy())

    def keep_only(self, canvas: int) -> None:
        self.canvases, self.drafts = [self.canvases[canvas]], [self.drafts[canvas]]

    @property
    def written(self) -> Integers:
        return self.drafts[0][-1][np.flatnonzero(self.canvases[0].tokens == OPEN)]

    @property
    def frames(self) -> list[Integers]:
        drafts = self.drafts[0]
        return [drafts[step] for step in np.linspace(0, len(drafts) - 1, min(_FRAMES, len(drafts))).round().astype(int)]


def in_batches(diffusion: Diffusion, jobs: Iterable[Job], batch_size: int | None) -> Iterator[list[Job]]:
    def size(job: Job) -> int:
        return 1 if batch_size else sum(len(canvas.tokens) for canvas in job.canvases)

    tokens = min(
        diffusion.batch_tokens, MOST_LOGITS["cpu"] // (diffusion.vocabulary.size * max(1, diffusion.process.memory))
    )
    for _, alike in itertools.groupby(jobs, lambda job: job.sampler):
        yield from batches(alike, size, batch_size or tokens)


def run(diffusion: Diffusion, jobs: Sequence[Job], fluency: float | None) -> Iterator[None]:
    """Yields whenever the drafts have moved on. In the end each job is left with one canvas."""
    canvases = [canvas for job in jobs for canvas in job.canvases]
    randoms = [random for job in jobs for random in job.random.spawn(len(job.canvases))]
    images = [job.image for job in jobs for _ in job.canvases if job.image is not None]
    batch, sampler = diffusion.batch([canvas.tokens for canvas in canvases], randoms, images), jobs[0].sampler
    sheet = Sheet(canvases, batch, diffusion.vocabulary, sampler)
    targets = [job.target for job in jobs for _ in job.canvases]
    guidance = Guidance(diffusion.latents, batch, targets, fluency) if any(one.is_scored for one in targets) else None
    sheet.guidance = guidance
    chain = diffusion.process.chain(sheet, sampler)
    for step, draft in enumerate(sample(chain, diffusion.denoiser)):
        # Without a trace, a job holds views of the draft, which the chain changes in place.
        if not step or any(job.keeps_trace for job in jobs):
            drafts = iter(batch.split(draft))
            for job in jobs:
                job.note(drafts)
        yield
    if len(canvases) > len(jobs):
        scores = iter(guidance.of_finished(chain.draft) if guidance else np.zeros(len(canvases)))
        for job in jobs:
            own = np.fromiter(scores, float, len(job.canvases))
            job.keep_only(int(np.argmax(own - _losses(diffusion, job))))


def _losses(diffusion: Diffusion, job: Job) -> np.ndarray | int:
    """Samples need no ranking by the model, but the widths of gaps and the places of phrases were drawn blindly.

    A text's length counts too. A mean over the tokens would reward any predictable rambling.
    """
    if len(job.canvases) == 1 or not job.canvases[0].request.has_choices:
        return 0
    texts, seed = [drafts[-1] for drafts in job.drafts], job.random.integers(1 << 62)
    images = [] if job.image is None else [job.image] * len(texts)
    return diffusion.losses(texts, [np.random.default_rng(seed) for _ in texts], _DRAWS, images)
