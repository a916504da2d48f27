"""CoNT against MLE and its four baselines on t5-small: one warm-up, then the same batches for each objective."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import folders
import numpy as np
import scipy.stats
import tables

import penwright as pw
from penwright.data import Row
from penwright.data.corpora import read_sources
from penwright.decoding.similarity import Frame
from penwright.objectives.candidates import sampler
from penwright.objectives.oracles import make_oracle
from penwright.report import Point, Series, chart
from penwright.specs import parse_spec

BASELINES = ("naive-cl", "dropout-cl", "ssmba", "claps")
CHOSEN = "cont:oracle=bleu,penalty=0.5"
"""The best of three on CommonGen's tuning sources."""
WIDTH, LENGTH = 8, 48
BEAM = f"beam:width={WIDTH}"
ALPHAS = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1)
BATCHES = (2, 4, 8, 16, 32)
PROBED = 96
"""How many test sources the heads pick references for."""
PROBES = ((0.5, "bleu"), (2, "overlap"))
"""The samples and oracle of the chosen options, and of CoNT's defaults."""


class Task(NamedTuple):
    data: list[Row]
    tuning: list[Row]
    test: list[Row]
    baselines: tuple[str, ...]
    warm_up_steps: int
    steps: int


def read(folder: Path, sources: str, targets: str, prefix: str = "") -> list[Row]:
    rows = read_sources(folder / sources, target=folder / targets)
    return [dataclasses.replace(row, value=prefix + row.value) for row in rows]


def commongen(data: Path) -> Task:
    """Its test references are secret, so the development set is split, with every third source for tuning."""
    folder = data / "commongen"
    dev = read(folder, "dev.src", "dev.tgt")
    test = [row for index, row in enumerate(dev) if index % 3]
    return Task(read(folder, "train.src", "train.tgt.gz"), dev[::3], test, BASELINES, 300, 500)


def multi30k(data: Path) -> Task:
    names = (("train.en.gz", "train.de.gz"), ("valid.en", "valid.de"), ("test2016.en", "test2016.de"))
    train, tuning, test = (read(data / "multi30k", *pair, "translate English to German: ") for pair in names)
    return Task(train, tuning, test[::2], (), 60, 200)


