"""The metrics of a comparison, and the human text as one of its systems."""

import contextlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from penwright.comparison.results import System, prompt_text
from penwright.metrics import Estimate, Metric, UndefinedScoreError, measure, parse_metric
from penwright.metrics.alignment import References, align
from penwright.metrics.splitters import choose_splitter
from penwright.records import Generation, Prompt

if TYPE_CHECKING:
    from penwright.model import Model

Named: TypeAlias = Mapping[str, Metric]

OPEN_ENDED_METRICS = ("diversity", "gen-ppl", "coherence", "length")
TASK_METRICS = ("chrf", "bleu", "rouge-l", "length")


def named(metrics: Iterable[str | Metric]) -> Named:
    return {spec if isinstance(spec, str) else spec.spec: parse_metric(spec) for spec in metrics}


def default_metrics(*, task: bool) -> Named:
    return named(TASK_METRICS if task else OPEN_ENDED_METRICS)


def checked_references(
    prompts: Sequence[Prompt], references: References | None, metrics: Named
) -> Sequence[Sequence[str]] | None:
    """Every prompt's references, or None if some prompt has none."""
    [corpus] = align([[""] * len(prompts)], references, prompts, "auto")
    for metric in metrics.values():
        metric.check(corpus)
    if (missing := sum(not given for given in corpus.references)) and missing < len(prompts):
        warnings.warn(f"{missing} of {len(prompts)} prompts have no reference, so none is used.", stacklevel=3)
    return None if missing else corpus.references


def open_judges(metrics: Named, prompts: Sequence[Prompt], references: References | None) -> None:
    """A misnamed judge should fail before the texts are written. Scoring a single text opens it."""
    stand_in, given = prompt_text(prompts[0]), next(iter(references or [None]))
    for metric in metrics.values():
        with contextlib.suppress(UndefinedScoreError):
            measure([[stand_in]], metric, references=[given], sources=prompts[:1])


def continuations(texts: Sequence[str], generations: Sequence[Generation], model: "Model") -> list[str]:
    """Human texts as if the model had written them, cut to as many tokens as it was allowed: length moves scores."""
    joins = (prompt_text(result.prompt)[-1:] + text[0] for result, text in zip(generations, texts, strict=True))
    # A file whose cells were trimmed would have a judge read each prompt and its continuation as one word.
    trimmed = choose_splitter(texts).words is str.split and not any(map(str.isspace, "".join(joins)))
    cut = []
    for text, result in zip(texts, generations, strict=True):
        text, budget = " " * trimmed + text, result.settings["max_new_tokens"]
        tokens = model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        if len(tokens) > budget:
            # Cut from the text itself, since decoding drops a leading space under some tokenizers.
            kept = model.detokenizer.decode(tuple(tokens[:budget])).rstrip("\ufffd").lstrip()
            text = text[: len(text) - len(text.lstrip()) + len(kept)]
        cut.append(text)
    return cut


def measure_systems(
    systems: Sequence[System], metrics: Named, prompts: Sequence[Prompt], references: References | None
) -> dict[str, dict[str, Estimate]]:
    """The human text is the reference, so it is spared the metrics that read one."""
    found: dict[str, dict[str, Estimate]] = {system.name: {} for system in systems}
    for matching in (False, True):
        group = [metric for metric in metrics.values() if metric.needs_references == matching]
        entrants = [system for system in systems if not (matching and system.is_human)]
        texts = [system.texts for system in entrants]
        measured = measure(texts, group, references=references, sources=prompts, skip_undefined=True)
        for system, estimates in zip(entrants, measured, strict=True):
            found[system.name] |= estimates
    return {
        system: {name: by_spec[metric.spec] for name, metric in metrics.items() if metric.spec in by_spec}
        for system, by_spec in found.items()
    }
