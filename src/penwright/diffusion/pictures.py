"""The pictures that a captioner is shown."""

import hashlib
from typing import Any

from torch import Tensor

from penwright.data.pictures import open_picture
from penwright.engine.vision import ImageEncoder

_KEPT = 1024


class PictureReader:
    """It keeps the features of the last few pictures, since strategies are often compared on the same ones."""

    def __init__(self, encoder: ImageEncoder) -> None:
        self._encoder = encoder
        self._seen: dict[bytes, Tensor] = {}

    def features(self, image: Any) -> Tensor:
        picture = open_picture(image, self._encoder.size)
        if (features := self._seen.pop(key := hashlib.sha256(picture.tobytes()).digest(), None)) is None:
            [features] = self._encoder([picture])
        self._seen[key] = features
        if len(self._seen) > _KEPT:
            del self._seen[next(iter(self._seen))]
        return features
