"""Absorbing diffusion, Analog Bits and a left-to-right model on E2E's restaurant descriptions, for equal times."""

import argparse
import collections
import random
import re
from pathlib import Path

import left_to_right
import numpy as np
import scipy.stats
import tables

import penwright as pw
from penwright.data import read_rows

RUNS = {
    "absorbing": ("d3pm", ["auto", "unmask", "unmask:order=spread,steps=10", "unmask:steps=10", "unmask:min_p=0.02"]),
    "left-to-right": ("mle", ["sample", "sample:min_p=0.02"]),
    "bits": ("analog-bits", ["auto", "ddim", "ddpm"]),
    "bits-alone": ("analog-bits:self_conditioning=false", ["auto", "ddim", "ddpm"]),
}
SAMPLES = 400


def words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text)


def trigrams(text: str) -> list[tuple[str, ...]]:
    return list(zip(*(words(text)[first:] for first in range(3)), strict=False))


class Judge:
    def __init__(self, training: list[str]) -> None:
        self._texts = {tuple(words(text)) for text in training}
        self._trigrams = {trigram for text in training for trigram in trigrams(text)}

    def known(self, texts: list[str]) -> str:
        """The percentage of their trigrams that occur in training, with its standard error."""
        counts = np.array([(sum(map(self._trigrams.__contains__, own)), len(own)) for own in map(trigrams, texts)])
        share = counts[:, 0].sum() / counts[:, 1].sum()
        error = np.linalg.norm(counts[:, 0] - share * counts[:, 1]) / counts[:, 1].sum()
        return f"{100 * share:.1f} ± {100 * error:.1f}"

    def cells(self, texts: list[str]) -> list[str]:
        frequencies = collections.Counter(word for text in texts for word in words(text))
        return [
            self.known(texts),
            f"{100 * np.mean([tuple(words(text)) in self._texts for text in texts]):.1f}",
            f"{pw.evaluate(texts, 'perplexity')['perplexity'].value:.0f}",
            f"{scipy.stats.entropy(list(frequencies.values()), base=2):.2f}",
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with e2e/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()
    files = {"data": options.data / "e2e/trainset.csv.gz", "valid": options.data / "e2e/devset.csv"}
    training, held_out = ([row.value for row in read_rows(path, field="ref")] for path in files.values())
    judge, chance, common = Judge(training), random.Random(0), files | {"field": "ref", "minutes": options.minutes}
    human = chance.sample(held_out, SAMPLES)

    tables.header("Text", "Decoding", "Known trigrams (%)", "Copies (%)", "gpt2's perplexity", "Word entropy (bits)")
    tables.row(["held-out human", "", *judge.cells(human)])
    shuffled = [" ".join(chance.sample(own, len(own))) for own in map(words, human)]
    tables.row(["its words shuffled", "", *judge.cells(shuffled)])
    for name in options.only:
        (objective, specs), out = RUNS[name], options.out / name
        if objective == "mle":
            left_to_right.train_like(options.out / "absorbing", out, batch_size=64, **common)
        else:
            pw.train(objective, out=out, **common)
        model = pw.load(out)
        for spec in specs:
            rows = tables.kept(
                options.out / "texts" / f"{name}.{spec}.jsonl",
                lambda model=model, spec=spec: model.generate("", spec, samples=SAMPLES, seed=0),
            )
            tables.row([name, f"`{spec}`", *judge.cells([row["text"].strip() for row in rows])])
