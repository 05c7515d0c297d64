"""A costly smooth function at many points, from its values at a few of them.

The anchors are the pivots of a Cholesky factorisation of a polynomial kernel, so each is the point
that those before it fix least well (the P-greedy rule of kernel interpolation). Its value tests
the interpolant before it joins it. A function that is not smooth ends up computed everywhere.
"""

from collections.abc import Callable

import numpy as np

from cmbstat.arrays import Array

DECAY = 0.2  # the kernel expects each degree's terms to be this share of the last one's
FEWEST = 6  # anchors before any is taken as a test: they fix a quadratic in two parameters
PASSES = 2  # anchors in a row that must be foretold to within the tolerance
RESOLVED = 1e-14  # of the kernel: a smaller pivot is rounding


def from_anchors(function: Callable[[int], Array], points: Array, tolerance: float) -> Array:
    """`function(k)` for each row k of `points`. Equal rows must have equal values."""
    centre = int(np.argmin(np.sum((points - points.mean(axis=0)) ** 2, axis=1)))
    moves = points - points[centre]
    products = moves @ moves.T
    products *= DECAY**2 / max(products.max(), 1e-300)
    left = products / (1 - products)
    values = np.array([function(centre)] * len(points))
    waiting, count, passes = left.diagonal() > 0, 1, 0
    while waiting.any() and passes < PASSES:
        k = int(np.argmax(np.where(waiting, left.diagonal(), -np.inf)))
        miss = function(k) - values[k]
        if left[k, k] > RESOLVED * products[k, k]:
            weights = left[k] / left[k, k] * waiting
            left -= np.outer(weights, left[k])
            passes = passes + 1 if count >= FEWEST and np.abs(miss).max() < tolerance else 0
        else:
            weights = 1.0 * (np.arange(len(points)) == k)
        values += np.multiply.outer(weights, miss)
        waiting[k], count = False, count + 1
    return values
