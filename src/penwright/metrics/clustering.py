"""k-means."""

import numpy as np
from numpy.typing import NDArray


def lloyd(points: NDArray[np.float32], centres: NDArray[np.float32], iterations: int) -> tuple[float, NDArray[np.intp]]:
    """A fit that rises as the sum of squared distances falls, and each point's cluster. It moves `centres`."""
    labels = np.full(len(points), -1)
    for _ in range(iterations):
        nearness = points @ centres.T
        nearness -= np.square(centres).sum(1) / 2
        previous, labels = labels, nearness.argmax(1)
        if np.array_equal(labels, previous):
            break
        for cluster in np.union1d(labels[labels != previous], previous[labels != previous]):
            if len(members := points[labels == cluster]):
                centres[cluster] = members.mean(0)
    return float(nearness.max(1).sum(dtype=np.float64)), labels