class Study:
    def __init__(self, task: Task, out: Path, cont_options: dict[str, str]) -> None:
        self.task, self.out, self.cont_options = task, out, cont_options
        self.texts = out / ("tuning-texts" if task.test is task.tuning else "texts")
        self.references = [row.references for row in task.test]

    def run(self, objective: str) -> pw.Trained:
        data, valid = ([{"source": row.value, "target": [*row.references]} for row in rows] for rows in self.task[:2])
        options = {"data": data, "valid": valid, "out": self.out / objective, "valid_rows": 32}
        if objective == "warm-up":
            return pw.train("mle", model="google-t5/t5-small", steps=self.task.warm_up_steps, batch_size=32, **options)
        # One validation, at the end, so that every objective keeps the weights of its last step.
        options |= {"steps": self.task.steps, "validate_every": self.task.steps, "batch_size": 8, "seed": 1}
        options |= self.cont_options if objective == "cont" else {}
        spec = objective if objective == "mle" else f"{objective}:mle_share=0"
        return pw.train(spec, model=self.out / "warm-up", learning_rate=2e-4, **options)

    def written(self, objective: str, spec: str, samples: int = 1, count: int | None = None) -> list[list[dict]]:
        """The results for each test source."""
        sources = [row.value for row in self.task.test[:count]]
        rows = folders.kept(
            self.texts / f"{objective}.{spec}.{samples}.jsonl",
            lambda: pw.load(self.out / objective).generate(sources, spec, samples=samples, max_new_tokens=LENGTH),
        )
        return [rows[first : first + samples] for first in range(0, len(rows), samples)]

    def systems(self, objective: str) -> dict[str, list[str]]:
        others = {"mle": [f"{BEAM},length_penalty=2"], "cont": ["cont", "cont:every=4"]}.get(objective, [])
        found = {spec: self.written(objective, spec, WIDTH) for spec in (BEAM, *others)}
        return {f"`{objective}` | `{spec}`": [beams[0]["text"] for beams in rows] for spec, rows in found.items()}

    def score(self, systems: dict[str, list[str]]) -> None:
        """Each against the better of MLE's two, so that a gain in length alone does not count."""
        tables.header("Training", "Decoding", "BLEU", "Against MLE", "p", "chrF", "Words")
        measured = pw.measure(list(systems.values()), ["bleu", "chrf", "length"], references=self.references)
        baseline = max(measured[:2], key=lambda own: own["bleu"].score.value)
        for name, own in zip(systems, measured, strict=True):
            gain = own["bleu"].versus(baseline["bleu"])
            against = ["", ""] if own is baseline else [tables.interval(gain, "+.1f"), f"{gain.p_value:.3f}"]
            rest = (f"{own[metric].score.value:.1f}" for metric in ("chrf", "length"))
            tables.row([name, tables.interval(own["bleu"].score, ".1f"), *against, *rest])

    def alpha_chart(self) -> str:
        """The beams do not depend on alpha, so two searches serve every value."""
        systems = [[] for _ in ALPHAS]
        for beams, fits in zip(*(self.written("cont", spec, WIDTH) for spec in (BEAM, "cont:alpha=1")), strict=True):
            cosine_of = {tuple(fit["tokens"]): fit["score"] for fit in fits}
            cosines, scores = np.array([(cosine_of[tuple(beam["tokens"])], beam["score"]) for beam in beams]).T
            for texts, alpha in zip(systems, ALPHAS, strict=True):
                texts.append(beams[pw.Cont(alpha=alpha).combined(cosines, scores).argmax()]["text"])
        scores = [found["bleu"].score for found in pw.measure(systems, "bleu", references=self.references)]
        return chart([Series("cont", [Point(*point) for point in zip(ALPHAS, scores, strict=True)])], "alpha", "BLEU")

    def correlations(self, objective: str, penalty: float, oracle: str) -> np.ndarray:
        """For each source, how well similarity ranks the warm model's samples, unless the oracle ties them all."""
        model, rows = pw.load(self.out / objective), self.task.test[::3]
        model.warm_up()
        content = Frame(model.tokenizer, model.traits).content_of_text
        judge, found = make_oracle(oracle, model.detokenizer.decode), []
        samples = folders.kept(
            self.texts / f"samples.{penalty}.jsonl",
            lambda: pw.load(self.out / "warm-up").generate(
                [row.value for row in rows], sampler(12, penalty), samples=12, max_new_tokens=LENGTH
            ),
        )
        for index, row in enumerate(rows):
            texts = list(dict.fromkeys(sample["text"] for sample in samples if sample["id"] == index))
            [scores] = judge([[*map(content, texts)]], [[*map(content, row.references)]])
            if len(set(scores)) > 1:
                source, vectors = model.embed(row.value, texts)
                found.append(scipy.stats.spearmanr(vectors @ source, scores).statistic)
        return np.array(found)

    def picks(self, objective: str) -> Series:
        """How often similarity picks a source's reference from a batch of references."""
        model, rows = pw.load(self.out / objective), self.task.test[:: len(self.task.test) // PROBED][:PROBED]
        model.warm_up()
        picks = []
        for index, row in enumerate(rows):
            batch = [other.references[0] for other in (rows[index:] + rows[:index])[: max(BATCHES)]]
            source, vectors = model.embed(row.value, batch)
            picks.append([(vectors[:size] @ source).argmax() == 0 for size in BATCHES])
        return Series(objective, [Point(*point) for point in zip(BATCHES, 100 * np.mean(picks, axis=0), strict=True)])


def mean(values: np.ndarray) -> str:
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    return f"{values.mean():.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    parser = folders.parser(__doc__, "commongen/ or multi30k/")
    parser.add_argument("--task", choices=["commongen", "multi30k"], default="commongen")
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, help="by default all, on CommonGen")
    parser.add_argument("--cont", default=CHOSEN, help="a spec with CoNT's options")
    parser.add_argument("--tuning", action="store_true", help="score the tuning sources in place of the test ones")
    options = parser.parse_args()
    task = {"commongen": commongen, "multi30k": multi30k}[options.task](options.data)
    study = Study(task._replace(test=task.tuning) if options.tuning else task, options.out, parse_spec(options.cont)[1])
    contrastive = (*(study.task.baselines if options.baselines is None else options.baselines), "cont")
    systems = {}
    for objective in ("warm-up", "mle", *contrastive):
        run = study.run(objective)
        print(f"{objective}: {run.steps} steps in {run.seconds / 60:.1f} minutes, validation {run.valid}", flush=True)
        systems |= {} if objective == "warm-up" else study.systems(objective)
    print("alpha:", pw.load(study.out / "cont").traits.habits.alpha)
    study.score(systems)
    (options.out / "cont-alpha.svg").write_text(study.alpha_chart())
    for penalty, oracle in PROBES:
        tables.header("Training", f"Rank correlation with {oracle}, on samples of penalty {penalty}", "CoNT's lead")
        found = {objective: study.correlations(objective, penalty, oracle) for objective in contrastive}
        for objective, own in found.items():
            tables.row([f"`{objective}`", mean(own), "" if objective == "cont" else mean(found["cont"] - own)])
    series = [study.picks(objective) for objective in contrastive]
    labels = "references in the batch", "right reference picked (%)"
    (options.out / "cont-batch.svg").write_text(chart(series, *labels, log_x=True))
