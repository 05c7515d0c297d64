"""A measured spectrum, or any noisy curve, as text columns: WMAP's, Planck's or a user's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import cmbstat
from cmbstat import Array, Dataset, InputError
from cmbstat_plugins.confidence.pilot import pilot_sigma
from cmbstat_plugins.readers import theory
from cmbstat_plugins.readers.fits import is_fits
from cmbstat_plugins.readers.option_files import ELL, Numbers, read_covariance
from cmbstat_plugins.readers.stated import agreed
from cmbstat_plugins.readers.table import Table, peek, read_table

SPECTRA = ("tt", "te", "ee", "bb")
MULTIPOLE = (*ELL, "leff", "elleff")
VALUE = (
    "value",
    "y",
    "power",
    *(q + s for q in ("dl", "cl", "dell", "cell", "") for s in ("", *SPECTRA) if q + s),
)
SIGMA = (
    "sigma",
    "σ",
    "error",
    "err",
    "se",
    "std",
    "dy",
    "yerr",
    "ddl",
    "dcl",
    "sigmadl",
    "sigmacl",
)
BELOW, ABOVE = ("-ddl", "-dcl", "errorlow", "errlow"), ("+ddl", "+dcl", "errorhigh", "errhigh")
PLANCK_BIN = 30


@dataclass(frozen=True)
class Release:
    """What a mission's documentation says of a file, and the file does not."""

    columns: list[str] | None = None
    spectrum: str | None = None
    unit: str | None = None
    attrs: dict[str, str] = field(default_factory=dict)


def _release(table: Table) -> Release:
    rows, names = table.numbers, table.names
    first_year = {"citation": "NASA WMAP; Hinshaw et al. 2003, ApJS 148, 135"}
    if names == ["ell", "cl", "se", "measerr", "cosmic"]:
        caution = "These errors are 7 to 14% too small as independent ones; prefer tt_diag.dat."
        return Release(
            ["ell", "dl", "sigma", "_", "_"], "tt", "uK2", first_year | {"caution": caution}
        )
    # No error bar is exactly 0, as the first year's noise is at the quadrupole.
    if (
        names is None
        and rows.shape[1] == 4
        and rows[0, 0] == 2
        and rows[0, 2] == 0 < rows[0, 3] <= 1
    ):
        return Release(["ell", "dl", "noisepower", "skyfraction"], "tt", "uK2", first_year)
    if "WMAP 9-Year Combined Power Spectrum" in table.preamble and rows.shape[1] == 5:
        citation = {"citation": "NASA WMAP; Bennett et al. 2013, ApJS 208, 20"}
        return Release(["ell", "dl", "sigma", "_", "_"], "tt", "uK2", citation)
    if named := re.match(r"COM_PowerSpect_CMB-(TT|TE|EE|BB)-", table.path.name):
        citation = {"citation": "ESA Planck; Planck Collaboration 2020, A&A 641, A5"}
        binning = {"bin_average": "weighted Cl"} if "-binned" in table.path.name else {}
        return Release(None, named[1].lower(), "uK2", citation | binning)
    bare = names is None and rows.shape[1] in (2, 3)
    return Release(["ell", "value", "sigma"][: rows.shape[1]] if bare else None)


def accepts(path: Path) -> bool:
    """A table with an axis, values and errors, or one with no header to tell by."""
    if is_fits(path) or path.suffix.lower() == ".toml" or (table := peek(path)) is None:
        return False
    names = set(_release(table).columns or table.names or ())
    if not names:
        return table.numbers.shape[1] == 4 and "Theoretical" not in table.preamble
    if names & {"z", "pixel"} or not names & {*MULTIPOLE, "x"}:
        return False
    return bool(names & {*SIGMA, *BELOW, "noisepower", "value"}) or not theory.accepts(path)


def accepts_without_errors(path: Path) -> bool:
    """ℓ and one named column: a theory, unless a dataset is asked for."""
    table = None if is_fits(path) or not theory.accepts(path) else peek(path)
    return table is not None and len(table.names or ()) == 2


