"""The errors that a user can mend. Each message names the bad value and the way out."""


class PenwrightError(Exception):
    """A mistake in what was asked for, as opposed to a fault in penwright."""


class OptionError(PenwrightError, ValueError):
    """An option is unknown, out of range, or does not apply."""


class InputError(PenwrightError, ValueError):
    """A prompt, text or file cannot be used."""


class ModelError(PenwrightError):
    """A model cannot be found, opened or run as asked."""


class MissingExtraError(PenwrightError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the '{extra}' extra. In penwright's folder, run: pip install '.[{extra}]'")
