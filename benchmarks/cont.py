"""A CoNT update beside the same one on transformers 4.55.4, and `cont` decoding beside plain beam search."""

import json
import sys
import time

import harness
import numpy as np
import texts
import updates

import penwright as pw
from penwright.decoding.similarity import Projection
from penwright.training.corpus import Shuffle

MODEL, BATCH, PREFIX = "google-t5/t5-small", 8, "translate English to German: "


def training(pairs: list[tuple[str, str]], options) -> None:
    order = Shuffle(len(pairs), BATCH, seed=0)
    job = json.dumps([MODEL, pairs, [order.batch(step) for step in range(updates.UNCOUNTED + options.turns)]])
    pythons = {"transformers": options.peers, "penwright": sys.executable}
    commands = {
        f"{name}, {precision}": [python, "cont_worker.py", name, precision, job]
        for name, python in pythons.items()
        for precision in ("float32", "bfloat16")
    }
    found = updates.race(commands, options.turns, options.threads)
    peer = found["transformers, float32"]["seconds"]
    harness.print_table(
        ["CoNT update", "Seconds", "Speed", "Peak memory (GB)"],
        (
            [
                name,
                f"{own['seconds'] / options.turns:.2f}",
                f"{peer / own['seconds']:.2f}x",
                f"{own['peak'] / 1000:.1f}",
            ]
            for name, own in found.items()
        ),
    )


def decoding(sources: list[str], turns: int) -> None:
    """The head's values do not change what it costs."""
    model, random = pw.load(MODEL, device="cpu"), np.random.default_rng(0)
    model.warm_up()
    model.projection = Projection(random.standard_normal((512, 512), np.float32), np.zeros(512, np.float32))

    def seconds(spec: str, prompts: list[str]) -> float:
        start = time.perf_counter()
        model.generate(prompts, spec, max_new_tokens=64)
        return time.perf_counter() - start

    def ratios(size: int, calls: int) -> list[str]:
        batches = [sources[call * size : (call + 1) * size] for call in range(calls)]
        specs = ("beam:width=8", "cont", "cont:every=4")
        beam, *others = np.array([[seconds(spec, batch) for spec in specs] for batch in batches]).T
        return [f"{np.median(other / beam):.3f}" for other in others]

    rows = ([size, *ratios(size, calls)] for size, calls in ((1, 4 * turns), (16, turns)))
    harness.print_table(["Sources in a call", "cont's time against beam's", "With every=4"], rows)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.set_defaults(turns=5)
    options = parser.parse_args()
    english = texts.sentences(options.data, 100)
    german = texts.sentences(options.data, 100, "de")
    print(harness.machine(options.threads))
    training([(PREFIX + source, target) for source, target in zip(english, german, strict=True)], options)
    decoding([PREFIX + source for source in english], options.turns)
