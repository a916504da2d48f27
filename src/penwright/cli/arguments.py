"""The options that the commands which run a model have in common."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from penwright.cli.collector import importing_torch
from penwright.errors import InputError, OptionError, PromptError

if TYPE_CHECKING:
    from penwright.data import Row
    from penwright.loading import AnyModel
    from penwright.options import GenerateKeywords

NO_PROMPT = "Give a prompt, or a file of prompts with --input."


@Parameter(name="*", group="Input")
@dataclass(frozen=True, kw_only=True)
class InputArguments:
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """A file of texts: one a line, or JSON Lines, JSON, CSV, TSV or Parquet. - is standard input."""
    field: str | None = None
    """The column or key that holds the text, if it is not prompt, text or messages."""
    target: str | None = None
    """A file with a reference for each row. Rows with the same prompt become one, with all their references."""
    target_field: str | None = None
    """The column or key of --input that holds the references, in place of --target."""
    encoding: str = "utf-8"
    """The files' encoding."""

    def read(self, typed: Sequence[str] = ()) -> list[Row]:
        """The rows of the file, or the prompts typed on the command line as rows."""
        from penwright.data import Row

        if self.input is None:
            if self != InputArguments():
                raise OptionError("--target, --target-field, --field and --encoding apply only together with --input.")
            if not typed:
                raise InputError(NO_PROMPT)
            return [Row(id=index, value=text, references=(), line=0, fields={}) for index, text in enumerate(typed)]
        if typed:
            raise OptionError("Give prompts or --input, not both.")
        if rows := self._rows(self.input):
            return rows
        raise InputError(f"{self._name} has no prompts.")

    def scan(self, typed: Sequence[str] = ()) -> Iterable[Row | InputError]:
        """The same rows as a stream, in which a bad row's error takes its place."""
        from penwright.data import scan_rows

        # A row's references may lie anywhere in the file, so those need all of it at once.
        if self.input is None or typed or self.target is not None or self.target_field:
            return self.read(typed)
        return scan_rows(self.input, field=self.field, encoding=self.encoding)

    @contextlib.contextmanager
    def naming_lines(self, rows: Sequence[Row]) -> Iterator[None]:
        """Let a complaint about one of these rows say where in the file it is."""
        try:
            yield
        except PromptError as error:
            if self.input is None:
                raise
            raise InputError(f"{rows[error.index].place}: {error.reason}") from None

    @property
    def files(self) -> list[str]:
        return [name for name in (self.input, self.target) if name is not None]

    def _rows(self, path: str) -> list[Row]:
        from penwright.data import read_rows
        from penwright.data.corpora import read_sources
        from penwright.data.rows import held

        if self.target is None and not self.target_field:
            rows = read_rows(path, field=self.field, encoding=self.encoding)
            return list(held(rows, path, lambda row: row.fields or row.value))
        if self.target is not None and (self.field or self.target_field):
            raise OptionError("Give --target, or --field and --target-field, not both.")
        return read_sources(
            path, target=self.target, field=self.field, target_field=self.target_field, encoding=self.encoding
        )

    @property
    def _name(self) -> str | None:
        return "Standard input" if self.input == "-" else self.input


@Parameter(name="*", group="Decoding")
@dataclass(frozen=True, kw_only=True)
class DecodingArguments:
    max_new_tokens: int | None = None
    """The most tokens to write. By default 128, or 512 for a chat reply."""
    min_new_tokens: int = 0
    """Ban the end token until this many are written."""
    stop: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """End a text just before this string. May be repeated."""
    end_tokens: Annotated[list[int] | None, Parameter(name="--end-token")] = None
    """A token id that ends a text, in place of the model's own. May be repeated."""
    seed: int | None = None
    """Make sampling repeatable."""
    samples: int = 1
    """Results for each prompt; for a beam search, its best ones."""
    batch_size: int | None = None
    """Prompts decoded together. By default it follows from the strategy and the lengths."""
    chat: Annotated[bool | None, Parameter(negative="--no-chat")] = None
    """Send plain text as a user's message. By default, yes if the model is tuned for chat."""

    def keywords(self) -> GenerateKeywords:
        """The options for `Model.generate`, checked before any model is loaded."""
        from penwright.options import GenerateOptions

        given: Any = dataclasses.asdict(self)
        GenerateOptions(**given)
        keywords: GenerateKeywords = given
        return keywords


