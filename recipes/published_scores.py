"""Recompute published scores from published outputs: python recipes/published_scores.py DATA_FOLDER [--mauve TEXTS]

DATA_FOLDER holds
  published/open-ended/webtext_gpt2-large_{greedy,contrastive,nucleus}.json.gz
      gpt2-large's outputs from github.com/yxuansu/Contrastive_Search_Is_What_You_Need
  published/yelp/SYSTEM.{0,1}
      style transfer outputs from github.com/rungjoo/Stable-Style-Transformer, MovingKyu/RACoLN and machelreid/lewis
  data/yelp/test.{0,1} and reference{0,1,2,3}.{0,1}
      their inputs, and the references from github.com/luofuli/DualRL

The exit status is 1 if any figure differs in its last digit. --mauve also scores the first TEXTS outputs of each
strategy, which takes minutes on a CPU. The published figures have gpt2-large features and these have gpt2's, so only
the finding is checked: greedy search scores far below the others.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from penwright.data import Row, read_parallel, read_rows
from penwright.metrics import evaluate, measure

# Diversity x100 and mean words of each run, as Su and Collier report them.
OPEN_ENDED = {
    "greedy": [("5.38", "147.277")],
    "contrastive": [("92.54", "140.717")],
    "nucleus": [("93.60", "138.223"), ("93.53", "139.583"), ("93.70", "140.652")],
}
HUMAN_DIVERSITY = "93.62"
PUBLISHED_MAUVE = {"greedy": "7.91", "contrastive": "87.26", "nucleus": "89.24"}
MAUVE = "mauve:max_tokens=200"

# Corpus BLEU against the input and against four references, computed independently from the released outputs.
YELP = {
    "SST_a0.7_b0.5": ("42.26", "40.80"),
    "SST_a0.7_b0.75": ("49.94", "42.45"),
    "DeleteAndRetrieve": ("36.75", "30.89"),
    "B_GST": ("45.22", "43.07"),
    "DualRL": ("59.01", "55.02"),
    "RACoLN": ("62.34", "54.74"),
    "LEWIS": ("56.83", "50.46"),
    "input_copy": ("100.00", "64.05"),
}
BLEU = "bleu:lowercase=true,tokenize=none,smooth=none"

Figure = tuple[str, str, float]


def continuations(folder: Path, strategy: str) -> list[Row]:
    return list(
        read_rows(folder / f"published/open-ended/webtext_gpt2-large_{strategy}.json.gz", field="reference_text")
    )


def open_ended(folder: Path) -> Iterator[Figure]:
    for strategy, runs in OPEN_ENDED.items():
        rows = continuations(folder, strategy)
        for run, (diversity, length) in enumerate(runs):
            scores = evaluate([row.fields["generated_result"][str(run)] for row in rows], ["diversity", "length"])
            yield f"{strategy} {run}, diversity", diversity, 100 * scores["diversity"].value
            yield f"{strategy} {run}, length", length, scores["length"].value
    human = evaluate([str(row.value) for row in rows], "diversity")
    yield "human, diversity", HUMAN_DIVERSITY, 100 * human["diversity"].value


def yelp(folder: Path) -> Iterator[Figure]:
    against = {"input": ["test"], "references": [f"reference{number}" for number in range(4)]}
    for system, figures in YELP.items():
        for (kind, names), expected in zip(against.items(), figures, strict=True):
            examples = []
            for style in (0, 1):
                references = [folder / f"data/yelp/{name}.{style}" for name in names]
                examples += read_parallel(folder / f"published/yelp/{system}.{style}", references=references)
            scores = evaluate([e.text for e in examples], BLEU, references=[e.references for e in examples])
            yield f"{system}, BLEU against {kind}", expected, scores[BLEU].value


def mauve_agrees(folder: Path, texts: int) -> bool:
    files = [continuations(folder, strategy)[:texts] for strategy in PUBLISHED_MAUVE]
    systems = [[row.fields["generated_result"]["0"] for row in rows] for rows in files]
    scores = [one[MAUVE].score for one in measure(systems, MAUVE, references=[str(row.value) for row in files[0]])]
    for (strategy, published), score in zip(PUBLISHED_MAUVE.items(), scores, strict=True):
        print(f"{f'{strategy} 0, MAUVE':45} {published:>8} {100 * score.value:8.2f}  {score.signature}")
    greedy, *others = (score.value for score in scores)
    return greedy < min(others) / 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--mauve", type=int, metavar="TEXTS")
    options = parser.parse_args()
    differences = 0
    for label, expected, value in [*open_ended(options.folder), *yelp(options.folder)]:
        found = f"{value:.{len(expected.partition('.')[2])}f}"
        differences += found != expected
        print(f"{label:45} {expected:>8} {found:>8}  {'same' if found == expected else 'DIFFERENT'}")
    if options.mauve:
        differences += not mauve_agrees(options.folder, options.mauve)
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
