"""A small encoder-decoder model with no training yet, in a folder like any other."""

from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from penwright.engine.checkpoint import quiet

_HEAD_SIZE, _WINDOW = 32, 512


def save_untrained(folder: Path, tokenizer: Tokenizer, marks: list[str], width: int, layers: int) -> None:
    """`marks` are special tokens to add."""
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    wrapped.add_tokens(marks, special_tokens=True)
    shape: dict[str, Any] = {"layers": layers, "attention_heads": width // _HEAD_SIZE, "ffn_dim": 4 * width}
    config = transformers.MBartConfig(
        vocab_size=len(wrapped),
        d_model=width,
        max_position_embeddings=_WINDOW,
        dropout=0.0,
        init_std=0.04,
        pad_token_id=wrapped.pad_token_id,
        bos_token_id=wrapped.bos_token_id,
        eos_token_id=wrapped.eos_token_id,
        decoder_start_token_id=wrapped.bos_token_id,
        forced_eos_token_id=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in shape.items()},
    )
    with quiet():
        # This family normalises before each layer, which trains well at a high rate.
        transformers.MBartForConditionalGeneration(config).save_pretrained(folder)
        wrapped.save_pretrained(folder)
