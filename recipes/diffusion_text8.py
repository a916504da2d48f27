"""D3PM's four kernels and a left-to-right model on the first ten million characters of text8, for equal times."""

import gzip
import math
import re

import folders
import left_to_right
import tables

import penwright as pw

KERNELS = ("absorbing", "uniform", "embedding", "gaussian")
SCORED = 1000
"""How many lines of the test part."""


def lines(text: str) -> list[str]:
    """With the space before it, a line fills a canvas of 128 characters as far as whole words can."""
    return re.findall(r"\S.{0,126}(?= |$)", text)


if __name__ == "__main__":
    parser = folders.parser(__doc__, "text8/", minutes=10)
    parser.add_argument("--only", nargs="+", choices=[*KERNELS, "left-to-right"], default=[*KERNELS, "left-to-right"])
    options = parser.parse_args()
    text = gzip.decompress((options.data / "text8/text8_first10M.txt.gz").read_bytes()).decode()
    data, valid, test = lines(text[:9_000_000]), lines(text[9_000_000:9_500_000]), lines(text[9_500_000:])[:SCORED]
    common = {"data": data, "valid": valid, "minutes": options.minutes, "batch_size": 16}

    tables.header("Model", "Characters seen", "Bits per character", "With 20 steps", "A sample")
    for name in options.only:
        out = options.out / name
        if name in KERNELS:
            run = pw.train("d3pm", kernel=name, tokenizer="characters", out=out, **common)
            model = pw.load(out)
            metrics = [pw.parse_metric("bound", model=model, draws=4, steps=steps) for steps in (None, 20)]
            bits = [
                f"≤ {score.value:.2f} ± {score.standard_error:.2f}" for score in pw.evaluate(test, metrics).values()
            ]
            [sample] = model.generate(length=12, seed=0)
        else:
            run = left_to_right.train_like(options.out / "absorbing", out, **common)
            [score] = pw.evaluate(test, pw.parse_metric("perplexity", model=(model := pw.load(out)))).values()
            bits = [f"{math.log2(score.value):.2f} ± {math.log2(score.high / score.low) / 3.92:.2f}", ""]
            [sample] = model.generate("", "sample", seed=0, max_new_tokens=70)
        tables.row([name, f"{run.tokens / 1e6:.1f}M", *bits, sample.text.strip()])