@Parameter(name="*", group="Diffusion runs")
@dataclass(frozen=True, kw_only=True)
class DiffusionArguments:
    length: int | None = None
    """Write exactly this many words."""
    infill: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    """A text with gaps to fill, as in 'left ___ right'. May be repeated."""
    image: list[str] | None = None
    """A picture to caption, or a folder of them, whose own captions become references. May be repeated."""
    control: list[str] | None = None
    """Such as food=Thai, 'phrase=by the river', 'pos=DET NOUN', 'tree=(S ...)' or span=3:5:PP. May be repeated."""
    fluency: float | None = None
    """The model's weight against the controls: less steers harder. By default 0.35 for pos and tree, else 0.03."""

    def keywords(self) -> GenerateKeywords:
        """The options that all rows share, checked before any model is loaded."""
        from penwright.options import GenerateKeywords, GenerateOptions

        GenerateOptions(length=self.length, fluency=self.fluency)
        return GenerateKeywords(length=self.length, fluency=self.fluency, control=self._controls or None)

    def read(self, typed: Sequence[str], source: InputArguments) -> tuple[list[Row] | None, GenerateKeywords]:
        """The rows, and the options that go with them. None is for texts that start from nothing."""
        from penwright.data.controls import own_controls
        from penwright.options import require_gaps

        options = self.keywords()
        encoding = source.encoding
        if self.image and source == InputArguments(encoding=encoding):
            source = InputArguments()
        has_prompts = bool(typed) or source != InputArguments()
        if self.infill and has_prompts:
            raise OptionError("Give prompts or --infill, not both. A prompt may have gaps too.")
        rows = source.read(require_gaps(self.infill or ()) or typed) if self.infill or has_prompts else None
        if any(each := [own_controls(row.fields) for row in rows or ()]):
            options["control"] = [self._controls | own or None for own in each]
        if not self.image:
            return rows, options
        if rows and len(rows) > 1:
            raise OptionError("With --image, give one prompt at most. It starts the caption of every picture.")
        from penwright.data.pictures import read_pictures

        pictures = [row for name in self.image for row in read_pictures(name, encoding)]
        options["image"] = [row.id for row in pictures]
        return [dataclasses.replace(row, value=rows[0].value if rows else "") for row in pictures], options

    def scan(self, typed: Sequence[str], source: InputArguments) -> Iterable[Row | InputError]:
        """The same rows, as a stream if they are those of --input."""
        return (self.read(typed, source)[0] or ()) if self.infill or self.image else source.scan(typed)

    @property
    def _controls(self) -> dict[str, Any]:
        from penwright.data.controls import parse_controls

        return parse_controls(self.control or ())


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class OutputArguments:
    json: bool = False
    """Print JSON Lines."""
    output: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None
    """Write JSON Lines to this file. With --input, bad rows are skipped and the same command resumes."""
    overwrite: bool = False
    """Replace the output file if it exists, and start from the first row."""
    ray: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None
    """Spread the rows of --input over Ray's actors: on this machine, or on the cluster whose address follows."""
    workers: int | None = None
    """Ray's actors, each with a model. By default one for each GPU, or else for each core."""

    @property
    def is_text(self) -> bool:
        return not self.json and self.output is None

    def is_job(self, *, reads_files: bool) -> bool:
        """Whether the results go from files to a file, as a job that can be resumed."""
        from penwright.data.journal import can_be_resumed

        is_job = reads_files and self.output is not None and can_be_resumed(self.output)
        if self.ray is not None and not is_job:
            raise OptionError("--ray needs --input, and a file as --output.")
        if self.ray is None and self.workers is not None:
            raise OptionError("--workers applies only together with --ray.")
        return is_job


@Parameter(name="*", group="Loading")
@dataclass(frozen=True, kw_only=True)
class LoadingArguments:
    device: str = "auto"
    """cpu, cuda, cuda:1 and so on. auto is a CUDA GPU if there is one."""
    precision: Literal["float32", "bfloat16", "int8"] = "float32"
    """float32 is exact; int8 is faster on a CPU and bfloat16 on a GPU."""
    backend: Literal["auto", "compiled", "graphed", "eager", "copying"] = "auto"
    """Force a back end. By default a probe picks the fastest that fits."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    trust_remote_code: bool = False
    """Run code that comes with the model."""
    allow_pickle: bool = False
    """Open pickled weights, which can run code."""

    def load(self, name: str) -> AnyModel:
        with importing_torch():
            from penwright.loading import load

            return load(name, **dataclasses.asdict(self))
