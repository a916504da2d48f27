"""One item of a file, whatever its format, and the meaning of its fields."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar

from penwright.errors import InputError
from penwright.records import Prompt

REFERENCE_FIELDS = ("references", "reference")

_Arguments = ParamSpec("_Arguments")
_Read = TypeVar("_Read")


def attempt(
    read: Callable[_Arguments, _Read], *arguments: _Arguments.args, **options: _Arguments.kwargs
) -> _Read | InputError:
    """What `read` gives, or else its complaint, so that one bad row does not end a stream of them."""
    try:
        return read(*arguments, **options)
    except InputError as error:
        return error


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A field's name without what varies from one typist to the next: `Source Text` is `source_text`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def quoted(names: Iterable[str], joint: str = ", ") -> str:
    return joint.join(map(reprlib.repr, names))


@dataclass(frozen=True)
class Record:
    place: str
    """The file and line, as error messages give them."""
    line: int
    content: Any
    """A mapping from names to values, or one bare value."""
    blank: bool = False
    """A blank line of plain text: an empty text or nothing at all, as the reader's purpose decides."""

    @property
    def fields(self) -> Mapping[str, Any]:
        return self.content if isinstance(self.content, dict) else {}

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def has(self, name: str) -> bool:
        """Even if it is null."""
        return name in self.fields or fold(name) in map(fold, self.fields)

    def get(self, names: Sequence[str]) -> Any:
        """The value of the first of these fields that is present and not null."""
        for name in names:
            matches = [name] if name in self.fields else [key for key in self.fields if fold(key) == fold(name)]
            if len(matches) > 1:
                raise self.error(f"both {quoted(matches, ' and ')} could be '{name}'. Rename one.")
            if matches and self.fields[matches[0]] is not None:
                return self.fields[matches[0]]
        return None

    def value(self, names: Sequence[str]) -> Any:
        """The bare value, or that of the first of these fields."""
        if not isinstance(self.content, dict):
            return self.content
        if (value := self.get(names)) is None:
            present = quoted(name for name, other in self.fields.items() if other is not None) or "no fields"
            raise self.error(f"no value for {quoted(names, ' or ')}. It has {present}; choose one with --field.")
        return value

    def prompt(self, names: Sequence[str]) -> Prompt:
        value = self.value(names)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and (all(type(item) is int for item in value) or all(map(_is_message, value))):
            return value
        raise self.error(f"{reprlib.repr(value)} is not text, token ids, or chat messages with 'role' and 'content'.")

    def texts(self, value: Any) -> tuple[str, ...]:
        """The references that a value holds. Null and blank ones stand for references that are missing."""
        texts = [text for text in (value if isinstance(value, list) else [value]) if text is not None]
        if not all(isinstance(text, str) for text in texts):
            raise self.error(f"references must be a text or a list of texts, not {reprlib.repr(value)}.")
        return tuple(text for text in texts if text.strip())

    @property
    def references(self) -> tuple[str, ...]:
        return self.texts(self.get(REFERENCE_FIELDS))

    def id_or(self, index: int) -> str | int:
        value = self.get(["id"])
        if value is None or value == "":
            return index
        # Parquet also has decimals, UUIDs and times, which could not be written back as JSON.
        return value if isinstance(value, str | int) else str(value)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str) and "content" in value
