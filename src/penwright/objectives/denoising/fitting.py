"""The parts of a D3PM kernel that depend on the corpus: its order, its graph or clusters, and its schedule."""

import math

import numpy as np
import torch
from torch import Tensor

from penwright.diffusion.kernels import Clusters, Graph, Kernel, Ordered, Walk
from penwright.metrics.clustering import lloyd
from penwright.objectives.denoising.census import Census

_TIMES = np.geomspace(1e-4, 1e5, 256)
_ROWS = 64
_MOST_ENTRIES = 1 << 26
"""Of all the rows that are taken to find a schedule. Past that, the times are thinned out."""


def fit_kernel(kernel: Kernel, census: Census, *, by_frequency: bool) -> None:
    if isinstance(kernel, Ordered):
        pieces, frequencies = census.vocabulary.spell(range(kernel.size)), census.frequencies().tolist()
        keys = [-share for share in frequencies] if by_frequency else [piece.strip().casefold() for piece in pieces]
        kernel.order.copy_(torch.from_numpy(np.argsort(np.array(keys, object), kind="stable")))
    elif isinstance(kernel, Graph):
        nearness = (census.embeddings @ census.embeddings.T).fill_diagonal_(-math.inf)
        kernel.neighbours.copy_(nearness.argsort(dim=1, descending=True, stable=True)[:, : kernel.neighbours.shape[1]])
    elif isinstance(kernel, Clusters):
        points, common = census.embeddings.numpy(), census.frequencies().argsort(descending=True, stable=True)
        _, clusters = lloyd(points, points[common[: math.isqrt(kernel.size)].numpy()], iterations=10)
        kernel.clusters.copy_(torch.from_numpy(clusters))
    if isinstance(kernel, Graph | Clusters):
        kernel.clock.copy_(information_clock(kernel, census.frequencies()))


def information_clock(kernel: Walk, frequencies: Tensor) -> Tensor:
    """The times at which I(x_t; x_0) = (1 - t/T) H(x_0) (Austin et al. 2021, appendix A.7)."""
    if kernel.size <= _ROWS:
        tokens, weights = torch.arange(kernel.size), frequencies
    else:
        # Tokens at even quantiles, from the commonest to the rarest, stand for the rest.
        shares, order = frequencies.sort(descending=True, stable=True)
        tokens = order[torch.searchsorted(shares.cumsum(0), (torch.arange(_ROWS) + 0.5) / _ROWS)]
        weights = torch.full((_ROWS,), 1 / _ROWS, dtype=torch.float64)
    rows = torch.cat([frequencies[None], kernel.one_hot(tokens)])
    times, information = _TIMES[:: -(-len(_TIMES) * rows.numel() // _MOST_ENTRIES)], []
    for time in times:
        marginal, given = kernel.after(rows, torch.tensor([[time]])).split([1, len(tokens)])
        information.append(float(weights @ (given * (given / marginal).log()).sum(1)))
    left = np.minimum.accumulate(information) / float(weights @ -frequencies[tokens].log())
    wanted = 1 - np.arange(kernel.timesteps) / kernel.timesteps
    clock = np.interp(-np.log(wanted), -np.log(np.maximum([1, *left], 1e-12)), [0, *times])
    # The last step leaves nothing, even of a rare token in a corner of the graph.
    return torch.from_numpy(np.append(clock, 2 * _TIMES[-1]))
