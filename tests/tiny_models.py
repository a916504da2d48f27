"""Tiny random models of many families, with one byte-level tokenizer."""

import functools

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAD, END, START = 0, 1, 2
SPECIAL = ["<pad>", "<end>", "<start>"]
VOCABULARY = 256 + len(SPECIAL)
WINDOW = 160
CHAT_TEMPLATE = (
    "{% for message in messages %}<start>{{ message.role }}: {{ message.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant: {% endif %}"
)

_LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": WINDOW,
}
_BART = {
    "d_model": 40,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 50,
    "decoder_ffn_dim": 50,
    "max_position_embeddings": WINDOW,
    "decoder_start_token_id": START,
}
_T5 = {
    "d_model": 40,
    "d_kv": 12,
    "d_ff": 50,
    "num_layers": 2,
    "num_heads": 3,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "decoder_start_token_id": PAD,
}
_SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": WINDOW}

# family: (transformers' model type, configuration)
SHARED = {
    "gpt2": ("gpt2", {"n_embd": 80, "n_layer": 2, "n_head": 2, "n_positions": WINDOW}),
    "llama": ("llama", _LLAMA),
    "qwen2": ("qwen2", _LLAMA | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}),
    "qwen3": ("qwen3", _LLAMA | {"head_dim": 16}),
    "mistral": ("mistral", _LLAMA | {"sliding_window": 8}),
    "opt": ("opt", _SMALL | {"ffn_dim": 50, "word_embed_proj_dim": 24}),
    "t5": ("t5", _T5),
    "flan-t5": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", _BART | {"forced_eos_token_id": None}),
}
OTHER_SHARED = {
    "gemma3": (
        "gemma3_text",
        _LLAMA | {"head_dim": 8, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "granite": ("granite", _LLAMA | {"logits_scaling": 0.5, "residual_multiplier": 0.7}),
    "neox": ("gpt_neox", _SMALL | {"intermediate_size": 50, "hidden_size": 64}),
    "phi3": ("phi3", _LLAMA),
    "marian": ("marian", _BART | {"forced_eos_token_id": None}),
}
COPYING = {
    "gpt-neo": ("gpt_neo", _SMALL | {"attention_types": [[["global", "local"], 1]], "window_size": 6}),
    "bloom": ("bloom", {"hidden_size": 48, "n_layer": 2, "n_head": 4}),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
    "gemma2": ("gemma2", _LLAMA | {"head_dim": 8, "sliding_window": 5, "attn_logit_softcapping": 2.0}),
    "m2m100": ("m2m_100", _BART),
    "switch": ("switch_transformers", _T5 | {"num_experts": 2, "num_decoder_layers": 2, "expert_capacity": 999}),
}
FAMILIES = SHARED | OTHER_SHARED | COPYING


def build_tokenizer(chat=False):
    pieces = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    names = dict(zip(("pad_token", "eos_token", "bos_token"), SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=CHAT_TEMPLATE if chat else None, **names
    )


def build_model(family, **changes):
    """Weights are far larger than a fresh model's, so that every part of the context changes the next token."""
    kind, options = FAMILIES[family]
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": START}
    config = transformers.AutoConfig.for_model(kind, **(tokens | options | changes))
    builder = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = builder.from_config(config, attn_implementation="eager").eval()
        for weight in model.parameters():
            if weight.dim() > 1:
                weight.normal_(std=1.6 / weight.shape[-1] ** 0.5)
            else:
                weight.add_(torch.randn_like(weight), alpha=0.1)
    return model


stock_model = functools.cache(build_model)
