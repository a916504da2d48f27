"""Defaults that `--help` shows, kept apart so that it imports nothing heavy."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
