"""Analog Bits names emoji from their pictures, beside a left-to-right captioner that trains for as long."""

import functools
import json
import random
import zipfile

import causal_captioner
import folders
import tables

import penwright as pw

STEPS, DIFFERENCES = (5, 10, 20, 40), (0, 1, 2, 4, 8)
METRICS = ("bleu", "rouge-l", "cider")


def cells(texts: list[str], references: list[str]) -> list[str]:
    scores = pw.evaluate(texts, METRICS, references=references)
    exact = 100 * sum(map(str.__eq__, texts, references, strict=True)) / len(texts)
    return [*(tables.interval(scores[name], ".1f" if name == "bleu" else ".2f") for name in METRICS), f"{exact:.0f}"]


if __name__ == "__main__":
    parser = folders.parser(__doc__, "emoji_captions/", minutes=7)
    options = parser.parse_args()
    folder, pictures = options.data / "emoji_captions", options.out / "pictures"
    if not pictures.exists():
        zipfile.ZipFile(folder / "images.zip").extractall(pictures)
    rows = [*map(json.loads, (folder / "captions.jsonl").read_text("utf-8").splitlines())]
    data, valid, test = ([row for row in rows if row["split"] == split] for split in ("train", "dev", "test"))
    # The pictures have 32 pixels to a side, so more than 84 would only cost time.
    common = {"data": data, "valid": valid, "images": pictures, "image_size": 84, "dropout": 0.1, "batch_size": 64}
    for objective in ("analog-bits", "causal-captions"):
        run = pw.train(objective, out=options.out / objective, minutes=options.minutes, **common)
        print(f"{objective}: {run.steps} steps, of which step {run.kept_step} was kept", flush=True)
    model = pw.load(options.out / "analog-bits")

    def write(spec: str, some: list[dict]) -> list[str]:
        images = [pictures / row["file"] for row in some]
        return [out.text for out in model.generate(None, spec, image=images, seed=range(len(some)))]

    tables.header("BLEU on the development set", *(f"difference={difference}" for difference in DIFFERENCES))
    bleu = functools.partial(pw.evaluate, metrics="bleu", references=[row["caption"] for row in valid])
    for steps in STEPS:
        scores = (bleu(write(f"ddim:steps={steps},difference={one}", valid))["bleu"].value for one in DIFFERENCES)
        tables.row([f"steps={steps}", *(f"{score:.1f}" for score in scores)])

    tables.header("Captioner", "BLEU", "ROUGE-L", "CIDEr", "Exactly right (%)")
    causal = causal_captioner.caption(options.out / "causal-captions", [pictures / row["file"] for row in test])
    systems = {
        "Analog Bits": write("auto", test),
        "the same, given shuffled pictures": write("auto", random.Random(0).sample(test, len(test))),
        "left to right, greedy": causal,
    }
    references = [row["caption"] for row in test]
    for name, texts in systems.items():
        tables.row([name, *cells(texts, references)])
    (options.out / "captions.tsv").write_text(
        "".join("\t".join(row) + "\n" for row in zip(references, *systems.values(), strict=True)), "utf-8"
    )
