"""Diffusion-LM's controls on E2E, beside the absorbing model's."""

import random
from pathlib import Path

import control_targets
import folders
import numpy as np
import tables
from e2e_judge import Judge

import penwright as pw
from penwright.data import read_parallel, read_rows, write_jsonl
from penwright.data.trees import parse_tree
from penwright.metrics.success import bracket_counts

GENERATOR = {"tokenizer": "words", "vocabulary": 900, "batch_size": 64, "field": "ref"}
MINUTES = {"diffusion-lm": (30, 10), "d3pm": (10, 1.5)}
"""For the generator, and for each classifier."""
LABELLED, TARGETS, SAMPLES = 12_000, 24, 10
PAPER = {"semantic": "81.2", "pos": "90.0", "tree": "86.0", "span": "93.8", "length": "99.9"}
PAPER |= {"semantic+pos": "63.7 and 69.1", "semantic+tree": "69.8 and 74.8"}
UNGUIDED = 1e9
"""A fluency at which the classifiers move nothing, while the texts keep the lengths that the controls ask for."""


def prepare(data: Path, out: Path) -> None:
    """The judges, and a sample of the training texts with the trees that one of them gives."""
    out.mkdir(parents=True, exist_ok=True)
    rows = control_targets.training_rows(data)
    if not (out / "train.jsonl").exists():
        write_jsonl(out / "train.jsonl", rows)
    pw.train("mle", model="openai-community/gpt2", data=out / "train.jsonl", field="ref", minutes=5, out=out / "gpt2")
    gum = {"data": data / "gum/train.jsonl.gz", "valid": data / "gum/dev.jsonl"}
    pw.train("parser", **gum, minutes=11, batch_size=12, out=out / "parser")
    label(rows, out)


def label(rows: list[dict], out: Path) -> None:
    if not (out / "labelled.jsonl").exists():
        texts = [row["ref"] for row in random.Random(0).sample(rows, LABELLED)]
        trees = pw.annotator(out / "parser").trees(texts)
        write_jsonl(out / "labelled.jsonl", ({"tree": str(tree)} for tree in trees))


def train(objective: str, out: Path) -> None:
    (generator, classifier), run, texts = MINUTES[objective], out / objective, out / "train.jsonl"
    pw.train(objective, data=texts, minutes=generator, out=run, **GENERATOR)
    common = {"model": run, "minutes": classifier}
    pw.train("control", kind="syntax", data=out / "labelled.jsonl", **common)
    pw.train("control", kind="pos", data=texts, field="ref", labeller="en_core_web_sm", **common)
    pw.train("control", kind="attribute", data=texts, field="ref", labels="mr", **common)


def parser_table(data: Path, out: Path) -> None:
    wanted = [parse_tree(row.value) for row in read_rows(data / "gum/test.jsonl", field="tree")]
    # Places must be the treebank's words, for spans to be compared.
    wanted = [tree for tree in wanted if all(word.isalnum() or len(word) == 1 for word in tree.words)]
    tables.header("Parser", f"Labelled F1 on {len(wanted)} test sentences of GUM")
    for name in (out / "parser", "en_core_web_sm"):
        found = pw.annotator(name).trees(" ".join(tree.words) for tree in wanted)
        matched, total = np.sum([*map(bracket_counts, found, wanted, strict=True)], 0)
        tables.row([Path(name).name, f"{100 * matched / total:.1f}"])


def success_metrics(kind: str, out: Path) -> list[pw.Metric]:
    specs = {"semantic": "content-match", "pos": "pos-match", "length": "length-match"}
    parsed = {"tree": "tree-f1", "span": "span-match"}
    return [
        pw.parse_metric(specs[part]) if part in specs else pw.parse_metric(parsed[part], parser=out / "parser")
        for part in kind.split("+")
    ]


def all_targets(data: Path, out: Path, *, tuning: bool) -> dict[str, list[tuple[dict, str]]]:
    first = 0 if tuning else control_targets.TUNING
    found = control_targets.targets(
        data, pw.annotator(out / "parser"), slice(first, control_targets.TUNING if tuning else first + TARGETS)
    )
    return found | {"length": [({"length": round(words)}, "") for words in np.linspace(10, 40, TARGETS)]}


def systems(kind: str, targets: list[dict]) -> dict[str, tuple[str, dict]]:
    """Each one's run, and its options for `generate`."""
    found = {
        "unguided": (
            "diffusion-lm",
            {"control": [None] * len(targets) if kind == "length" else targets, "fluency": UNGUIDED},
        ),
        "guided": ("diffusion-lm", {"control": targets}),
    }
    if "+" not in kind:
        found["absorbing"] = ("d3pm", {"control": targets})
    if kind == "semantic":
        phrases = {"control": [{"phrase": [*target.values()]} for target in targets]}
        found["absorbing, as a phrase"] = ("d3pm", phrases)
    return found


def control_table(data: Path, out: Path, kinds: list[str]) -> None:
    def quality(texts: list[str]) -> list[str]:
        return [judge.known(texts), *(f"{score.value:.3g}" for score in pw.evaluate(texts, fluency).values())]

    def success(texts: list, kind: str, controls: list[dict]) -> str:
        scores = pw.evaluate(texts, success_metrics(kind, out), controls=controls).values()
        return " and ".join(tables.interval(score, ".1f") for score in scores)

    judge, chosen = (
        Judge([row["ref"] for row in control_targets.training_rows(data)]),
        all_targets(data, out, tuning=False),
    )
    fluency = [pw.parse_metric("perplexity", model=pw.load(out / "gpt2", precision="bfloat16")), "distinct-2"]
    tables.header("Control", "Paper", "Ours", "Success (%)", "Known trigrams (%)", "Perplexity", "Distinct-2")
    human = [row.value for row in read_rows(data / "e2e/devset.csv", field="ref")]
    tables.row(["", "", "held-out human", "", *quality(random.Random(0).sample(human, TARGETS * SAMPLES))])
    for kind in kinds:
        targets, sentences = map(list, zip(*chosen[kind], strict=True))
        if kind in ("pos", "span"):
            tables.row([kind, "", "the targets' own sentences", success(sentences, kind, targets), "", "", ""])
        for name, (run, options) in systems(kind, targets).items():
            path, asked = out / f"texts/{kind}.{name}.jsonl", options | {"samples": SAMPLES, "seed": range(TARGETS)}
            rows = folders.kept(path, lambda run=run, asked=asked: pw.load(out / run).generate(None, **asked))
            found = success(read_parallel(path), kind, [targets[row["id"]] for row in rows])
            tables.row(
                [kind, PAPER[kind] if name == "guided" else "", name, found, *quality([row["text"] for row in rows])]
            )


if __name__ == "__main__":
    parser = folders.parser(__doc__, "e2e/, gum/ and control_targets/")
    parser.add_argument("--only", nargs="+", choices=PAPER, default=[*PAPER])
    options = parser.parse_args()
    prepare(options.data, options.out)
    for objective in MINUTES:
        train(objective, options.out)
    parser_table(options.data, options.out)
    control_table(options.data, options.out, options.only)
