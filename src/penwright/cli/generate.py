"""`penwright generate`."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from penwright.cli.arguments import DecodingArguments, InputArguments, LoadingArguments
from penwright.cli.terminal import show, show_json, with_progress
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import OptionError
from penwright.records import Generation


def generate(
    *prompt: str,
    model: str = DEFAULT_MODEL,
    strategy: str = "auto",
    source: InputArguments = InputArguments(),
    decoding: DecodingArguments = DecodingArguments(),
    loading: LoadingArguments = LoadingArguments(),
    json: Annotated[bool, Parameter(group="Output")] = False,
    output: Annotated[Path | None, Parameter(group="Output")] = None,
    overwrite: Annotated[bool, Parameter(group="Output")] = False,
    logprobs: Annotated[bool, Parameter(group="Output")] = False,
) -> None:
    """Continue prompts, or answer them.

    Args:
        prompt: Text to continue, or to answer if the model is tuned for chat.
        model: A name on the Hugging Face Hub, or a folder.
        strategy: A spec such as greedy, beam:width=10, sample:top_p=0.95 or contrastive:k=8,alpha=0.6.
        json: Print JSON Lines.
        output: Write JSON Lines to this file.
        overwrite: Replace the output file if it exists.
        logprobs: Add each token's log-probability to the JSON.
    """
    from penwright.data import write_jsonl
    from penwright.decoding.strategy import parse_strategy

    chosen, options, rows = parse_strategy(strategy), decoding.keywords(), source.read(prompt)
    if str(output) == "-":
        json, output = True, None
    as_text = not json and output is None
    if logprobs and as_text:
        raise OptionError("--logprobs applies only together with --json or --output.")
    options["logprobs"] = logprobs
    total = len(rows) * decoding.samples

    def results() -> Iterator[Generation]:
        found = loading.load(model).generate_lazily([row.value for row in rows], chosen, **options)
        for index, result in enumerate(with_progress(found, total, "Generating") if total > 1 else found):
            row = rows[index // decoding.samples]
            yield dataclasses.replace(result, id=row.id, references=row.references)

    with source.naming_lines(rows):
        if as_text and total == 1:
            for piece in loading.load(model).stream(rows[0].value, chosen, **options):
                show(piece, end="")
            show("")
        elif output is not None:
            write_jsonl(output, _rows(results(), echo=json), overwrite=overwrite)
        elif json:
            for result in results():
                show_json(result.to_json())
        else:
            for index, result in enumerate(results()):
                show(f"\n{result.text}" if index else result.text)


def _rows(results: Iterable[Generation], *, echo: bool) -> Iterator[dict[str, object]]:
    for result in results:
        if echo:
            show_json(result.to_json())
        yield result.to_json()
