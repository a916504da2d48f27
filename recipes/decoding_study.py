"""`calibrated` and `auto` against nucleus sampling and published contrastive search, on WikiText prefixes."""

import statistics
from pathlib import Path

import folders
import tables
import wikitext
from tables import interval

import penwright as pw

MODELS = ("openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
NUCLEUS = "sample:top_p=0.95"
STRATEGIES = (NUCLEUS, "contrastive", "calibrated", "auto")
METRICS = ("diversity", "coherence", "mauve")


def written(model: pw.Model, strategy: str, prompts: list[str], folder: Path) -> list[dict]:
    path = folder / f"{Path(model.name).name}.{strategy.partition(':')[0]}.jsonl"
    options = {"max_new_tokens": wikitext.NEW_TOKENS, "seed": 0, "logprobs": True}
    return folders.kept(path, lambda: model.generate(prompts, strategy, **options))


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
            "" if strategy == NUCLEUS else interval(gain, "+.3f"),
            f"{statistics.mean(logprob for row in found for logprob in row['logprobs']):.2f}",
            f"{statistics.mean(len(row['tokens']) for row in found):.1f}",
            str(sum(len(row["tokens"]) < wikitext.NEW_TOKENS for row in found)),
        )
        tables.row(cells)


if __name__ == "__main__":
    parser = folders.parser(__doc__, "wikitext/")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid only")
    parser.add_argument("--prefixes", type=int, default=200)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    folder = options.out / f"{options.split}-{options.prefixes}"
    prompts, human = wikitext.prefixes(options.data, options.split, options.prefixes)
    columns = ("Diversity", "Coherence", "MAUVE", "Coherence over nucleus", "Log-probability", "Tokens", "Ended")
    tables.header("Model", "Strategy", *columns)
    scores = pw.evaluate(human, METRICS[:2], sources=prompts).values()
    tables.row(["Human text", "", *map(interval, scores), *[""] * 5])
    for name in options.models:
        study(name, prompts, human, folder)
