"""Each dataset's own χ² against the theory plus its noise."""

import numpy as np

import cmbstat
from cmbstat import Comparison, Result
from cmbstat_plugins.comparison.laws import Law

UNUSUAL = 0.005  # in either tail


def own_fit(pair: Comparison) -> Result:
    """How well each dataset fits the theory and its own noise, apart from the other.

    `p_value` is P(χ² ≥ observed). Near 0 the data vary more than the model allows, and near 1
    less: the theory, the beam, the unit or the noise level is off.
    """
    pair.require_all_scales("own-fit")
    found = pair.engine.quadratic(("a", "b"), pair.data)
    chi2 = np.array([one.value for one in found])
    error = np.array([one.error + 0 * one.value for one in found])
    dof = np.array([pair.engine.dof("a"), pair.engine.dof("b")])
    tails = np.array([Law.chi2(count).log_tails(x) for count, x in zip(dof, found, strict=True)])
    (lower, upper), (_, upper_error) = np.moveaxis(tails, 0, 2)
    dims = ("dataset", "realisation")[: chi2.ndim]
    numbers = {"chi2": chi2, **cmbstat.p_values(upper)}
    if error.any():
        numbers |= {"chi2_error": error, "log10_p_value_error": upper_error / np.log(10)}
    sentences = map(_sentence, pair.datasets, chi2, dof, lower, upper)
    return Result(
        {key: (dims, value) for key, value in numbers.items()} | {"dof": ("dataset", dof)},
        coords={"dataset": ["a", "b"], "name": ("dataset", [one.label for one in pair.datasets])},
        summary="\n".join(sentences),
    )


def _sentence(dataset: cmbstat.Dataset, chi2: float, dof: int, lower: float, upper: float) -> str:
    start = f"{dataset.label}: χ² = {np.mean(chi2):.1f} for {dof} degrees of freedom"
    if np.ndim(chi2):
        return f"{start}, on average."
    if min(lower, upper) > np.log(UNUSUAL):
        return f"{start} (p = {cmbstat.format_p(upper / np.log(10))}), a good fit."
    way, tail = ("more", upper) if upper < lower else ("less", lower)
    return (
        f"{start}. It varies {way} than this theory and its stated noise allow (probability "
        f"{cmbstat.format_p(tail / np.log(10))})."
    )
