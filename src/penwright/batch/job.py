"""What is asked for: the job as a whole, and each row of its input."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from penwright.batch.fingerprints import digest, file_digest, model_fingerprint
from penwright.data import Row
from penwright.data.controls import own_controls, stated
from penwright.decoding.strategy import AnyStrategy
from penwright.defaults import VERSION
from penwright.errors import InputError, OptionError
from penwright.options import FOR_EACH_PROMPT, GenerateKeywords, GenerateOptions
from penwright.records import Prompt

if TYPE_CHECKING:
    from penwright.loading import AnyModel


class Identity(NamedTuple):
    """Digests of all that decides a job's results but its input. Device, back end and batch size only break ties."""

    model: str
    strategy: str
    options: str


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    strategy: AnyStrategy
    options: GenerateKeywords
    loading: Mapping[str, Any]
    """The options of `penwright.load`."""
    load: Callable[[], AnyModel]
    """Opens that model with those options. Each of Ray's actors calls it."""

    def __post_init__(self) -> None:
        checked = self.checked_options
        if several := [name for name in (*FOR_EACH_PROMPT, "infill") if isinstance(getattr(checked, name), tuple)]:
            raise OptionError(f"A file's prompts come from its rows, so {several[0]} cannot be a list. Give one value.")

    @property
    def checked_options(self) -> GenerateOptions:
        return GenerateOptions(**self.options)  # type: ignore[arg-type]

    def identity(self) -> Identity:
        """It follows the model's files, so it changes when they do."""
        weights = [model_fingerprint(self.model, self.loading.get("revision"))]
        if amateur := getattr(self.strategy, "model", None):
            weights.append(model_fingerprint(getattr(amateur, "name", amateur)))
        checked = self.checked_options
        options = {
            field.name: value
            for field in dataclasses.fields(checked)
            if (value := getattr(checked, field.name)) != field.default and field.name != "batch_size"
        }
        # Left out, chat is up to the model, which is not the same as False.
        options |= {"chat": self.options.get("chat", "unset"), "control": stated(self.options.get("control") or {})}  # type: ignore[arg-type]
        return Identity(
            digest(weights, self.loading.get("precision", "float32")),
            digest(self.strategy.spec, VERSION),
            digest(sorted(options.items())),
        )


@dataclass(frozen=True, slots=True)
class Request:
    """One row of the input."""

    number: int
    """Among all rows, good and bad, from 1."""
    history: str
    """A digest of this row and all before it."""
    place: str = ""
    id: str | int = ""
    prompt: Prompt = ""
    references: Sequence[str] = ()
    control: Mapping[str, Any] | None = None
    image: str | None = None
    flaw: str | None = None
    """The whole message, if the row could not be read."""

    @property
    def weight(self) -> int:
        """About how many bytes it holds."""
        return 300 + len(str((self.id, self.prompt, self.references, self.control)))


def requests_of(
    rows: Iterable[Row | InputError], *, with_controls: bool = True, are_pictures: bool = False
) -> Iterator[Request]:
    """A row counts by what it asks for, so the same rows in another format or under another name are the same input."""
    history = ""
    for number, row in enumerate(rows, 1):
        try:
            if isinstance(row, InputError):
                raise row
            control = (own_controls(row.fields) or None) if with_controls else None
        except (InputError, OptionError) as error:
            history = digest(history)
            yield Request(number, history, flaw=str(row) if isinstance(row, InputError) else f"{row.place}: {error}")
            continue
        image = str(row.id) if are_pictures else None
        history = digest(history, row.id, row.value, row.references, control, image and _picture_digest(image))
        yield Request(number, history, row.place, row.id, row.value, row.references, control, image)


def _picture_digest(path: str) -> str | None:
    """The model says what is wrong with one that cannot be read."""
    with contextlib.suppress(OSError):
        return file_digest(path)
    return None
