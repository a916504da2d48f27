"""The options of `train` that do not belong to an objective, and the TOML files that hold either kind."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from penwright.data.lines import joined, read_lines
from penwright.errors import InputError, OptionError
from penwright.specs import Options

BUDGETS = ("steps", "minutes", "epochs")
DATA = ("data", "source", "target")
VALID = ("valid", "valid_source", "valid_target")
PICTURES = ("images",)
READING = ("field", "target_field", "separator", "encoding")
LOADING = ("model", "revision", "trust_remote_code", "allow_pickle")
FREE = ("save_every", "log_every", "tensorboard", "device", "precision", "pass_tokens")
"""These may change when a run resumes."""
FOR_GENERATORS = ("lora", "source", "valid_source", "target_field", "separator", "replies_only", "end_token")
"""These mean something only to a model that writes from left to right."""

_MAX_CONFIG_LENGTH, _MAX_CONFIG_LINE = 100_000, 4096
"""In characters. tomllib takes memory that is quadratic in the length of a dotted key."""
_Positive = Annotated[int, Field(ge=1, le=10**12)]
_Share = Annotated[float, Field(ge=0, lt=1)]


def _path(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value  # noqa: PTH111 - or a Hub name


def _separator(value: Any) -> Any:
    return "\t" if value in ("tab", "\\t") else value


def _rows(value: Any) -> Any:
    """Much else can be iterated over, but would teach a model the names of files or of columns."""
    if value is None or isinstance(value, str | os.PathLike):
        return _path(value)
    if isinstance(value, Mapping | bytes) or hasattr(type(value), "columns") or not _is_iterable(value):
        raise ValueError("Give a file's name, or rows: texts or dictionaries")
    if isinstance(value, list | tuple) and value and all(isinstance(row, str) and os.path.isfile(row) for row in value):  # noqa: PTH113 - a text may be too long for a name
        raise ValueError("Give one file. Join several into one first")
    return value


def _is_iterable(value: Any) -> bool:
    return hasattr(value, "__iter__") or hasattr(value, "__getitem__")


_Rows = Annotated[Any, BeforeValidator(_rows)]


class Settings(Options):
    """None leaves the choice to penwright, and the run records what it chose."""

    name = "train"

    model: Annotated[str | None, BeforeValidator(_path)] = None
    """The model to start from: a Hub name or a folder. By default SmolLM2-135M-Instruct, or for diffusion none."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    trust_remote_code: bool = False
    """Run code that comes with the model."""
    allow_pickle: bool = False
    """Open pickled weights, which can run code."""
    lora: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Train only adapters of this rank."""
    dropout: _Share | None = None
    """Replaces the model's own dropout rates during training."""

    data: _Rows = None
    """Documents, pairs or dialogues: text, JSON Lines, CSV, TSV or Parquet. - is standard input."""
    source: _Rows = None
    """The sources of pairs, a row for each."""
    target: _Rows = None
    """Their targets, row by row."""
    valid: _Rows = None
    """Validation data. Without any, some training examples are held out."""
    valid_source: _Rows = None
    """The sources of validation pairs."""
    valid_target: _Rows = None
    """Their targets."""
    images: Annotated[str | None, BeforeValidator(_path)] = None
    """For captioning: the folder of the pictures that the rows name. Or give a folder with captions as the data."""
    field: str | None = None
    """The column or key that holds the text or the source."""
    target_field: str | None = None
    """The column or key that holds the target."""
    separator: Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_separator)] = None
    """What parts the turns of a dialogue on one line, such as __eou__ or tab."""
    encoding: str = "utf-8"
    """The files' encoding."""
    max_length: Annotated[int, Field(ge=4)] | None = None
    """Tokens in an example, by default 512, or 128 in diffusion. A longer document becomes several examples."""
    truncate: bool = False
    """Keep only the start of a long document, and the end of a long dialogue."""
    end_token: bool = True
    """Teach the model that a document ends where its row does."""
    replies_only: bool = False
    """Learn only the assistant's turns of a dialogue."""
    hold_out: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """The share of examples held out when there is no validation data. By default 0.05, and at most 2,000."""

    steps: _Positive | None = None
    """A budget in updates."""
    minutes: Annotated[float, Field(gt=0, le=10**7)] | None = None
    """A budget in time, loading and saving included."""
    epochs: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """A budget in passes over the data. Without any budget, 3, or 20 for a new diffusion model."""
    batch_size: Annotated[int, Field(ge=1, le=1 << 20)] | None = None
    """Examples in an update, over all passes and processes. By default it follows from their lengths."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """AdamW's peak rate. By default it follows from the model."""
    warmup: _Share = 0.1
    """The share of the budget over which the rate rises."""
    decay: Literal["linear", "cosine", "constant"] = "linear"
    """How it falls afterwards: linear, cosine or constant."""
    weight_decay: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """AdamW's, on matrices only."""
    clip: Annotated[float, Field(ge=0)] = 1.0
    """The largest norm of an update's gradient. 0 is no limit."""
    ema: _Share = 0.0
    """Validate and save a moving average of the weights with this decay, such as 0.999."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Decides the order of the examples, and dropout."""

    validate_every: _Positive | None = None
    """Steps between validations. By default there are about ten."""
    valid_rows: _Positive | None = None
    """Examples in a validation. By default, as many as the budget affords."""
    patience: _Positive | None = None
    """Stop after this many validations without a new best."""
    save_every: _Positive | None = None
    """Steps between checkpoints. By default there is one about every two minutes."""
    log_every: _Positive = 1
    """Steps between the rows of log.jsonl."""
    tensorboard: bool = False
    """Also log for TensorBoard."""

    device: str = "auto"
    """cpu, cuda, cuda:1 and so on."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of the products: float32, bfloat16 or float16. auto is bfloat16 where the hardware has it."""
    pass_tokens: _Positive | None = None
    """Tokens in one forward pass. An update accumulates its passes' gradients, so this trades memory for speed."""

    def __post_init__(self) -> None:
        if len(given := [name for name in BUDGETS if getattr(self, name) is not None]) > 1:
            raise OptionError(f"give one budget, not both {given[0]} and {given[1]}")
        for whole, source, target in (DATA, VALID):
            has_whole, has_source, has_target = (getattr(self, name) is not None for name in (whole, source, target))
            if has_source != has_target or (has_whole and has_source):
                raise OptionError(f"give either {whole}, or {source} together with {target}")
        if self.data is None and self.source is None:
            raise OptionError("give the text to train on: --data FILE, or --source FILE --target FILE")
        if self.data is None and self.valid is None and (self.field or self.target_field):
            raise OptionError("field and target_field apply only to data and valid")
        if self.hold_out and any(getattr(self, name) is not None for name in VALID):
            raise OptionError("hold_out applies only when there is no validation data")
        if sum(isinstance(rows := getattr(self, name), str) and rows == "-" for name in DATA + VALID) > 1:
            raise OptionError("only one of the files can be standard input")

    def refuse(self, objective: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != self.__dataclass_fields__[name].default:
                raise OptionError(f"{name} does not apply to {objective}.")

    def stated(self) -> dict[str, Any]:
        """As JSON. Rows that were given in Python have no name."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return values | {
            name: getattr(rows, "stated", "(rows)")
            for name in DATA + VALID
            if not isinstance(rows := values[name], str | None)
        }


def read_config(path: str | os.PathLike[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, less those that `given` ones replace: a budget or a data file replaces any of its kind."""
    lines = read_lines(os.fspath(path), None, _MAX_CONFIG_LINE)
    text = joined(os.fspath(path), lines, _MAX_CONFIG_LENGTH, "A config holds options; texts go in --data.")
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{os.fspath(path)} is not valid TOML: {error}.") from error
    except RecursionError:
        raise InputError(f"{os.fspath(path)} is nested too deep. An option is a value, or a list of values.") from None
    options: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            raise InputError(f"{os.fspath(path)} has a table [{key}]. Put all options at the top level.")
        if (name := key.lower().replace("-", "_")) in options:
            raise InputError(f"{os.fspath(path)} sets {name} twice.")
        if name in (*DATA, *VALID, "out") and not (isinstance(value, str) and "\0" not in value):
            raise InputError(f"{os.fspath(path)} must give {name} as the name of one file or folder.")
        options[name] = value
    kinds: list[tuple[list[str], Sequence[str]]] = [([name], BUDGETS) for name in BUDGETS]
    kinds += [pair for whole, *parts in (DATA, VALID) for pair in (([whole], parts), (parts, [whole]))]
    replaced = {name for names, others in kinds if given.keys() & names for name in others}
    return {name: value for name, value in options.items() if name not in replaced and name not in given}
