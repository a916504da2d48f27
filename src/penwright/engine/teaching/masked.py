"""A pretrained masked language model, with a head that runs apart and so only where it is needed."""

from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from penwright.engine.checkpoint import Checkpoint, context_window, quiet
from penwright.engine.probe import require_close
from penwright.engine.rowwise import first_position
from penwright.engine.teaching.grids import Grid
from penwright.engine.teaching.layers import for_training
from penwright.engine.teaching.pretrained import set_dropout
from penwright.errors import ModelError


class MaskedLM(nn.Module):
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dropout: float | None = None) -> None:
        super().__init__()
        config = checkpoint.config()
        self._stated_dropout = set_dropout(config, dropout)
        self.model, self.tokenizer = checkpoint.masked_lm(config).to(device), checkpoint.tokenizer()
        self.mask = self.tokenizer.mask_token_id
        self._frame = self.tokenizer("")["input_ids"]
        """The tokens that open and close a text."""
        if self.mask is None or len(self._frame) != 2 or not self.tokenizer.is_fast:
            raise ModelError(f"{checkpoint.name} lacks a mask token, or does not frame a text as BERT does.")
        self.size = len(self.model.get_input_embeddings().weight)
        self.window = context_window(config) - first_position(self.model.base_model) - len(self._frame)
        # In a list, the shadow is no submodule, so each weight keeps one name.
        self._body = [for_training(self.model.base_model)]
        self.head = _Head(self.model)
        try:
            self._probe()
        except Exception as error:  # A model that does not fit may fail in any way, deep inside its own code.
            raise ModelError(f"The head of {checkpoint.name} cannot run apart. Name a model such as BERT.") from error

    def train(self, mode: bool = True) -> Self:
        self._body[0].train(mode)
        return super().train(mode)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        """[tokens] -> [tokens, hidden]."""
        found = []
        for block, real in zip(grid.pad(tokens), grid.masks, strict=True):
            framed = nn.functional.pad(block.masked_fill(~real, self._frame[1]), (1, 1), value=self._frame[1])
            framed[:, 0] = self._frame[0]
            visible = nn.functional.pad(real, (2, 0), value=True).long()
            found.append(self._body[0](input_ids=framed, attention_mask=visible)[0][:, 1:-1])
        return grid.unpad(found)

    def plain_tokenizer(self) -> Tokenizer:
        """A copy, which its user may configure."""
        return Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())

    def export(self, folder: Path) -> None:
        with quiet():
            self.model.config.update(self._stated_dropout)
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def _probe(self) -> None:
        framed = torch.tensor([self._frame[0], self.size // 2, self.mask, self._frame[1]], device=self.model.device)
        found = self.head(self(framed[1:-1], Grid([2], framed.device)))
        require_close(found.cpu().numpy(), self.model(framed[None]).logits[0, 1:-1].cpu().numpy(), 2e-3)


class _Head(nn.Module):
    """The whole model, with a body that hands on what it is given."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.rest = for_training(model)
        setattr(self.rest, model.base_model_prefix, _Relay())

    def forward(self, states: Tensor) -> Tensor:
        logits: Tensor = self.rest(inputs_embeds=states[None]).logits[0]
        return logits


class _Relay(nn.Module):
    def forward(self, *_: Any, inputs_embeds: Any, **__: Any) -> Any:
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=inputs_embeds)
