"""The stretch over which a running sum falls furthest, and its p-value after the search."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cmbstat
from cmbstat import Array, Indices
from cmbstat_plugins.comparison.laws import NO_OVERLAP

BREAKS = 0.05
STEPS = 48  # stretches begin and end at this many equal steps of the variance
FRINGE = 1e-3  # of the variance, at either end: samples that barely meet the other dataset
FEWEST, MOST, BATCH = 19, 100_000, 256
STREAM = 2**20  # far from those of `simulate`, whose data may be what is tested


def check_simulations(count: int) -> None:
    if count and not FEWEST <= count <= MOST:
        raise cmbstat.InputError(
            f"`simulations` must be 0, or from {FEWEST} to {MOST:,}; it cannot be {count}."
        )


def exceedance(simulated: Array, observed: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
    """The Monte Carlo P(statistic ≥ observed), its error, and whether no draw reached it."""
    count = len(simulated) - np.searchsorted(np.sort(simulated), observed)
    p = (count + 1) / (len(simulated) + 1)
    return p, np.sqrt(p * (1 - p) / len(simulated)), count == 0


def worst(
    excess: Array,
    variance: Array,
    simulate: Callable[[Sequence[int], Indices], Array],
    seeds: Sequence[int],
) -> dict[str, NDArray[Any]]:
    """`excess` lies along (prefix, realisation), with mean 0 and this variance under H0.

    Its steps are correlated, so the variance of a stretch comes from the simulations too.
    """
    from scipy.spatial.distance import pdist, squareform

    if not seeds or variance[-1] <= NO_OVERLAP:
        return {}
    levels = variance[-1] * np.linspace(FRINGE, 1 - FRINGE, STEPS + 1)
    ends = np.searchsorted(np.maximum.accumulate(variance), levels)
    ends = np.unique(np.append(ends, ends[0] - 1))  # −1 is the empty prefix
    first, last = np.triu_indices(len(ends), 1)
    count, filled = len(seeds), ends >= 0
    drawn = np.zeros((len(ends), count))
    for k in range(0, count, BATCH):
        drawn[filled, k : k + BATCH] = simulate(seeds[k : k + BATCH], ends[filled])
    lengths = pdist(drawn)
    spread = squareform(lengths)[:, :, None]
    share = np.max(
        [((drawn[k] - drawn[k + 1 :]) / spread[k, k + 1 :]).max(0) for k in range(len(ends) - 1)], 0
    )
    # Like the data, each simulation is measured against a spread that it has no part in.
    chance = share * np.sqrt((count - 1) / (1 - share**2))
    observed = excess[ends] * filled[:, None]
    sigmas = (observed[first] - observed[last]) * np.sqrt(count) / lengths[:, None]
    p, error, beyond = exceedance(chance, sigmas.max(axis=0))
    return {
        "stretch_start": ends[first[sigmas.argmax(axis=0)]] + 1,
        "stretch_stop": ends[last[sigmas.argmax(axis=0)]] + 1,
        "stretch_sigma": sigmas.max(axis=0),
        **cmbstat.p_values(np.log(p)),
        "p_value_error": error,
        "p_value_is_bound": beyond,
    }
