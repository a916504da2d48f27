"""A pretrained image encoder, frozen: from pictures to a few vectors each."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from penwright.engine.checkpoint import Checkpoint
from penwright.engine.inference import inference
from penwright.engine.onednn import accelerated
from penwright.engine.teaching.pretrained import fingerprint
from penwright.errors import ModelError

_SIDE = 4
"""The patches are pooled to a square with this many to a side."""
PATCHES = 1 + _SIDE**2
_PREPROCESSOR = "preprocessor_config.json"


class ImageEncoder:
    def __init__(self, name: str, size: int | None, device: torch.device, weights: str | None = None) -> None:
        """`size` is a picture's side in pixels, by default the encoder's own. `weights` is a fingerprint to match."""
        checkpoint = Checkpoint(name)
        model = checkpoint.weights(transformers.AutoModel, checkpoint.config(), torch.float32, unused=("pooler",))
        model = getattr(model, "vision_model", model)
        if model.main_input_name != "pixel_values":
            raise ModelError(f"{name} is not an image encoder. Name one such as facebook/dinov2-small.")
        stated = json.loads(checkpoint.file(_PREPROCESSOR).read_bytes())
        own = stated.get("crop_size") or stated.get("size") or 224
        self.size: int = size or (own if isinstance(own, int) else min(own.values()))
        self._mean, self._deviation = (torch.tensor(stated.get(key, 0.5)) for key in ("image_mean", "image_std"))
        self.stated: dict[str, Any] = {
            "name": checkpoint.lasting_name,
            "size": self.size,
            "weights": fingerprint(model),
        }
        """What opens this very encoder again."""
        if weights not in (None, self.stated["weights"]):
            raise ModelError(f"The image encoder {name} has other weights than those that this run was trained with.")
        self._model = accelerated(model.to(device))
        try:
            self.features: int = self([np.zeros((self.size, self.size, 3), np.uint8)]).shape[2]
        except (RuntimeError, ValueError, TypeError) as error:
            raise ModelError(f"{name} cannot read pictures of {self.size} pixels: {error}") from error

    @inference()
    def __call__(self, pictures: Sequence[ArrayLike]) -> Tensor:
        """Pictures of [size, size, 3] bytes -> [pictures, PATCHES, features], in float16 as training stores them."""
        pixels = ((torch.from_numpy(np.stack(pictures)) / 255 - self._mean) / self._deviation).permute(0, 3, 1, 2)
        is_transformer = hasattr(self._model.config, "num_attention_heads")
        options: dict[str, Any] = {"interpolate_pos_encoding": True} if is_transformer else {}
        states = self._model(pixel_values=pixels.to(self._model.device), **options).last_hidden_state
        if states.dim() == 4:
            whole = states.mean((2, 3))
        else:
            # Any class and register tokens come first.
            side = int(states.shape[1] ** 0.5)
            whole, states = states[:, 0], states[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        patches = functional.adaptive_avg_pool2d(states, _SIDE).flatten(2).transpose(1, 2)
        return torch.cat([whole[:, None], patches], 1).half().cpu()
