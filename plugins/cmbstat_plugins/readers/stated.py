"""Facts that a file and its user may both state."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cmbstat import InputError


def agreed(name: str, given: Any, in_file: Any, path: Path, meaning: Callable[[Any], Any]) -> Any:
    """What the user or the file says. If both speak, they must mean the same."""
    if given is not None and in_file is not None and meaning(given) != meaning(in_file):
        raise InputError(
            f"{path} says that its {name} is {in_file!r}, but `{name}` is {given!r}. Drop the "
            "option, or correct the file."
        )
    return in_file if given is None else given
