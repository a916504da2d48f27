"""What a style run has besides its generator, and the files that store that."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor

from penwright.engine.frontier import Integers
from penwright.errors import opening, require_format
from penwright.style.classifier import Classifier
from penwright.style.fluency import UNKNOWN, Trigrams
from penwright.style.lexicon import Lexicon

STYLE_FORMAT = 1


@dataclass
class Styles:
    names: Sequence[str]
    method: Literal["gaps", "sst"]
    lexicon: Lexicon
    classifier: Classifier
    trigrams: Sequence[Trigrams]

    @classmethod
    def open(cls, folder: Path, tokenizer: Any, device: torch.device) -> Self:
        with opening(f"the styles in {folder}"):
            stated = json.loads((folder / "styles.json").read_bytes())
            require_format(folder, stated["format"], STYLE_FORMAT)
            weights, names = safetensors.torch.load_file(folder / "classifier.safetensors"), stated["names"]
            with torch.device("meta"):
                classifier = Classifier(len(weights["embed.weight"]), len(names))
            classifier.load_state_dict(weights, assign=True)
            files = (folder / f"trigrams-{style}.safetensors" for style in range(len(names)))
            trigrams = [Trigrams(safetensors.numpy.load_file(file)) for file in files]
            return cls(
                names, stated["method"], Lexicon(stated["words"], tokenizer), classifier.to(device).eval(), trigrams
            )

    def save(self, folder: Path) -> None:
        folder.mkdir()
        stated = {"format": STYLE_FORMAT, "names": self.names, "method": self.method}
        (folder / "styles.json").write_text(json.dumps(stated | {"words": [*self.lexicon.forms.values()]}) + "\n")
        safetensors.torch.save_file(self.classifier.state_dict(), folder / "classifier.safetensors")
        for style, trigrams in enumerate(self.trigrams):
            safetensors.numpy.save_file(dict(trigrams.stored), folder / f"trigrams-{style}.safetensors")

    def read(self, sentences: Sequence[Sequence[str]]) -> tuple[Tensor, list[Integers]]:
        return self.classifier.read(sentences, self.lexicon)

    def numbered(self, words: Sequence[str]) -> list[int]:
        return [self.lexicon.numbers.get(word, UNKNOWN) for word in words]
