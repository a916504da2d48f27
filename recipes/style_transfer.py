"""Style transfer on Yelp beside the published outputs, and on Amazon and captions."""

import dataclasses
from pathlib import Path

import folders
import tables

import penwright as pw
from penwright.data import Example, read_rows
from penwright.records import Asked

STYLES = {"yelp": ("negative", "positive"), "amazon": ("negative", "positive"), "captions": ("humorous", "romantic")}
RUNS = {"yelp": {"gaps": 18, "sst": 14}, "amazon": {"gaps": 6}, "captions": {"gaps": 3}}
"""The minutes of each method."""
PUBLISHED = ("SST_a0.7_b0.5", "RACoLN", "DualRL")
PLAIN = {"lowercase": True, "tokenize": "none"}


@dataclasses.dataclass
class Task:
    texts: list[str]
    targets: list[str]
    references: list[tuple[str, ...]] | None


def lines(*paths: Path) -> list[str]:
    return [line for path in paths for line in path.read_text().splitlines()]


def task(data: Path, corpus: str, split: str) -> Task:
    """Each text goes into the other style, and a factual caption into both. The dev texts have no references."""
    folder, names = data / corpus, STYLES[corpus]
    if corpus == "captions" and split == "test":
        texts, wanted = lines(folder / "test.factual"), lines(folder / "reference.to0", folder / "reference.to1")
        return Task(2 * texts, [name for name in names for _ in texts], [(text,) for text in wanted])
    piles = [lines(folder / f"{split}.{style}")[:500] for style in (0, 1)]
    targets = [name for name, pile in zip(names[::-1], piles, strict=True) for _ in pile]
    columns = [lines(first, first.with_suffix(".1")) for first in sorted(folder.glob("reference?.0"))]
    return Task(piles[0] + piles[1], targets, [*zip(*columns, strict=True)] if split == "test" else None)


def training_files(data: Path, corpus: str) -> dict[str, Path]:
    return {name: next((data / corpus).glob(f"train.{style}*")) for style, name in enumerate(STYLES[corpus])}


def train(data: Path, corpus: str, method: str, out: Path, minutes: float) -> Path:
    run = out / f"{corpus}-{method}"
    return pw.train("style", style=training_files(data, corpus), method=method, minutes=minutes, out=run).folder


def domain_model(data: Path, out: Path) -> Path:
    texts = [row.value for file in training_files(data, "yelp").values() for row in [*read_rows(file)][::20]]
    return pw.train("mle", model="distilbert/distilgpt2", data=texts, minutes=3, out=out / "yelp-lm").folder


def scores(outputs: list[str], asked: Task, metrics: dict[str, pw.Metric]) -> dict[str, pw.Score]:
    references = asked.references or [()] * len(outputs)
    examples = [
        Example(number, output, own, source, True, True, Asked(to=to))
        for number, (output, own, source, to) in enumerate(
            zip(outputs, references, asked.texts, asked.targets, strict=True)
        )
    ]
    return {name: pw.evaluate(examples, metric)[metric.spec] for name, metric in metrics.items()}


def table(data: Path, corpus: str, out: Path, split: str) -> None:
    asked, judge = task(data, corpus, split), out / f"{corpus}-gaps"
    systems = {"input copied": asked.texts}
    if corpus == "yelp" and split == "test":
        folder = data.parent / "published/yelp"
        systems |= {name: lines(folder / f"{name}.0", folder / f"{name}.1") for name in PUBLISHED}
    for method in RUNS[corpus]:
        run = out / f"{corpus}-{method}"
        rows = folders.kept(
            out / f"texts/{run.name}.{split}.jsonl", lambda r=run: pw.load(r).generate(asked.texts, to=asked.targets)
        )
        systems[f"`{method}`"] = [row["text"] for row in rows]
    metrics = {
        "Accuracy": pw.parse_metric("style-accuracy", judge=judge),
        "Self-BLEU": pw.parse_metric("self-bleu", **PLAIN),
    }
    if asked.references:
        metrics |= {
            "BLEU": pw.parse_metric("bleu", **PLAIN),
            "G-score": pw.parse_metric("g-score", judge=judge, **PLAIN),
        }
    language_models = {"gpt2": "openai-community/gpt2"} | (
        {"tuned": domain_model(data, out)} if corpus == "yelp" else {}
    )
    for name, model in language_models.items():
        metrics[f"Perplexity, {name}"] = pw.parse_metric("perplexity", model=pw.load(model, precision="bfloat16"))
    if corpus == "yelp" and asked.references:
        metrics["BERTScore"] = pw.parse_metric("bertscore:model=distilbert/distilbert-base-uncased,layer=5")
    tables.header(corpus, *metrics, "Unchanged (%)")
    for name, outputs in systems.items():
        found = scores(outputs, asked, metrics)
        cells = [
            tables.interval(score, ".1f") if key in ("Accuracy", "BLEU") else f"{score.value:.3g}"
            for key, score in found.items()
        ]
        unchanged = 100 * sum(map(str.__eq__, outputs, asked.texts, strict=True)) / len(outputs)
        tables.row([name, *cells, f"{unchanged:.0f}"])


def paper_formula(data: Path) -> None:
    """The paper scores against the first two references."""
    asked, folder = task(data, "yelp", "test"), data.parent / "published/yelp"
    tables.header("Published outputs", "sst-self-bleu", "sst-bleu")
    for first in sorted(folder.glob("*.0")):
        references = [own[:2] for own in asked.references]
        found = pw.evaluate(
            lines(first, first.with_suffix(".1")),
            ["sst-self-bleu", "sst-bleu"],
            references=references,
            sources=asked.texts,
        )
        tables.row([first.stem, *(f"{score.value:.2f}" for score in found.values())])


if __name__ == "__main__":
    parser = folders.parser(__doc__, "yelp/, amazon/ and captions/, beside published/yelp/")
    parser.add_argument("--minutes", type=float, help="for each run, in place of its own")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=[*RUNS])
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    options = parser.parse_args()
    paper_formula(options.data)
    for corpus in options.only:
        for method, minutes in RUNS[corpus].items():
            train(options.data, corpus, method, options.out, options.minutes or minutes)
        table(options.data, corpus, options.out, options.split)
