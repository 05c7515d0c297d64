"""Traces from random signs on the harmonic coefficients (Hutchinson 1989).

Such a probe errs only through an operator's off-diagonal entries. Most of those are the
mask's, and the mask alone has a known trace, so it is subtracted as a control variate.
"""

from collections.abc import Sequence

import numpy as np

from cmbstat.arrays import Array
from cmbstat.engines.estimates import Estimate
from cmbstat.engines.sphere.system import System
from cmbstat.numerics.harmonics import by_multipole, mixed, multiplicity, resized, spread


def signs(seeds: Sequence[int], rows: int, lmax: int) -> Array:
    """A lower `lmax` gives a prefix, so nearby models meet the same probes."""
    size = (lmax + 1) ** 2
    generators = ([np.random.default_rng([13, seed, row]) for row in range(rows)] for seed in seeds)
    return np.array([[np.copysign(1, g.random(size) - 0.5) for g in each] for each in generators])


class Probing:
    """Q = YᵀC⁻¹Y less its control U·mask·Uᵀ, where UUᵀ is Q for a full sky."""

    def __init__(self, system: System) -> None:
        self.system, size = system, len(system.depth)
        inverse_root = np.eye(size) + system.function((1 + system.ratio) ** -0.5 - 1)
        self.root = np.sqrt(system.depth)[:, None] * inverse_root
        seen = self.root * system.seen[:, :, None]
        self._seen = spread(seen)
        kept = np.concatenate([np.mean(view.coverage > 0, axis=1) for view in system.views])
        # The control's sum over m, for each ℓ.
        self.known = (seen * kept) @ seen.swapaxes(1, 2) * multiplicity(system.lmax)[:, None, None]

    def control(self, y: Array) -> Array:
        system, white, parts = self.system, mixed(self._seen.swapaxes(0, 1), y), []
        for view, span, limit in zip(system.views, system.spans, system.limits, strict=True):
            maps = view.maps(resized(white[:, span], limit)) * (view.coverage > 0).ravel()
            area = 4 * np.pi / view.transform.size
            parts.append(resized(view.from_maps(maps, limit), system.lmax) * area)
        return mixed(self._seen, np.concatenate(parts, axis=1))


def mean_and_variance(terms: Array) -> tuple[Array, Array]:
    """Each probe's sum, and its variance: terms are correlated only in pairs."""
    counts = multiplicity(int(np.sqrt(terms.shape[-1])) - 1)
    sums = by_multipole(terms)
    scatter = (by_multipole(terms**2) - sums**2 / counts) * counts / np.maximum(counts - 1, 1)
    return sums.sum(axis=1), 2 * np.maximum(scatter.sum(axis=1), 0)


def traces(system: System, directions: Array, atol: float, most: int) -> Estimate:
    """tr(C⁻¹P) for each P along (direction, ℓ, channel, channel), with probes added until the
    errors are below `atol` or there are `most`."""
    probing, found = Probing(system), np.zeros((0, len(directions), 2))
    left = spread(np.linalg.inv(probing.root).swapaxes(1, 2))
    count = system.survey.probes(1, 1)
    while len(found) < count:
        seeds = range(len(found), min(count, len(found) + system.batch))
        z = signs(seeds, len(system.depth), system.lmax)
        y = mixed(left, z)
        filtered = system.inverse_filter(system.precision(y), 1e-4 * system.lmax)[0]
        rest = filtered - probing.control(y)
        terms = (np.sum(rest * mixed(spread(one @ probing.root), z), axis=1) for one in directions)
        found = np.concatenate(
            [found, np.transpose(list(map(mean_and_variance, terms)), (2, 0, 1))]
        )
        count = system.survey.probes(found[..., 1].mean(axis=0).max() / atol**2, most)
    values, variances = found.mean(axis=0).T
    known = np.einsum("lij,dlji->d", probing.known, directions)
    return Estimate(values + known, np.sqrt(variances / len(found)))
