"""Unpaired style transfer: delete the words that carry a style, and write others in their place (Lee 2020)."""

STYLE_FOLDER = "style"
"""In a run, it holds all but the generator."""
