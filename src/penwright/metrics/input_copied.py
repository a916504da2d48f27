"""The baseline of style transfer. Copying the input beats most systems on BLEU, so it must be seen beside them."""

import dataclasses
from collections.abc import Sequence

from penwright.data import Example
from penwright.metrics.evaluation import Metrics, named_metrics
from penwright.metrics.registry import is_of_transfer
from penwright.records import Generation

COPY = "input copied"


def copied[Output: (Example, Generation)](output: Output) -> Output:
    """What a system that changes nothing would have written in its place."""
    if isinstance(output, Example):
        return dataclasses.replace(output, text=str(output.source))
    settings = output.settings | {"strategy": COPY}
    return dataclasses.replace(output, text=str(output.prompt), trace=None, settings=settings)


def calls_for_copy(outputs: Sequence[Example], metrics: Metrics) -> bool:
    is_restyled = any(one.asked and one.asked.model for one in outputs)
    is_transfer = is_restyled or any(map(is_of_transfer, named_metrics(metrics or ()).values()))
    return is_transfer and all(isinstance(one.source, str) for one in outputs)
