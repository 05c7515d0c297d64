"""What every map reader shares: its options, and the Dataset that follows from them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

import cmbstat
from cmbstat import InputError
from cmbstat_plugins.readers.companions import Companions, OwnField
from cmbstat_plugins.readers.file_map import FileMap
from cmbstat_plugins.readers.noise import LEVELS, as_sigma, stated_level
from cmbstat_plugins.readers.option_files import Numbers, read_beam, read_cl, read_covariance
from cmbstat_plugins.readers.stated import agreed

SPECTRA = ("noise_cl", "foreground_cl")
BEAMS = ("beam", "beam_squared", "fwhm_arcmin")


class MapOptions(TypedDict, total=False):
    """Those of `Dataset.from_healpix`, with files for arrays; docs/files.md explains each."""

    order: str | None
    frame: str | None
    unit: str | None
    sigma: float | Numbers | None
    variance: float | Numbers | None
    inverse_variance: float | Numbers | None
    hits: Numbers | None
    sigma_per_hit: float | None
    covariance: Numbers | None
    simulations: int | None
    beam: Numbers | None
    beam_squared: Numbers | None
    fwhm_arcmin: float | None
    mask: Numbers | None
    mask_threshold: float | None
    pixel_window: bool
    marginalise: Sequence[str]
    lmax: int | None
    frequency: float | None
    stokes: str | None
    convention: str | None
    qu_correlation: float | Numbers | None
    polarised_beam: Numbers | None
    angle: float
    noise_cl: float | Numbers | None
    foreground_cl: float | Numbers | None
    half_difference: Numbers | None
    name: str | None


def map_dataset(found: FileMap, path: Path, own: OwnField, **given: Any) -> cmbstat.Dataset:
    """A Dataset from a map's values, which it takes over, and `MapOptions`."""
    options = {key: value for key, value in given.items() if value is not None}
    frequency, ordered = options.get("frequency"), "order" in options

    def scale(unit: str) -> float:
        return cmbstat.microkelvin_per(unit, frequency)

    order = agreed("order", options.get("order"), found.order, path, cmbstat.order_name)
    frame = agreed("frame", options.get("frame"), found.frame, path, cmbstat.frame_name)
    unit = agreed("unit", options.get("unit"), found.unit, path, scale)
    options |= _polarisation(found, path, options)
    stokes, convention = options.get("stokes") or "I", options.get("convention")
    beside = Companions(found, cmbstat.order_name(order), ordered, frame, stokes, own)
    if "qu_correlation" in options:
        options["qu_correlation"] = replace(beside, stokes="I").load(options["qu_correlation"])[0]
    options |= {"order": order, "frame": frame, "unit": unit} | _beam(options)
    options.setdefault("name", path.name.split(".")[0])
    if level := stated_level(options):
        numbers, their_unit = beside.load(options.pop(level), *LEVELS[level])
        per_hit = options.pop("sigma_per_hit", None)
        options["sigma"] = as_sigma(level, numbers, per_hit, their_unit, unit, frequency)
        _drop_unobserved(found, options["sigma"])
    simulations = options.pop("simulations", None)
    matrix = read_covariance(options.get("covariance"), simulations, unit, frequency)
    options |= {"covariance": matrix, "mask": beside.load(options.get("mask"), "mask")[0]}
    options |= {key: read_cl(options[key], unit, frequency) for key in SPECTRA if key in options}
    if "half_difference" in options:
        numbers, their_unit = beside.load(options["half_difference"])
        options["half_difference"] = np.multiply(
            numbers, scale(their_unit) / scale(unit) if their_unit else 1
        )
    if isinstance(modes := options.get("marginalise"), list | tuple):
        options["marginalise"] = [beside.template(mode, convention) for mode in modes]
    found.values.flags.writeable = False  # so the Dataset need not copy it
    return cmbstat.Dataset.from_healpix(
        found.values, pixels=found.pixels, nside=found.nside, **options
    )


def _polarisation(found: FileMap, path: Path, options: dict[str, Any]) -> dict[str, Any]:
    stokes = agreed("stokes", options.get("stokes"), found.stokes, path, cmbstat.stokes_names)
    if stokes is None or (stokes := cmbstat.stokes_names(stokes)) == "I":
        return {"stokes": stokes}
    said = options.get("convention"), found.convention
    return {
        "stokes": stokes,
        "convention": agreed("convention", *said, path, cmbstat.convention_name),
        "polarised_beam": read_beam(options.get("polarised_beam")),
    }


def _beam(options: dict[str, Any]) -> dict[str, Any]:
    if len(stated := [key for key in BEAMS if key in options]) > 1:
        raise InputError(f"Give `{stated[0]}` or `{stated[1]}`, not both.")
    if "beam_squared" not in options:
        return {"beam": read_beam(options.get("beam"))}
    power = cmbstat.finite_array(read_beam(options.pop("beam_squared"), True), "`beam_squared`")
    if (power < 0).any():
        raise InputError(f"`beam_squared` is negative at ℓ = {np.argmax(power < 0)}.")
    return {"beam": np.sqrt(power)}


def _drop_unobserved(found: FileMap, sigma: Any) -> None:
    """A pixel with no hits, no weight or no noise level has no data."""
    if not np.ndim(sigma) or not (lost := np.isnan(np.asarray(sigma))).any():
        return
    if lost.shape[-1] != found.values.shape[-1] and found.pixels is not None:
        lost = lost[..., found.pixels] if lost.shape[-1] > found.pixels.max() else lost
    if lost.shape == found.values.shape[-lost.ndim :]:
        found.values[..., lost] = np.nan
