"""What every HTML report has: its frame, and an opening by which a later one may replace it."""

from pathlib import Path

from markupsafe import Markup

from penwright.data import check_writable, write_text
from penwright.defaults import VERSION
from penwright.report.rendering import render

_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="penwright'


def check_report(path: str | Path) -> None:
    """Fail now if `write_report` would."""
    check_writable(path, replaces=_OPENING)


def write_report(path: str | Path, html: str) -> None:
    """An earlier report is replaced, and no other file."""
    write_text(path, html, replaces=_OPENING)


def page(template: str, **values: object) -> str:
    return str(render(template, opening=Markup(_OPENING), version=VERSION, **values))
