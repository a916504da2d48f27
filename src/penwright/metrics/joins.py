"""Where a prompt meets its continuation. Files and people trim the space there, and a judge would read one word."""

from collections.abc import Sequence

import regex

from penwright.metrics.splitters import UNSPACED
from penwright.records import Prompt

_CLINGS = rf"\p{{Pd}}/{UNSPACED}\u3000-\u303f\uff00-\uffef"
_OPENS = regex.compile(rf"""(?:[\p{{Ps}}\p{{Pi}}{_CLINGS}]|(?:^|\s)["'])$""")
_CLOSES = regex.compile(rf"""[.,;:!?%…\p{{Pe}}\p{{Pf}}{_CLINGS}]|"(?!\w)|'(?:s|t|d|m|ll|re|ve)\b""")


def with_spaces_restored(prompts: Sequence[Prompt | None], texts: Sequence[str]) -> list[str]:
    """If most joins that could take a space lack one, the texts were trimmed. If few do, those fall inside words."""
    spaced, lacking = 0, set()
    for index, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        if not (isinstance(prompt, str) and prompt and text.strip()):
            continue
        if prompt[-1].isspace() or text[0].isspace():
            spaced += 1
        elif not (_OPENS.search(prompt[-2:]) or _CLOSES.match(text)):
            lacking.add(index)
    trimmed = len(lacking) > spaced
    return [f" {text}" if trimmed and index in lacking else text for index, text in enumerate(texts)]
