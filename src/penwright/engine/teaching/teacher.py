"""Teacher forcing: a model reads whole texts, with gradients."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from penwright.engine.frontier import Integers
from penwright.engine.probe import require_close
from penwright.engine.rowwise import RowwiseModel
from penwright.engine.teaching.attention import PackedMemory
from penwright.engine.teaching.grids import Grid
from penwright.engine.teaching.layers import for_training
from penwright.errors import ModelError

type Texts = Sequence[Sequence[int] | Integers]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """What a model made of some texts. Their tokens lie end to end."""

    grid: Grid
    states: Tensor
    """[tokens, hidden]: the final hidden states."""
    features: Tensor
    """[tokens, any]: what `head` turns into logits."""
    head: Callable[[Tensor], Tensor]
    head_weights: Sequence[Tensor] = ()
    """Every trainable weight that `head` may use."""
    source_grid: Grid | None = None
    source_states: Tensor | None = None
    owners: Integers | None = None
    """[texts]: the source of each."""

    @property
    def firsts(self) -> Integers:
        """The first text of each source, or without sources every text."""
        owners = np.arange(len(self.grid.lengths)) if self.owners is None else self.owners
        return np.flatnonzero(np.diff(owners, prepend=-1))


class Teacher(nn.Module):
    """Owns a causal or encoder-decoder model.

    Where a probe shows that it gives the model's own results, the model runs one token to a row, as in decoding: no
    padding is computed, and the head runs apart. Otherwise its plain forward pass runs on texts of like length.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()
        # In a list, the shadow is no submodule, so each weight keeps one name.
        self._plain = [for_training(model)]
        self._rowwise: RowwiseModel | None = None
        expected = self._probe()
        try:
            self._rowwise = RowwiseModel(self._plain[0])
            for found, wanted in zip(self._probe(), expected, strict=True):
                require_close(found, wanted, 2e-3)
        except Exception:  # A model that does not fit may fail in any way, deep inside its own code.
            _log.info("%s is trained through its plain forward pass.", type(model).__name__, exc_info=True)
            self._rowwise = None

    @property
    def is_packed(self) -> bool:
        return self._rowwise is not None

    def train(self, mode: bool = True) -> Self:
        (self._rowwise or self._plain[0]).train(mode)
        return super().train(mode)

    def forward(self, texts: Texts, sources: Texts | None = None, counts: Sequence[int] | None = None) -> Reading:
        """An encoder-decoder model needs `sources`. Each serves the next `counts` texts, by default one."""
        device = self.model.device
        grid = Grid([len(text) for text in texts], device)
        tokens = grid.tensor(np.concatenate(texts, dtype=np.int64))
        if sources is None:
            return self._read(grid, tokens, None)
        owners = np.repeat(np.arange(len(sources)), 1 if counts is None else counts)
        source_grid = Grid([len(source) for source in sources], device)
        return self._read(
            grid, tokens, _Sources(source_grid, grid.tensor(np.concatenate(sources, dtype=np.int64)), owners)
        )

    def _read(self, grid: Grid, tokens: Tensor, sources: _Sources | None) -> Reading:
        if (model := self._rowwise) is None:
            return self._read_padded(grid, tokens, sources)
        source_grid = source_states = crossing = None
        if sources:
            source_grid = sources.grid
            memory = PackedMemory(source_grid, causal=False)
            source_states = model.encode(sources.tokens, source_grid.positions(), memory, project=False)
            totals = np.bincount(sources.owners, grid.lengths).astype(int).tolist()
            crossing = (Grid(totals, grid.device, source_grid.groups), source_grid)
        memory = PackedMemory(grid, causal=True, crossing=crossing)
        states = model.decode(tokens, grid.positions(), memory, source_states)
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        return Reading(
            grid, states, states, model.head, weights, source_grid, source_states, sources.owners if sources else None
        )

    def _read_padded(self, grid: Grid, tokens: Tensor, sources: _Sources | None) -> Reading:
        model, options = self._plain[0], {"use_cache": False, "output_hidden_states": True, "return_dict": True}
        padded = zip(grid.groups, grid.pad(tokens), grid.masks, strict=True)
        if sources is None:
            outputs = [model(input_ids=ids, attention_mask=mask.long(), **options) for _, ids, mask in padded]
            states = grid.unpad([output.hidden_states[-1] for output in outputs])
            return Reading(grid, states, grid.unpad([output.logits for output in outputs]), nn.Identity())
        whole = Grid(sources.grid.lengths.tolist(), grid.device, [list(range(len(sources.grid.lengths)))])
        [source_ids], [source_mask] = whole.pad(sources.tokens), whole.masks
        encoded = model.get_encoder()(input_ids=source_ids, attention_mask=source_mask.long())
        outputs = [
            model(
                encoder_outputs=type(encoded)(last_hidden_state=encoded[0][sources.owners[group]]),
                attention_mask=source_mask[sources.owners[group]].long(),
                decoder_input_ids=ids,
                decoder_attention_mask=mask.long(),
                **options,
            )
            for group, ids, mask in padded
        ]
        states = grid.unpad([output.decoder_hidden_states[-1] for output in outputs])
        logits = grid.unpad([output.logits for output in outputs])
        return Reading(grid, states, logits, nn.Identity(), (), sources.grid, whole.unpad([encoded[0]]), sources.owners)

    @torch.no_grad()
    def _probe(self) -> list[Any]:
        vocabulary = self.model.get_input_embeddings().weight.shape[0]
        texts = [np.array(text) % vocabulary for text in ((5, 9, 7), (8, 6, 11, 4))]
        try:
            reading = self(texts, texts[::-1] if self.model.config.is_encoder_decoder else None)
            return [result.float().cpu().numpy() for result in (reading.states, reading.head(reading.features))]
        except Exception as error:
            raise ModelError(f"{type(self.model).__name__} cannot run on text alone: {error}") from error


@dataclass(frozen=True)
class _Sources:
    grid: Grid
    tokens: Tensor
    owners: Integers
    """[texts]: the source of each."""
