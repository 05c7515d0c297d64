"""ln L for many variants of one model.

A scan asks for tables of models with few parameters. Only some of those are solved for, and the
others follow by interpolation. The determinant's costly part, which counting misses, is small, and
so needs fewer anchors than the rest. No value depends on what was asked before.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from cmbstat.arrays import Array
from cmbstat.blocks import spans
from cmbstat.engines.estimates import Estimate
from cmbstat.engines.interface import Data
from cmbstat.engines.sphere import determinants
from cmbstat.engines.sphere.anchors import from_anchors
from cmbstat.engines.sphere.counting import Counting
from cmbstat.engines.sphere.system import System
from cmbstat.engines.stages import Stages
from cmbstat.fingerprint import fingerprint
from cmbstat.model import Model
from cmbstat.numerics.harmonics import matrices_to, multiplicity

MOST_MODELS = 400  # that are interpolated together
# Of `atol`. A caller that fits a series to the values takes any roughness for missing terms.
SMOOTHNESS = 0.2


def coordinates(systems: Iterable[System]) -> Array:
    """Each system as a point: ln Cℓ for a full sky, against their mean, in Fisher's metric."""
    parts = [(one.sigma, np.diag(1 / one.depth)) for one in systems]
    lmax = max(len(sigma) for sigma, _ in parts) - 1
    totals = np.array([matrices_to(sigma, lmax) + noise for sigma, noise in parts])

    def on_eigenvalues(function: np.ufunc, matrices: Array) -> Array:
        values, axes = np.linalg.eigh(matrices)
        values = function(np.maximum(values, 1e-15 * values[..., -1:]))
        return (axes * values[..., None, :]) @ axes.swapaxes(-1, -2)

    mean = totals.mean(axis=0)
    units = np.sqrt(np.einsum("lii,ljj->lij", mean, mean))
    whiten = np.linalg.inv(on_eigenvalues(np.sqrt, mean / units))
    logarithms = on_eigenvalues(np.log, whiten @ (totals / units) @ whiten)
    return (logarithms * np.sqrt(multiplicity(lmax))[:, None, None]).reshape(len(parts), -1)


class Likelihood:
    """Values are good to `atol`, apart from the error of the probes, which all models share."""

    def __init__(self, base: System, atol: float) -> None:
        self.base, self.atol, self._known = base, atol, Stages()
        self._probes = determinants.scan_probes(base)

    def _system(self, model: Model) -> System:
        return System.of(self.base.survey, model, self.base.members)

    def _missed(self, model: Model) -> Array:
        """What counting misses of ln|C|, and the error that this gives ln L."""
        system = self._system(model)
        make = partial(determinants.smooth_edges, system, self.base, self._probes, self.atol / 4)
        found = self._known.get(fingerprint(system.sigma, system.scales), make)
        return np.array([found.value, determinants.peak_error(system, found)])

    def _rest(self, data: Data, model: Model) -> Array:
        """The rest of −2 ln L, for each realisation."""
        system = self._system(model)
        chi2 = system.chi_square(system.centred(model, data), self.atol / 20).value
        constant = sum(view.dof for view in system.views) * np.log(2 * np.pi)
        return chi2 + Counting(system).log_determinant + system.noise_determinant + constant

    def _table(self, models: Sequence[Model], data: Data) -> tuple[Array, Array]:
        points, tolerance = coordinates(map(self._system, models)), SMOOTHNESS * self.atol
        missed, errors = from_anchors(lambda k: self._missed(models[k]), points, tolerance).T
        if all(model.mean is models[0].mean for model in models):
            rest = from_anchors(lambda k: self._rest(data, models[k]), points, tolerance)
        else:
            rest = np.array([self._rest(data, model) for model in models])
        return -(rest + missed[:, None]) / 2, np.hypot(errors, self.atol)

    def __call__(self, models: Sequence[Model], data: Data) -> Estimate:
        tables = [self._table(models[some], data) for some in spans(len(models), MOST_MODELS)]
        values, errors = map(np.concatenate, zip(*tables, strict=True))
        shape = len(models), *data[0].shape[:-1]
        return Estimate(values.reshape(shape), errors.repeat(values.shape[1]).reshape(shape))