def read(
    path: Path,
    *,
    columns: Sequence[str] | None = None,
    quantity: Literal["Cl", "Dl"] | None = None,
    spectrum: Literal["tt", "te", "ee", "bb"] | None = None,
    unit: str | None = None,
    sigma: float | None = None,
    covariance: Numbers | None = None,
    simulations: int | None = None,
    ell_min: float = -np.inf,
    ell_max: float = np.inf,
    name: str | None = None,
) -> Dataset:
    """Columns `ell` (or `x`), `value` (or `Dl`) and `sigma`; three with no header are those.

    In place of `sigma`: `error_low` and `error_high`, which are averaged; or `noise_power` with
    `dof` or `sky_fraction`, from which the errors follow. `ell_min` and `ell_max` give bins.

    Parameters
    ----------
    quantity, spectrum, unit
        What the values are, which matters only in meeting a theory. A column called Cl is not
        believed, since it often holds Dℓ.
    sigma, covariance
        The errors, if no column has them.
    simulations
        The number that the covariance was estimated from, if it was.
    ell_min, ell_max
        Keep only this range.
    """
    table = read_table(path, columns)
    release = Release() if columns else _release(table)
    table = replace(table, names=release.columns or table.names)
    axis = "ell" if table.name_of(*MULTIPOLE) or not table.name_of("x") else "x"
    x, values = table.column(*(MULTIPOLE if axis == "ell" else ("x",))), table.column(*VALUE)
    _require_usable(axis, x, {"value": values})
    called = str(table.name_of(*VALUE))
    in_file = table.unit_of(*VALUE) or release.unit
    unit = agreed("unit", unit, in_file, path, cmbstat.squared_microkelvin_per)
    said = {
        "quantity": agreed("quantity", quantity, "Dl" if called[0] == "d" else None, path, str),
        "spectrum": agreed(
            "spectrum",
            spectrum,
            called[-2:] if called[-2:] in SPECTRA else release.spectrum,
            path,
            str,
        ),
    }
    coords = {axis: x} | _bins(table, x, release)
    errors: Any = sigma
    if sigma is None and covariance is None:
        _require_one_unit(table, unit)
        errors = _errors(table, axis, x, values, coords)
    matrix = read_covariance(covariance, simulations, unit)
    attrs = release.attrs | {key: value for key, value in said.items() if value}
    dataset = Dataset.from_arrays(
        values,
        sigma=errors,
        covariance=matrix,
        coords=coords,
        unit=unit,
        name=name or path.name,
        attrs=attrs,
    )
    kept = (ell_min <= x) & (x <= ell_max)
    return dataset if kept.all() else dataset.select(kept)


def _require_usable(axis: str, x: Array, columns: dict[str, Array], positive: bool = False) -> None:
    for name, column in ({axis: x} | columns).items():
        if (bad := ~np.isfinite(column)).any():
            raise InputError(f"The {name} is missing in row {bad.argmax() + 1}. Remove that row.")
        if positive and name != axis and (bad := column <= 0).any():
            raise InputError(
                f"The {name} is {column[bad][0]:g} at {axis} = {x[bad][0]:g}, and must be "
                "positive. Correct it, or remove that row."
            )
    rising = np.sort(x)
    if (same := rising[1:] == rising[:-1]).any():
        raise InputError(
            f"{axis} = {rising[1:][same][0]:g} is repeated. Keep one spectrum to a file, with one "
            f"row for each {axis}."
        )


def _require_one_unit(table: Table, unit: str | None) -> None:
    for aliases in (SIGMA, BELOW, ABOVE, ("noisepower",)):
        stated = table.unit_of(*aliases)
        if stated and unit and cmbstat.unit_meaning(stated) != cmbstat.unit_meaning(unit):
            raise InputError(f"The errors are in {stated}, and the values in {unit}. Use one unit.")


def _errors(table: Table, axis: str, x: Array, values: Array, coords: dict[str, Array]) -> Array:
    """From the table's columns. What the errors follow from, if they do, joins `coords`."""
    if (power := table.find("noisepower")) is not None:
        fraction = table.find("skyfraction")
        dof = table.column("dof") if fraction is None else (2 * x + 1) * fraction**2
        coords |= {"noise_power": power, "dof": dof}
        order, found = np.argsort(x), np.empty(len(x))
        found[order] = pilot_sigma(x[order], values[order], power[order], dof[order])
        return found
    if not table.name_of(*SIGMA) and not table.name_of(*BELOW):
        raise InputError(
            "The file gives no errors. Add a column called sigma, name one so with `columns`, or "
            "give `sigma` or `covariance`. If it holds a theory, open it with kind='theory'."
        )
    sides = (
        {"error": table.column(*SIGMA)}
        if table.find(*BELOW) is None
        else {
            "lower error": table.column(*BELOW),
            "upper error": table.column(*ABOVE),
        }
    )
    _require_usable(axis, x, sides, positive=True)
    return np.mean(list(sides.values()), axis=0)


def _bins(table: Table, x: Array, release: Release) -> dict[str, Array]:
    if (first := table.find("ellmin", "lmin")) is not None:
        last = table.column("ellmax", "lmax")
        if not ((first >= 0) & (first <= x) & (x <= last)).all():
            raise InputError("Each ell must lie from its ell_min to its ell_max. Correct the bins.")
        return {"ell_min": first, "ell_max": last}
    if "bin_average" in release.attrs:
        # Planck's bins are 30 wide from ℓ = 30. A shorter last one is nearly centred on its ℓ.
        first = x // PLANCK_BIN * PLANCK_BIN
        last = first + PLANCK_BIN - 1
        end = x.argmax()
        last[end] = min(last[end], np.round(2 * x[end] - first[end]))
        return {"ell_min": first, "ell_max": last}
    return {}
