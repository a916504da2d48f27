"""SSMBA (Ng et al. 2020): a text's neighbour, made by corrupting it and letting a masked language model rebuild it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from penwright.engine.checkpoint import Checkpoint, context_window
from penwright.engine.frontier import batches

_TRIES = 10
_CHARACTERS_AT_ONCE = 2048


class Corrupter:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, rate: float) -> None:
        self._model, self._tokenizer = checkpoint.masked_lm().to(device), checkpoint.tokenizer()
        self._rate, self._window = rate, min(context_window(self._model.config) - 2, self._tokenizer.model_max_length)
        self._special = torch.tensor(self._tokenizer.all_special_ids)
        self._ordinary = torch.tensor(sorted(set(range(len(self._tokenizer))) - set(self._tokenizer.all_special_ids)))

    def neighbours(self, texts: Sequence[str]) -> list[str]:
        """A text stays as it is only if every try gave it back. torch's generator makes the draws."""
        found = list(texts)
        for _ in range(_TRIES):
            unchanged = [index for index, text in enumerate(texts) if found[index] == text]
            for some in batches(unchanged, lambda index: len(texts[index]), _CHARACTERS_AT_ONCE):
                for index, text in zip(some, self._rebuild([texts[index] for index in some]), strict=True):
                    found[index] = text
        return found

    @torch.no_grad()
    def _rebuild(self, texts: list[str]) -> list[str]:
        options = {"padding": True, "truncation": True, "max_length": self._window, "return_offsets_mapping": True}
        inputs = self._tokenizer(texts, return_tensors="pt", **options)
        tokens, spans = inputs["input_ids"], inputs.pop("offset_mapping")
        inputs["input_ids"], changed = self._corrupt(tokens)
        logits = self._model(**inputs.to(self._model.device)).logits[changed].float().cpu()
        drawn = self._ordinary[logits[:, self._ordinary].softmax(1).multinomial(1)[:, 0]]
        rebuilt = tokens.masked_scatter(changed, drawn)
        return [
            self._splice(*parts) for parts in zip(texts, tokens.tolist(), rebuilt.tolist(), spans.tolist(), strict=True)
        ]

    def _corrupt(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Of the picked tokens, 80% are masked and 10% randomised. Also gives where either happened."""
        free = ~torch.isin(tokens, self._special)
        counts = (self._rate * free.sum(1, keepdim=True) + torch.rand(len(tokens), 1)).floor()
        picked = free & (torch.rand(tokens.shape).where(free, 2).argsort(1).argsort(1) < counts)
        fate, random = torch.rand(tokens.shape), self._ordinary[torch.randint(len(self._ordinary), tokens.shape)]
        changed = picked & (fate < 0.9)
        return torch.where(changed, random.masked_fill(fate < 0.8, self._tokenizer.mask_token_id), tokens), changed

    def _splice(self, text: str, before: list[int], after: list[int], spans: list[list[int]]) -> str:
        """Decoding the whole would also change the text's spacing and case, and so mark it as rebuilt."""
        anchor = self._tokenizer.convert_tokens_to_ids(self._tokenizer.tokenize("a"))
        for old, new, (start, end) in reversed(list(zip(before, after, spans, strict=True))):
            if old != new:
                piece = self._tokenizer.decode([*anchor, new], clean_up_tokenization_spaces=False).lstrip()[1:]
                word, head = piece.strip(), text[:start]
                if word[:1].isalnum() and word.isascii() and head.strip():
                    head = head.rstrip() + (" " if piece.startswith(" ") else "")
                text = head + word + text[end:]
        return text
