"""penwright's side of metrics.py. Its arguments are the metrics, and it reports the value of the last."""

import sys
import time
from typing import Any

import harness

from penwright.metrics import evaluate

SPECS = {
    "mauve": ["mauve:model=distilbert/distilgpt2,match_lengths=false"],
    "perplexity": ["perplexity:model=distilbert/distilgpt2"],
    "bertscore": ["bertscore:model=distilbert/distilbert-base-uncased"],
    "rouge": ["rouge-1", "rouge-2", "rouge-lsum", "rouge-l"],
}


def answer(outputs: list[str], references: list[str]) -> dict[str, Any]:
    start = time.perf_counter()
    *_, score = evaluate(outputs, SPECS.get(sys.argv[1], sys.argv[1:]), references=references).values()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "value": score.value, "peak": harness.memory("VmHWM"), "torch": "torch" in sys.modules}


if __name__ == "__main__":
    if "model=" in str(SPECS.get(sys.argv[1])):
        from penwright.engine.compiled import kernel_cache

        kernel_cache.load()
    harness.serve(answer)
