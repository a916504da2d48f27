"""Guided sampling against the paper's 200 steps of 3 updates, on the same networks."""

import functools
import time

import harness

import penwright as pw

SAMPLES = 50
PAPER = "ddpm:steps=200,variance=small,guide=sign,updates=3"
TO_THE_END = "ddpm:steps=56,variance=small,min_p=0.15,clamp=0.8"
"""As the paper's steps do, it steers until the last step. `auto` gives some success up for better sentences."""
HARDER = {"semantic": 0.03, "pos": 0.05, "tree": 0.1}
TREE = "(S (NP * *) (VP * (NP (NP * * *) (PP * (NP * *)))) *)"
CASES = {
    "semantic": ({"food": "Japanese"}, "content-match", 0.1, 0.01),
    "pos": (
        {"pos": "DET PROPN AUX DET ADJ NOUN ADP PROPN PROPN PRON VERB ADJ NOUN ADP DET NOUN NOUN PUNCT"},
        "pos-match",
        0.05,
        0.0005,
    ),
    "tree": ({"tree": TREE}, "tree-f1:parser={}", 0.2, 0.0005),
}
"""The control and its metric, and the paper's rate and fluency."""


def race(model: pw.DiffusionModel, name: str, parser: str, turns: int) -> list[str]:
    control, metric, rate, fluency = CASES[name]
    found = {}

    def seconds(spec: str, fluency: float | None) -> float:
        start = time.perf_counter()
        found[spec] = model.generate(None, spec, control=control, fluency=fluency, samples=SAMPLES, seed=0)
        return time.perf_counter() - start

    seconds("ddpm:steps=2", None)
    specs = {f"{PAPER},rate={rate}": fluency, TO_THE_END: HARDER[name], "auto": None}
    taken = harness.medians({spec: functools.partial(seconds, spec, own) for spec, own in specs.items()}, turns)
    success = [next(iter(pw.evaluate(found[spec], metric.format(parser)).values())).value for spec in specs]
    cells = [f"{share:.0f}% in {time:.1f} s" for share, time in zip(success, taken.values(), strict=True)]
    theirs, ours, _ = taken.values()
    return [name, *cells[:2], f"{theirs / ours:.1f}x", cells[2]]


if __name__ == "__main__":
    arguments = harness.arguments(__doc__)
    arguments.add_argument("run", help="the diffusion-lm run of recipes/diffusion_controls.py")
    arguments.add_argument("parser", help="its parser")
    options = arguments.parse_args()
    model = pw.load(options.run, device="cpu")
    print(f"{harness.machine(options.threads)}. {SAMPLES} samples.")
    header = ["Control", "The paper's steps", "One gradient, 56 steps", "Speed-up", "`auto`"]
    harness.print_table(header, (race(model, name, options.parser, options.turns) for name in CASES))
