"""The strategies of diffusion runs. They hold options only, so that a spec is checked without loading torch."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from penwright.specs import Options, modifier

MAX_STEPS = 100_000
_Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class Sampler(Options):
    temperature: Annotated[float, Field(ge=0.01, le=100)] = modifier(1.0)
    min_p: Annotated[float, Field(ge=0, le=1)] = modifier(0.0)
    """Never guess a token whose probability is below this share of the likeliest one's."""
    widths: Annotated[int, Field(ge=1, le=256)] = modifier(8)
    """How many widths are tried for the gaps of a text, or places for its phrases. The likeliest text is kept."""
    candidates: Annotated[int, Field(ge=1, le=1024)] | None = modifier(None)
    """Of so many texts, the one that best meets the controls is kept. By default 1 where gradients steer, else 32."""

    known: ClassVar[dict[str, type[Sampler]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.known[cls.name] = cls


class Denoise(Sampler):
    """D3PM's ancestral sampler (Austin et al. 2021), on an even grid of times."""

    name = "denoise"

    steps: _Steps = 128


class Unmask(Sampler):
    """Absorbing diffusion without a clock. With no options it is the first-hitting sampler (Zheng et al. 2024)."""

    name = "unmask"

    order: Literal["random", "spread", "confidence"] = "random"
    """Which masks come first. `spread` is a random order in which successive masks lie far apart."""
    steps: _Steps | None = None
    """The most passes. By default there is one for each mask."""
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """Each pass also reveals every mask whose likeliest token is this likely (Wu et al. 2025)."""


class DDIM(Sampler):
    """Steps along the noise that the estimate implies, and adds none (Song et al. 2021)."""

    name = "ddim"

    steps: _Steps = 32
    difference: Annotated[float, Field(ge=0, le=MAX_STEPS)] = 0.0
    """Analog Bits' asymmetric time intervals: the state moves this many steps further than the network is told."""
    pace: Annotated[float, Field(ge=0.1, le=10)] = modifier(1.0)
    """After a share u of the steps, the time is 1 - u ** pace. Above 1, more steps go where the words are decided."""
    release: Annotated[float, Field(ge=0, le=1)] = modifier(0.0)
    """Below this time the controls rest. A word that they changed so late would leave its neighbours as they were."""
    clamp: Annotated[float, Field(ge=0, le=1)] = modifier(0.0)
    """From this time on, the estimate is moved to the nearest token's vector (Li et al. 2022)."""
    guide: Literal["gradient", "sign", "adagrad"] = modifier("gradient")
    """How controls move each state: by one gradient, or by the updates of Diffusion-LM's code or of its paper."""
    updates: Annotated[int, Field(ge=1, le=1000)] = modifier(3)
    rate: Annotated[float, Field(gt=0)] = modifier(0.1)
    """The size of such an update."""


class DDPM(DDIM):
    """Draws each state from the posterior, given the estimate (Ho et al. 2020)."""

    name = "ddpm"

    variance: Literal["large", "small"] = "large"
    """That of the forward step, as in Analog Bits' code, or the posterior's own."""
