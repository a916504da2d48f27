"""The strategy of style runs. It holds options only, so that a spec is checked without loading torch."""

from typing import Annotated

from pydantic import Field

from penwright.specs import Options, modifier


class Restyle(Options):
    name = "restyle"

    alpha: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability that the old style may keep, so less changes more. By default 0.01, or 0.7 under sst."""
    beta: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The least share of a sentence's words to keep."""
    width: Annotated[int, Field(ge=1, le=64)] = modifier(4)
    """Fillings that are tried for each set of gaps."""
