"""A dialogue written on one line, with a separator between its turns."""

from collections.abc import Sequence

import regex

from penwright.records import Message

_CHINESE = r"[\p{Han}\u3000-\u303f\uff00-\uffef]"
_ADJACENT = regex.compile(r"\p{Han}{2}")
_SPACED = regex.compile(f"{_CHINESE} {_CHINESE}")
_SPACE_BESIDE = regex.compile(rf"(?<={_CHINESE}) | (?={_CHINESE})")


def split_turns(line: str, separator: str) -> list[str]:
    turns = line.split(separator)
    return [*filter(None, map(str.strip, map(join_chinese, turns) if _is_spaced(line) else turns))]


def unspaced(text: str) -> str:
    return join_chinese(text) if _is_spaced(text) else text


def join_chinese(text: str) -> str:
    return _SPACE_BESIDE.sub("", text)


def as_messages(turns: Sequence[str], *, awaits_reply: bool) -> list[Message]:
    """Two speakers take turns. The user has the last of a context that awaits a reply, and otherwise the first."""
    offset = len(turns) + 1 if awaits_reply else 0
    return [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns, offset)]


def _is_spaced(text: str) -> bool:
    """Chinese corpora often put a space after every character, which nobody who talks to the model will do."""
    return bool(_SPACED.search(text)) and not _ADJACENT.search(text)
