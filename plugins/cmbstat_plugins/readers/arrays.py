"""NumPy and netCDF files: a HEALPix map, plain samples such as a spectrum, or a covariance."""

from math import isqrt
from pathlib import Path
from typing import Any, Unpack

import numpy as np

import cmbstat
from cmbstat import Covariance, Dataset, InputError
from cmbstat_plugins.readers.array_files import Arrays, holds_arrays, read_arrays
from cmbstat_plugins.readers.file_map import FileMap
from cmbstat_plugins.readers.maps import MapOptions, map_dataset
from cmbstat_plugins.readers.noise import LEVELS, NOISES, as_sigma, stated_level
from cmbstat_plugins.readers.option_files import COVARIANCE, read_covariance, read_numbers
from cmbstat_plugins.readers.pixel_table import PIXEL, VALUE
from cmbstat_plugins.readers.stated import agreed
from cmbstat_plugins.readers.table import peek

PLAIN = {*NOISES, "sigma_per_hit", "simulations", "unit", "name", "marginalise"}

accepts = holds_arrays


def read(
    path: Path,
    *,
    field: str | None = None,
    nside: int | None = None,
    **options: Unpack[MapOptions],
) -> Dataset:
    """The array `field`, with any noise, `mask` and `pixel` that the file holds beside it.

    It is a map if the file or an option says anything about the sky. Otherwise it is plain
    samples, and the file's other arrays along them, such as `ell`, become coordinates.
    """
    found = read_arrays(path)
    name = found.choose(field, *VALUE, "data", "y", "dl", "cl")
    values = _real(found, name)
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if not given.keys() & {*NOISES, "half_difference"}:
        given |= _own_noise(found, "sigma_per_hit" in given)

    def own(other: str) -> tuple[Any, str | None]:
        return found.arrays[other := found.choose(other)], found.units.get(other)

    order, frame = (_attribute(found, *k) for k in (("ordering", "order"), ("coordsys", "frame")))
    if not (order or nside or given.keys() - PLAIN):
        return _samples(found, name, values, given)
    if "mask" not in given and (mask := found.name_of("mask")):
        given["mask"] = found.arrays[mask]
    nside = agreed("nside", nside, _attribute(found, "nside"), path, str)
    if not str(nside or 1).isdecimal():
        raise InputError(f"nside of {path} is {nside}, which is not a whole number.")
    count, listed = values.shape[-1], found.name_of(*PIXEL)
    # A netCDF coordinate along the values labels them, whatever it is called.
    listed = listed or next((d for d in found.dims.get(name, ())[-1:] if d in found.arrays), None)
    pixels = None if listed is None else _real(found, listed)
    whole = pixels is None or np.array_equal(
        np.sort(pixels), np.arange(12 * isqrt(count // 12) ** 2)
    )
    nside = int(nside) if nside else isqrt(count // 12) if whole else None
    if pixels is not None and not np.all((pixels == np.round(pixels)) & (abs(pixels) < 2**40)):
        raise InputError(f"{listed} in {path} must hold whole pixel numbers.")
    numbers = None if pixels is None else pixels.astype(np.int64)
    listing = FileMap(values, numbers, nside, order, frame, found.units.get(name))
    return map_dataset(listing, path, own, **given)


def _attribute(found: Arrays, *keys: str) -> str | None:
    """A netCDF attribute, or a single value saved in an .npz file."""
    scalars = {name.lower(): one for name, one in found.arrays.items() if not one.ndim}
    return next(
        (str(one) for k in keys if (one := (found.attrs | scalars).get(k)) is not None), None
    )


def _real(found: Arrays, name: str) -> np.ndarray:
    array = found.arrays[name]
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise InputError(
            f"{name} in {found.path} has the type {array.dtype} and the shape {array.shape}. It "
            "must be real numbers along the samples, or along (realisation, sample)."
        )
    with np.errstate(invalid="ignore"):
        return np.array(array, float)


def _own_noise(found: Arrays, by_hits: bool) -> dict[str, Path]:
    for option, aliases in ({"covariance": COVARIANCE} | LEVELS).items():
        if (name := found.name_of(*aliases)) and (option == "hits" or not by_hits):
            return {option: found.path.with_name(f"{found.path.name}:{name}")}
    return {}


def _samples(found: Arrays, name: str, values: np.ndarray, given: dict[str, Any]) -> Dataset:
    stated, count = found.units.get(name), values.shape[-1]
    unit, sigma = agreed("unit", given.get("unit"), stated, found.path, cmbstat.unit_meaning), None
    if level := stated_level(given):
        numbers, theirs = given[level], None
        if isinstance(numbers, Path):
            inside = not numbers.suffix and not numbers.exists()
            path = found.path.with_name(f"{found.path.name}:{numbers.name}") if inside else numbers
            numbers, theirs = read_numbers(path, *LEVELS[level])
        sigma = as_sigma(level, numbers, given.get("sigma_per_hit"), theirs, unit, None)
    used = {name, *(found.name_of(*aliases) for aliases in LEVELS.values())}
    along = {k: one for k, one in found.arrays.items() if one.shape == (count,) and k not in used}
    said = {key: _attribute(found, key) for key in ("quantity", "spectrum")}
    return Dataset.from_arrays(
        values,
        sigma=sigma,
        covariance=read_covariance(given.get("covariance"), given.get("simulations"), unit),
        coords=along,
        unit=unit,
        name=given.get("name", found.path.stem),
        marginalise=given.get("marginalise", ()),
        attrs={key: value for key, value in said.items() if value},
    )


def accepts_matrix(path: Path) -> bool:
    return holds_arrays(path) or ((table := peek(path)) is not None and table.names is None)


def read_matrix(path: Path, *, simulations: int | None = None) -> Covariance:
    """A symmetric matrix, from a NumPy, netCDF or text file."""
    return Covariance(read_covariance(path), simulations=simulations, name=path.name)
