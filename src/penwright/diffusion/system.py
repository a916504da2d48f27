"""A whole diffusion model: a vocabulary, lengths, a process and a denoiser, and the folder that stores them."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from penwright.diffusion.absorbing import Absorbing
from penwright.diffusion.analog_bits import Bits
from penwright.diffusion.batch import Batch
from penwright.diffusion.controls.classifiers import CONTROLS_FOLDER, Classifier, open_classifier
from penwright.diffusion.controls.latents import Latents
from penwright.diffusion.d3pm import Substituting
from penwright.diffusion.denoiser import Denoiser, PretrainedDenoiser, Transformer
from penwright.diffusion.diffusion_lm import Embedded
from penwright.diffusion.lengths import Lengths
from penwright.diffusion.process import Process
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.checkpoint import DIFFUSION_TYPE, Checkpoint, is_diffusion
from penwright.engine.frontier import Integers, batches
from penwright.engine.inference import inference
from penwright.engine.teaching import MaskedLM
from penwright.engine.teaching.head import chunks
from penwright.errors import ModelError, opening, require_format

DIFFUSION_FORMAT = 1
_PROCESSES: dict[str, type[Process]] = {
    "absorbing": Absorbing,
    "substituting": Substituting,
    "analog-bits": Bits,
    "diffusion-lm": Embedded,
}
_TOKENIZER, _WEIGHTS, _MASKED_LM = "tokenizer.json", "model.safetensors", "masked-lm"
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32_768}


@dataclass(frozen=True)
class Blueprint:
    """What config.json holds."""

    process: str
    options: Mapping[str, Any]
    """The process's."""
    network: Mapping[str, int] | None
    """A `Transformer`'s, or None for a pretrained masked language model."""
    lengths: Lengths
    padded: bool = False
    encoder: Mapping[str, Any] | None = None
    """What opens the `ImageEncoder`."""


class Diffusion(nn.Module):
    folder: Path | None = None
    """Where it was opened from."""

    def __init__(
        self, blueprint: Blueprint, vocabulary: Vocabulary, masked_lm: MaskedLM | None = None, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.blueprint, self.vocabulary = blueprint, vocabulary
        self.process = _PROCESSES[blueprint.process](vocabulary.size, **blueprint.options)
        self.denoiser: Denoiser
        if masked_lm is None:
            self.denoiser = Transformer(self.process.ports, **blueprint.network or {}, dropout=dropout)
        else:
            self.denoiser = PretrainedDenoiser(masked_lm)

    @classmethod
    def open(cls, checkpoint: Checkpoint, device: torch.device, dropout: float | None = None) -> Self:
        if not is_diffusion(config := checkpoint.config()):
            raise ModelError(f"{checkpoint.name} is not a diffusion run. `penwright train d3pm` makes one.")
        stored = dict(config.penwright)
        require_format("The run", stored.pop("format"), DIFFUSION_FORMAT)
        blueprint = Blueprint(lengths=Lengths(**stored.pop("lengths")), **stored)
        folder = checkpoint.folder(_TOKENIZER, _WEIGHTS, f"{_MASKED_LM}/*", f"{CONTROLS_FOLDER}/*")
        masked_lm = None if blueprint.network else MaskedLM(Checkpoint(str(folder / _MASKED_LM)), device, dropout)
        with opening(f"the model {checkpoint.name!r}"):
            tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
            vocabulary = Vocabulary(tokenizer, masked_lm.size if masked_lm else None, padded=blueprint.padded)
            with torch.random.fork_rng([]):
                found = cls(blueprint, vocabulary, masked_lm, dropout or 0.0)
            found._stored.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
        found.folder = folder
        return found.to(device).eval()

    def save(self, folder: Path) -> None:
        if self.masked_lm:
            self.masked_lm.export(folder / _MASKED_LM)
        self.vocabulary.tokenizer.save(str(folder / _TOKENIZER))
        safetensors.torch.save_file(self._stored.state_dict(), folder / _WEIGHTS)
        own = {"format": DIFFUSION_FORMAT} | dataclasses.asdict(self.blueprint)
        (folder / "config.json").write_text(json.dumps({"model_type": DIFFUSION_TYPE, "penwright": own}) + "\n")

    @property
    def lengths(self) -> Lengths:
        return self.blueprint.lengths

    @property
    def masked_lm(self) -> MaskedLM | None:
        return self.denoiser.network if isinstance(self.denoiser, PretrainedDenoiser) else None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def batch_tokens(self) -> int:
        return _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS["cpu"])

    @property
    def latents(self) -> Latents:
        return Latents(self.process, self.vocabulary)

    def classifier(self, kind: str) -> Classifier | None:
        return open_classifier(self.folder, kind, self.latents, self.device) if self.folder else None

    def batch(
        self, texts: Sequence[Integers], randoms: Sequence[np.random.Generator], images: Sequence[Tensor] = ()
    ) -> Batch:
        features = torch.stack([image.float() for image in images]).to(self.device) if images else None
        return Batch([len(text) for text in texts], randoms, self.device, features)

    def framed(self, tokens: Integers) -> Integers:
        """A text as the network meets it."""
        pad = self.vocabulary.pad
        return tokens if pad is None else np.pad(tokens, (0, self.lengths.longest - len(tokens)), constant_values=pad)

    @inference()
    def losses(
        self,
        texts: Sequence[Integers],
        randoms: Sequence[np.random.Generator],
        draws: int,
        images: Sequence[Tensor] = (),
        steps: int | None = None,
    ) -> np.ndarray:
        """[texts]: what framed texts and their lengths cost, as a mean over `draws` times that are evenly spaced."""
        offsets, sums = np.array([random.random() for random in randoms]), np.zeros(len(texts))
        trials = ((text, draw) for text in range(len(texts)) for draw in range(draws))
        for some in batches(trials, lambda trial: len(texts[trial[0]]), self.batch_tokens):
            owners, numbers = np.array(some).T
            own_images = [images[text] for text in owners] if images else ()
            batch = self.batch(
                [texts[text] for text in owners], [randoms[text].spawn(1)[0] for text in owners], own_images
            )
            tokens, shares = np.concatenate([texts[text] for text in owners]), (numbers + 1 - offsets[owners]) / draws
            features, rows, terms = self.process.teach(self.denoiser, tokens, batch, shares, steps)
            for run in chunks(features, self.process.ports.outputs * self.process.memory):
                losses, _ = terms(self.denoiser.head(features[run]), run)
                np.add.at(sums, owners[batch.owners[rows[run]]], losses.double().cpu().numpy())
        of_lengths = 0 if self.blueprint.padded else -np.log(self.lengths.chances[[len(text) - 1 for text in texts]])
        return sums / draws + of_lengths

    def bounds(
        self, texts: Sequence[Integers], randoms: Sequence[np.random.Generator], draws: int, steps: int | None = None
    ) -> np.ndarray:
        """[texts]: unbiased estimates of an upper bound on -log p(text), in nats. The length is part of a text."""
        framed = [self.framed(text) for text in texts]
        sizes = np.array([len(text) for text in framed])
        priors = np.add.reduceat(self.process.prior(np.concatenate(framed)), np.cumsum(sizes) - sizes)
        return self.losses(framed, randoms, draws, steps=steps) + priors  # type: ignore[no-any-return]

    @property
    def _stored(self) -> nn.Module:
        """A masked language model keeps its weights in a folder of its own, where transformers can open it too."""
        return self if self.blueprint.network else self.process
