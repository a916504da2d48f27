"""The middle sentence of aNLG's stories: Diffusion-LM from nothing, beside absorbing diffusion from DistilBERT."""

import json
import re
from pathlib import Path

import folders
import tables

import penwright as pw

RUNS = {
    "diffusion-lm": {"tokenizer": "subwords", "vocabulary": 2000, "batch_size": 32},
    "d3pm": {"model": "distilbert/distilbert-base-uncased", "batch_size": 16},
}
SAMPLERS = {
    "diffusion-lm": ("ddim:steps=12,difference=1,widths=1", 5),
    "d3pm": ("unmask:steps=5,min_p=0.3,widths=1", 1),
}
"""Each with the number of samples that MBR chooses from."""
WORDS = 8
"""In a filling, as in a usual middle sentence of the training stories."""
METRICS = ("bleu:lowercase=true", "rouge-l", "cider")


def sentences(story: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+", story.strip())


def letters(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


def training_texts(data: Path, tests: list[dict]) -> list[str]:
    """A test has a story's first and last sentence with one between, and so has each of these."""
    seen = {letters(test[side]) for test in tests for side in ("obs1", "obs2")}
    stories = [sentences(json.loads(line)[0]) for line in (data / "rocstories/roc_valid.json").read_text().splitlines()]
    apart = [story for story in stories if seen.isdisjoint(map(letters, story))]
    print(f"{len(apart):,} of {len(stories):,} stories share no sentence with the tests.")
    return [f"{story[0]} {middle} {story[-1]}" for story in apart for middle in story[1:-1]]


def is_readable(test: dict, models: list[pw.DiffusionModel]) -> bool:
    text = f" {test['obs1']} {test['obs2']}"
    return not any(next(model.diffusion.vocabulary.unknown_parts(text), None) for model in models)


if __name__ == "__main__":
    parser = folders.parser(__doc__, "rocstories/ and anlg/", minutes=7)
    options = parser.parse_args()
    tests = [*json.loads((options.data / "anlg/dev_cleanup.json").read_text()).values()]
    texts = training_texts(options.data, tests)
    models = {
        name: pw.load(pw.train(name, data=texts, minutes=options.minutes, out=options.out / name, **own))
        for name, own in RUNS.items()
    }
    tests = [test for test in tests if is_readable(test, [*models.values()])]
    gapped = [f"{test['obs1']} ___ {test['obs2']}" for test in tests]
    systems = {"the first sentence again": [test["obs1"] for test in tests]}
    for name, (spec, count) in SAMPLERS.items():
        asked = {
            "infill": gapped,
            "length": [len(text.split()) - 1 + WORDS for text in gapped],
            "samples": count,
            "seed": 0,
        }
        rows = folders.kept(
            options.out / f"{name}.jsonl", lambda n=name, s=spec, a=asked: models[n].generate(None, s, **a)
        )
        fills = [row["text"][len(tests[row["id"]]["obs1"]) : -len(tests[row["id"]]["obs2"])].strip() for row in rows]
        systems[name] = fills[::count]
        if count > 1:
            groups = [fills[start : start + count] for start in range(0, len(fills), count)]
            systems[f"{name}, MBR of {count}"] = [own[pw.MBR(samples=count).rank(own)[0][0]] for own in groups]
    tables.header(f"{len(tests):,} stories", "BLEU-4", "ROUGE-L", "CIDEr")
    for name, outputs in systems.items():
        scores = pw.evaluate(outputs, METRICS, references=[test["gold_labels"] for test in tests])
        tables.row([name, *(tables.interval(score, ".3g") for score in scores.values())])
