"""Writing to the user's terminal. Results go to standard output, and all else to standard error."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, so that a model's text cannot send commands to a terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def show(text: str, end: str = "\n") -> None:
    print(printable(text) if sys.stdout.isatty() else text, end=end, flush=True)


def show_json(value: Any, file: TextIO | None = None) -> None:
    """One line of JSON, which is UTF-8 whatever the locale."""
    file = file or sys.stdout
    file.flush()
    line = re.sub(
        r"[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
    )
    if file.isatty():
        # Text goes above a progress bar, whereas bytes would be written across it.
        print(line.encode(errors="backslashreplace").decode(), file=file, flush=True)
        return
    file.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    file.buffer.flush()


def tell(message: str) -> None:
    print(f"penwright: {printable(message)}", file=sys.stderr)


def show_drafts(drafts: Iterable[Sequence[str]]) -> None:
    """Redraw a text in place with its changes in colour, slowly enough to follow. A file gets a line for each draft."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    if not (console := Console(stderr=True)).is_terminal:
        for draft in drafts:
            print(printable("".join(draft)), file=sys.stderr)
        return
    before: Sequence[str] = ()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for count, draft in enumerate(drafts):
            pairs = zip(draft, before or draft, strict=True)
            live.update(Text.assemble(*((printable(new), "" if new == old else "bold yellow") for new, old in pairs)))
            live.refresh()
            # Ten steps and a thousand should both take a few seconds.
            time.sleep(1 / (4 + count))
            before = draft


def show_changes(before: Sequence[str], after: Sequence[str]) -> None:
    """The marks are those of `git diff --word-diff`, so that the changes show without colour too."""
    from rich.console import Console
    from rich.text import Text

    line = Text("  ")
    for old, new in zip(map(printable, before), map(printable, after), strict=True):
        if old == new:
            line.append(old, "dim")
        else:
            start, end = " " * old[:1].isspace(), " " * (old[-1:].isspace() and bool(old.strip()))
            gone, added = old.strip(), new.strip()
            marked = [(f"[-{gone}-]", "red")] * bool(gone) + [(f"{{+{added}+}}", "green")] * bool(added)
            line.append_text(Text.assemble(start, *marked, end or " " * new[-1:].isspace()))
    with (console := Console()).capture() as captured:
        console.print(line, soft_wrap=True)
    # Only what goes through print is kept clear of a progress bar.
    print(captured.get(), end="", flush=True)
