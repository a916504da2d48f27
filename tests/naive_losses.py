"""The training losses as the papers write them: one text at a time, in loops. A row is (logits, labels)."""

import itertools
import math

import torch


def naive_mle(rows):
    terms = [-step.log_softmax(0)[label] for logits, labels in rows for step, label in zip(logits, labels, strict=True)]
    return torch.stack(terms).mean()


def naive_contrastive(texts, margin):
    pairs = [pair for states in texts for pair in itertools.permutations(states, 2)]
    return torch.stack([(margin - 1 + a @ b / a.norm() / b.norm()).clamp(min=0) for a, b in pairs]).mean()


def naive_unlikelihood(rows):
    terms = [
        -(1 - logits[place].softmax(0)[token]).clamp(min=1e-5).log()
        for logits, labels in rows
        for place, label in enumerate(labels)
        for token in set(labels[:place]) - {label}
    ]
    return sum(terms) / sum(len(labels) for _, labels in rows)


def naive_sequence(rows, n):
    total = 0
    for logits, labels in rows:
        seen, marked = set(), set()
        for start in range(len(labels) - n + 1):
            if (gram := tuple(labels[start : start + n])) in seen:
                marked.update(range(start, start + n))
            seen.add(gram)
        total -= sum((1 - logits[place].softmax(0)[labels[place]]).log() for place in marked)
    return total / sum(len(labels) for _, labels in rows)


def naive_n_pairs(rows, margin, tie):
    """A row is (cosines, oracle scores), in rank order."""
    by_gap = {}
    for cosines, scores in rows:
        for better, worse in itertools.combinations(range(len(scores)), 2):
            if scores[better] - scores[worse] > tie:
                hinge = (cosines[worse] - cosines[better] + margin * (worse - better)).clamp(min=0)
                by_gap.setdefault(worse - better, []).append(hinge)
    return sum(torch.stack(hinges).mean() for hinges in by_gap.values())


def naive_overlap(text, references):
    if len(text) < 2:
        return float(text in references)
    known = {pair for reference in references for pair in itertools.pairwise(reference)}
    nearest = sorted(map(len, references), key=lambda length: (abs(length - len(text)), length))[0]
    return (
        sum(pair in known for pair in itertools.pairwise(text))
        / (len(text) - 1)
        * min(1, math.exp(1 - nearest / len(text)))
    )
