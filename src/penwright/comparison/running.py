"""`penwright.compare`."""

import dataclasses
import gc
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Unpack

from penwright.comparison import scoring
from penwright.comparison.results import HUMAN, Comparison, System
from penwright.comparison.settings import Setting, expand_settings, model_labels
from penwright.comparison.verdict import decide
from penwright.decoding.strategy import Strategy
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError
from penwright.metrics.alignment import References, listed
from penwright.metrics.evaluation import Metrics, named_metrics
from penwright.options import GenerateKeywords, GenerateOptions
from penwright.prompts import as_prompts
from penwright.records import Generation, Prompt

if TYPE_CHECKING:
    from penwright.model import Model

ModelOrName: TypeAlias = "Model | str | os.PathLike[str]"
Progress: TypeAlias = Callable[[Iterable[Generation], int, str], Iterable[Generation]]

DEFAULT_STRATEGIES = ("greedy", "beam:width=4", "sample:top_p=0.95", "contrastive", "auto")


def compare(
    prompts: Prompt | Iterable[Prompt],
    strategies: str | Strategy | Iterable[str | Strategy] = DEFAULT_STRATEGIES,
    *,
    models: "ModelOrName | Iterable[ModelOrName]" = DEFAULT_MODEL,
    references: References | None = None,
    ids: Sequence[str | int] | None = None,
    metrics: Metrics = None,
    task: bool | None = None,
    load: "Callable[[str], Model] | None" = None,
    progress: Progress = lambda results, total, name: results,
    **options: Unpack[GenerateKeywords],
) -> Comparison:
    """Decode the prompts with every model and strategy, and score the texts beside the human ones.

    A spec may be a sweep: `contrastive:alpha=0.4|0.6`. A model that is given by name is opened with `load`, and freed
    before the next. `task` says whether the references are answers to match, or continuations to resemble; by default
    they are answers for encoder-decoder models and in chat. `options` are those of `generate`, with a seed of 0.
    """
    prompts, settings = as_prompts(prompts), expand_settings(listed(strategies))
    if GenerateOptions(**options).samples != 1:  # type: ignore[arg-type]
        raise OptionError("compare takes one text for each prompt, as its intervals need. Leave samples at 1.")
    if not prompts or not (sources := listed(models)):
        raise InputError("A comparison needs at least one prompt and one model.")
    if len(ids := range(len(prompts)) if ids is None else ids) != len(prompts):
        raise InputError(f"There are {len(prompts)} prompts but {len(ids)} ids.")
    asked = None if metrics is None else named_metrics(metrics)
    answers = scoring.checked_references(prompts, references, asked or {})
    first_label, *labels = model_labels([_name(source) for source in sources])

    options["seed"] = options.get("seed") or 0
    run = _Run(prompts, settings, options, load, progress)
    for source in sources[1:]:  # A prompt that is too long for the last model must not waste the work of the first.
        run.rehearse(run.open(source))
    model = run.open(sources[0])
    trial = run.rehearse(model)
    if task is None:
        task = trial.settings["answers"]
        if trial.settings["chat"] and answers and all(given[0].startswith(" ") for given in answers):
            warnings.warn(
                f"The references look like continuations, but {model.name} will answer the prompts in chat. "
                "To have it continue them, turn chat off (--no-chat).",
                stacklevel=2,
            )
    readable = [_readable(prompt, model) for prompt in prompts]
    chosen = scoring.default_metrics(task=task and answers is not None) if asked is None else asked
    scoring.open_judges(chosen, readable, answers)

    systems = run.decode(model, first_label)
    if answers:
        texts = [given[0] for given in answers]
        texts = texts if task else scoring.continuations(texts, readable, systems[0], model)
        systems.insert(0, System(name=HUMAN, texts=texts, answers=systems[0].answers, sweep=HUMAN))
    for source, label in zip(sources[1:], labels, strict=True):
        del model
        run.rehearse(model := run.open(source))
        systems += run.decode(model, label)
    del model
    gc.collect()

    measured = scoring.measure_systems(systems, chosen, readable, answers)
    scored = [
        dataclasses.replace(system, scores={name: estimate.score for name, estimate in measured[system.name].items()})
        for system in systems
    ]
    human = measured.pop(HUMAN, None)
    return Comparison(
        prompts=readable, ids=list(ids), systems=scored, verdict=decide(measured, human, chosen, task=task)
    )


@dataclass(frozen=True)
class _Run:
    prompts: Sequence[Prompt]
    settings: Sequence[Setting]
    options: GenerateKeywords
    load: "Callable[[str], Model] | None"
    progress: Progress

    def open(self, source: ModelOrName) -> "Model":
        from penwright.loading import load

        gc.collect()  # A model's weights hang on reference cycles, so dropping it does not free them.
        return (self.load or load)(os.fspath(source)) if isinstance(source, str | os.PathLike) else source

    def rehearse(self, model: "Model") -> Generation:
        """Meet every mistake and every one-time cost, such as calibration, before the clock starts."""
        for setting in self.settings:
            model.generate_lazily(self.prompts, setting.strategy, **self.options)
        model.warm_up()
        chat = self.options.get("chat", False)
        for setting in self.settings:
            [trial] = model.generate(self.prompts[:1], setting.strategy, max_new_tokens=1, chat=chat)
        return trial

    def decode(self, model: "Model", label: str) -> list[System]:
        systems = []
        for name, strategy, sweep, varied in self.settings:
            results = model.generate_lazily(self.prompts, strategy, **self.options)
            start = time.perf_counter()
            generations = list(self.progress(results, len(self.prompts), label + name))
            systems.append(
                System(
                    seconds=time.perf_counter() - start,
                    name=label + name,
                    texts=[generation.text for generation in generations],
                    generations=generations,
                    answers=all(generation.settings["answers"] for generation in generations),
                    sweep=label + sweep,
                    varied=varied,
                )
            )
        return systems


def _readable(prompt: Prompt, model: "Model") -> Prompt:
    """Token ids mean nothing to a judge or a reader."""
    return model.detokenizer.decode(tuple(prompt)) if all(isinstance(part, int) for part in prompt) else prompt


def _name(source: ModelOrName) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else source.name
