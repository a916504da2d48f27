"""A dialogue written on one line, with a separator between its turns."""

from collections.abc import Sequence

import regex

from penwright.records import Message

_CHINESE = r"[\p{Han}\u3000-\u303f\uff00-\uffef]"
_ADJACENT = regex.compile(r"\p{Han}{2}")
_SPACE_BESIDE = regex.compile(rf"(?<={_CHINESE}) | (?={_CHINESE})")


def split_turns(line: str, separator: str) -> list[str]:
    """Chinese corpora often put a space after every character, which nobody who talks to the model will do."""
    turns = line.split(separator)
    return [*filter(None, map(str.strip, turns if _ADJACENT.search(line) else map(join_chinese, turns)))]


def join_chinese(text: str) -> str:
    return _SPACE_BESIDE.sub("", text)


def as_messages(turns: Sequence[str], *, awaits_reply: bool) -> list[Message]:
    """Two speakers take turns. The user has the last of a context that awaits a reply, and otherwise the first."""
    offset = len(turns) + 1 if awaits_reply else 0
    return [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns, offset)]
