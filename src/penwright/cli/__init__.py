"""The `penwright` command. Each subcommand is a thin module, imported only when it runs."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import cyclopts

from penwright import __version__
from penwright.cli.collector import collect_seldom
from penwright.cli.terminal import tell
from penwright.errors import PenwrightError

_COMMANDS = {
    "generate": "Continue prompts, or answer them.",
    "restyle": "Rewrite texts in another style.",
    "serve": "Serve models over OpenAI's protocol, with a playground.",
    "compare": "Set strategies and models side by side, and beside human text.",
    "evaluate": "Score texts, with 95% intervals.",
    "train": "Train a model on your text, or resume a run.",
    "inspect": "Tell whether plain contrastive search will work on a model.",
    "ratings": "Score the rating sheets that people filled in.",
}

app = cyclopts.App(
    name="penwright",
    help="Make language models write well.",
    help_format="plaintext",
    version=__version__,
    exit_on_error=False,
    print_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
    default_parameter=cyclopts.Parameter(negative=(), allow_leading_hyphen=False),
)
for _name, _summary in _COMMANDS.items():
    app.command(f"penwright.cli.{_name}:{_name}", name=_name, help=_summary)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A user's mistake ends with one message and status 2."""
    status = 0
    if arguments is None:
        collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model may write any character, whatever the terminal's encoding can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"warning: {message}")
            app(arguments)
        sys.stdout.flush()
    except (PenwrightError, cyclopts.CycloptsError) as error:
        tell(f"error: {error}")
        status = 2
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for a CPU that is out of memory.
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        tell("error: out of memory. Try a smaller model, file, --batch-size or width.")
        status = 2
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        # A broken pipe means that the reader has all it wants, as with `| head`.
        if not isinstance(error, BrokenPipeError):
            tell(f"error: {error}")
            status = 2
        # Python would otherwise try to write the rest again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
