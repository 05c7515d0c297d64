"""Theory spectra: text columns, as CAMB and CLASS write them, or a HEALPix FITS table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import cmbstat
from cmbstat import InputError, Theory
from cmbstat_plugins.readers.fits import fits_table, holds_spectrum, is_fits
from cmbstat_plugins.readers.option_files import ELL, by_multipole
from cmbstat_plugins.readers.stated import agreed
from cmbstat_plugins.readers.table import Table, peek, read_table

FITS_NAMES = {"tt": "TEMPERATURE", "ee": "GRADIENT", "bb": "CURL", "te": "G-T"}
CLASS_HEADER = "dimensionless total"  # followed by "[l(l+1)/2pi] C_l's"


def _aliases(spectrum: str) -> tuple[str, ...]:
    bare = ("cl", "dl") if spectrum == "tt" else ()
    return spectrum, f"cl{spectrum}", f"dl{spectrum}", *bare


def _released_columns(table: Table) -> list[str] | None:
    """The columns of a mission's best-fit model, which its documentation gives as Dℓ in µK²."""
    if "WMAP Theoretical Power Spectrum" in table.preamble and table.numbers.shape[1] == 4:
        return ["ell", "tt", "te", "ee"]
    return table.names if table.path.match("COM_PowerSpect_CMB-*-theory_R3*") else None


def _one_unit(units: list[str | None], path: Path) -> str | None:
    stated = list({cmbstat.unit_meaning(unit): unit for unit in units if unit}.values())
    if len(stated) > 1:
        raise InputError(f"{path} has spectra in {stated[0]} and in {stated[1]}. Use one unit.")
    return stated[0] if stated else None


def accepts(path: Path) -> bool:
    """A table of ℓ and TT, or one with no header to tell by."""
    if is_fits(path):
        return holds_spectrum(path)
    if (table := peek(path)) is None:
        return False
    if table.names is None:
        return True
    known = {*ELL, *_aliases("tt")}
    return bool({"tt", "cltt", "dltt"} & set(table.names)) or set(table.names) <= known


def read(
    path: Path,
    *,
    quantity: Literal["Cl", "Dl"] | None = None,
    unit: str | None = None,
    columns: Sequence[str] | None = None,
    lmax: int | None = None,
    name: str | None = None,
) -> Theory:
    """Columns `ell` and `TT`, and any of `EE`, `BB` and `TE`, in any order.

    Parameters
    ----------
    quantity
        Cl, or Dl for ℓ(ℓ+1)Cℓ/2π. Headers mislabel these too often to be believed.
    unit
        uK2, mK2, K2, or dimensionless, which is what CLASS writes.
    """
    found: dict[str, Any]
    if is_fits(path):
        fits = fits_table(path)
        if "TEMPERATURE" not in fits.columns:
            raise InputError(f"{path} has no TEMPERATURE column.")
        found = {key: fits.values(one) for key, one in FITS_NAMES.items() if one in fits.columns}
        stated, quantity = fits.unit("TEMPERATURE"), quantity or "Cl"
    else:
        table = read_table(path, columns)
        if (released := _released_columns(table)) and not columns:
            table = replace(table, names=released, units={"tt": "uK2"})
            quantity = agreed("quantity", quantity, "Dl", path, str)
        table.column(*_aliases("tt"))
        ell, rows = by_multipole(table.column(*ELL), np.arange(len(table.numbers)), path)
        present = {key: table.find(*_aliases(key)) for key in FITS_NAMES}
        found = {key: one[rows] for key, one in present.items() if one is not None} | {"ell": ell}
        stated = _one_unit([table.unit_of(*_aliases(key)) for key in FITS_NAMES], path)
        if CLASS_HEADER in table.preamble:
            stated, quantity = "dimensionless", agreed("quantity", quantity, "Dl", path, str)
    unit = agreed("unit", unit, stated, path, cmbstat.squared_microkelvin_per)
    if quantity is None or unit is None:
        raise InputError(
            f"{path} does not say what it holds. Give `quantity` (Cl, or Dl for ℓ(ℓ+1)Cℓ/2π) and "
            "`unit` (such as uK2): in a description, or as --with theory.quantity=Dl "
            "--with theory.unit=uK2."
        )
    build = Theory.from_cl if quantity == "Cl" else Theory.from_dl
    theory = build(**found, unit=unit, name=name or path.name)
    return theory if lmax is None else theory.truncated(lmax)
