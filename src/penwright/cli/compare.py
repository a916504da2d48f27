"""`penwright compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from penwright.cli.arguments import (
    NO_PROMPT,
    DecodingArguments,
    DiffusionArguments,
    InputArguments,
    LoadingArguments,
)
from penwright.cli.help_text import SHOWING_DEFAULT_MODEL, reflowed
from penwright.cli.progress import with_progress
from penwright.cli.terminal import printable, show, show_json, tell
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError

if TYPE_CHECKING:
    from penwright.comparison import Comparison


@Parameter(name="*", group="Decoding")
@dataclass(frozen=True, kw_only=True)
class _Decoding(DecodingArguments):
    seed: int = 0
    """Of the strategies that sample."""
    samples: int = 1
    """Without prompts: how many texts each setting writes from nothing."""


_USUAL = _Decoding()


@reflowed
def compare(
    *prompt: str,
    model: Annotated[list[str] | None, SHOWING_DEFAULT_MODEL] = None,
    strategy: list[str] | None = None,
    metric: list[str] | None = None,
    task: Annotated[bool | None, Parameter(negative="--no-task")] = None,
    to: str | None = None,
    source: InputArguments = InputArguments(),
    decoding: _Decoding = _USUAL,
    diffusion: DiffusionArguments = DiffusionArguments(),
    loading: LoadingArguments = LoadingArguments(),
    json: Annotated[bool, Parameter(group="Output")] = False,
    report: Annotated[Path | None, Parameter(group="Output")] = None,
    sheet: Annotated[Path | None, Parameter(group="Output")] = None,
    key: Annotated[Path | None, Parameter(group="Output")] = None,
) -> None:
    """Set strategies and models side by side, and beside human text.

    Args:
        prompt: Text to continue, or to answer if the model is tuned for chat. With --model and no prompts, each
            setting writes from nothing.
        model: A name on the Hugging Face Hub, or a folder. May be repeated.
        strategy: A spec, or a sweep such as 'contrastive:alpha=0.4|0.6'. May be repeated. By default greedy, beam
            search, nucleus sampling, contrastive search and auto. Each model runs those of its kind.
        metric: A name or spec. May be repeated. By default diversity, gen-ppl, coherence and length; for a task, chrf,
            bleu, rouge-l and length.
        task: The references are answers to match, not continuations. By default, yes for encoder-decoder models and
            in chat.
        to: For style runs: the style to write in. By default alpha and beta are then swept, beside the input copied.
        json: Print one JSON object.
        report: Write an HTML report to this file.
        sheet: Write a blinded CSV for people to rate. `penwright ratings` scores it.
        key: Where the sheet's key goes. By default NAME.key.jsonl beside it.
    """
    from penwright import comparison
    from penwright.comparison.sheets import key_path
    from penwright.report import check_report, comparison_page, write_report

    options, (rows, own) = decoding.keywords(), diffusion.read(prompt, source)
    if rows is None and not model:
        raise InputError(NO_PROMPT)
    infill = None if diffusion.image else diffusion.infill
    if key and not sheet:
        raise OptionError("--key applies only together with --sheet.")
    if sheet:
        comparison.check_sheet(sheet, key)
    if report:
        check_report(report)
        if sheet and report.resolve() in (sheet.resolve(), key_path(sheet, key).resolve()):
            raise OptionError(f"{report} cannot hold both the report and the rating sheet or its key.")

    with source.naming_lines(rows or ()):
        found = comparison.compare(
            None if rows is None or infill else [row.value for row in rows],
            strategy,
            models=model or DEFAULT_MODEL,
            references=[row.references for row in rows] if rows else None,
            ids=[row.id for row in rows] if rows else None,
            metrics=metric,
            task=task,
            load=loading.load,
            progress=with_progress,
            **options | own | {"infill": infill, "to": to},
        )
    if report:
        write_report(report, comparison_page(found))
        tell(f"wrote {report}")
    if sheet:
        tell(f"wrote {sheet}; keep its key, {comparison.write_sheet(found, sheet, key)}, from the raters")
    if json:
        show_json(found.to_json())
    else:
        _show(found)


def _show(found: Comparison) -> None:
    from penwright.cli.tables import score_cells, show_signatures, show_table, show_text
    from penwright.report.repeats import split_repeats

    systems, metrics = found.systems, found.metrics
    if len(found.prompts) == 1:
        for system in systems:
            show_text(system.name, split_repeats(system.texts[0].strip()))
    columns = [score_cells([system.scores.get(name) for system in systems], stacked=True) for name in metrics]
    speeds = [f"{system.tokens_per_second:.0f}" if system.seconds else "-" for system in systems]
    show_table(["setting", *metrics, "tok/s"], zip([system.name for system in systems], *columns, speeds, strict=True))
    show_signatures(map(found.scores, metrics))
    show(f"\n{printable(found.verdict.sentence)}")
