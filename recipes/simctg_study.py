"""Table 1 and the similarity figures of Su et al. 2022: gpt2 trained on WikiText with each of three objectives."""

from pathlib import Path

import folders
import tables
import wikitext

import penwright as pw
from penwright.report import Point, Series, chart
from penwright.report.heat_maps import heat_map

OBJECTIVES = {"mle": "mle", "unlikelihood": "unlikelihood", "simctg": "simctg:margin=0.75"}
STRATEGIES = {
    "greedy": "greedy",
    "beam": "beam:width=10",
    "nucleus": "sample:top_p=0.95",
    "contrastive": wikitext.CONTRASTIVE,
}
TEACHER_FORCED = ("perplexity", "accuracy", "rep", "wrep")
FORMS = {"rep-2": ".1f", "rep-3": ".1f", "rep-4": ".1f", "diversity": ".2f", "mauve": ".2f", "coherence": ".3f"}
MAPS = (("mle", "beam"), ("simctg", "beam"), ("simctg", "contrastive"))


def write(run: pw.Trained, prompts: list[str], folder: Path) -> dict[str, list[str]]:
    """As in the paper, every text runs to its full length."""
    model, texts = pw.load(run), {}
    options = {"min_new_tokens": wikitext.NEW_TOKENS, "max_new_tokens": wikitext.NEW_TOKENS, "seed": 0}
    for name, spec in STRATEGIES.items():
        path = folder / f"{run.folder.name}.{name}.jsonl"
        texts[name] = [
            row["text"] for row in folders.kept(path, lambda spec=spec: model.generate(prompts, spec, **options))
        ]
    return texts


def language_table(runs: dict[str, pw.Trained], lines: list[str], out: Path) -> None:
    tables.header("Training", "Steps", "Tokens", *TEACHER_FORCED, "Self-similarity")
    curves = []
    for name, run in runs.items():
        model = pw.load(run)
        scores = pw.evaluate(lines, [pw.parse_metric(f"{metric}:bos=false", model=model) for metric in TEACHER_FORCED])
        layers = pw.inspect(run, lines[::4], strategies=()).self_similarity
        curves.append(Series(name, [Point(*point) for point in enumerate(layers, 1)]))
        cells = [tables.interval(score, ".2f") for score in scores.values()]
        tables.row([name, run.steps, f"{run.tokens:,}", *cells, f"{layers[-1]:.2f}"])
    (out / "self-similarity.svg").write_text(chart(curves, "layer", "self-similarity"))


def generation_table(texts: dict[str, list[str]], prompts: list[str], human: list[str], judge: pw.Trained) -> None:
    metrics, forms = [*FORMS, pw.parse_metric("gen-ppl:join=exact", model=pw.load(judge))], [*FORMS.values(), ".1f"]
    tables.header("Training, decoding", *FORMS, "gen-ppl")
    systems = {"human": human} | texts
    measured = pw.measure(list(systems.values()), metrics, references=human, sources=prompts)
    for name, estimates in zip(systems, measured, strict=True):
        tables.row(
            [name, *(tables.interval(one.score, form) for one, form in zip(estimates.values(), forms, strict=True))]
        )


def heat_maps(runs: dict[str, pw.Trained], text: str) -> str:
    panels = []
    for index, (objective, strategy) in enumerate(MAPS):
        [found] = pw.inspect(runs[objective], text, strategies=STRATEGIES[strategy]).heat_maps
        image = f'<image x="{index * 250}" y="24" width="240" height="240" href="{heat_map(found.raw)}"/>'
        panels.append(f'<text x="{index * 250}" y="16">{objective}, {strategy} search</text>{image}')
    style = "font: 14px sans-serif; background: white; image-rendering: pixelated"
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="264" style="{style}">{"".join(panels)}</svg>'


if __name__ == "__main__":
    parser = folders.parser(__doc__, "wikitext/")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid only")
    parser.add_argument("--prefixes", type=int, default=64)
    parser.add_argument("--lines", type=int, default=200)
    parser.add_argument("--only", choices=OBJECTIVES, help="train this model and write its texts, but score nothing")
    options = parser.parse_args()
    prompts, human = wikitext.prefixes(options.data, options.split, options.prefixes)
    runs, texts = {}, {}
    for name in [options.only] if options.only else OBJECTIVES:
        runs[name] = wikitext.train(options.data, OBJECTIVES[name], options.out / name)
        written = write(runs[name], prompts, options.out / f"{options.split}-{options.prefixes}")
        texts |= {f"{name}, {strategy}": found for strategy, found in written.items()}
    if not options.only:
        language_table(runs, wikitext.lines(options.data, options.split, options.lines), options.out)
        generation_table(texts, prompts, human, judge=runs["simctg"])
        (options.out / "heat-maps.svg").write_text(heat_maps(runs, prompts[0]))
