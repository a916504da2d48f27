"""`penwright generate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from penwright.cli.arguments import NO_PROMPT, DecodingArguments, DiffusionArguments, InputArguments, LoadingArguments
from penwright.cli.results import deliver, of_rows
from penwright.cli.terminal import show, show_drafts
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError
from penwright.records import Generation


def generate(
    *prompt: str,
    model: str = DEFAULT_MODEL,
    strategy: str = "auto",
    source: InputArguments = InputArguments(),
    decoding: DecodingArguments = DecodingArguments(),
    diffusion: DiffusionArguments = DiffusionArguments(),
    loading: LoadingArguments = LoadingArguments(),
    json: Annotated[bool, Parameter(group="Output")] = False,
    output: Annotated[Path | None, Parameter(group="Output")] = None,
    overwrite: Annotated[bool, Parameter(group="Output")] = False,
    logprobs: Annotated[bool, Parameter(group="Output")] = False,
    watch: Annotated[bool, Parameter(group="Diffusion runs")] = False,
) -> None:
    """Continue prompts, or answer them.

    Args:
        prompt: Text to continue, or to answer if the model is tuned for chat. A diffusion run needs none.
        model: A name on the Hugging Face Hub, or a folder.
        strategy: A spec such as greedy, beam:width=10, sample:top_p=0.95 or contrastive:k=8,alpha=0.6.
        json: Print JSON Lines.
        output: Write JSON Lines to this file.
        overwrite: Replace the output file if it exists.
        logprobs: Add each token's log-probability to the JSON.
        watch: Show one text as it is denoised.
    """
    from penwright.data import Row
    from penwright.decoding.strategy import parse_any_strategy

    chosen, options = parse_any_strategy(strategy), decoding.keywords()
    given, own = diffusion.read(prompt, source)
    if given is None and model == DEFAULT_MODEL:
        raise InputError(NO_PROMPT)
    rows, options = given or [Row(0, "", (), 0, {})], options | own
    as_text = not json and output is None
    if logprobs and as_text:
        raise OptionError("--logprobs applies only together with --json or --output.")
    options["logprobs"] = logprobs
    total = len(rows) * decoding.samples

    if watch and (total > 1 or not as_text):
        raise OptionError("--watch shows one text, so it goes with neither several texts, --json nor --output.")

    def load() -> Any:
        loaded = loading.load(model)
        if loaded.kind == "style":
            raise OptionError(f"{model} is a style run. Use `penwright restyle`.")
        if loaded.kind != "diffusion":
            if diffusion.infill or diffusion.image or watch:
                raise OptionError(
                    f"--infill, --image and --watch do not apply to {model}, which is not a diffusion run."
                )
            if given is None:
                raise InputError(NO_PROMPT)
        return loaded

    def results() -> Iterator[Generation]:
        found = load().generate_lazily([row.value for row in rows], chosen, **options)
        yield from of_rows(found, rows, decoding.samples, "Generating")

    with source.naming_lines(rows):
        if watch:
            show_drafts(drafts := load().watch(rows[0].value, chosen, **options))
            show(drafts.result.text)
        elif as_text and total == 1:
            for piece in load().stream(rows[0].value, chosen, **options):
                show(piece, end="")
            show("")
        elif not as_text:
            deliver(results(), output, echo=json, overwrite=overwrite)
        else:
            for index, result in enumerate(results()):
                show(f"\n{result.text}" if index else result.text)
