"""Training for text diffusion."""

from penwright.objectives.denoising.methods import D3PM, AnalogBits

__all__ = ["D3PM", "AnalogBits"]
