"""A pretrained model on its way into training and out of it, with or without LoRA."""

import contextlib
import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from penwright.engine.checkpoint import Checkpoint, Traits, quiet
from penwright.errors import MissingExtraError

_TOKEN_SETTINGS = ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")


class Pretrained:
    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, *, lora: int | None, dropout: float | None
    ) -> None:
        self.checkpoint, config = checkpoint, checkpoint.config()
        stated = set_dropout(config, dropout)
        self.model, self.tokenizer = checkpoint.generator(torch.float32, config), checkpoint.tokenizer()
        self._stated_dropout, self.projection = stated, checkpoint.projection(config)
        self.traits = Traits.of(self.model, self.tokenizer)
        self.fingerprint = fingerprint(self.model)
        self._adapted = _with_lora(self.model, lora, checkpoint.commit) if lora else None
        self.model.to(device)

    @property
    def learning_rate(self) -> float:
        """AdamW's best rate falls as a model widens. T5's weights are unusually large, and LoRA's start at 0."""
        width: int = self.model.get_input_embeddings().weight.shape[1]
        is_slow = self._adapted is not None or hasattr(self.model.config, "relative_attention_num_buckets")
        return float(f"{(5e-4 if is_slow else 1e-4) * min(8, 768 / width):.1g}")

    @property
    def has_dropout(self) -> bool:
        return any(rate for name, rate in vars(self.model.config).items() if _is_dropout(name, rate))

    def add_tokens(self, names: list[str]) -> None:
        """As special tokens, unless the tokenizer has them."""
        known = self.tokenizer.get_vocab()
        self.tokenizer.add_tokens([name for name in names if name not in known], special_tokens=True)
        if len(self.tokenizer) > self.traits.vocabulary:
            with quiet():
                self.model.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
            self.traits = Traits.of(self.model, self.tokenizer)

    @torch.no_grad()
    def final_norm(self) -> list[Tensor]:
        """The gain and bias of the last normalisation that runs, which scale each dimension of the final states."""
        ran: list[nn.Module] = []
        norms = [module for module in self.model.modules() if "Norm" in type(module).__name__]
        token = torch.zeros(1, 1, dtype=torch.long, device=self.model.device)
        with contextlib.ExitStack() as hooks:
            for norm in norms:
                hooks.enter_context(norm.register_forward_hook(lambda module, *_: ran.append(module)))
            self.model(
                input_ids=token,
                attention_mask=torch.ones_like(token),
                **{"decoder_input_ids": token} if self.model.config.is_encoder_decoder else {},
            )
        return [weight for norm in ran[-1:] for weight in norm.parameters()]

    def export(self, folder: Path) -> None:
        """LoRA is merged into the weights for good, and also saved on its own."""
        with quiet():
            if self._adapted is not None:
                self._adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
                (folder / "adapter/README.md").unlink(missing_ok=True)
                self._adapted.merge_and_unload()
            self.model.config.update(self._stated_dropout)
            stated = self.model.generation_config
            try:
                stated.validate(strict=True)
            except ValueError:
                # transformers opens settings that contradict each other, but refuses to save them.
                tokens = {name: getattr(stated, name) for name in map("{}_token_id".format, _TOKEN_SETTINGS)}
                self.model.generation_config = transformers.GenerationConfig(**tokens)
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)


def set_dropout(config: Any, dropout: float | None) -> dict[str, float]:
    """Returns the rates that it replaced."""
    if dropout is None:
        return {}
    stated = {name: rate for name, rate in vars(config).items() if _is_dropout(name, rate)}
    # Dropping whole layers can be turned down this way, but is never turned on.
    config.update(
        {name: float(min(rate, dropout) if "layerdrop" in name else dropout) for name, rate in stated.items()}
    )
    return stated


def _is_dropout(name: str, value: object) -> bool:
    return type(value) in (int, float) and ("dropout" in name or name.endswith(("pdrop", "layerdrop")))


def fingerprint(model: Any) -> str:
    """A sample of each weight tells models apart, whatever they are called and wherever they lie."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.detach().flatten()[:: weight.numel() // 256 | 1].contiguous().cpu().numpy().data)
    return digest.hexdigest()[:16]


def _with_lora(model: Any, rank: int, commit: str | None) -> Any:
    try:
        import peft
    except ImportError as error:
        raise MissingExtraError("LoRA", "train") from error
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    with warnings.catch_warnings():
        # peft finds out for itself that GPT-2 stores its matrices transposed, and says so.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type=task)
        return peft.get_peft_model(model, config, revision=commit)
