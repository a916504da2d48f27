"""One item of a file, whatever its format, and the meaning of its fields."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from penwright.errors import InputError
from penwright.records import Message, Prompt

REFERENCE_FIELDS = ("references", "reference")
MAX_NESTING = 100

_SURROGATE = re.compile("[\ud800-\udfff]")


def attempt[**Arguments, Read](
    read: Callable[Arguments, Read], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Read | InputError:
    """What `read` gives, or else its complaint, so that one bad row does not end a stream of them."""
    try:
        return read(*arguments, **options)
    except InputError as error:
        return error


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A field's name without what varies from one typist to the next: `Source Text` is `source_text`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def require_unicode(text: str, subject: str) -> str:
    if not text.isascii() and (half := _SURROGATE.search(text)):
        raise InputError(
            f"{subject} is not valid Unicode at character {half.start() + 1}: {half[0]!a} is a lone surrogate, "
            "half of a character or a byte of another encoding."
        )
    return text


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
    """An empty text or nothing at all, as the reader's purpose decides."""
    optional: bool = False
    """A blank row of a table, which counts only where parallel files need it to."""
    repeated: Container[str] = ()
    """The names that several of its table's columns have."""

    @property
    def fields(self) -> Mapping[str, Any]:
        return self.content if isinstance(self.content, dict) else {}

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def checked(self) -> Self:
        """Refuse here, where the place is known, what would later break a tokenizer or a writer."""
        level = [self.content]
        for _ in range(MAX_NESTING + 1):
            inner: list[Any] = []
            for value in level:
                if isinstance(value, str):
                    if not value.isascii():
                        require_unicode(value, f"{self.place}: a text")
                elif isinstance(value, dict):
                    inner += [*value, *value.values()]
                elif isinstance(value, list | tuple):
                    inner += value
            if not (level := inner):
                return self
        raise self.error(f"nested more than {MAX_NESTING} deep.")

    def has(self, name: str) -> bool:
        """Even if it is null."""
        return name in self.fields or fold(name) in map(fold, self.fields)

    def get(self, names: Sequence[str]) -> Any:
        """The value of the first of these fields that is present and not null."""
        for name in names if self.fields else ():
            matches = [name] if name in self.fields else [key for key in self.fields if fold(key) == fold(name)]
            if len(matches) > 1:
                raise self.error(f"both {quoted(matches, ' and ')} could be '{name}'. Rename one.")
            if matches and matches[0] in self.repeated:
                raise self.error(f"two columns are named '{matches[0]}'. Rename one.")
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

    def value_or_blank(self, names: Sequence[str]) -> Any:
        """Null is what JSON and Parquet have for a table's empty cell."""
        if self.fields and self.get(names) is None and any(map(self.has, names)):
            return ""
        return "" if self.content is None else self.value(names)

    def prompt(self, names: Sequence[str]) -> Prompt:
        value = self.value(names)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and all(type(item) is int for item in value):
            return value
        if messages := messages_in(value):
            return messages
        raise self.error(f"{reprlib.repr(value)} is not text, token ids, or chat messages with 'role' and 'content'.")

    def texts(self, value: Any) -> tuple[str, ...]:
        """The references that a value holds. Null and blank ones stand for references that are missing."""
        texts = [text for text in (value if isinstance(value, list) else [value]) if text is not None]
        if not all(isinstance(text, str) for text in texts):
            raise self.error(f"references must be a text or a list of texts, not {reprlib.repr(value)}.")
        return tuple(text for text in texts if text.strip())

    @property
    def references(self) -> tuple[str, ...]:
        return self.texts(self.get(REFERENCE_FIELDS)) if self.fields else ()

    def id_or(self, index: int) -> str | int:
        value = self.get(["id"])
        if value is None or value == "":
            return index
        # Parquet also has decimals, UUIDs and times, which could not be written back as JSON.
        return value if isinstance(value, str | int) else str(value)


def messages_in(value: Any) -> list[Message] | None:
    """None unless it is a list of chat messages. Letter case matters neither in their two keys nor in a role."""
    if not (isinstance(value, list) and all(isinstance(turn, dict) for turn in value)):
        return None
    turns = [{_message_key(key): part for key, part in turn.items()} for turn in value]
    if not all(isinstance(turn.get("role"), str) and "content" in turn for turn in turns):
        return None
    return [turn | {"role": turn["role"].strip().lower()} for turn in turns]


def _message_key(key: Any) -> Any:
    return folded if (folded := fold(str(key))) in ("role", "content") else key
