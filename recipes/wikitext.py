"""The open-ended task of Su et al. 2022: continue the first 32 tokens of a WikiText paragraph for 128 more."""

from pathlib import Path

from transformers import AutoTokenizer

PREFIX_TOKENS, NEW_TOKENS = 32, 128


def prefixes(data: Path, split: str, count: int) -> tuple[list[str], list[str]]:
    """Prefixes and their human continuations, from paragraphs spread evenly over the file. Tokens are GPT-2's."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    lines = [line.strip() for line in (data / f"wikitext/{split}.raw.txt").read_text().split("\n")]
    long = [ids for ids in tokenizer(lines, verbose=False)["input_ids"] if len(ids) >= PREFIX_TOKENS + NEW_TOKENS]
    chosen = [long[index * len(long) // count] for index in range(count)]
    return (
        [tokenizer.decode(ids[:PREFIX_TOKENS]) for ids in chosen],
        [tokenizer.decode(ids[PREFIX_TOKENS : PREFIX_TOKENS + NEW_TOKENS]) for ids in chosen],
    )
