"""Is a model in the set? Any number of models may be checked, at one level for them all."""

from typing import Any
from uuid import uuid4

import numpy as np

import cmbstat
from cmbstat import Array, ConfidenceSet, Dataset, InputError, Result, Theory
from cmbstat.numerics.radius_laws import Law
from cmbstat_plugins.confidence.probes.answer import EXACT, answer
from cmbstat_plugins.confidence.probes.inputs import on_samples, theory_assumptions

BLOCK = 2**20
NODES = 1024


def model_check(found: ConfidenceSet, *, model: Theory | Dataset | Array | None = None) -> Result:
    """Whether a model lies in the set, its distance from the centre, and a p-value.

    The p-value is 1 minus the level that puts the model on the boundary.

    Parameters
    ----------
    model
        A theory, values on the samples, or one row for each of many models. A dask array is
        streamed. The default is the embedded LCDM spectrum.
    """
    name = "The embedded ΛCDM spectrum" if model is None else "The model"
    model = Theory.default() if model is None else model
    curves = on_samples(found, model, "model")
    distance = distances(found, curves if curves.ndim == 2 else curves[None])
    inside = distance <= found.radius
    log_p, error = _log_p_values(found.law, distance)
    data: dict[str, Any] = {
        "inside": inside,
        "distance": distance,
        **cmbstat.p_values(log_p),
    }
    if curves.ndim == 1:
        data = {key: value[0] for key, value in data.items()}
        p_value = cmbstat.format_p(data["log10_p_value"])
        finding = (
            f"{name} is {'inside' if inside[0] else 'outside'} the set: its distance is "
            f"{distance[0]:.4g}, and the radius {found.radius:.4g} (p = {p_value})."
        )
    else:
        data = {key: (("model",), value) for key, value in data.items()}
        data |= {"count_inside": int(inside.sum()), "nearest": int(distance.argmin())}
        data["log10_p_value_error"] = error / np.log(10)
        finding = (
            f"{inside.sum():,} of {len(inside):,} models are inside the set. The nearest is number "
            f"{data['nearest']}, at {distance.min():.4g}; the radius is {found.radius:.4g}."
        )
    data["radius"] = found.radius
    return answer(found, finding, data, guarantee=EXACT, assuming=theory_assumptions(found, model))


def distances(found: ConfidenceSet, curves: Any) -> Array:
    """Each row's distance. Only a block of rows is in memory at a time."""
    rows = max(BLOCK // found.size, 1)

    def in_blocks(chunk: Any) -> Array:
        out = np.empty(len(chunk))
        for start in range(0, len(out), rows):
            block = np.asarray(chunk[start : start + rows], dtype=float)
            with np.errstate(invalid="ignore", over="ignore"):
                out[start : start + rows] = found.distance(block)
        return out[:, None]

    if hasattr(curves, "dask"):
        whole = curves if curves.numblocks[1] == 1 else curves.rechunk({0: "auto", 1: -1})
        # A name of our own spares dask from hashing the set, with its factor, to make one.
        name = f"distance-{uuid4().hex}"
        # Dropping the sample axis would make dask copy every chunk.
        shape = {"chunks": (whole.chunks[0], 1), "meta": np.empty((0, 0))}
        distance = whole.map_blocks(in_blocks, name=name, **shape).compute()[:, 0]
    else:
        distance = in_blocks(curves)[:, 0]
    if not np.isfinite(distance).all():
        raise InputError(
            f"Model {np.argmin(np.isfinite(distance))} has a missing or infinite value. Give a "
            "finite one at every sample."
        )
    return distance


def _log_p_values(law: Law, distance: Array) -> tuple[Array, float]:
    """Exact for a few distances. For many, interpolated, with the worst error seen at midpoints."""
    low, high = np.log1p([distance.min(), distance.max()])
    if len(distance) <= 2 * NODES:
        return law.log_tail(distance), 0.0
    nodes = law.log_tail(np.expm1(np.linspace(low, high, 2 * NODES + 1)))
    error = np.abs(nodes[1::2] - (nodes[:-1:2] + nodes[2::2]) / 2)[nodes[1::2] > -700]
    place = (np.log1p(distance) - low) * (2 * NODES / max(high - low, 1e-300))
    index = place.astype(np.intp)
    log_p = nodes[index] + (place - index) * np.append(np.diff(nodes), 0.0)[index]
    return log_p, float(error.max(initial=0.0))
