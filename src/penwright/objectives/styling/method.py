"""The options of `train style`."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from penwright.data.styles import Piles
from penwright.errors import OptionError
from penwright.metrics.style_judge import require_judge
from penwright.objectives.method import Method
from penwright.objectives.styling.groundwork import StyleGroundwork
from penwright.training.groundwork import Groundwork
from penwright.training.settings import FOR_GENERATORS, Settings

_Share = Annotated[float, Field(ge=0, le=1)]


class Style(Method):
    """Learn to rewrite text in another style, from texts of each style and no pairs."""

    name = "style"

    method: Literal["gaps", "sst"] = "gaps"
    """Write only what fills the gaps, and rank several fillings; or the Stable Style Transformer (Lee 2020)."""
    labels: str | None = None
    """The column of --data that names each text's style, in place of a --style for each."""
    alpha: _Share = 0.7
    beta: _Share = 0.5
    """In training, words go until the style's probability is below alpha, or only this share of them is left."""
    style_loss: Annotated[float, Field(ge=0, le=1000)] | None = None
    """Its weight under sst, by default 0.1."""
    width: Annotated[int, Field(ge=32, le=8192, multiple_of=32)] | None = None
    """Of a generator that starts from nothing, by default 192."""
    layers: Annotated[int, Field(ge=1, le=128)] | None = None
    """Of its encoder and of its decoder, by default 2."""

    def __post_init__(self) -> None:
        if self.style_loss is not None and self.method != "sst":
            raise OptionError("style_loss applies only to method=sst")

    @classmethod
    def gather_data(cls, options: dict[str, Any]) -> None:
        if (piles := options.pop("style", None)) is not None:
            if options.get("data") is not None or options.get("labels"):
                raise OptionError("Give a --style for each style, or --data with --labels, not both.")
            options["data"] = Piles(piles)
        elif not (options.get("labels") and options.get("data") is not None):
            raise OptionError("Give the texts of each style with --style NAME=FILE, or --data FILE --labels COLUMN.")

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        settings.refuse(self.name, *FOR_GENERATORS, "images", "valid", "max_length", "truncate")
        if settings.model and (self.width or self.layers):
            raise OptionError("width and layers do not apply together with a model to start from, which has its own.")
        require_judge()
        return StyleGroundwork(self, settings, device)
