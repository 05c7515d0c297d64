"""The files that options may name: bare arrays, beams, noise spectra and covariances."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import cmbstat
from cmbstat import Array, InputError
from cmbstat_plugins.readers.array_files import holds_arrays, read_arrays
from cmbstat_plugins.readers.cells import plain
from cmbstat_plugins.readers.fits import fits_table, is_fits
from cmbstat_plugins.readers.fortran import fortran_matrix
from cmbstat_plugins.readers.noise import variance_gain
from cmbstat_plugins.readers.table import Table, read_table

Numbers: TypeAlias = Path | Sequence[float] | np.ndarray
ELL = ("ell", "l", "ℓ", "multipole")
COVARIANCE = ("covariance", "cov")
POWER = ("cl", "nl")
AMPLITUDE = ("bl", "b(l)", "beam")
SQUARED = ("bl2", "bl^2", "bl**2", "bl²", "b2", "b^2", "wl", "w(l)", "window")


def file_and_field(path: Path) -> tuple[Path, str | None]:
    """An option names one field of a file as "masks.fits:GAL070"."""
    name, colon, field = path.name.rpartition(":")
    return (path.with_name(name), field) if colon and name and not path.exists() else (path, None)


def read_numbers(path: Path, *aliases: str) -> tuple[np.ndarray, str | None]:
    """A bare array from a NumPy, netCDF or text file, and its unit if the file states one."""
    path, field = file_and_field(path)
    if holds_arrays(path):
        found = read_arrays(path)
        name = found.choose(field, *aliases)
        return found.arrays[name], found.units.get(name)
    table = read_table(path)
    if field is not None:
        return table.column(plain(field)), table.unit_of(plain(field))
    # Columns of remarks are passed over, but not of numbers: those may say whose each row is.
    if (own := table.name_of(*aliases)) and np.isfinite(table.numbers).any(axis=0).sum() == 1:
        return table.column(own), table.unit_of(own)
    return table.matrix().squeeze(), next(iter(table.units.values()), None)


def by_multipole(ell: Array, values: Any, path: Path) -> tuple[Array, Any]:
    """Rows in order of ℓ, which must rise in steps of 1 from 0, 1 or 2."""
    order = np.argsort(ell, kind="stable")
    rising = ell[order]
    if rising[0] not in (0, 1, 2):
        raise InputError(f"{path} starts at ℓ = {rising[0]:g}. It must start at 0, 1 or 2.")
    if len(jumps := np.flatnonzero(rising[1:] != rising[:-1] + 1)):
        raise InputError(
            f"{path} must list every ℓ once, but ℓ = {rising[jumps[0]]:g} is followed by "
            f"{rising[jumps[0] + 1]:g}."
        )
    return rising, values[order]


def read_beam(beam: Numbers | None, squared: bool = False) -> Any:
    """Bℓ from ℓ = 0: from text columns ℓ and Bℓ, a NumPy array, or a HEALPix FITS beam."""
    if not isinstance(beam, Path):
        return beam
    if is_fits(path := file_and_field(beam)[0]):
        table = fits_table(path)
        name = (file_and_field(beam)[1] or next(iter(table.columns))).upper()
        if name not in table.columns:
            raise cmbstat.unknown(f"field of {path}:", name, table.columns)
        return table.values(name)
    if holds_arrays(path):
        return read_numbers(beam, "beam", "bl")[0]
    text = read_table(beam)
    if (name_given := text.name_of(*SQUARED)) and not (squared or text.name_of(*AMPLITUDE)):
        raise InputError(
            f"The column {name_given} of {beam} looks like Bℓ², but `beam` is the amplitude Bℓ. "
            "Give the file as `beam_squared`, or rename the column."
        )
    aliases = SQUARED if squared and name_given else AMPLITUDE
    return _from_zero(text, aliases, "the amplitude Bℓ", 1)[0]


def read_cl(spectrum: Any, unit: str | None, frequency: float | None) -> Any:
    """Cℓ from ℓ = 0, in the square of `unit`: from text columns ℓ and Cℓ, or a NumPy array."""
    if not isinstance(spectrum, Path):
        return spectrum
    if holds_arrays(file_and_field(spectrum)[0]):
        cl, stated = read_numbers(spectrum, *POWER)
    else:
        text = read_table(spectrum)
        if text.name_of("dl") and not text.name_of(*POWER):
            raise InputError(f"{spectrum} must have two columns: ℓ and Cℓ (not Dℓ).")
        cl, stated = _from_zero(text, POWER, "Cℓ", 0)
    return cl * variance_gain(stated, unit, frequency)


def _from_zero(
    table: Table, aliases: Sequence[str], what: str, below: float
) -> tuple[Array, str | None]:
    """A column at every ℓ, with its unit. Of two columns, neither needs a known name."""
    names, axis, name = table.names or ["", ""], table.name_of(*ELL), table.name_of(*aliases)
    if axis and name:
        ell, values = table.column(axis), table.column(name)
    elif table.matrix().shape[1] == 2:
        first = names.index(axis) if axis else 1 - names.index(name) if name else 0
        ell, values, name = table.numbers[:, first], table.numbers[:, 1 - first], names[1 - first]
    else:
        raise InputError(
            f"{table.path} must have two columns, ℓ and {what}, or call them ell and {aliases[0]}."
        )
    ell, values = by_multipole(ell, values, table.path)
    return np.pad(values, (int(ell[0]), 0), constant_values=below), table.units.get(name)


def read_covariance(
    covariance: Any,
    simulations: int | None = None,
    unit: str | None = None,
    frequency: float | None = None,
) -> Any:
    """A matrix from a NumPy, netCDF, Fortran or text file, or a cmbstat store.

    If its file states a unit, it is converted to the square of the values' `unit`.
    """
    if isinstance(covariance, Path) and covariance.is_dir():
        covariance = cmbstat.open(covariance, kind="covariance")
    elif isinstance(covariance, Path):
        unmarked = covariance.is_file() and not holds_arrays(covariance)
        if unmarked and (record := fortran_matrix(covariance)) is not None:
            covariance = record
        else:
            covariance, stated = read_numbers(covariance, *COVARIANCE)
            if (gain := variance_gain(stated, unit, frequency)) != 1:
                covariance = covariance * gain
    if simulations is None:
        return covariance
    if covariance is None or isinstance(covariance, cmbstat.Covariance):
        raise InputError("`simulations` goes with a `covariance` that is a bare matrix.")
    return cmbstat.Covariance(covariance, simulations=simulations)
