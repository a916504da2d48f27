"""`penwright.compare`."""

import dataclasses
import gc
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

from penwright.comparison import scoring
from penwright.comparison.decoding import Decoding, Loader, ModelOrName, Progress
from penwright.comparison.results import HUMAN, Comparison, System
from penwright.comparison.settings import expand_settings, model_labels
from penwright.comparison.verdict import decide
from penwright.decoding.strategy import AnyStrategy
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError
from penwright.metrics.alignment import References, listed
from penwright.metrics.evaluation import Metrics, named_metrics
from penwright.metrics.input_copied import COPY, copied
from penwright.options import GenerateKeywords, GenerateOptions
from penwright.prompts import prompts_of
from penwright.records import Prompt

if TYPE_CHECKING:
    from penwright.model import Model

DEFAULT_STRATEGIES = ("greedy", "beam:width=4", "sample:top_p=0.95", "contrastive", "auto")
STYLE_STRATEGIES = ("restyle:alpha=0.9|0.7|0.3|0.1|0.01|0.001", "restyle:beta=0.9|0.75|0.5|0.25")


def compare(
    prompts: Prompt | Iterable[Prompt] | None = None,
    strategies: str | AnyStrategy | Iterable[str | AnyStrategy] | None = None,
    *,
    models: ModelOrName | Iterable[ModelOrName] = DEFAULT_MODEL,
    references: References | None = None,
    ids: Sequence[str | int] | None = None,
    metrics: Metrics = None,
    task: bool | None = None,
    load: Loader | None = None,
    progress: Progress = lambda results, total, name: results,
    **options: Unpack[GenerateKeywords],
) -> Comparison:
    """Decode the prompts with every model and strategy, and score the texts beside the human ones.

    A spec may be a sweep: `contrastive:alpha=0.4|0.6`. A model that is given by name is opened with `load`, and freed
    before the next. `task` says whether the references are answers to match, or continuations to resemble; by default
    they are answers for encoder-decoder models and in chat. `options` are those of `generate`, with a seed of 0.
    Without prompts, each setting writes `samples` texts from nothing. Each model runs the strategies of its kind.
    """
    restyles = options.get("to") is not None
    usual = STYLE_STRATEGIES if restyles else DEFAULT_STRATEGIES
    settings = expand_settings(listed(usual if strategies is None else strategies))
    infills = bool(options.get("infill"))
    prompts = _settle_prompts(prompts, options)
    if not prompts or not (sources := listed(models)):
        raise InputError("A comparison needs at least one prompt and one model.")
    if len(ids := range(len(prompts)) if ids is None else ids) != len(prompts):
        raise InputError(f"There are {len(prompts)} prompts but {len(ids)} ids.")
    asked = None if metrics is None else named_metrics(metrics)
    answers = scoring.checked_references(prompts, references, asked or {})
    first_label, *labels = model_labels([_name(source) for source in sources])

    run = Decoding(prompts, settings, options, load, progress, infills)
    for source in sources[1:]:  # A prompt that is too long for the last model must not waste the work of the first.
        run.rehearse(run.open(source))
    model = run.open(sources[0])
    trial = run.rehearse(model)
    if strategies is not None and (unused := [one.name for one in settings if one.name not in run.taken]):
        raise OptionError(
            f"{unused[0]} applies to none of the models. Diffusion and style runs have strategies of their own."
        )
    if task is None:
        task = trial.settings["answers"]
        if trial.settings["chat"] and answers and all(given[0].startswith(" ") for given in answers):
            warnings.warn(
                f"The references look like continuations, but {model.name} will answer the prompts in chat. "
                "To have it continue them, turn chat off (--no-chat).",
                stacklevel=2,
            )
    readable = [_readable(prompt, model) for prompt in prompts]
    has_topics = all(readable) and not run.has_infilled
    is_matched = task and answers is not None
    chosen = (
        scoring.default_metrics(task=is_matched, has_topics=has_topics, restyles=restyles) if asked is None else asked
    )
    scoring.open_judges(chosen, readable, answers)

    systems = run.decode(model, first_label)
    if restyles:
        systems.insert(0, _copy_of(systems[0]))
    if answers:
        texts = [given[0] for given in answers]
        if not task:
            texts = scoring.continuations(
                texts, readable, systems[0], cast("Model", model) if model.kind == "generator" else None
            )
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
    human, _ = measured.pop(HUMAN, None), measured.pop(COPY, None)
    return Comparison(
        prompts=readable, ids=list(ids), systems=scored, verdict=decide(measured, human, chosen, task=task)
    )


def _settle_prompts(given: Prompt | Iterable[Prompt] | None, options: GenerateKeywords) -> Sequence[Prompt]:
    """Leaves `options` as they are for `generate` on these prompts."""
    checked = GenerateOptions(**options)  # type: ignore[arg-type]
    options.update({"seed": checked.seed or 0, "infill": None, "image": checked.image})
    if given is None and checked.samples > 1 and prompts_of(None, checked) == [""] and isinstance(options["seed"], int):
        options.update({"samples": 1, "seed": range(options["seed"], options["seed"] + checked.samples)})
        return [""] * checked.samples
    if checked.samples != 1:
        raise OptionError("compare takes one text for each prompt, as its intervals need. Leave samples at 1.")
    return prompts_of(given, checked)


def _copy_of(system: System) -> System:
    generations = [*map(copied, system.generations)]
    return System(name=COPY, texts=[one.text for one in generations], generations=generations, answers=True, sweep=COPY)


def _readable(prompt: Prompt, model: Any) -> Prompt:
    """Token ids mean nothing to a judge or a reader."""
    are_ids = not isinstance(prompt, str) and all(isinstance(part, int) for part in prompt)
    return str(model.detokenizer.decode(tuple(prompt))) if are_ids else prompt


def _name(source: ModelOrName) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else source.name
