"""The baseline of the diffusion recipes: a causal model with a diffusion run's tokenizer and size, from nothing."""

from pathlib import Path

import tokenizers
import torch
import transformers

import penwright as pw


def train_like(run: Path, out: Path, **options: object) -> pw.Trained:
    diffusion, blank = pw.load(run).diffusion, out.with_name(f"{out.name}-blank")
    inner, width = diffusion.vocabulary.tokenizer, diffusion.blueprint.network["width"]
    inner.add_special_tokens(["<s>", "</s>"])
    start, end = map(inner.token_to_id, ("<s>", "</s>"))
    inner.normalizer = tokenizers.normalizers.Sequence([inner.normalizer, tokenizers.normalizers.Prepend(" ")])
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", start)])
    config = transformers.LlamaConfig(
        vocab_size=inner.get_vocab_size(),
        hidden_size=width,
        intermediate_size=width * 8 // 3,
        num_hidden_layers=diffusion.blueprint.network["layers"],
        num_attention_heads=width // 64,
        max_position_embeddings=256,
        bos_token_id=start,
        eos_token_id=end,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(blank)
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special).save_pretrained(blank)
    return pw.train("mle", model=blank, out=out, learning_rate=0.3 / width, **options)
