"""Recompute published scores from published outputs: python recipes/published_scores.py DATA_FOLDER

DATA_FOLDER holds
  published/open-ended/webtext_gpt2-large_{greedy,contrastive,nucleus}.json.gz
      gpt2-large's outputs from github.com/yxuansu/Contrastive_Search_Is_What_You_Need
  published/yelp/SYSTEM.{0,1}
      style transfer outputs from github.com/rungjoo/Stable-Style-Transformer, MovingKyu/RACoLN and machelreid/lewis
  data/yelp/test.{0,1} and reference{0,1,2,3}.{0,1}
      their inputs, and the references from github.com/luofuli/DualRL

The exit status is 1 if any figure differs in its last digit.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from penwright.data import read_parallel, read_rows
from penwright.metrics import evaluate

# Diversity x100 and mean words of each run, as Su and Collier report them.
OPEN_ENDED = {
    "greedy": [("5.38", "147.277")],
    "contrastive": [("92.54", "140.717")],
    "nucleus": [("93.60", "138.223"), ("93.53", "139.583"), ("93.70", "140.652")],
}
HUMAN_DIVERSITY = "93.62"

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


def open_ended(folder: Path) -> Iterator[Figure]:
    for strategy, runs in OPEN_ENDED.items():
        rows = list(
            read_rows(folder / f"published/open-ended/webtext_gpt2-large_{strategy}.json.gz", field="reference_text")
        )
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


def main(folder: Path) -> int:
    differences = 0
    for label, expected, value in [*open_ended(folder), *yelp(folder)]:
        found = f"{value:.{len(expected.partition('.')[2])}f}"
        differences += found != expected
        print(f"{label:45} {expected:>8} {found:>8}  {'same' if found == expected else 'DIFFERENT'}")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
