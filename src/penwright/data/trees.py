"""Constituency trees in Penn's brackets, as words and labelled spans."""

import re
from collections.abc import Container, Iterable
from typing import NamedTuple, Self

from penwright.errors import InputError

CHAIN = "::"
"""Joins the labels of constituents that cover the same words, from the outside in."""
MAX_DEPTH = 1000
_PART = re.compile(r"[()]|[^\s()]+")
_FUNCTION = re.compile(r"(?<=.)[-=].*")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_SPELT = re.compile("|".join(_BRACKETS))
_SPELLING = str.maketrans({bracket: name for name, bracket in _BRACKETS.items()})
_ROOTS = ("", "ROOT", "TOP")


class Parse(NamedTuple):
    words: list[str]
    spans: dict[tuple[int, int], str]
    """By first and last word, counted from 0. Parts of speech, function tags, traces and the root are left out."""

    @classmethod
    def of(cls, words: list[str], spans: Iterable[tuple[int, int, str]]) -> Self:
        """A span that is empty or crosses an earlier one is dropped, and labels of the same words are chained."""
        kept: dict[tuple[int, int], list[str]] = {}
        for first, last, label in spans:
            if first <= last and not any(first < a <= last < b or a < first <= b < last for a, b in kept):
                kept.setdefault((first, last), []).append(label)
        return cls(words, {span: CHAIN.join(dict.fromkeys(labels)) for span, labels in kept.items()})

    def __str__(self) -> str:
        """In brackets, with _ for every part of speech."""
        leaves = [f"(_ {word.translate(_SPELLING)})" for word in self.words]
        for (first, last), chain in sorted(self.spans.items(), key=lambda item: item[0][1] - item[0][0]):
            for label in reversed(chained(chain)):
                leaves[first] = f"({label} {leaves[first]}"
                leaves[last] += ")"
        return f"(ROOT {' '.join(leaves)})"


def chained(chain: str) -> list[str]:
    return chain.split(CHAIN) if chain else []


def parse_tree(text: str, phrases: Container[str] = ()) -> Parse:
    """A node round one bare word is its part of speech, unless the label is among `phrases`. So is a lone `(DT)`."""
    words: list[str] = []
    spans: dict[tuple[int, int], str] = {}
    # Each open node: its label, its first word, and whether it holds another node.
    stack: list[tuple[str, int, bool]] = []
    parts = _PART.findall(text)
    for place, part in enumerate(parts):
        if not stack and (place or part != "("):
            raise InputError(f"{text.strip()!r:.60} is not one tree in brackets, such as (S (NP * *) (VP *)).")
        if part == "(":
            if len(stack) == MAX_DEPTH:
                raise InputError(f"The tree {text.strip()!r:.60} is nested more than {MAX_DEPTH:,} deep.")
            stack[-1:] = [(*node[:2], True) for node in stack[-1:]]
            stack.append(("", len(words), False))
        elif part != ")":
            if parts[place - 1] == "(":
                stack[-1] = (part, len(words), False)
            elif stack[-1][0] != "-NONE-":
                words.append(_SPELT.sub(lambda name: _BRACKETS[name[0]], part))
        elif (node := stack.pop())[0] != "-NONE-":
            label, first, has_nodes = _FUNCTION.sub("", node[0]), node[1], node[2]
            if first == len(words) and not has_nodes:
                words.append("*")
            is_phrase = has_nodes or len(words) - first > 1 or label in phrases or label.upper() in phrases
            if is_phrase and first < len(words) and label not in _ROOTS:
                span = (first, len(words) - 1)
                spans[span] = label + CHAIN + spans[span] if span in spans else label
    if stack or not words:
        raise InputError(
            f"The tree {text.strip()!r:.60} {f'lacks {len(stack)} closing brackets' if stack else 'is empty'}."
        )
    return Parse(words, spans)
