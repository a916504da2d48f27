"""`train style`."""

from penwright.objectives.styling.method import Style

__all__ = ["Style"]
