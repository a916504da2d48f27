"""The two analyses of Su et al. 2022, on gpt2: diversity against gen-ppl, and latency against k and beam width."""

import argparse
import statistics
import time
from pathlib import Path

import wikitext

import penwright as pw
from penwright.report import Point, Series, chart, comparison_chart

SWEEPS = (
    "sample:top_p=0.4|0.6|0.8|0.95",
    "contrastive:alpha=0.4|0.6|0.8|0.9",
    "calibrated:alpha=0.2|0.4|0.6|0.8",
    "auto",
)
SIZES = (1, 2, 4, 6, 8, 10, 12, 16)
TURNS = 3


def trade_off(model: pw.Model, prompts: list[str], human: list[str]) -> str:
    options = {"metrics": ["diversity", "gen-ppl"], "max_new_tokens": wikitext.NEW_TOKENS}
    found = pw.compare(prompts, SWEEPS, models=model, references=human, **options)
    for system in found.systems:
        print(system.name, *(f"{name} {score.value:.3f}" for name, score in system.scores.items()))
    return comparison_chart(found)


def latency(model: pw.Model, prompts: list[str]) -> str:
    """Each turn runs every setting once, so that a change in the machine's speed falls on all alike."""

    def milliseconds(spec: str, prompt: str) -> float:
        start = time.perf_counter()
        model.generate(prompt, spec, min_new_tokens=64, max_new_tokens=64)
        return (time.perf_counter() - start) * 1000 / 64

    families = {"contrastive search, by k": "contrastive:k={}", "beam search, by width": "beam:width={}"}
    specs = [spec.format(size) for spec in families.values() for size in SIZES]
    turns = [{spec: milliseconds(spec, prompt) for spec in specs} for prompt in prompts[:TURNS]]
    medians = {spec: statistics.median(turn[spec] for turn in turns) for spec in specs}
    print(*(f"{spec} {value:.1f} ms" for spec, value in medians.items()), sep="\n")
    series = [
        Series(name, [Point(size, medians[spec.format(size)], "") for size in SIZES]) for name, spec in families.items()
    ]
    return chart(series, "k, or beam width", "milliseconds per token")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="the folder for the two SVG files")
    parser.add_argument("--prefixes", type=int, default=24)
    parser.add_argument("--only", choices=["trade-off", "latency"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    prompts, human = wikitext.prefixes(options.data, "test", options.prefixes)
    gpt2 = pw.load("openai-community/gpt2")
    gpt2.warm_up()
    if options.only != "trade-off":
        (options.out / "latency.svg").write_text(latency(gpt2, prompts))
    if options.only != "latency":
        (options.out / "trade-off.svg").write_text(trade_off(gpt2, prompts, human))
