"""The classifiers. Each gives a text some items, such as its fields, tokens or spans, and each item a label."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from penwright.diffusion.batch import Batch
from penwright.diffusion.controls.latents import Latents
from penwright.diffusion.denoiser import Transformer
from penwright.engine.charts import span_counts, span_ends, span_states
from penwright.engine.frontier import Integers
from penwright.engine.onednn import Linear
from penwright.errors import ModelError, opening, require_format

CONTROLS_FOLDER, CONTROL_FORMAT = "controls", 1


class Classifier(nn.Module):
    kind: ClassVar[str]

    def __init__(self, latents: Latents, labels: Mapping[str, Sequence[str]], width: int, layers: int) -> None:
        """`labels` are by field, or else under the kind's name. Each list starts with `NONE`."""
        super().__init__()
        self.labels, self._stated = labels, {"latents": latents.fingerprint, "width": width, "layers": layers}
        self.size = max(map(len, labels.values()))
        self.network = Transformer(latents.ports(self._outputs(width)), width, layers)

    def forward(self, inputs: Tensor, batch: Batch, time: np.ndarray, items: Tensor | None = None) -> Tensor:
        """[items, size]: log-probabilities, by default for all items of all texts."""
        outputs = self.network.head(self.network(inputs, batch, time))
        return self._logits(outputs, batch, slice(None) if items is None else items).float().log_softmax(1)

    def items(self, lengths: Integers) -> Integers:
        """How many each text has."""
        return lengths

    def save(self, folder: Path) -> None:
        safetensors.torch.save_file(self.state_dict(), folder / "model.safetensors")
        stated = {"format": CONTROL_FORMAT, "labels": self.labels} | self._stated
        (folder / "config.json").write_text(json.dumps(stated) + "\n")

    def _outputs(self, width: int) -> int:
        return self.size

    def _logits(self, outputs: Tensor, batch: Batch, items: Tensor | slice) -> Tensor:
        return outputs[items]


class Tagger(Classifier):
    kind = "pos"


class Attributes(Classifier):
    """A text has a value if some token shows it, so the tokens' logits are pooled by a soft maximum."""

    kind = "attribute"

    def items(self, lengths: Integers) -> Integers:
        return np.full(len(lengths), len(self.labels))

    def _outputs(self, width: int) -> int:
        return sum(map(len, self.labels.values()))

    def _logits(self, outputs: Tensor, batch: Batch, items: Tensor | slice) -> Tensor:
        pooled = torch.stack([rows.logsumexp(0) for rows in outputs.float().split(batch.lengths.tolist())])
        fields = pooled.split([len(values) for values in self.labels.values()], 1)
        padded = [functional.pad(field, (0, self.size - field.shape[1]), value=-torch.inf) for field in fields]
        return torch.stack(padded, 1).flatten(0, 1)[items]


class Chart(Classifier):
    kind = "syntax"

    def __init__(self, latents: Latents, labels: Mapping[str, Sequence[str]], width: int, layers: int) -> None:
        super().__init__(latents, labels, width, layers)
        self.label = Linear(width, self.size)

    def items(self, lengths: Integers) -> Integers:
        return span_counts(lengths)

    def _outputs(self, width: int) -> int:
        return 2 * width

    def _logits(self, outputs: Tensor, batch: Batch, items: Tensor | slice) -> Tensor:
        if Chart not in batch.memo:
            batch.memo[Chart] = batch.tensor(span_ends(batch.lengths))
        logits: Tensor = self.label(span_states(outputs, batch.memo[Chart][:, items]))
        return logits


KINDS = {kind.kind: kind for kind in (Attributes, Tagger, Chart)}


def open_classifier(run: Path, kind: str, latents: Latents, device: torch.device) -> Classifier | None:
    if not ((folder := run / CONTROLS_FOLDER / kind) / "config.json").exists():
        return None
    with opening(f"the control in {folder}"):
        stated = json.loads((folder / "config.json").read_bytes())
        require_format(folder, stated.pop("format"), CONTROL_FORMAT)
        if stated.pop("latents") != latents.fingerprint:
            raise ModelError(f"{folder} was trained on another run's vectors. Delete it, and train that control again.")
        with torch.random.fork_rng([]), torch.inference_mode(False):
            classifier = KINDS[kind](latents, **stated)
            classifier.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
            return classifier.to(device).requires_grad_(False).eval()
