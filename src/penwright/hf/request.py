"""One call of transformers' `generate`, checked and put in penwright's terms."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList
from transformers.generation import utils as outputs
from transformers.generation.logits_process import PrefixConstrainedLogitsProcessor, RepetitionPenaltyLogitsProcessor

from penwright.engine.checkpoint import Traits
from penwright.errors import InputError, OptionError, PromptError

_UNDERSTOOD = {"attention_mask", "position_ids", "encoder_outputs", "cache", "use_cache", "logits_to_keep"}
"""Arguments of the forward pass that follow from the tokens, unless the caller gave values of their own."""


def callers_arguments() -> dict[str, Any]:
    """What `model.generate` was given. It hands a callable neither the streamer nor the tokenizer, and does not say so.

    Its own frame has already let go of the tokenizer, so they are read from that of its `no_grad` decorator.
    """
    code, frame = inspect.unwrap(GenerationMixin.generate).__code__, inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    if not frame or not frame.f_back:
        raise OptionError("Call this through transformers: model.generate(..., custom_generate=penwright.hf.generate).")
    call = frame.f_back.f_locals
    bound = inspect.signature(GenerationMixin.generate).bind(*call["args"], **call["kwargs"]).arguments
    return {**bound.pop("kwargs", {}), **bound}


@dataclass
class Request:
    model: Any
    input_ids: Tensor
    """[prompts * beams, tokens]: what the decoder has read, with its padding."""
    inputs: Tensor
    """[prompts, tokens]: the caller's own batch, which is the source if there is an encoder."""
    processors: Any
    criteria: StoppingCriteriaList
    config: Any
    model_kwargs: Mapping[str, Any]
    given: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._refuse_other_inputs()
        self.traits = Traits.of(self.model, None)
        self.rows = self.input_ids[:: self.config.num_beams]
        """[prompts, tokens]: what each result starts with."""
        self.prompts = self._unpadded()
        self.openings: list[list[int]] = self.rows.tolist() if self.has_encoder else self.prompts
        """What the decoder reads before the first new token, without padding."""
        self.ends: tuple[int, ...] = tuple(_listed(self.config._eos_token_tensor))
        self.pad: int | None = next(iter(_listed(self.config._pad_token_tensor)), None)
        self._check_tokens()
        self.processors = LogitsProcessorList(map(self._as_in_version_4, self.processors))
        self.scores: tuple[Tensor, ...] | None = () if self._returns("output_scores") else None
        self.logits: tuple[Tensor, ...] | None = () if self._returns("output_logits") else None

    @property
    def has_encoder(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)

    def require_room(self, prompt: int, generated: int) -> None:
        """Checked as the text grows, since a generous `max_new_tokens` is harmless if the text ends in time."""
        if (length := len(self.openings[prompt]) + generated) > self.traits.window:
            reason = f"The text has {length:,} tokens, too many for the context window of {self.traits.window:,}."
            raise PromptError(f"{reason} Lower max_new_tokens, or shorten the prompt.", prompt, len(self.prompts))

    def record(self, logits: Tensor | None, scores: Tensor | None) -> None:
        """Keep a step's scores from before and after the processors, if the caller asked for them."""
        if self.logits is not None and logits is not None:
            self.logits += (logits,)
        if self.scores is not None and scores is not None:
            self.scores += (scores,)

    def result(self, sequences: Tensor, **of_beams: Any) -> Any:
        if not self.config.return_dict_in_generate:
            return sequences
        kinds: Sequence[Any] = (
            (outputs.GenerateBeamDecoderOnlyOutput, outputs.GenerateBeamEncoderDecoderOutput)
            if self.config.num_beams > 1
            else (outputs.GenerateDecoderOnlyOutput, outputs.GenerateEncoderDecoderOutput)
        )
        return kinds[self.has_encoder](sequences=sequences, scores=self.scores, logits=self.logits, **of_beams)

    def _returns(self, option: str) -> bool:
        return bool(self.config.return_dict_in_generate and getattr(self.config, option))

    def _refuse_other_inputs(self) -> None:
        for option in ("output_attentions", "output_hidden_states"):
            if self._returns(option):
                raise OptionError(f"penwright does not keep what {option} asks for. Run the model on the result.")
        ignored = _UNDERSTOOD | {"output_attentions", "output_hidden_states"}
        others = [name for name, value in self.model_kwargs.items() if name not in ignored and value is not None]
        others += [name for name in ("inputs_embeds", "encoder_outputs") if self.given.get(name) is not None]
        if (cache := self.given.get("cache")) is not None and cache.get_seq_length():
            others.append("a filled cache")
        if self.inputs.ndim != 2 or self.inputs.is_floating_point():
            others.append(f"an input of shape {list(self.inputs.shape)} and type {self.inputs.dtype}")
        if others:
            raise OptionError(
                f"penwright decodes from token ids alone, so it cannot honour {others[0]}. "
                "Pass only input_ids and attention_mask."
            )
        if self.config.token_healing:
            raise OptionError("penwright does not heal tokens. Leave token_healing out.")

    def _mask(self) -> Tensor:
        if (mask := self.model_kwargs.get("attention_mask")) is not None:
            return torch.as_tensor(mask[:: self.config.num_beams] != 0)
        if not self.has_encoder:
            return torch.ones_like(self.inputs, dtype=torch.bool)
        # Version 4 inferred a source's mask from its padding, as version 5 does only for a causal model.
        return torch.as_tensor(self.model._prepare_attention_mask_for_generation(self.inputs, self.config, {}) != 0)

    def _unpadded(self) -> list[list[int]]:
        """Padding can be dropped only where the model would not have seen it."""
        mask = self._mask().to(self.inputs.device)
        if mask.shape != self.inputs.shape:
            raise InputError(f"attention_mask is {list(mask.shape)}, but input_ids is {list(self.inputs.shape)}.")
        if (positions := self.given.get("position_ids")) is not None and (positions != mask.cumsum(1) - 1)[mask].any():
            raise OptionError("penwright numbers a prompt's tokens from 0. Leave position_ids out.")
        side = "right" if self.has_encoder else "left"
        either_side = self.has_encoder and hasattr(self.model.config, "relative_attention_num_buckets")
        for index, row in enumerate(mask):
            if not (kept := row.nonzero().flatten().tolist()):
                raise PromptError("It has no token outside its padding.", index, len(mask))
            at_edge = kept[0] == 0 if self.has_encoder else kept[-1] == len(row) - 1
            if kept[-1] - kept[0] >= len(kept) or not (at_edge or either_side):
                reason = f"Padding must all be on the {side}. Tokenize with padding_side={side!r}, and pass the mask."
                raise PromptError(reason, index, len(mask))
        return [row[kept].tolist() for row, kept in zip(self.inputs, mask, strict=True)]

    def _check_tokens(self) -> None:
        traits, total = self.traits, len(self.prompts)
        if self.has_encoder and len(starts := {opening[0] for opening in self.openings}) > 1:
            raise OptionError(f"The decoder starts with {sorted(starts)}. Make one call for each start token.")
        for index, (prompt, opening) in enumerate(zip(self.prompts, self.openings, strict=True)):
            if outside := [token for token in (*prompt, *opening) if not 0 <= token < traits.vocabulary]:
                raise PromptError(f"Token {outside[0]} is outside the vocabulary of {traits.vocabulary}.", index, total)
            if len(prompt) > traits.prompt_window:
                reason = f"It has {len(prompt):,} tokens, too many for the context window of {traits.prompt_window:,}."
                raise PromptError(f"{reason} Shorten it.", index, total)
            self.require_room(index, 0)

    def _as_in_version_4(self, processor: Any) -> Any:
        if type(processor) is RepetitionPenaltyLogitsProcessor and torch.is_tensor(processor.prompt_ignore_length):
            # Padding counted as having been said.
            return RepetitionPenaltyLogitsProcessor(processor.penalty)
        if type(processor) is PrefixConstrainedLogitsProcessor and processor._num_beams == self.config.num_beams > 1:
            # Processors see one group's beams at a time.
            processor = copy.copy(processor)
            processor._num_beams //= self.config.num_beam_groups
        return processor


def _listed(tokens: Tensor | None) -> list[int]:
    return [] if tokens is None else tokens.flatten().tolist()
