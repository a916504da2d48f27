"""Checks that gpt2-large writes the texts that the authors of contrastive search published."""

import argparse
import json
import sys
from pathlib import Path

import penwright as pw


def reproduces(model: pw.Model, example: dict) -> bool:
    """The authors trimmed some endings, so theirs must be a prefix of ours, white space aside."""
    prompt = example["prompt"]
    strategy = pw.Greedy() if example["method"] == "greedy" else pw.Contrastive(k=example["k"], alpha=example["alpha"])
    # Some texts run a few tokens past their stated total, which the authors counted without the prompt.
    budget = example.get("max_new_tokens") or example["max_total_tokens"]
    [result] = model.generate(prompt, strategy, max_new_tokens=budget)
    ours, theirs = (" ".join(text.split()) for text in (prompt + result.text, example["expected"]))
    same = ours.startswith(theirs)
    print(f"{'same' if same else 'DIFFERENT'}: {len(result.tokens)} tokens of {strategy.spec} after {prompt[:40]!r}")
    return same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with published/open-ended/gpt2-large_examples.json")
    examples = json.loads((parser.parse_args().data / "published/open-ended/gpt2-large_examples.json").read_text())
    model = pw.load("openai-community/gpt2-large")
    model.warm_up()
    outcomes = [reproduces(model, example) for example in examples]
    sys.exit(not all(outcomes))
