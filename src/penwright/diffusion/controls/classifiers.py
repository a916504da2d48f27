"""The classifiers. Each gives a text some items, such as its fields, tokens or spans, and each item a label."""

import hashlib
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
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.denoiser import Ports, Transformer
from penwright.engine.frontier import Integers
from penwright.engine.onednn import Linear
from penwright.errors import ModelError

CONTROLS_FOLDER, CONTROL_FORMAT = "controls", 1
NONE = ""
"""Label 0: an attribute that is not stated, a token inside a word, or a span that is no constituent."""


class Classifier(nn.Module):
    kind: ClassVar[str]

    def __init__(self, process: Continuous, labels: Mapping[str, Sequence[str]], width: int, layers: int) -> None:
        """`labels` are by field, or else under the kind's name. Each list starts with `NONE`."""
        super().__init__()
        self.labels, self._shape, self._latents = labels, {"width": width, "layers": layers}, latent_hash(process)
        self.size = max(map(len, labels.values()))
        self.network = Transformer(Ports(self._outputs(width), floats=process.codes.shape[1]), width, layers)

    def forward(self, vectors: Tensor, batch: Batch, time: np.ndarray) -> Tensor:
        """[items of all texts, size]: log-probabilities."""
        outputs = self.network.head(self.network(vectors, batch, time))
        return self._logits(outputs, batch).float().log_softmax(1)

    def items(self, lengths: Integers) -> Integers:
        """How many each text has."""
        return lengths

    def save(self, folder: Path) -> None:
        safetensors.torch.save_file(self.state_dict(), folder / "model.safetensors")
        stated = {"format": CONTROL_FORMAT, "latents": self._latents, "labels": self.labels} | self._shape
        (folder / "config.json").write_text(json.dumps(stated) + "\n")

    def _outputs(self, width: int) -> int:
        return self.size

    def _logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs


class Tagger(Classifier):
    kind = "pos"


class Attributes(Classifier):
    """A text has a value if some token shows it, so the tokens' logits are pooled by a soft maximum."""

    kind = "attribute"

    def items(self, lengths: Integers) -> Integers:
        return np.full(len(lengths), len(self.labels))

    def _outputs(self, width: int) -> int:
        return sum(map(len, self.labels.values()))

    def _logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        pooled = torch.stack([rows.logsumexp(0) for rows in outputs.float().split(batch.lengths.tolist())])
        fields = pooled.split([len(values) for values in self.labels.values()], 1)
        padded = [functional.pad(field, (0, self.size - field.shape[1]), value=-torch.inf) for field in fields]
        return torch.stack(padded, 1).flatten(0, 1)


class Chart(Classifier):
    """A label for every span, from the states at its two ends (Kitaev and Klein 2018)."""

    kind = "syntax"

    def __init__(self, process: Continuous, labels: Mapping[str, Sequence[str]], width: int, layers: int) -> None:
        super().__init__(process, labels, width, layers)
        self.label = Linear(width, self.size)

    def items(self, lengths: Integers) -> Integers:
        return lengths * (lengths + 1) // 2

    def _outputs(self, width: int) -> int:
        return 2 * width

    def _logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        if Chart not in batch.memo:
            ends = (np.add(np.tril_indices(n), start) for n, start in zip(batch.lengths, batch.starts, strict=True))
            batch.memo[Chart] = batch.tensor(np.hstack(list(ends)))
        (lasts, firsts), (as_first, as_last) = batch.memo[Chart], outputs.chunk(2, 1)
        logits: Tensor = self.label((as_first.index_select(0, firsts) + as_last.index_select(0, lasts)).relu_())
        return logits


KINDS = {kind.kind: kind for kind in (Attributes, Tagger, Chart)}


def span_item(first: int, last: int) -> int:
    """A span's place among a chart's items, which does not depend on the text's length."""
    return last * (last + 1) // 2 + first


def latent_hash(process: Continuous) -> str:
    """Of the tokens' vectors and the schedule. With any others, a classifier would give nonsense and no error."""
    schedule = process.gamma(np.linspace(0, 1, 33)).round(6)
    return hashlib.sha256(process.codes.detach().cpu().numpy().tobytes() + schedule.tobytes()).hexdigest()[:16]


def open_classifier(run: Path, kind: str, process: Continuous) -> Classifier | None:
    if not ((folder := run / CONTROLS_FOLDER / kind) / "config.json").exists():
        return None
    try:
        stated = json.loads((folder / "config.json").read_bytes())
        if (version := stated.pop("format")) > CONTROL_FORMAT:
            raise ModelError(
                f"{folder} is in format {version}, but this penwright reads up to {CONTROL_FORMAT}. Upgrade it."
            )
        if stated.pop("latents") != latent_hash(process):
            raise ModelError(f"{folder} was trained on another run's vectors. Delete it, and train that control again.")
        with torch.random.fork_rng([]), torch.inference_mode(False):
            classifier = KINDS[kind](process, **stated)
            classifier.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
            return classifier.to(process.codes.device).requires_grad_(False).eval()
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(f"Cannot open the control in {folder}: {error!s:.200}") from error
