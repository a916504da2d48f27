"""What `--help` needs besides the commands' docstrings."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from cyclopts import Parameter

from penwright.defaults import DEFAULT_MODEL

_Command = TypeVar("_Command", bound=Callable[..., None])

SHOWING_DEFAULT_MODEL = Parameter(show_default=lambda _: DEFAULT_MODEL)
"""For a --model that may be repeated, and so is None until it is given."""


def reflowed(command: _Command) -> _Command:
    """Put each argument's text on one line, or the help would keep the source's line breaks at any width."""
    command.__doc__ = inspect.cleandoc(command.__doc__ or "").replace("\n" + 8 * " ", " ")
    return command
