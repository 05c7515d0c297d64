"""The masks, noise maps and templates that a map's options name, brought to its pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import cmbstat
from cmbstat import Array, InputError
from cmbstat_plugins.readers.array_files import holds_arrays
from cmbstat_plugins.readers.file_map import UNSEEN, FileMap, read_column, read_stokes, stacked
from cmbstat_plugins.readers.fits import fits_table, is_fits
from cmbstat_plugins.readers.option_files import file_and_field, read_numbers

# Reads a field of the data's own file: as a map, or as bare values with any stated unit.
OwnField = Callable[[str], Any]


@dataclass(frozen=True)
class Companions:
    """A FITS file follows its own header. A bare array is taken to be in the data's order."""

    data: FileMap
    order: str
    order_given: bool
    frame: str | None
    stokes: str
    own: OwnField

    def load(self, given: Any, *aliases: str) -> tuple[Any, str | None]:
        """The array that an option names, and its unit if that is stated.

        The option is "FILE", "FILE:FIELD" or the data's own "FIELD". Commas list a field for
        each Stokes component.
        """
        if not isinstance(given, Path):
            return given, None
        path, field = file_and_field(given)
        if not path.suffix and not path.exists():
            parts = [self.own(name.strip()) for name in path.name.split(",")]
        elif is_fits(path) and field:
            parts = [read_column(path, name.strip()) for name in field.split(",")]
        elif is_fits(path):
            parts = [read_stokes(path, self.stokes) or read_column(path)]
        else:
            return read_numbers(given, *aliases)
        if isinstance(parts[0], FileMap):
            found = stacked(parts, path)
            return self._aligned(found, path), found.unit
        if len(parts) > 1:
            raise InputError(f"Only FITS fields can be listed, as in {path.name}. Name one array.")
        return parts[0]

    def _aligned(self, other: FileMap, path: Path) -> Array:
        nside, frames = self.data.nside, (self.frame, other.frame)
        if other.nside != nside:
            raise InputError(f"{path} has nside {other.nside}, but the data have nside {nside}.")
        if other.order is None and not self.order_given:
            raise InputError(f"{path} has no ORDERING in its header. Give `order` for all files.")
        if all(frames) and len(set(map(cmbstat.frame_name, frames))) > 1:
            raise InputError(f"{path} is in the frame {other.frame}, and the data in {self.frame}.")
        wanted = self.data.pixels
        if cmbstat.order_name(other.order or self.order) != self.order:
            from astropy_healpix import HEALPix

            grid = HEALPix(nside)
            convert = grid.ring_to_nested if self.order == "ring" else grid.nested_to_ring
            wanted = convert(np.arange(grid.npix) if wanted is None else wanted)
        if other.pixels is None:
            return other.values if wanted is None else other.values[..., wanted]
        wanted = np.arange(self.data.values.shape[-1]) if wanted is None else wanted
        order = np.argsort(other.pixels)
        at = order[np.searchsorted(other.pixels, wanted, sorter=order) % len(order)]
        return np.where(other.pixels[at] == wanted, other.values[..., at], np.nan)

    def template(self, mode: Any, convention: str | None) -> Any:
        """A mode's name stays as it is, and a file becomes its values, in the data's convention."""
        if not isinstance(mode, str | Path):
            return mode
        if str(mode).startswith("catalog:"):
            return cmbstat.open(mode, kind="dataset")
        path = getattr(mode, "folder", Path()) / mode
        file = file_and_field(path)[0]
        if not (is_fits(file) or holds_arrays(file)):
            return mode
        values = np.asarray(self.load(path)[0], float)
        values = np.where(values < UNSEEN / 2, np.nan, values)
        own = is_fits(file) and "U" in self.stokes and fits_table(file).stated("POLCCONV")
        flipped = own and cmbstat.convention_name(own) != cmbstat.convention_name(convention)
        if flipped and (values.ndim == 2 or self.stokes == "U"):
            values[self.stokes.index("U") if values.ndim == 2 else slice(None)] *= -1
        return values
