"""The open-ended task of Su et al. 2022: continue the first 32 tokens of a WikiText paragraph for 128 more."""

import functools
from pathlib import Path

from transformers import AutoTokenizer

import penwright as pw

PREFIX_TOKENS, NEW_TOKENS = 32, 128
CONTRASTIVE = "contrastive:k=8,alpha=0.6"


def prefixes(data: Path, split: str, count: int) -> tuple[list[str], list[str]]:
    """Prefixes and their human continuations."""
    chosen = _spread(data, split, count, PREFIX_TOKENS + NEW_TOKENS)
    return (
        _tokenizer().batch_decode([ids[:PREFIX_TOKENS] for ids in chosen]),
        _tokenizer().batch_decode([ids[PREFIX_TOKENS : PREFIX_TOKENS + NEW_TOKENS] for ids in chosen]),
    )


def lines(data: Path, split: str, count: int) -> list[str]:
    """Lines of any length, cut as in training."""
    return list(_tokenizer().batch_decode([ids[:256] for ids in _spread(data, split, count, 2)]))


def train(data: Path, objective: str, out: Path, **options: object) -> pw.Trained:
    """A finished run is not repeated, and a stopped one resumes."""
    files = {"data": data / "wikitext/train.head.raw.txt", "valid": data / "wikitext/valid.raw.txt"}
    return pw.train(objective, out=out, config=Path(__file__).parent / "configs/wikitext.toml", **files, **options)


def _spread(data: Path, split: str, count: int, shortest: int) -> list[list[int]]:
    """GPT-2's tokens of lines that are spread evenly over the file."""
    stripped = [line.strip() for line in (data / f"wikitext/{split}.raw.txt").read_text().split("\n")]
    long = [ids for ids in _tokenizer()(stripped, verbose=False)["input_ids"] if len(ids) >= shortest]
    return [long[index * len(long) // count] for index in range(count)]


@functools.cache
def _tokenizer():
    return AutoTokenizer.from_pretrained("openai-community/gpt2")
