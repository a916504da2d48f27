"""What `--help` needs besides the commands' docstrings."""

import inspect
from collections.abc import Callable

from cyclopts import Parameter

from penwright.defaults import DEFAULT_MODEL

SHOWING_DEFAULT_MODEL = Parameter(show_default=lambda _: DEFAULT_MODEL)
"""For a --model that may be repeated, and so is None until it is given."""


def reflowed[Command: Callable[..., None]](command: Command) -> Command:
    """Put each argument's text on one line, or the help would keep the source's line breaks at any width."""
    command.__doc__ = inspect.cleandoc(command.__doc__ or "").replace("\n" + 8 * " ", " ")
    return command
