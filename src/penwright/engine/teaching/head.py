"""A loss on logits, taken and differentiated a few tokens at a time, so that a batch's logits never exist at once."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

MOST_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 27}

type Terms = Callable[[Tensor, slice], Tensor]
"""From [tokens, vocabulary] logits, and which of the scored tokens they belong to, to a vector of sums."""


class Headed(Protocol):
    @property
    def head(self) -> Callable[[Tensor], Tensor]: ...

    @property
    def head_weights(self) -> Sequence[Tensor]:
        """Every trainable weight that `head` may use."""


def chunks(features: Tensor, vocabulary: int) -> list[slice]:
    """Even runs of the rows, whose logits are not too many. There is at least one."""
    rows = max(1, len(features))
    count = max(1, -(-rows * vocabulary // MOST_LOGITS.get(features.device.type, MOST_LOGITS["cpu"])))
    size = -(-rows // count)
    return [slice(first, first + size) for first in range(0, rows, size)]


def sum_over_head(owner: Headed, features: Tensor, vocabulary: int, terms: Terms) -> tuple[Tensor, Tensor]:
    """The differentiable total of `terms` over the rows of `features`, and the vector that it sums."""
    slices = chunks(features, vocabulary)

    def of_chunk(rows: Tensor, which: slice) -> Tensor:
        return terms(owner.head(rows), which)

    if len(slices) == 1 or not torch.is_grad_enabled():
        sums = torch.stack([of_chunk(features[which], which) for which in slices]).sum(0)
        return sums.sum(), sums.detach()
    total, sums = _Chunked.apply(of_chunk, slices, features, *owner.head_weights)
    return total, sums


class _Chunked(torch.autograd.Function):
    """The total is a scalar, so its gradients can be taken at once and scaled later. Nothing is computed twice."""

    @staticmethod
    def forward(
        ctx: Any, of_chunk: Terms, slices: list[slice], features: Tensor, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        of_features, sums = torch.empty_like(features), []
        of_weights: list[Tensor | None] = [None] * len(weights)
        for which in slices:
            with torch.enable_grad():
                rows = features[which].detach().requires_grad_()
                total = (terms := of_chunk(rows, which)).sum()
            with torch.autocast(features.device.type, enabled=False):
                of_features[which], *found = torch.autograd.grad(total, [rows, *weights], allow_unused=True)
            of_weights = [new if old is None else old.add_(new) for old, new in zip(of_weights, found, strict=True)]
            sums.append(terms.detach())
        ctx.gradients = [of_features, *of_weights]
        ctx.mark_non_differentiable(vector := torch.stack(sums).sum(0))
        return vector.sum(), vector

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return None, None, *(None if part is None else part.mul_(gradient) for part in gradients)
