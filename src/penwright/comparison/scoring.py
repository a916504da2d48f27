"""The metrics of a comparison, and the human text as one of its systems."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from penwright.comparison.results import System, prompt_text
from penwright.data import Example
from penwright.metrics import Estimate, Metric, UndefinedScoreError, measure
from penwright.metrics.alignment import References, align, as_turn
from penwright.metrics.evaluation import STYLE_METRICS, STYLE_REFERENCE_METRICS, named_metrics
from penwright.metrics.joins import with_spaces_restored
from penwright.metrics.mauve import MIN_TEXTS
from penwright.records import Generation, Prompt

if TYPE_CHECKING:
    from penwright.model import Model

type Named = Mapping[str, Metric]

OPEN_ENDED_METRICS = ("diversity", "gen-ppl", "coherence", "length")
TASK_METRICS = ("chrf", "bleu", "rouge-l", "length")


def default_metrics(*, task: bool, has_topics: bool, restyles: bool) -> Named:
    """Coherence is with a prompt, which a text from nothing lacks and a filled one holds."""
    if restyles:
        return named_metrics([*STYLE_METRICS, *STYLE_REFERENCE_METRICS * task])
    names = TASK_METRICS if task else OPEN_ENDED_METRICS
    return named_metrics(name for name in names if has_topics or name != "coherence")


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


def open_judges(metrics: Named, prompts: Sequence[Prompt], references: Sequence[Sequence[str]] | None) -> None:
    """A misnamed judge should fail before the texts are written. Scoring copies of a single text opens it."""
    copies = min(len(prompts), MIN_TEXTS)
    stand_in = Example(0, prompt_text(prompts[0]), (*next(iter(references or [()])),), prompts[0])
    for metric in metrics.values():
        with contextlib.suppress(UndefinedScoreError):
            measure([[stand_in] * copies], metric)


def continuations(texts: Sequence[str], prompts: Sequence[Prompt], like: System, model: Model | None) -> list[str]:
    """Human texts as if the model had written them, cut to as many tokens as it was allowed: length moves scores."""
    cut, whole = [], with_spaces_restored(_sources(like, prompts), texts)
    if model is None:  # A diffusion run ends its texts where it sees fit.
        return whole
    for text, result in zip(whole, like.generations, strict=True):
        budget = result.settings["max_new_tokens"]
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
        outputs = [_outputs(system, prompts) for system in entrants]
        measured = measure(outputs, group, references=references, skip_undefined=True)
        for system, estimates in zip(entrants, measured, strict=True):
            found[system.name] |= estimates
    return {
        system: {name: by_spec[metric.spec] for name, metric in metrics.items() if metric.spec in by_spec}
        for system, by_spec in found.items()
    }


def _sources(system: System, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
    return [*map(as_turn, prompts)] if system.answers else prompts


def _outputs(system: System, prompts: Sequence[Prompt]) -> Sequence[Example | Generation]:
    sources = _sources(system, prompts)
    if system.is_human:
        return [Example(index, text, (), sources[index]) for index, text in enumerate(system.texts)]
    return [dataclasses.replace(result, prompt=sources[index]) for index, result in enumerate(system.generations)]
