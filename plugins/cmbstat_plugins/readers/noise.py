"""The ways in which files state independent noise, and their conversion to a σ."""

import re
from collections.abc import Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

import cmbstat
from cmbstat import InputError
from cmbstat_plugins.readers.file_map import UNSEEN

# Each option, and the names that its column or array goes by.
LEVELS = {
    "sigma": ("sigma", "σ", "error", "err", "rms", "std", "noise"),
    "variance": ("variance", "var"),
    "inverse_variance": ("inverse_variance", "inversevariance", "ivar", "invvar"),
    "hits": ("hits", "nobs", "n_obs", "nhits"),
}
NOISES = (*LEVELS, "covariance")


def stated_level(options: Mapping[str, Any]) -> str | None:
    """Which of `LEVELS` the options give, if any."""
    stated = [key for key in NOISES if options.get(key) is not None]
    if len(stated) > 1:
        raise InputError(f"Give `{stated[0]}` or `{stated[1]}`, not both.")
    if ("hits" in stated) != (options.get("sigma_per_hit") is not None):
        raise InputError(
            "`hits` and `sigma_per_hit` go together: σ is `sigma_per_hit`/√hits, in the map's unit."
        )
    return stated[0] if stated and stated[0] in LEVELS else None


def as_sigma(
    level: str,
    numbers: Any,
    per_hit: float | None,
    their_unit: str | None,
    unit: str | None,
    frequency: float | None,
) -> Any:
    """Standard deviations in `unit`, which are NaN where nothing was observed."""
    if level == "sigma" and their_unit is None and hasattr(numbers, "dims"):
        return numbers  # with its labels
    try:
        numbers = np.array(numbers, float)
    except (TypeError, ValueError):
        raise InputError(f"`{level}` must be real numbers.") from None
    weight = level in ("hits", "inverse_variance")
    if numbers.ndim:
        numbers[(numbers < UNSEEN / 2) | (numbers == (0 if weight else np.inf))] = np.nan
    if (numbers < 0).any() or (weight and (numbers == 0).any()):
        raise InputError(f"`{level}` must be positive, but goes down to {np.nanmin(numbers):g}.")
    power = {"sigma": 1, "variance": 0.5}.get(level, -0.5)
    sigma = numbers**power * (1 if per_hit is None else per_hit)
    if level == "hits" or their_unit is None or unit is None or their_unit == unit:
        return sigma
    return (
        sigma * _microkelvin(level, their_unit, frequency) / _microkelvin("sigma", unit, frequency)
    )


def variance_gain(their_unit: str | None, unit: str | None, frequency: float | None) -> float:
    """What takes variances in `their_unit` to the square of `unit`, a temperature or a power."""
    if their_unit is None or unit is None or their_unit == unit:
        return 1.0
    text = normalize("NFKC", their_unit)
    if "2" not in text and "4" not in text:
        raise InputError(f"A covariance or Cℓ cannot be in {their_unit}, for values in {unit}.")
    root = text.replace("4", "2") if "4" in text else "".join(text.rsplit("2", 1))
    if cmbstat.unit_meaning(root) == cmbstat.unit_meaning(unit):
        return 1.0
    return cmbstat.conversion(root, unit, frequency) ** 2


def _microkelvin(level: str, unit: str, frequency: float | None) -> float:
    """µK in the unit of the σ that follows from a level in `unit`."""
    text = unit.replace("⁻", "-").replace("²", "2").replace("−", "-")
    inverse = "-2" in text or text.lstrip().startswith(("1/", "/"))
    if level != "sigma" and ("2" not in text or inverse != (level == "inverse_variance")):
        raise InputError(f"`{level}` cannot be in {unit}. Is the file another measure of noise?")
    if level == "sigma" and "2" in text:
        raise InputError(f"`sigma` cannot be in {unit}. Give `{'inverse_' * inverse}variance`.")
    return cmbstat.microkelvin_per(re.sub(r"^\s*1?/|-?2", "", text), frequency)
