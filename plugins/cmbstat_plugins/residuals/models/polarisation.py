"""A polarisation angle or efficiency that is not what a dataset states.

A dataset with the angle α and the efficiency ε measures ε e^(2iα) (Q + iU), which turns some E
into B (Keating, Shimon and Yadav 2013, ApJ 762, L23).
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Literal

import numpy as np

import cmbstat
from cmbstat import Array, Group, Model, Parameter, Residual, Response
from cmbstat_plugins.residuals.models.members import responses_of

Convention = Literal["COSMO", "IAU"]
EFFICIENCY = Parameter("efficiency", 0.1, 10, null=1, prior="log")


def _polarised(group: Group, member: int, what: str) -> Array:
    """1 for each of a member's samples that is Q or U."""
    if member >= len(group.datasets):
        raise cmbstat.InputError("There is only one dataset, so there is no b.")
    response = responses_of(group, what)[member]
    if not response.polarised:
        raise cmbstat.InputError(
            f"{what} needs Q or U, and {group.datasets[member].label} has none."
        )
    return (response.coordinate("stokes") != "I").astype(float)


def _changed(entries: tuple, member: int, change: Callable) -> tuple:
    return tuple(change(one) if i == member else one for i, one in enumerate(entries))


# The engine shares work between models whose responses are the very same object.
@lru_cache(maxsize=8)
def _rotated(angle: float, response: Response) -> Response:
    return response.rotated(angle)


def _with_angle(member: int, sign: int, base: Model, angle: float) -> Model:
    for name, field in base.fields.items() if angle else ():
        turned = _changed(field.responses, member, partial(_rotated, sign * angle))
        base = base.with_field(name, responses=turned)
    return base


def _with_efficiency(member: int, polarised: Array, base: Model, efficiency: float) -> Model:
    # One number for all samples lets the engine take its fast route for gains.
    factor = efficiency if polarised.all() else 1 + (efficiency - 1) * polarised
    for name, field in base.fields.items() if efficiency != 1 else ():
        base = base.with_field(name, gains=_changed(field.gains, member, lambda g: g * factor))
    return base


def _angle(group: Group, member: int, convention: str) -> Residual:
    polarised, dataset = _polarised(group, member, "A polarisation angle"), group.datasets[member]
    signal = group.model.variances(member) / dataset.noise.diagonal()
    step = min(float(np.degrees(0.5 / np.sqrt(polarised @ signal + 1))), 10.0)
    angle = Parameter("angle", -90, 90, step=step, unit="degrees")
    words = f"a rotation of the polarisation of {dataset.label} (in the {convention} sense)"
    return Residual([angle], partial(_with_angle, member, -1 if convention == "IAU" else 1), words)


def _efficiency(group: Group, member: int) -> Residual:
    model = partial(_with_efficiency, member, _polarised(group, member, "An efficiency"))
    words = f"a polarisation efficiency in {group.datasets[member].label}"
    return Residual([EFFICIENCY], model, words)


def angle_a(group: Group, *, convention: Convention = "COSMO") -> Residual:
    """The first dataset holds e^(2i·angle) times the sky's Q + iU.

    Parameters
    ----------
    convention
        That of the angle's sign, whichever the map came in: COSMO turns from south to east, and
        IAU from north to east.
    """
    return _angle(group, 0, convention)


def angle_b(group: Group, *, convention: Convention = "COSMO") -> Residual:
    """The second dataset holds e^(2i·angle) times the sky's Q + iU.

    Parameters
    ----------
    convention
        As for angle-a.
    """
    return _angle(group, 1, convention)


def efficiency_a(group: Group) -> Residual:
    """The first dataset sees Q and U with a further gain, `efficiency`."""
    return _efficiency(group, 0)


def efficiency_b(group: Group) -> Residual:
    """The second dataset sees Q and U with a further gain, `efficiency`."""
    return _efficiency(group, 1)
