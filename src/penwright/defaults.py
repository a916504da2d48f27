"""Defaults that `--help` shows, kept apart so that it imports nothing heavy."""

VERSION = "0.1.0"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_TRAINED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""What `train` starts from: small enough to learn something in ten minutes on a laptop."""
PARSER_FILE = "parser.json"
RUN_FILE = "run.json"
"""What marks a folder as a training run."""
