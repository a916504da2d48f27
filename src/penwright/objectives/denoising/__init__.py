"""Training for text diffusion."""

from penwright.objectives.denoising.control import Control
from penwright.objectives.denoising.methods import D3PM, AnalogBits, DiffusionLM

__all__ = ["D3PM", "AnalogBits", "Control", "DiffusionLM"]
