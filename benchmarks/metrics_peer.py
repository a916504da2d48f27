"""The peers' side of metrics.py, run in their own environment. Each peer keeps its default settings."""

import math
import statistics
import sys
import time
from collections.abc import Callable

import harness

LANGUAGE_MODEL = "distilbert/distilgpt2"

Scorer = Callable[[list[str], list[str]], float]


def mauve() -> Scorer:
    from mauve import compute_mauve

    def score(outputs: list[str], references: list[str]) -> float:
        return float(compute_mauve(p_text=references, q_text=outputs, featurize_model_name=LANGUAGE_MODEL).mauve)

    return score


def perplexity() -> Scorer:
    """Not evaluate itself, which fetches its script from the Hub at run time, but the work that the script does.

    Every text is padded to the longest of all, 16 go through the model at a time, and the loss is taken over a copy
    of their logits. Unlike the script, this keeps the model loaded and pools the tokens, so that the values compare.
    They differ in the fourth digit, which is this loss's rounding over a transposed axis.
    """
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL, pad_token="<|endoftext|>")

    @torch.no_grad()
    def score(outputs: list[str], _: list[str]) -> float:
        padded = tokenizer([tokenizer.bos_token + text for text in outputs], padding=True, return_tensors="pt")
        total = 0.0
        for ids, mask in zip(padded.input_ids.split(16), padded.attention_mask.split(16), strict=True):
            logits = model(ids, attention_mask=mask).logits[:, :-1].contiguous()
            losses = torch.nn.functional.cross_entropy(logits.transpose(1, 2), ids[:, 1:], reduction="none")
            total += float((losses * mask[:, 1:]).sum())
        return math.exp(total / int(padded.attention_mask[:, 1:].sum()))

    return score


def bertscore() -> Scorer:
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type="distilbert/distilbert-base-uncased", num_layers=5)
    return lambda outputs, references: float(scorer.score(outputs, references)[2].mean())


def rouge() -> Scorer:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeLsum", "rougeL"])
    return lambda outputs, references: statistics.fmean(
        scores["rougeL"].fmeasure for scores in map(scorer.score, references, outputs, strict=True)
    )


def main(metric: str) -> None:
    score = {peer.__name__: peer for peer in (mauve, perplexity, bertscore, rouge)}[metric]()

    def answer(outputs: list[str], references: list[str]) -> dict[str, float]:
        start = time.perf_counter()
        return {"value": score(outputs, references), "seconds": time.perf_counter() - start}

    harness.serve(answer)


if __name__ == "__main__":
    main(sys.argv[1])
