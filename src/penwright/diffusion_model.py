"""A loaded diffusion run, which answers the same calls as a `Model`."""

import collections
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Unpack

from penwright.data.controls import Controls, stated
from penwright.decoding.jobs import fresh_seed, sample_randoms
from penwright.decoding.strategies import MBR, Auto
from penwright.decoding.strategy import AnyStrategy, Situation, parse_any_strategy
from penwright.diffusion import jobs
from penwright.diffusion.canvas import Canvas, Request
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.controls.targets import Target, TargetReader
from penwright.diffusion.pictures import PictureReader
from penwright.diffusion.planner import Planner
from penwright.diffusion.samplers import Sampler
from penwright.diffusion.system import Diffusion
from penwright.engine.vision import ImageEncoder
from penwright.errors import InputError, OptionError, PromptError
from penwright.options import FOR_EACH_PROMPT, GAP, GenerateKeywords, GenerateOptions
from penwright.prompts import prompts_of
from penwright.records import Generation, Prompt

_CANDIDATES = 32
_NOT_FOR_DIFFUSION = ("stop", "end_tokens", "chat", "logprobs", "candidates", "to")


@dataclass(frozen=True)
class _Plan:
    """Everything that decides one prompt's results."""

    index: int
    prompt: str
    request: Request
    sampler: Sampler
    seed: int
    length: int | None
    image: Any
    chooser: MBR | None
    control: dict[str, Any] | None
    target: Target


