"""Metrics against the packages that people use for them, with the same judges, on WikiText passages of mixed length.

Models are loaded and warm on both sides. penwright's time includes its confidence interval, which the peers lack.
"""

import random
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import harness
from texts import words as corpus_words

TARGETS = {
    "mauve": ("mauve-text", 2.0),
    "perplexity": ("evaluate's loop, rewritten", 2.0),
    "bertscore": ("bert-score", 1.5),
    "rouge": ("rouge-score", 2.0),
}
WORDS = (8, 48)
WARM_UP_TEXTS = 50
MODEL_FREE = ("rep-2", "rep-3", "rep-4", "diversity", "distinct-2", "length", "bleu", "chrf", "rouge-l", "cider")


def passages(data: Path | None, count: int) -> dict[str, list[str]]:
    """Each reference starts where its output does, and is as long, but has a third of its words replaced."""
    words, chance = corpus_words(data), random.Random(0)
    starts = (chance.randrange(len(words) - WORDS[1]) for _ in range(count))
    outputs = [words[start : start + chance.randint(*WORDS)] for start in starts]
    references = [[chance.choice(words) if chance.random() < 1 / 3 else word for word in text] for text in outputs]
    return {"outputs": [*map(" ".join, outputs)], "references": [*map(" ".join, references)]}


def race(metric: str, texts: dict[str, list[str]], peers: str, turns: int, threads: int) -> Sequence[object]:
    peer, target = TARGETS[metric]
    values = {}

    def seconds(side: str, worker: harness.Worker) -> float:
        answer = worker(**texts)
        values[side] = answer["value"]
        return float(answer["seconds"])

    with (
        harness.Worker(sys.executable, "metrics_worker.py", metric, threads=threads) as ours,
        harness.Worker(peers, "metrics_peer.py", metric, threads=threads) as theirs,
    ):
        workers = {"ours": ours, "theirs": theirs}
        for worker in workers.values():
            worker(**{role: [text[:12] for text in side[:WARM_UP_TEXTS]] for role, side in texts.items()})
        times = harness.medians({side: partial(seconds, side, worker) for side, worker in workers.items()}, turns)
    speeds = f"{times['ours']:.2f}", f"{times['theirs']:.2f}", f"{times['theirs'] / times['ours']:.1f}x", f"{target}x"
    return metric, peer, *speeds, f"{values['ours']:.4f}", f"{values['theirs']:.4f}"


def scaling(data: Path | None, largest: int) -> Iterator[Sequence[object]]:
    for count in (largest // 10, largest):
        with harness.Worker(sys.executable, "metrics_worker.py", *MODEL_FREE, threads=1) as worker:
            answer: dict[str, Any] = worker(**passages(data, count))
        seconds = answer["seconds"]
        yield f"{count:,}", f"{seconds:.1f}", f"{1e6 * seconds / count:.0f}", f"{answer['peak']:.0f}", answer["torch"]


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--texts", type=int, default=1000, help="the model-free metrics get 100 times as many")
    parser.add_argument("--only", nargs="+", choices=[*TARGETS, "model-free"], default=[*TARGETS, "model-free"])
    options = parser.parse_args()
    texts = passages(options.data, options.texts)
    print(f"{options.texts:,} texts of {WORDS[0]} to {WORDS[1]} words. {harness.machine(options.threads)}.")
    if raced := [metric for metric in TARGETS if metric in options.only]:
        harness.print_table(
            ["Metric", "Peer", "penwright, s", "Peer, s", "Speed-up", "Target", "Our value", "Peer's value"],
            (race(metric, texts, options.peers, options.turns, options.threads) for metric in raced),
        )
    if "model-free" in options.only:
        print(f"\nIn one call, on one thread: {', '.join(MODEL_FREE)}.")
        header = ["Texts", "Seconds", "Microseconds a text", "Peak MB", "Imported torch"]
        harness.print_table(header, scaling(options.data, 100 * options.texts))


if __name__ == "__main__":
    main()
