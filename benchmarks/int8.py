"""What `precision="int8"` gains in speed and costs in perplexity."""

import functools
import time

import harness
import texts
import torch

import penwright as pw

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
SCORED_TOKENS, PASSAGE_TOKENS, NEW_TOKENS = 8192, 512, 128


def speed(model, prompt, strategy):
    start = time.perf_counter()
    model.generate([prompt], strategy, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)
    return NEW_TOKENS / (time.perf_counter() - start)


def rows(options):
    for name in MODELS:
        models = {
            precision: pw.load(name, device="cpu", precision=precision, backend="compiled")
            for precision in ("float32", "int8")
        }
        tokens = texts.prose(options.data, name, SCORED_TOKENS)
        passages = [
            models["int8"].tokenizer.decode(tokens[i : i + PASSAGE_TOKENS])
            for i in range(0, len(tokens), PASSAGE_TOKENS)
        ]
        cells = []
        for strategy in ("greedy", "contrastive"):
            contestants = {key: functools.partial(speed, model, tokens[:32], strategy) for key, model in models.items()}
            exact, rough = harness.medians(contestants, options.turns).values()
            cells.append(f"{exact:.0f} to {rough:.0f} ({rough / exact:.1f}x)")
        exact, rough = (
            score.value
            for model in models.values()
            for score in pw.evaluate(passages, pw.parse_metric("perplexity", model=model)).values()
        )
        yield name.split("/")[1], *cells, f"{exact:.2f} to {rough:.2f} ({rough / exact - 1:+.2%})"


if __name__ == "__main__":
    options = harness.arguments(__doc__).parse_args()
    torch.set_num_threads(options.threads)
    print(f"From float32 to int8, on {harness.machine(options.threads)}; medians of {options.turns} turns.")
    harness.print_table(("Model", "Greedy, tokens/s", "Contrastive k 8, tokens/s", "Perplexity"), rows(options))
