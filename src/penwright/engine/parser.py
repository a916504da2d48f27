"""A constituency parser: a chart on a pretrained encoder, and the folder that stores it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from penwright.defaults import PARSER_FILE
from penwright.engine.charts import best_spans, span_counts, span_ends, span_states
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.frontier import Integers, batches
from penwright.engine.inference import inference
from penwright.engine.onednn import Linear
from penwright.engine.teaching import Grid, MaskedLM
from penwright.errors import opening, require_format

PARSER_FORMAT = 1
_WEIGHTS, _ENCODER = "model.safetensors", "masked-lm"
_WIDTH, _BATCH_TOKENS = 256, 1024
_GAIN = 4.0
"""The new layers train at the encoder's small rate, which would leave their logits too flat."""


class ChartParser(nn.Module):
    def __init__(self, encoder: MaskedLM, labels: Sequence[str]) -> None:
        """Label 0 is for a span that is no constituent."""
        super().__init__()
        self.encoder, self.labels = encoder, labels
        self.tokenizer = encoder.plain_tokenizer()
        self.tokenizer.encode_special_tokens = True
        ends, label = Linear(encoder.model.config.hidden_size, 2 * _WIDTH), Linear(_WIDTH, len(labels))
        label.bias.detach()[0] = 1.5
        self.chart = nn.ModuleDict({"ends": ends, "label": label}).to(encoder.model.device)

    @classmethod
    def open(cls, folder: Path, device: torch.device) -> Self:
        with opening(f"the parser in {folder}"):
            stated = json.loads((folder / PARSER_FILE).read_bytes())
            require_format(folder, stated["format"], PARSER_FORMAT)
            with torch.random.fork_rng([]):
                parser = cls(MaskedLM(Checkpoint(str(folder / _ENCODER)), device), stated["labels"])
            parser.chart.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
        return parser.eval()

    def save(self, folder: Path) -> None:
        self.encoder.export(folder / _ENCODER)
        safetensors.torch.save_file(self.chart.state_dict(), folder / _WEIGHTS)
        (folder / PARSER_FILE).write_text(json.dumps({"format": PARSER_FORMAT, "labels": self.labels}) + "\n")

    def forward(self, texts: Sequence[Integers], ends: Integers | None = None) -> Tensor:
        """[spans, labels]: log-probabilities, by default for every span of tokens."""
        lengths, device = np.array([len(text) for text in texts]), self.encoder.model.device
        states = self.encoder(torch.from_numpy(np.concatenate(texts)).to(device), Grid(lengths.tolist(), device))
        asked = torch.from_numpy(span_ends(lengths) if ends is None else ends).to(device)
        logits: Tensor = self.chart["label"](span_states(_GAIN * self.chart["ends"](states), asked))
        return (_GAIN * logits.float()).log_softmax(1)

    def parse(self, sentences: Iterable[Sequence[str]]) -> Iterator[dict[tuple[int, int], str]]:
        """From words, each with any space before it, to labels by first and last word."""
        for some in batches(map(self._encoded, sentences), lambda one: len(one[0]), _BATCH_TOKENS):
            yield from self._spans(*zip(*some, strict=True))

    def _encoded(self, words: Sequence[str]) -> tuple[Integers, Integers]:
        """The tokens, and [words, 2] for each word's first and last. Past the window, words share the last token."""
        encoding = self.tokenizer.encode("".join(words), add_special_tokens=False)
        tokens = np.array(encoding.ids[: self.encoder.window] or [self.encoder.mask], np.int64)
        starts = word_starts(words, encoding.offsets)
        return tokens, np.stack([starts[:-1], starts[1:] - 1], 1).clip(0, len(tokens) - 1)

    @inference()
    def _spans(self, texts: Sequence[Integers], edges: Sequence[Integers]) -> list[dict[tuple[int, int], str]]:
        offsets, sizes = np.cumsum([0, *map(len, texts)]), np.array([len(own) for own in edges])
        tokens = np.concatenate([own + offset for own, offset in zip(edges, offsets, strict=False)])
        lasts, firsts = span_ends(sizes)
        chances = self(texts, np.stack([tokens[lasts, 1], tokens[firsts, 0]]))
        # Each constituent that is more likely there than not adds to the number that can be expected to be right.
        gains, labels = (0.5 - chances[:, 0].exp()).cpu().numpy(), (chances[:, 1:].argmax(1) + 1).cpu().numpy()
        found, cuts = [], span_counts(sizes).cumsum()[:-1]
        for size, own_gains, own_labels in zip(sizes, np.split(gains, cuts), np.split(labels, cuts), strict=True):
            square, chosen = np.zeros((size, size)), np.zeros((size, size), np.int64)
            square.T[np.tril_indices(size)], chosen.T[np.tril_indices(size)] = own_gains, own_labels
            found.append({span: self.labels[chosen[span]] for span in best_spans(square)})
        return found


def word_starts(words: Sequence[str], offsets: Sequence[tuple[int, int]]) -> Integers:
    """Each word's first token, and then the end of the last.

    A token belongs to the word of its first letter, and one of white space alone to the word before.
    """
    text = "".join(words)
    firsts = [end - len(rest) if (rest := text[start:end].lstrip()) else start - 1 for start, end in offsets]
    owners = np.cumsum([*map(len, words)]).searchsorted(firsts, "right")
    return np.maximum.accumulate(owners).searchsorted(np.arange(len(words) + 1))
