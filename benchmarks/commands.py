"""Each command as a whole process, start-up included, for survey.py."""

import csv
import dataclasses
import itertools
import sys
from collections.abc import Callable

import harness
import texts

GPT2, LARGE, DISTILLED = "openai-community/gpt2", "openai-community/gpt2-large", "distilbert/distilgpt2"
STOCK = "transformers 5"
PROMPT = "The old lighthouse"


@dataclasses.dataclass(frozen=True)
class Command:
    label: str
    model: str
    small: int
    unit: str
    ours: Callable[[int], list]
    """From a size to penwright's arguments."""
    peer: str | None = None
    theirs: Callable[[int], list] | None = None
    """From a size to Python's."""

    def race(self, size, options):
        def arguments():
            yield ["-m", "penwright", *self.ours(size)]
            yield from [self.theirs(size)] if self.theirs else []

        # Offline, so that transformers is not charged for asking the Hub about files that it already has.
        environment = harness.environment(options.threads, HF_HUB_OFFLINE="1")
        turns = [
            [harness.cost([sys.executable, *own], environment) for own in arguments()] for _ in range(options.turns)
        ]
        return [sorted(costs)[len(costs) // 2] for costs in zip(*turns, strict=True)]


def all_commands(options, folder):
    numbers, stock = itertools.count(), harness.HERE / "stock.py"

    def fresh(suffix=""):
        return folder / f"{next(numbers)}{suffix}"

    def lines(count, language="en", change=str):
        sentences = itertools.cycle(texts.sentences(options.data, count, language))
        (path := fresh(".txt")).write_text("".join(f"{n} {change(next(sentences))}\n" for n in range(count)))
        return path

    def prepared(*arguments):
        harness.cost([sys.executable, "-m", "penwright", *arguments], harness.environment(options.threads))

    def trained(*arguments):
        prepared(*arguments, "--out", run := fresh())
        return run

    def compare(count, sheet):
        systems = ["--model", DISTILLED, "--strategy=greedy", "--strategy=auto", "--max-new-tokens=16"]
        return ["compare", "--input", lines(count), *systems, "--report", fresh(".html"), "--sheet", sheet]

    def ratings(count):
        prepared(*compare(count, sheet := fresh(".csv")), "--metric=diversity")
        header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines(keepends=True))
        with sheet.open("w", newline="") as file:
            csv.writer(file).writerows([header, *([*row[:-3], 1 + n % 5, 3, 4] for n, row in enumerate(rows))])
        return ["ratings", sheet]

    def diffusion(steps):
        return ["train", "d3pm", "--data", lines(1000), "--steps", steps]

    def style(steps):
        piles = (f"--style={name}={lines(1000, name)}" for name in ("en", "de"))
        return ["train", "style", *piles, "--steps", steps]

    for model, small in ((GPT2, 20), (LARGE, 5)):
        yield Command(
            "`generate`, beside greedy",
            *(model, small, "new tokens"),
            lambda n, model=model: ["generate", PROMPT, "--model", model, "--max-new-tokens", n, "--min-new-tokens", n],
            *(STOCK, lambda n, model=model: [stock, "generate", model, n, PROMPT]),
        )
    greedy = ["--model", DISTILLED, "--strategy=greedy", "--max-new-tokens=16", "--min-new-tokens=16"]
    yield Command(
        "`generate --input --output`",
        *(DISTILLED, 32, "rows"),
        lambda n: ["generate", "--input", lines(n), "--output", fresh(".jsonl"), *greedy],
        *(STOCK, lambda n: [stock, "generate", DISTILLED, 16, *lines(n).read_text().splitlines()]),
    )
    yield Command(
        "`evaluate`, BLEU and chrF",
        *("", 1000, "texts"),
        lambda n: ["evaluate", lines(n), "--references", lines(n, change=str.lower), "--metric=bleu", "--metric=chrf"],
        "sacreBLEU",
        lambda n: ["-m", "sacrebleu", lines(n, change=str.lower), "-i", lines(n), "-m", "bleu", "chrf", "--confidence"],
    )
    yield Command(
        "`train simctg`, beside `Trainer`",
        *(DISTILLED, 2, "steps"),
        lambda n: [
            "train",
            "simctg",
            "--model",
            DISTILLED,
            "--data",
            lines(8 * n),
            "--steps",
            n,
            "--batch-size=8",
            "--precision=float32",
            "--out",
            fresh(),
        ],
        *(STOCK, lambda n: [stock, "train", DISTILLED, lines(8 * n), fresh()]),
    )
    yield Command("`compare`", DISTILLED, 4, "prompts", lambda n: compare(n, fresh(".csv")))
    yield Command("`ratings`", "", 10, "prompts", ratings)
    yield Command("`inspect`", DISTILLED, 10, "texts", lambda n: ["inspect", "--model", DISTILLED, "--input", lines(n)])
    yield Command("`train d3pm`", "", 5, "steps", lambda n: [*diffusion(n), "--out", fresh()])
    yield Command("`train style`", "", 5, "steps", lambda n: [*style(n), "--out", fresh()])
    yield Command(
        "`generate`, diffusion",
        "",
        20,
        "samples",
        lambda n: ["generate", "--model", trained(*diffusion(5)), "--samples", n],
    )
    yield Command(
        "`restyle`",
        "",
        20,
        "texts",
        lambda n: ["restyle", "--model", trained(*style(5)), "--input", lines(n), "--to=de"],
    )
