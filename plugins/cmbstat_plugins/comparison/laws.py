"""A quadratic statistic's laws under H0 and H∞, and how well it tells the two apart.

Knox et al. 1998, Phys. Rev. D 58, 083004, equations 5.2, 5.3 and 5.14. The paper's power (5.15)
takes the laws as Gaussian; here they are exact.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special

import cmbstat
from cmbstat import Array, Estimate, Nodes
from cmbstat.numerics.tails import ChiSquareSum

NO_OVERLAP = 1e-9  # a smaller standard deviation of β is lost in its rounding error
REMARKABLE = 1e-3  # in the tail that no disagreement gives
NULL = 1e-13  # of the largest weight


def as_weights(nodes: Nodes) -> ChiSquareSum:
    """A null mode's rounding error, of either sign, must not give the law a second tail."""
    sizes = np.abs(nodes.values)
    return ChiSquareSum(nodes.values * (sizes > NULL * sizes.max(initial=0)), nodes.weights)


def centred(nodes: Nodes) -> ChiSquareSum:
    """Σ λ (χ²₁ − 1)."""
    return ChiSquareSum(nodes.values, nodes.weights, centred=True)


def log_tails(law: ChiSquareSum, x: Any, lost: float = NO_OVERLAP) -> Array:
    """The lower and the upper. A law no wider than `lost` cannot surprise either way."""
    return np.array(law.log_tails(x)) if law.std > lost else np.zeros((2, *np.shape(x)))


@dataclass(frozen=True, eq=False)
class Law:
    """A weighted sum of χ² variables, as a function of a spectrum that may be stochastic."""

    nodes: Nodes
    build: Callable[[Nodes], ChiSquareSum] = as_weights

    @classmethod
    def chi2(cls, dof: int) -> "Law":
        return cls(Nodes(np.ones(1), np.zeros(1), np.array([float(dof)])))

    @cached_property
    def _built(self) -> Callable[[Nodes], ChiSquareSum]:
        return cache(self.build)

    def estimate(self, compute: Callable[[ChiSquareSum], Any]) -> Estimate:
        return self.nodes.estimate(lambda nodes: compute(self._built(nodes)))

    @cached_property
    def moments(self) -> Estimate:
        return self.estimate(lambda law: np.array([law.mean, law.std]))

    def log_tails(self, x: Estimate, lost: float = NO_OVERLAP) -> Estimate:
        """Both, with the error that the spectrum's and that of `x` give them."""
        value, error = self.estimate(lambda law: log_tails(law, x.value, lost))
        if np.any(x.error):
            ends = np.array([x.value - x.error, x.value + x.error])
            below, above = log_tails(self._built(self.nodes), ends, lost).swapaxes(0, 1)
            with np.errstate(invalid="ignore"):  # past the end of a law, a tail's logarithm is −∞
                error = np.hypot(error, (above - below) / 2)
        return Estimate(value, error)


def _quantile(law: ChiSquareSum, size: float, upper: bool) -> float:
    if len(law.weights) == 1 and law.weights[0] > 0 and upper:
        return float(law.weights[0] * special.chdtri(np.sum(law.dof), size))
    sign = -1 if upper else 1
    return sign * ChiSquareSum(sign * law.weights, law.dof).quantile(size)


@dataclass(frozen=True, eq=False)
class Statistic:
    """`shift` plus a variable with these laws. H0 is rejected in the `upper` tail, or the lower.

    `observe` gives the variable from the data, which a forecast never asks for.
    """

    h0: Law
    hinf: Law
    observe: Callable[[], Estimate]
    dof: int = 0
    upper: bool = True
    shift: Estimate = field(default=Estimate(0.0))
    lost: float = NO_OVERLAP  # a standard deviation this small is rounding, and tests nothing

    def moments(self) -> dict[str, Any]:
        """The mean and standard deviation under each hypothesis, with their errors."""
        found = {}
        for name, law in (("h0", self.h0), ("hinf", self.hinf)):
            (mean, std), (mean_error, std_error) = law.moments
            found[f"mean_{name}"] = self.shift.value + mean, np.hypot(self.shift.error, mean_error)
            found[f"std_{name}"] = std, std_error
        return _with_errors(found)

    def expected(self, size: float) -> dict[str, Any]:
        """The moments, the separation and the power."""
        (mean0, std0), (_, std0_error) = self.h0.moments
        (mean, _), (mean_error, _) = self.hinf.moments
        separation, power = Estimate(0.0), Estimate(size)
        if std0 > self.lost:
            apart = abs(mean - mean0) / std0
            separation = Estimate(apart, np.hypot(mean_error, apart * std0_error) / std0)
            power = self._power(size)
        return self.moments() | _with_errors({"separation": separation, "power": power})

    def _power(self, size: float) -> Estimate:
        cut, slack = self.h0.estimate(lambda law: _quantile(law, size, self.upper))
        cuts = [cut, cut + slack] if slack else [cut]
        power, error = self.hinf.estimate(lambda law: np.exp(law.log_tails(cuts)[self.upper]))
        return Estimate(power[0], np.hypot(error[0], power[-1] - power[0]))

    def observed(self, name: str) -> dict[str, Any]:
        """The statistic under this name, and its p-value under H0."""
        value, error = found = self.observe()
        log_p, log_p_error = (one[int(self.upper)] for one in self.h0.log_tails(found, self.lost))
        return {
            name: self.shift.value + value,
            **cmbstat.p_values(log_p),
            f"{name}_error": np.hypot(self.shift.error, error) + np.zeros(np.shape(value)),
            "log10_p_value_error": log_p_error / np.log(10),
        }


def centred_test(statistic: Estimate, law: Law) -> dict[str, Any]:
    """Both tails of a quadratic form less its mean."""
    (lower, upper), errors = law.log_tails(statistic)
    (_, std), (_, std_error) = law.moments
    return {
        **cmbstat.p_values(lower),
        "statistic": statistic.value,
        "std_h0": std,
        **cmbstat.p_values(upper, "pte_h0"),
        "statistic_error": statistic.error,
        "std_h0_error": std_error,
        "log10_p_value_error": errors[0] / np.log(10),
        "log10_pte_h0_error": errors[1] / np.log(10),
    }


def _with_errors(found: dict[str, Any]) -> dict[str, float]:
    values = {name: float(value) for name, (value, _) in found.items()}
    return values | {f"{name}_error": float(error) for name, (_, error) in found.items()}


def check_size(size: float) -> None:
    if not 0 < size < 1:
        raise cmbstat.InputError(f"`size` must lie between 0 and 1; it cannot be {size}.")


def stacked(rows: list[dict[str, Any]], dim: str) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Rows of numbers as a Result's variables along `dim`, and `realisation` if they have it."""
    names = sorted(rows[0], key=lambda name: name.endswith("_error"))
    arrays = {name: np.array([row[name] for row in rows]) for name in names}
    return {name: ((dim, "realisation")[: array.ndim], array) for name, array in arrays.items()}
