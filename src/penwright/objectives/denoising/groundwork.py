"""What a diffusion run starts from: nothing, a masked language model, or an earlier run."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import torch
from tokenizers import Tokenizer

from penwright.data.corpora import read_corpus
from penwright.data.pictures import read_captions, refuse_pictures, require_captions
from penwright.diffusion.denoiser import Transformer
from penwright.diffusion.system import Blueprint, Diffusion
from penwright.diffusion.vocabulary import Unit, Vocabulary
from penwright.engine.checkpoint import Checkpoint, is_diffusion
from penwright.engine.teaching import MaskedLM
from penwright.engine.teaching.pretrained import fingerprint
from penwright.engine.vision import PATCHES, ImageEncoder
from penwright.errors import ModelError, OptionError
from penwright.objectives.denoising.census import Census
from penwright.objectives.denoising.framing import FEATURES_FILE, TOKENIZER_FILE, DiffusionFramer
from penwright.objectives.denoising.objective import Denoising, rate_for
from penwright.training.corpus import Corpus, Example
from penwright.training.framing import Tally
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Objective
from penwright.training.room import require_room
from penwright.training.settings import Settings

if TYPE_CHECKING:
    from penwright.objectives.denoising.methods import DiffusionMethod

DEFAULT_ENCODER = "facebook/dinov2-small"
_LENGTH, _WIDTH, _LAYERS = 128, 192, 4
_SIZES = {"characters": 0, "subwords": 8192, "words": 32_768}
_CHARACTERS_PER_OCCURRENCE = 200_000
"""A subword is learnt if it occurs once in this many characters, and at least twice."""


class DiffusionGroundwork(Groundwork):
    def __init__(self, method: DiffusionMethod, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self._method, self._device, self.model = method, device, settings.model
        require_room(method.width or _WIDTH, method.layers or _LAYERS, device)
        self._masked_lm, self._earlier = self._open_model()
        start = self._earlier or self._masked_lm
        self.fingerprint = fingerprint(start) if start else None
        self._encoder = self._open_encoder()
        self._padded = self._encoder is not None if method.padded is None else method.padded
        window = self._masked_lm.window if self._masked_lm else 8192
        self._known_length = self._earlier.lengths.longest if self._earlier else 0
        self.max_length = settings.max_length or min(window, max(_LENGTH, self._known_length))
        if self.max_length > window:
            raise OptionError(f"max_length={self.max_length} is more than the model's window of {window:,}.")
        self._framer = DiffusionFramer(
            self._given_vocabulary() or self._learn, self._encoder, self.max_length, truncate=settings.truncate
        )

    def read(self, names: Sequence[str]) -> Iterator[Any]:
        rows, field, encoding = getattr(self.settings, names[0]), self.settings.field, self.settings.encoding
        if self._encoder is None:
            return read_corpus(rows, field=field, encoding=encoding, check=None if field else refuse_pictures)
        return read_captions(rows, self.settings.images, field=field, encoding=encoding)

    def frame(self, items: Iterable[Any], tally: Tally, folder: Path) -> Iterator[Example]:
        return self._framer.frame(items, tally, folder)

    def objective(self, data: Corpus, valid: Corpus | None, tally: Tally, folder: Path) -> Objective:
        pretrained = self.max_length if self._masked_lm else 0
        longest = max(data.longest, valid.longest if valid else 0, self._known_length, pretrained)
        if diffusion := self._earlier:
            lengths = Census(data, diffusion.vocabulary, longest).lengths()
            diffusion.blueprint = dataclasses.replace(diffusion.blueprint, lengths=lengths)
        else:
            diffusion = self._new(data, longest, folder)
        images = None
        if self._encoder:
            images = np.memmap(folder / FEATURES_FILE, np.float16, "r").reshape(-1, PATCHES, self._encoder.features)
        objective = Denoising(diffusion.to(self._device), images)
        if network := diffusion.blueprint.network:
            objective.learning_rate = rate_for(network["width"], share=0.25 if self._earlier else 1)
            objective.epochs = 3 if self._earlier else 20
        else:
            objective.learning_rate = 1e-4
        objective.batch_factor = 2 * (data.mean_size / longest if diffusion.blueprint.padded else 1)
        return objective

    def _new(self, data: Corpus, longest: int, folder: Path) -> Diffusion:
        method, masked_lm, encoder = self._method, self._masked_lm, self._encoder
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        vocabulary = Vocabulary(tokenizer, masked_lm.size if masked_lm else None, padded=self._padded)
        census, (name, options) = Census(data, vocabulary, longest), method.process()
        network = {"width": method.width or _WIDTH, "layers": method.layers or _LAYERS}
        blueprint = Blueprint(
            process=name,
            options=options | ({"mask": masked_lm.mask} if masked_lm else {}),
            network=None if masked_lm else network | {"image_features": encoder.features if encoder else 0},
            lengths=census.lengths(),
            padded=self._padded,
            encoder=encoder.stated if encoder else None,
        )
        diffusion = Diffusion(blueprint, vocabulary, masked_lm, self.settings.dropout or 0.0)
        method.fit(diffusion.process, census)
        if isinstance(denoiser := diffusion.denoiser, Transformer) and diffusion.process.ports.outputs_are_logits:
            denoiser.head.bias.detach().copy_(census.frequencies().log())
        return diffusion

    def _open_model(self) -> tuple[MaskedLM | None, Diffusion | None]:
        if self.model is None:
            return None, None
        checkpoint = self.checkpoint(self.model)
        name, options = self._method.process()
        if not is_diffusion(checkpoint.config()):
            if name != "absorbing":
                raise OptionError(
                    f"Only d3pm with the absorbing kernel can start from a masked language model. Leave --model out, "
                    f"or take just its tokenizer with --tokenizer {self.model}."
                )
            return MaskedLM(checkpoint, self._device, self.settings.dropout), None
        earlier = Diffusion.open(checkpoint, self._device, self.settings.dropout)
        if earlier.blueprint.process != name or not options.items() <= earlier.blueprint.options.items():
            stated = ", ".join(f"{key}={value}" for key, value in earlier.blueprint.options.items())
            raise OptionError(f"{self.model} learnt another process ({stated}). Give the objective that trained it.")
        return earlier.masked_lm, earlier

    def _open_encoder(self) -> ImageEncoder | None:
        method, data = self._method, self.settings.data
        if is_folder := isinstance(data, str) and Path(data).is_dir():
            require_captions(Path(data))
        has_images = is_folder or self.settings.images is not None
        if self.model is not None:
            stated = self._earlier and self._earlier.blueprint.encoder
            if has_images != bool(stated):
                raise OptionError(f"{self.model} {'needs' if stated else 'cannot read'} images.")
            return ImageEncoder(**stated, device=self._device) if stated else None
        if not has_images and (method.encoder or method.image_size):
            raise OptionError("encoder and image_size apply only to pictures. Give --images, or a folder as --data.")
        return ImageEncoder(method.encoder or DEFAULT_ENCODER, method.image_size, self._device) if has_images else None

    def _given_vocabulary(self) -> Vocabulary | None:
        if self._earlier:
            return self._earlier.vocabulary
        if self._masked_lm:
            return Vocabulary(self._masked_lm.plain_tokenizer())
        if (name := self._method.tokenizer) in (None, *get_args(Unit)):
            return None
        try:
            return Vocabulary(Checkpoint(str(name)).tokenizer().backend_tokenizer)
        except (ModelError, AttributeError) as error:
            raise OptionError(
                f"tokenizer is characters, words, subwords or a model with a tokenizer.json. {error}"
            ) from error

    def _learn(self, texts: Iterable[str], characters: int) -> Vocabulary:
        unit = cast(Unit, self._method.tokenizer or self._method.usual_tokenizer)
        fewest = 2 if self._method.vocabulary else max(2, characters // _CHARACTERS_PER_OCCURRENCE)
        return Vocabulary.learn(texts, unit, self._method.vocabulary or _SIZES[unit], fewest)
