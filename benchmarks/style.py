"""Deletion against one pass of the classifier for each variant, and the time to restyle a file."""

import functools

import harness
import torch
from torch.nn import functional

import penwright as pw
from penwright.data import read_rows
from penwright.style.classifier import SHORTEST, WIDTHS
from penwright.style.deletion import budget, delete
from penwright.style.sentences import sentences_of

ALPHA, BETA, NAIVE = 0.7, 0.5, 100


@torch.no_grad()
def deletion(model: pw.StyleModel, texts: list[str], turns: int) -> list[str]:
    """The naive side is the usual CNN, on torch's own convolutions, with its words embedded beforehand."""
    styles, sentences = model.parts, [one.words for text in texts for one in sentences_of(text)]
    classifier, kernels = (
        styles.classifier,
        [own.permute(2, 1, 0).contiguous() for own in styles.classifier.filters.split(WIDTHS)],
    )
    sources = classifier(*styles.read(sentences)).argmax(1).tolist()

    def chance(vectors: list[torch.Tensor], style: int) -> float:
        padded = functional.pad(torch.stack(vectors, 1), (0, max(0, SHORTEST - len(vectors))))
        pooled = torch.cat([functional.conv1d(padded, kernel).amax(1) for kernel in kernels])
        return float(classifier.logits(pooled).double().softmax(0)[style])

    def singly(words: list[str], style: int) -> int:
        left = [classifier.embed.weight[[*styles.lexicon.tokens(word)]].sum(0) for word in words]
        for _ in range(budget(len(words), BETA)):
            lowest, place = min((chance(left[:n] + left[n + 1 :], style), -n) for n in range(len(left)))
            del left[-place]
            if lowest < ALPHA:
                break
        return len(left)

    def together() -> list[int]:
        budgets = [budget(len(words), BETA) for words in sentences]
        return [len(one.left) for one in delete(classifier, *styles.read(sentences), sources, ALPHA, budgets)]

    some = slice(0, None, max(1, len(sentences) // NAIVE))
    naive = lambda: [*map(singly, sentences[some], sources[some], strict=True)]  # noqa: E731
    assert naive() == together()[some]
    taken = harness.medians(
        {"naive": functools.partial(harness.seconds, naive), "ours": functools.partial(harness.seconds, together)},
        turns,
    )
    theirs, ours = len(sentences[some]) / taken["naive"], len(sentences) / taken["ours"]
    return [f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.0f}x"]


if __name__ == "__main__":
    arguments = harness.arguments(__doc__)
    arguments.add_argument("run", help="a style run")
    arguments.add_argument("files", nargs=2, help="sentences in its first style, and in its second")
    options = arguments.parse_args()
    model = pw.load(options.run, device="cpu")
    piles = [[row.value for row in read_rows(file)] for file in options.files]
    texts, targets = (
        piles[0] + piles[1],
        [name for name, pile in zip(model.styles[1::-1], piles, strict=True) for _ in pile],
    )
    print(harness.machine(options.threads))
    harness.print_table(
        ["A pass for each variant (sentences/s)", "Ours", "Speed-up"], [deletion(model, texts, options.turns)]
    )
    rows = (
        [count, f"{harness.seconds(lambda n=count: model.generate(texts[:n], to=targets[:n])):.2f}"]
        for count in (1, 1, 10, len(texts), len(texts))
    )
    harness.print_table(["Sentences, in turn from a cold start", "Seconds"], rows)
