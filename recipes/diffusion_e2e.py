"""Absorbing diffusion, Analog Bits and a left-to-right model on E2E's restaurant descriptions, for equal times."""

import random

import folders
import left_to_right
import tables
from e2e_judge import Judge, words

import penwright as pw
from penwright.data import read_rows

RUNS = {
    "absorbing": ("d3pm", ["auto", "unmask", "unmask:order=spread,steps=10", "unmask:steps=10", "unmask:min_p=0.02"]),
    "left-to-right": ("mle", ["sample", "sample:min_p=0.02"]),
    "bits": ("analog-bits", ["auto", "ddim", "ddpm"]),
    "bits-alone": ("analog-bits:self_conditioning=false", ["auto", "ddim", "ddpm"]),
}
SAMPLES = 400


if __name__ == "__main__":
    parser = folders.parser(__doc__, "e2e/", minutes=10)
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
            rows = folders.kept(
                options.out / "texts" / f"{name}.{spec}.jsonl",
                lambda model=model, spec=spec: model.generate("", spec, samples=SAMPLES, seed=0),
            )
            tables.row([name, f"`{spec}`", *judge.cells([row["text"].strip() for row in rows])])
