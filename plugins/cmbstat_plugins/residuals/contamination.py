"""What is not common sky (Knox et al. 1998, Phys. Rev. D 58, 083004, equation 4.3, Fig. 8)."""

import numpy as np

from cmbstat import Array, Comparison, Result
from cmbstat_plugins.residuals.models.generic import generic
from cmbstat_plugins.residuals.scanning.fit import Scan, preset_tolerance
from cmbstat_plugins.residuals.scanning.summary import numbers
from cmbstat_plugins.residuals.scanning.surface import Surface
from cmbstat_plugins.residuals.scanning.wording import attributes, caveats, evidence, quoted


def contamination(
    pair: Comparison,
    *,
    amplitudes: Array | None = None,
    fractions: Array | None = None,
    atol: float | None = None,
) -> Result:
    """How much of what two datasets show is not their common sky.

    At rms amplitude a and contaminated fraction f, each dataset's own signal covariance is a²S
    and the cross block a²(1 − f²)S. `upper_limit` is the 95% limit on f, where f may be zero.

    Parameters
    ----------
    amplitudes, fractions
        Where to tabulate ln L. By default, about its peak. No other number depends on them.
    atol
        The error allowed in ln L: by default 1e-6, or 0.01 above 10,000 samples.
    """
    grid = {"amplitude": amplitudes, "fraction": fractions}
    done = Scan.of(Surface(pair, generic(pair)), grid, preset_tolerance(pair, atol))
    found, coords = numbers(done)
    names = f"{pair.a.label} and {pair.b.label}"
    if np.isfinite(found["upper_limit"]):
        finding = (
            f"{names} need no contamination ({evidence(found)}). At most "
            f"{found['upper_limit']:.3g} of their rms signal is not common sky (95% limit); the "
            f"best fraction is {quoted(found, 'fraction')}."
        )
    else:
        finding = (
            f"A fraction {quoted(found, 'fraction')} of the rms signal of {names} is not common "
            f"sky ({evidence(found)})."
        )
    summary = (
        f"{finding} Sky and contaminant together have {quoted(found, 'amplitude')} times the "
        f"theory's amplitude.{caveats(done)}"
    )
    return Result(found, coords=coords, summary=summary, attrs=attributes(done))
