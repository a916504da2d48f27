"""`penwright generate`."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter

from penwright.cli.arguments import (
    NO_PROMPT,
    DecodingArguments,
    DiffusionArguments,
    InputArguments,
    LoadingArguments,
    OutputArguments,
)
from penwright.cli.help_text import reflowed
from penwright.cli.results import deliver, of_rows, run_as_job
from penwright.cli.terminal import show, show_drafts
from penwright.defaults import DEFAULT_MODEL
from penwright.errors import InputError, OptionError
from penwright.records import Generation

_ONE_TEXT = "--watch shows one text, so it goes with neither several texts, --json nor --output."


@reflowed
def generate(
    *prompt: str,
    model: str = DEFAULT_MODEL,
    strategy: str = "auto",
    source: InputArguments = InputArguments(),
    decoding: DecodingArguments = DecodingArguments(),
    diffusion: DiffusionArguments = DiffusionArguments(),
    loading: LoadingArguments = LoadingArguments(),
    destination: OutputArguments = OutputArguments(),
    logprobs: Annotated[bool, Parameter(group="Output")] = False,
    watch: Annotated[bool, Parameter(group="Diffusion runs")] = False,
) -> None:
    """Continue prompts, or answer them.

    Args:
        prompt: Text to continue, or to answer if the model is tuned for chat. A diffusion run needs none.
        model: A name on the Hugging Face Hub, or a folder.
        strategy: A spec such as greedy, beam:width=10, sample:top_p=0.95 or contrastive:k=8,alpha=0.6. auto chooses
            for the model and the job.
        logprobs: Add each token's log-probability to the JSON.
        watch: Show one text as it is denoised.
    """
    from penwright.data import Row
    from penwright.decoding.strategy import parse_any_strategy

    chosen, options = parse_any_strategy(strategy), decoding.keywords()
    has_prompts = bool(prompt or diffusion.infill or diffusion.image) or source != InputArguments()
    if not has_prompts and model == DEFAULT_MODEL:
        raise InputError(NO_PROMPT)
    if logprobs and destination.is_text:
        raise OptionError("--logprobs applies only together with --json or --output.")
    options["logprobs"] = logprobs
    if watch and not destination.is_text:
        raise OptionError(_ONE_TEXT)

    def load() -> Any:
        loaded = loading.load(model)
        if loaded.kind == "style":
            raise OptionError(f"{model} is a style run. Use `penwright restyle`.")
        if loaded.kind != "diffusion":
            if diffusion.infill or diffusion.image or watch:
                raise OptionError(
                    f"--infill, --image and --watch do not apply to {model}, which is not a diffusion run."
                )
            if not has_prompts:
                raise InputError(NO_PROMPT)
        return loaded

    if destination.is_job(reads_files=bool(source.input or diffusion.image)):
        from penwright.batch import Job, requests_of

        options |= diffusion.keywords()
        job = Job(model=model, strategy=chosen, options=options, loading=dataclasses.asdict(loading), load=load)
        requests = requests_of(diffusion.scan(prompt, source), are_pictures=bool(diffusion.image))
        run_as_job(job, requests, source, destination, "Generating")
        return

    given, own = diffusion.read(prompt, source)
    rows, options = given or [Row(0, "", (), 0, {})], options | own
    total = len(rows) * decoding.samples
    if watch and total > 1:
        raise OptionError(_ONE_TEXT)

    def results() -> Iterator[Generation]:
        found = load().generate_lazily([row.value for row in rows], chosen, **options)
        yield from of_rows(found, rows, decoding.samples, "Generating")

    with source.naming_lines(rows):
        if watch:
            show_drafts(drafts := load().watch(rows[0].value, chosen, **options))
            show(drafts.result.text)
        elif destination.is_text and total == 1:
            for piece in load().stream(rows[0].value, chosen, **options):
                show(piece, end="")
            show("")
        elif not destination.is_text:
            deliver(results(), destination)
        else:
            for index, result in enumerate(results()):
                show(f"\n{result.text}" if index else result.text)
