"""What the readers of released band powers have in common."""

from pathlib import Path

import numpy as np

from cmbstat import Array, Covariance, InputError
from cmbstat_plugins.readers.fortran import mirrored
from cmbstat_plugins.readers.option_files import read_covariance
from cmbstat_plugins.readers.table import read_table

THREE = ("TT", "TE", "EE")


def sibling(path: Path, given: Path | None, option: str, *names: str) -> Path:
    """The file that an option names, or the one released beside `path`."""
    for candidate in [given] if given else [path.parent / name for name in names]:
        if candidate.exists():
            return candidate
    raise InputError(f"There is no file {given or path.parent / names[0]}. Give it as `{option}`.")


def numbers(path: Path, rows: int | None, columns: int) -> Array:
    """A table of the shape that the release has."""
    table = read_table(path).matrix()
    if table.shape != (rows or len(table), columns):
        raise InputError(
            f"{path} has {len(table)} rows of {table.shape[1]} numbers, where this format has "
            f"{rows or 'any number of'} rows of {columns}."
        )
    return table


def matrix(path: Path, size: int) -> Covariance:
    """From text, .npy or one Fortran record. An empty triangle is the other's mirror."""
    found = read_covariance(path)
    if isinstance(found, Covariance):
        return found
    if found.shape != (size, size):
        raise InputError(f"{path} is not a covariance of {size} bands: its shape is {found.shape}.")
    return Covariance(mirrored(found), name=f"The covariance in {path.name}")


def require_match(listed: Array, found: Array, tolerance: float | Array, what: str) -> None:
    """Files of one release repeat some numbers, which shows whether their rows line up."""
    if not np.all(close := np.abs(listed - found) <= tolerance):
        row = int(np.argmin(close))
        raise InputError(
            f"In row {row + 1}, {what}: {listed[row]:g} against {found[row]:g}. Use the files of "
            "one release, with their rows in the released order."
        )