class DiffusionModel:
    """`penwright.load` makes one from a run of `d3pm`, `analog-bits` or `diffusion-lm`."""

    kind = "diffusion"

    def __init__(self, name: str, diffusion: Diffusion) -> None:
        self.name, self.diffusion = name, diffusion
        self._planner = Planner(diffusion.vocabulary, diffusion.lengths)
        self._target = TargetReader(name, diffusion.classifier, diffusion.lengths.longest)

    def __repr__(self) -> str:
        return f"DiffusionModel({self.name!r}, process={self.diffusion.blueprint.process!r})"

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt] | None = None,
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> list[Generation]:
        """Write from nothing, continue each prompt, or fill the gaps (___) in it. There are `samples` for each."""
        return list(self.generate_lazily(prompts, strategy, **options))

    def generate_lazily(
        self,
        prompts: Prompt | Iterable[Prompt] | None = None,
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Generation]:
        """Like `generate`, but hands results over a batch at a time. Every prompt is checked at once."""
        return filter(None, self.generate_in_steps(prompts, strategy, **options))

    def generate_in_steps(
        self,
        prompts: Prompt | Iterable[Prompt] | None,
        strategy: str | AnyStrategy,
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Generation | None]:
        """The same, with a None after each step, at which the caller may turn to other work or give up."""
        settings = GenerateOptions(**options)  # type: ignore[arg-type]
        plans = self._plan(prompts, strategy, settings)
        chooser = plans[0].chooser if plans else None
        count = chooser.samples if chooser else settings.samples

        def results() -> Iterator[Generation | None]:
            owners = ((plan, sample) for plan in plans for sample in range(count))
            waiting = (job for plan in plans for job in self._jobs(plan, count, settings.trace))
            for batch in jobs.in_batches(self.diffusion, waiting, settings.batch_size):
                yield from jobs.run(self.diffusion, batch, settings.fluency)
                yield from (self._result(job, *owner, settings) for job, owner in zip(batch, owners, strict=False))

        return _chosen(results(), chooser, settings.samples) if chooser else results()

    def count_tokens(self, text: str) -> int:
        return len(self.diffusion.vocabulary.encode([GAP.sub(" ", text)])[0])

    def stream(
        self, prompt: Prompt | None = None, strategy: str | AnyStrategy = "auto", **options: Unpack[GenerateKeywords]
    ) -> Steps[str]:
        """As `Model.stream`. No word is final before the last step, so the text comes in one piece."""
        steps = self.watch(prompt, strategy, **options)

        def pieces() -> Iterator[str]:
            collections.deque(steps, maxlen=0)
            assert steps.result is not None
            whole.result = steps.result
            yield steps.result.text

        return (whole := Steps(pieces()))

    def watch(
        self, prompt: Prompt | None = None, strategy: str | AnyStrategy = "auto", **options: Unpack[GenerateKeywords]
    ) -> Steps[list[str]]:
        """Yield one text's drafts as it is denoised, each as pieces that keep their places from one to the next.

        Where several widths of gap or several candidates are tried, the drafts come once the best is known.
        """
        settings = GenerateOptions(**options)  # type: ignore[arg-type]
        if len(plans := self._plan(prompt, strategy, settings)) != 1 or settings.samples != 1:
            raise OptionError("stream and watch take one prompt and samples=1. Use generate for more.")

        def replayed() -> Iterator[list[str]]:
            [steps.result] = self.generate(prompt, strategy, **options | {"trace": True})
            yield from steps.result.trace or ()

        def drafts() -> Iterator[list[str]]:
            [job], shown = self._jobs(plans[0], 1, keeps_trace=True), 0
            for _ in (running := jobs.run(self.diffusion, [job], settings.fluency)):
                if len(job.canvases) > 1:
                    collections.deque(running, maxlen=0)
                yield from (job.canvases[0].pieces(draft, self.diffusion.vocabulary) for draft in job.drafts[0][shown:])
                shown = len(job.drafts[0])
            steps.result = self._result(job, plans[0], 0, settings)

        return (steps := Steps(replayed() if plans[0].chooser else drafts()))

    def warm_up(self) -> None:
        """Open the image encoder, if there is one. Nothing is compiled."""
        if self.diffusion.blueprint.encoder:
            _ = self._pictures

    def takes(self, strategy: AnyStrategy) -> bool:
        if isinstance(strategy, MBR):
            return strategy == MBR(samples=strategy.samples, utility=strategy.utility)
        return type(strategy) in self.diffusion.process.samplers or strategy == Auto()

    def _plan(self, given: Any, spec: str | AnyStrategy, options: GenerateOptions) -> list[_Plan]:
        if not self.takes(strategy := parse_any_strategy(spec)):
            names = ", ".join(sampler.name for sampler in self.diffusion.process.samplers)
            raise OptionError(
                f"{strategy.spec} does not apply to {self.name}, a diffusion run. "
                f"Use auto, {names}, or mbr with no options but samples and utility."
            )
        if chooser := strategy if isinstance(strategy, MBR) else None:
            chooser.resolve(Situation(encoder_decoder=False, chat=False, samples=options.samples))
        options.refuse(_NOT_FOR_DIFFUSION, f"{self.name}, a diffusion run")
        if self.diffusion.blueprint.padded:
            options.refuse(("control",), f"{self.name}, which pads its texts")
        prompts, plans = prompts_of(given, options), []
        each = (options.for_each(name, len(prompts)) for name in FOR_EACH_PROMPT)
        request_for = functools.cache(self._planner.request)
        for index, (prompt, seed, length, image, control, _) in enumerate(zip(prompts, *each, strict=True)):
            try:
                if not isinstance(prompt, str):
                    raise InputError(f"A diffusion run takes a prompt as text, not as {prompt!r:.60}.")
                self._check_image(image)
                target = self._target(controls := Controls.of(control or {}, length))
                length = controls.length
                if target.scorers and not self._has_gradients:
                    raise InputError(f"A scorer steers by its gradient, and {self.name} has no vectors to move.")
                request = request_for(prompt, length, options.min_new_tokens, options.max_new_tokens, target.demands)
            except InputError as error:
                raise PromptError(str(error), index, len(prompts)) from None
            usual = self.diffusion.process.usual_sampler(
                self.diffusion.lengths.tokens_per_word, infilling=request.infills, captioning=image is not None
            )
            sampler = strategy if isinstance(strategy, Sampler) else usual
            seed = fresh_seed() if seed is None else seed
            plans.append(_Plan(index, prompt, request, sampler, seed, length, image, chooser, control, target))
        return plans

    @property
    def _has_gradients(self) -> bool:
        return isinstance(self.diffusion.process, Continuous)

    def _check_image(self, image: Any) -> None:
        if self.diffusion.blueprint.encoder is None:
            if image is not None:
                raise OptionError(f"{self.name} was not trained on images.")
        elif image is None:
            raise InputError(f"{self.name} writes captions, so it needs an image (--image).")
        elif isinstance(image, str | os.PathLike) and not os.path.isfile(image):  # noqa: PTH113 - any name may be given
            raise InputError(f"There is no picture {os.fspath(image)}.")

    def _jobs(self, plan: _Plan, samples: int, keeps_trace: bool) -> Iterator[jobs.Job]:
        image = None if plan.image is None else self._pictures.features(plan.image)
        usual = 1 if self._has_gradients else _CANDIDATES
        candidates = (plan.sampler.candidates or usual) if plan.target.is_scored else 1
        for random in sample_randoms(plan.seed, plan.request.tokens, range(samples)):
            canvases: list[Canvas] = []
            while len(canvases) < candidates:
                canvases += self._planner.canvases(plan.request, random, plan.sampler.widths)
            yield jobs.Job(canvases, plan.sampler, random, image, keeps_trace, plan.target)

    @functools.cached_property
    def _pictures(self) -> PictureReader:
        return PictureReader(ImageEncoder(**self.diffusion.blueprint.encoder or {}, device=self.diffusion.device))

    def _result(self, job: jobs.Job, plan: _Plan, sample: int, options: GenerateOptions) -> Generation:
        [canvas], vocabulary = job.canvases, self.diffusion.vocabulary
        settings = {
            "model": self.name,
            "backend": "eager",
            "precision": "float32",
            "device": str(self.diffusion.device),
            "strategy": (plan.chooser or plan.sampler).spec,
            "sampler": plan.sampler.spec,
            "max_new_tokens": plan.request.most,
            "min_new_tokens": options.min_new_tokens,
            "length": plan.length,
            "chat": False,
            "answers": plan.request.infills or plan.image is not None,
            "infill": plan.request.infills,
            "image": os.fspath(plan.image) if isinstance(plan.image, str | os.PathLike) else None,
            "control": plan.control and stated(plan.control),
            "fluency": options.fluency if plan.control else None,
            "seed": plan.seed,
            "sample": sample,
        }
        return Generation(
            id=plan.index,
            prompt=plan.prompt,
            text=canvas.text(job.drafts[0][-1], vocabulary),
            tokens=vocabulary.unpadded(job.written.tolist()),
            stop_reason="end",
            settings=settings,
            trace=[canvas.pieces(draft, vocabulary) for draft in job.frames] if options.trace else None,
        )


def _chosen(steps: Iterator[Generation | None], chooser: MBR, samples: int) -> Iterator[Generation | None]:
    candidates: list[Generation] = []
    for result in steps:
        if result is None:
            yield None
            continue
        candidates.append(result)
        if len(candidates) == chooser.samples:
            for index, gain in chooser.rank([candidate.text for candidate in candidates])[:samples]:
                yield dataclasses.replace(candidates[index], score=gain)
            candidates = []


class Steps[Item](Iterator[Item]):
    """Once they run out, `result` holds the whole `Generation`."""

    result: Generation | None = None

    def __init__(self, items: Iterator[Item]) -> None:
        self._items = items

    def __next__(self) -> Item:
        return next(self._items)
