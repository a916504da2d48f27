"""A stock transformers model, run with one token per row and its attention handed to a back end.

With the tokens on the batch axis, everything but attention treats each row alone. Tokens of any prompts and branches
can then share a pass with no padding, and penwright needs no forward pass of its own.
"""

import copy
import itertools
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from penwright.engine.frontier import UnsupportedError

Side = Literal["own", "source"]
_ATTENTION = "penwright"


class Memory(Protocol):
    """The keys and values behind one pass. All tensors are [rows, heads, head size]."""

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None: ...

    def attend(self, side: Side, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        """Attend to what lies less than `window` back. `bias` is [heads, 2 reach + 1], by distance from -reach."""


def shadow(model: nn.Module, replaced: dict[int, Any] | None = None) -> Any:
    """A copy of the module tree, in evaluation mode, on the very same weights. It can be rewired freely."""
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared | (replaced or {})).eval()


def first_position(stack: nn.Module) -> int:
    """RoBERTa and its kin count positions from just past the padding id."""
    padding: int | None = getattr(getattr(stack, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


class RowwiseModel:
    """The encoder, decoder and head of a causal, encoder-decoder or encoder-only model."""

    def __init__(self, model: Any, *, encoder_only: bool = False) -> None:
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        model = shadow(model)
        self._config = model.config.get_text_config(decoder=True)
        _check_layers(self._config)
        self._encoder = model if encoder_only else model.get_encoder() if model.config.is_encoder_decoder else None
        self._decoder = None if encoder_only else _decoder_of(model)
        self._head = None if encoder_only else shadow(model, {id(self._decoder): _GivenStates()})
        for module in model.modules():
            if hasattr(module, "config"):
                module.config._attn_implementation_internal = _ATTENTION
                module.warn_if_padding_and_no_attention_mask = _ignore
        self._model, self._running = model, threading.Lock()
        self._positions = [
            _GivenPositions.install(stack)
            for stack in (self._encoder, self._decoder)
            if model.config.is_encoder_decoder and hasattr(stack, "embed_positions")
        ]

    @property
    def has_encoder(self) -> bool:
        return self._encoder is not None

    @property
    def has_decoder(self) -> bool:
        return self._decoder is not None

    def train(self, mode: bool) -> None:
        """Switch dropout on or off. With it on, `Memory.attend` is also given a `dropout` rate."""
        self._model.train(mode)

    def encode(self, tokens: Tensor, positions: Tensor, memory: Memory, *, project: bool = True) -> Tensor:
        """[rows], [rows] -> [rows, hidden]. The cross-attention keys and values are stored on the way."""
        states = self._run(self._encoder, tokens, positions, _Pass("encode", memory))
        if self.has_decoder and project:
            # Only the decoder knows how it projects the source, so it is shown the source for one throwaway token.
            token = torch.zeros(1, dtype=torch.long, device=self.device)
            self._run(self._decoder, token, token, _Pass("project", memory), encoder_hidden_states=states[None])
        return states

    def decode(self, tokens: Tensor, positions: Tensor, memory: Memory, source: Tensor | None = None) -> Tensor:
        """[rows], [rows] -> [rows, hidden]. `source` is the encoder's states, if `encode` did not project them."""
        state = _Pass("decode" if source is None else "project and decode", memory, crosses=self.has_encoder)
        inputs = {}
        if source is not None:
            inputs["encoder_hidden_states"] = source[None]
        elif self.has_encoder:
            # Cross-attention runs only when it is given a source. The real one is in `memory`.
            inputs["encoder_hidden_states"] = torch.zeros(
                1, 1, self._config.hidden_size, dtype=self.dtype, device=self.device
            )
        states = self._run(self._decoder, tokens, positions, state, **inputs)
        if _has_window(self._config) and not state.windowed:
            raise UnsupportedError("it applies its sliding window through the mask")
        return states

    def head(self, states: Tensor) -> Tensor:
        """[rows, hidden] -> [rows, vocabulary], with whatever scaling, bias or capping the model adds."""
        assert self._head is not None
        if self.has_encoder:
            output = self._head(encoder_outputs=(states,), decoder_inputs_embeds=states[:, None])
        else:
            output = self._head(inputs_embeds=states[:, None])
        logits: Tensor = output.logits.squeeze(1)
        return logits

    def _run(self, stack: Any, tokens: Tensor, positions: Tensor, state: _Pass, **inputs: Any) -> Tensor:
        if not (self.has_encoder and self.has_decoder):
            first = first_position(stack)
            inputs["position_ids"] = positions[:, None] + first if first else positions[:, None]
        if hasattr(getattr(stack, "embeddings", None), "token_type_embeddings"):
            # BERT would gather these zeros by position, which the kernels cannot do.
            inputs["token_type_ids"] = torch.zeros_like(tokens[:, None])
        if stack is self._decoder:
            inputs["use_cache"] = False
        with self._running:
            for table in self._positions:
                table.positions = positions[:, None]
            output = stack(input_ids=tokens[:, None], penwright_pass=state, return_dict=True, **inputs)
        # In training, LayerDrop may skip every layer.
        if not (state.calls or stack.training):
            raise UnsupportedError("its attention cannot be replaced")
        states: Tensor = output.last_hidden_state[:, 0]
        return states


@dataclass
class _Pass:
    """Travels through the model's keyword arguments to each attention layer."""

    purpose: Literal["encode", "project", "decode", "project and decode"]
    memory: Memory
    crosses: bool = True
    calls: Counter[Side] = field(default_factory=Counter)
    bias: Tensor | None = None
    windowed: bool = False


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    penwright_pass: _Pass | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    state = penwright_pass
    if state is None or attention_mask is not None or any(options.get(name) is not None for name in _UNKNOWN_TERMS):
        raise UnsupportedError("its attention has terms of its own")
    side: Side = "source" if state.purpose != "encode" and state.crosses and not module.is_causal else "own"
    # The encoder never returns to a layer, so all its layers take turns in the space of one.
    layer = 0 if state.purpose == "encode" else state.calls[side]
    state.calls[side] += 1
    if state.purpose == "project and decode" or (side == "source") == (state.purpose == "project"):
        state.memory.store(side, layer, _by_row(key), _by_row(value))
    if state.purpose == "project":
        return torch.zeros_like(query).transpose(1, 2), None
    if getattr(module, "has_relative_attention_bias", False):
        reach = module.relative_attention_max_distance
        state.bias = module.compute_bias(1, 2 * reach + 1, past_seen_tokens=reach)[0, :, 0].flip(1)
    state.windowed |= sliding_window is not None
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    bias = state.bias if side == "own" else None
    dropout = {"dropout": options["dropout"]} if options.get("dropout") else {}
    mixed = state.memory.attend(side, layer, _by_row(query), scale, sliding_window or torch.inf, bias, **dropout)
    return mixed[:, None], None


_UNKNOWN_TERMS = ("softcap", "s_aux")
AttentionInterface.register(_ATTENTION, _attention)


def _decoder_of(model: Any) -> Any:
    return model.base_model if model.get_decoder() is model else model.get_decoder()


def _by_row(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(0, 1)


def _has_window(config: Any) -> bool:
    layers = getattr(config, "layer_types", None)
    return "sliding_attention" in layers if layers else bool(getattr(config, "sliding_window", None))


def _check_layers(config: Any) -> None:
    """Refuse what only shows in a long text, where the probe would not see it."""
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise UnsupportedError(f"it has {', '.join(sorted(others))} layers")
    if "longrope" in str(getattr(config, "rope_parameters", "")):
        raise UnsupportedError("its positions are scaled by the longest text of a batch")


def _ignore(*_: object) -> None:
    """Stands in for a warning that reads token values, which would stall a GPU and stop a trace."""


class _GivenPositions(nn.Module):
    """Replaces the position table of BART and its kin, which number positions from the length of their cache."""

    positions: Tensor

    def __init__(self, table: nn.Embedding) -> None:
        super().__init__()
        self.table = table

    @classmethod
    def install(cls, stack: Any) -> _GivenPositions:
        if not isinstance(stack.embed_positions, nn.Embedding):
            raise UnsupportedError("it computes its positions from its cache")
        replacement = stack.embed_positions = cls(stack.embed_positions)
        return replacement

    def forward(self, *_: object, **__: object) -> Tensor:
        return nn.functional.embedding(self.positions + getattr(self.table, "offset", 0), self.table.weight)


class _GivenStates(nn.Module):
    """Replaces the decoder, so that what remains of the model's forward pass is its head."""

    def forward(self, *_: object, inputs_embeds: Any, **__: object) -> BaseModelOutputWithPastAndCrossAttentions:
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=inputs_embeds)
