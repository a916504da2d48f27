"""`calibrated` and `auto` against nucleus sampling and published contrastive search, on WikiText prefixes.

The texts are kept in OUT, to be read, and are not made again while they are there.
"""

import argparse
import statistics
from pathlib import Path

import wikitext

import penwright as pw
from penwright.data import read_rows, write_jsonl

MODELS = ("openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
NUCLEUS = "sample:top_p=0.95"
STRATEGIES = (NUCLEUS, "contrastive", "calibrated", "auto")
METRICS = ("diversity", "coherence", "mauve")


def written(model: pw.Model, strategy: str, prompts: list[str], folder: Path) -> list[dict]:
    path = folder / f"{Path(model.name).name}.{strategy.partition(':')[0]}.jsonl"
    if not path.exists():
        results = model.generate(prompts, strategy, max_new_tokens=wikitext.NEW_TOKENS, seed=0, logprobs=True)
        write_jsonl(path, (result.to_json() for result in results))
    return [dict(row.fields) for row in read_rows(path)]


def interval(score: pw.Score, sign: str = "") -> str:
    return f"{score.value:{sign}.3f} ({score.low:{sign}.3f} to {score.high:{sign}.3f})"


def study(name: str, prompts: list[str], human: list[str], folder: Path) -> None:
    model = pw.load(name)
    rows = {strategy: written(model, strategy, prompts, folder) for strategy in STRATEGIES}
    texts = [[row["text"] for row in found] for found in rows.values()]
    estimates = dict(zip(STRATEGIES, pw.measure(texts, METRICS, references=human, sources=prompts), strict=True))
    for strategy, found in rows.items():
        gain = estimates[strategy]["coherence"].versus(estimates[NUCLEUS]["coherence"])
        cells = (
            Path(name).name,
            f"`{strategy}`",
            *(interval(estimates[strategy][metric].score) for metric in METRICS),
            "" if strategy == NUCLEUS else interval(gain, "+"),
            f"{statistics.mean(logprob for row in found for logprob in row['logprobs']):.2f}",
            f"{statistics.mean(len(row['tokens']) for row in found):.1f}",
            str(sum(len(row["tokens"]) < wikitext.NEW_TOKENS for row in found)),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid only")
    parser.add_argument("--prefixes", type=int, default=200)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    folder = options.out / f"{options.split}-{options.prefixes}"
    folder.mkdir(parents=True, exist_ok=True)
    prompts, human = wikitext.prefixes(options.data, options.split, options.prefixes)
    header = (
        "Model | Strategy | Diversity | Coherence | MAUVE | Coherence over nucleus | Log-probability | Tokens | Ended"
    )
    print(f"| {header} |\n|{'---|' * 9}")
    scores = pw.evaluate(human, METRICS[:2], sources=prompts).values()
    print(f"| Human text | | {' | '.join(map(interval, scores))} | | | | | |", flush=True)
    for name in options.models:
        study(name, prompts, human, folder)
