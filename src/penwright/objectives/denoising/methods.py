"""The options of the diffusion objectives."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field

from penwright.diffusion.d3pm import Substituting
from penwright.diffusion.denoiser import HEAD_SIZE
from penwright.diffusion.process import Process
from penwright.diffusion.vocabulary import Unit
from penwright.errors import OptionError
from penwright.objectives.denoising.census import Census
from penwright.objectives.denoising.fitting import fit_kernel
from penwright.objectives.denoising.groundwork import DiffusionGroundwork
from penwright.objectives.method import Method
from penwright.training.groundwork import Groundwork
from penwright.training.settings import FOR_GENERATORS, Settings

_TIMESTEPS, _NEIGHBOURS, _ABSORBING_HYBRID = 1000, 5, 0.01
_FOR_A_NEW_NETWORK = ("tokenizer", "vocabulary", "width", "layers", "padded", "encoder", "image_size")


class DiffusionMethod(Method):
    tokenizer: str | None = None
    """characters, words or subwords, learnt from the data; or a model whose tokenizer to take.

    By default subwords, or for diffusion-lm words, which are what controls count."""
    vocabulary: Annotated[int, Field(ge=2, le=1 << 20)] | None = None
    """The most tokens to learn: by default 8,192 subwords or 32,768 words."""
    width: Annotated[int, Field(ge=HEAD_SIZE, le=8192, multiple_of=HEAD_SIZE)] | None = None
    """Of the denoiser, by default 192."""
    layers: Annotated[int, Field(ge=1, le=128)] | None = None
    """By default 4."""
    padded: bool | None = None
    """Pad every text to the longest, and let the denoiser choose where it ends. By default, only captions are."""
    encoder: str | None = None
    """The pretrained model that reads the pictures, by default facebook/dinov2-small."""
    image_size: Annotated[int, Field(ge=16, le=2048)] | None = None
    """The side of the square that they are scaled to. By default the encoder's own."""

    usual_tokenizer: ClassVar[Unit] = "subwords"

    def __post_init__(self) -> None:
        if self.vocabulary and self.tokenizer not in (None, "subwords", "words"):
            raise OptionError("vocabulary applies only to subwords and words")

    def process(self) -> tuple[str, dict[str, Any]]:
        """Its name and options, as a `Blueprint` has them."""
        raise NotImplementedError

    def fit(self, process: Process, census: Census) -> None:
        """Fill the buffers of a new process."""

    def groundwork(self, settings: Settings, device: torch.device) -> Groundwork:
        settings.refuse(self.name, *FOR_GENERATORS)
        if settings.model and (given := [name for name in _FOR_A_NEW_NETWORK if getattr(self, name) is not None]):
            raise OptionError(f"{given[0]} does not apply together with a model to start from, which has its own.")
        return DiffusionGroundwork(self, settings, device)


class D3PM(DiffusionMethod):
    """Discrete diffusion (Austin et al. 2021)."""

    name = "d3pm"

    kernel: Literal["absorbing", "uniform", "gaussian", "embedding"] = "absorbing"
    timesteps: Annotated[int, Field(ge=2, le=4000)] | None = None
    """By default 1,000, and continuous time for the absorbing kernel."""
    hybrid: Annotated[float, Field(ge=0, le=1000)] | None = None
    """The weight of the cross-entropy against one step's divergence: by default 0, or 0.01 for absorbing in steps."""
    order: Literal["alphabet", "frequency"] | None = None
    """Which tokens are neighbours under the Gaussian kernel. By default the alphabet decides."""
    neighbours: Annotated[int, Field(ge=1, le=64)] | None = None
    """Of each token under the embedding kernel, by default 5."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for option, kernel in (("order", "gaussian"), ("neighbours", "embedding")):
            if getattr(self, option) is not None and self.kernel != kernel:
                raise OptionError(f"{option} applies only to kernel={kernel}")
        if self.hybrid and self.kernel == "absorbing" and not self.timesteps:
            raise OptionError("hybrid is weighed against one step, so with the absorbing kernel it needs timesteps")

    def process(self) -> tuple[str, dict[str, Any]]:
        if self.kernel == "absorbing":
            usual = _ABSORBING_HYBRID if self.timesteps else 0.0
            return "absorbing", {"timesteps": self.timesteps, "hybrid": usual if self.hybrid is None else self.hybrid}
        options = {"kernel": self.kernel, "timesteps": self.timesteps or _TIMESTEPS, "hybrid": self.hybrid or 0.0}
        return "substituting", options | {"neighbours": self.neighbours or _NEIGHBOURS}

    @torch.no_grad()
    def fit(self, process: Process, census: Census) -> None:
        if isinstance(process, Substituting):
            fit_kernel(process.kernel, census, by_frequency=self.order == "frequency")


class _OnVectors(DiffusionMethod):
    self_conditioning: bool = True
    """The network also reads its own last estimate."""
    stagger: bool = True
    """In training, the tokens of a text are noised to different times. The papers have one for all."""

    def process(self) -> tuple[str, dict[str, Any]]:
        common = {field.name for field in dataclasses.fields(DiffusionMethod)}
        return self.name, {name: value for name, value in dataclasses.asdict(self).items() if name not in common}


class AnalogBits(_OnVectors):
    """Gaussian diffusion on the bits of each token's id (Chen et al. 2022)."""

    name = "analog-bits"

    scale: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """A bit is plus or minus this. Less makes every time noisier."""
    output: Literal["softmax", "bits"] = "softmax"
    """A softmax over the tokens, whose mean code is the estimate, or the bits themselves under a squared error."""


class DiffusionLM(_OnVectors):
    """Gaussian diffusion on embeddings that are learnt with the network (Li et al. 2022)."""

    name = "diffusion-lm"
    usual_tokenizer = "words"

    dimensions: Annotated[int, Field(ge=2, le=1024)] = 16
    """Of an embedding."""
    timesteps: Annotated[int, Field(ge=2, le=100_000)] = 2000
    output: Literal["softmax", "vectors"] = "softmax"
    """A softmax over the tokens, whose mean embedding is the estimate, or the vector itself as in the paper."""
    anchor: Annotated[float, Field(ge=0, le=1000)] = 1.0
    """The weight of the cross-entropy of the rounded prediction, which the paper does not have."""
