"""Outer bounds on the locations, heights and widths of peaks.

A width is the extent over which the curve is above halfway from the higher end of the peak's
window to its top.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from cmbstat import Array, ConfidenceSet, InputError, Result
from cmbstat.numerics.metric import Metric
from cmbstat.numerics.radius_laws import ChiSquare
from cmbstat_plugins.confidence.design import Design
from cmbstat_plugins.confidence.probes.answer import OUTER, answer, span
from cmbstat_plugins.confidence.probes.inputs import windows
from cmbstat_plugins.confidence.probes.peak_count import (
    at_most,
    fewest_peaks,
    limited,
    region,
    sure_slopes,
    turns,
)

TOO_FEW_MODES = 1e-3


@dataclass(frozen=True, eq=False)
class Peak:
    """The top lies from sample ``first`` to ``last``; the curve in ``part`` is within the band."""

    part: slice
    first: int
    last: int
    height: tuple[float, float]
    lower: Array
    upper: Array

    def width(self, extents: Array) -> tuple[float, float]:
        low = (self.height[0] + self.lower[[0, -1]].max()) / 2
        high = (self.height[1] + self.upper[[0, -1]].max()) / 2
        own = extents[self.part]
        return float(own[self.lower >= high].sum()), float(own[self.upper >= low].sum())


def peaks(
    found: ConfidenceSet,
    *,
    between: Sequence[float] | None = None,
    max_peaks: int | None = None,
    dips: bool = False,
) -> Result:
    """Intervals for each peak's location, height and width, and for the ratios of the heights.

    A projection needs no assumption: a peak lies between a sure rise and a sure fall. Other sets
    assume one maximum in each window, or a bound on the number of peaks.

    Parameters
    ----------
    between
        The edges of consecutive windows, each with one maximum. The default is the dips of a
        smooth fit or, where those do not serve, the least `max_peaks` that the set allows.
    max_peaks
        Assume at most this many peaks in the whole curve, in place of windows.
    dips
        Describe the minima.
    """
    if between is not None and max_peaks is not None:
        raise InputError("Give one of between and max_peaks, not both.")
    if (refusal := too_few_modes(found)) is not None:
        raise InputError(refusal)
    kind, sign = ("dip", -1) if dips else ("peak", 1)
    curves = {name: getattr(found, name) for name in ("centre", "observed", "smooth")}
    upright = replace(
        found, **{k: sign * curve for k, curve in curves.items() if curve is not None}
    )
    if between is not None:
        parts = windows(found, between, fewest=3)
    elif found.basis is not None or max_peaks is not None:
        parts = []
    else:
        parts = default_windows(upright)
        if not parts or not all(region(upright, part).tops().any() for part in parts):
            parts, max_peaks = [], fewest_peaks(upright) or None
    listed, assumed = _locate(upright, parts, max_peaks)
    assuming = at_most(max_peaks, kind) + [
        f"one {'minimum' if dips else 'maximum'} from {span(found.x[part][[0, -1]])}"
        for part in assumed
    ]
    extents = np.gradient(found.x)
    starts, ends = (found.x if edge is None else edge for edge in (found.x_min, found.x_max))
    tables: dict[str, list[Any]] = {
        "location": [(starts[peak.first], ends[peak.last]) for peak in listed],
        "height": [np.sort(sign * np.array(peak.height)) for peak in listed],
        "width": [peak.width(extents) for peak in listed],
        "window": [found.x[peak.part][[0, -1]] for peak in listed],
    }
    arrays = {name: np.reshape(rows, (-1, 2)) for name, rows in tables.items()}
    data: dict[str, Any] = {name: (("peak", "bound"), array) for name, array in arrays.items()}
    ratios = {"height_ratio": (("peak", "relative_to", "bound"), _ratios(arrays["height"]))}
    data["centre"] = (("sample",), found.unsort(found.centre))
    finding = "\n".join([f"The {kind}s:", *peak_lines(found, arrays, kind), ""])
    numbers = np.arange(1, len(listed) + 1)
    coords = {"peak": numbers, "relative_to": numbers}
    return answer(found, finding, data | ratios, guarantee=OUTER, assuming=assuming, coords=coords)


def peak_lines(found: ConfidenceSet, intervals: Mapping[str, Array], kind: str) -> list[str]:
    unit = f" {found.about['unit']}" if found.about.get("unit") else ""
    rows = zip(*(intervals[name] for name in ("location", "height", "width")), strict=True)
    return [
        f"  {kind} {number}: {found.axis} = {span(location)}, height {span(height)}{unit}, "
        f"width {span(width)}"
        for number, (location, height, width) in enumerate(rows, 1)
    ] or [f"  no {kind} is certain."]


def too_few_modes(found: ConfidenceSet) -> str | None:
    """Why a projection's peaks would mislead, if the modes that it drops hold signal."""
    if (
        found.basis is None
        or found.dropped_p_value is None
        or found.dropped_p_value >= TOO_FEW_MODES
    ):
        return None
    count, p_value = len(found.basis), found.dropped_p_value
    advice = f"Build the set with more `modes`, such as {min(2 * count, found.size)}."
    if str(found.about.get("quantity")).lower() == "cl":
        advice += " If you want the acoustic peaks, convert Cℓ to Dℓ first."
    return (
        f"{count} modes are too few to place this curve's peaks: the next ones hold signal "
        f"(p {f'= {p_value:.2g}' if p_value > 1e-300 else '< 1e-300'}). {advice}"
    )


def _locate(
    found: ConfidenceSet, parts: Sequence[slice], max_peaks: int | None
) -> tuple[list[Peak], list[slice]]:
    """The peaks, and the windows in which a single one had to be assumed."""
    sure = [] if found.basis is None else _sure_peaks(found)
    if max_peaks is not None:
        counted = _counted_peaks(found, max_peaks)
        return (sure if len(sure) == max_peaks else counted), []
    if not parts:
        return sure, []
    listed, assumed = [], []
    for part in parts:
        inside = [peak for peak in sure if part.start <= peak.first and peak.last < part.stop]
        if len(inside) == 1:
            listed.append(_in_band(found, part, inside[0].first, inside[0].last))
        else:
            listed.append(_only_peak(found, part))
            assumed.append(part)
    return listed, assumed


def default_windows(found: ConfidenceSet) -> list[slice]:
    """The windows round the peaks that a projection of the data is sure of."""
    if found.basis is not None:
        return [peak.part for peak in _sure_peaks(found)]
    values = found.centre if found.observed is None else found.observed
    sigma = found.metric.sigma if found.sigma is None else found.sigma
    design = Design(found.x, Metric(sigma), found.axis)
    count = design.default_modes
    smooth, basis = design.project(values, count), design.leading(count).rows * sigma
    radius = ChiSquare(count).radius(found.level)
    sure = _sure_peaks(replace(found, centre=smooth, basis=basis, radius=radius))
    if not sure:
        return []
    # The set's own curve places the dips better where the data resolve more than the projection.
    tops = [(peak.first + peak.last) // 2 for peak in sure]
    return _parts(_guide(found), [sure[0].part.start, *tops, sure[-1].part.stop - 1])


def _guide(found: ConfidenceSet) -> Array:
    return found.centre if found.smooth is None else found.smooth


def _parts(centre: Array, marks: Sequence[int]) -> list[slice]:
    """A window round each mark but the first and last, out to the lowest point on either side."""
    edges = [low + int(centre[low : max(high, low) + 1].argmin()) for low, high in pairwise(marks)]
    return [slice(low, max(high, low) + 1) for low, high in pairwise(edges)]


def _sure_peaks(found: ConfidenceSet) -> list[Peak]:
    stretches = turns(sure_slopes(found))
    if not stretches:
        return []
    # The outer windows end where the centre first turns again, not at some far lower point.
    step, (start, _), (_, stop) = np.diff(found.centre), stretches[0], stretches[-1]
    begin = int(np.max(np.flatnonzero(step[:start] < 0) + 1, initial=0))
    end = stop + int(np.min(np.flatnonzero(step[stop:] > 0), initial=len(step) - stop))
    tops = [first + int(found.centre[first : last + 1].argmax()) for first, last in stretches]
    parts = _parts(found.centre, [begin, *tops, end])
    return [_in_band(found, part, *ends) for part, ends in zip(parts, stretches, strict=True)]


def _in_band(found: ConfidenceSet, part: slice, first: int, last: int) -> Peak:
    lower, upper = found.centre - found.half_width, found.centre + found.half_width
    height = lower[first : last + 1].max(), upper[first : last + 1].max()
    return Peak(part, first, last, height, lower[part], upper[part])


def _only_peak(found: ConfidenceSet, part: slice) -> Peak:
    allowed = region(found, part)
    tops = allowed.tops()
    if found.basis is not None:
        slopes = sure_slopes(found)[part.start : part.stop - 1]
        tops[1:] &= ~np.logical_or.accumulate(slopes < 0)
        tops[:-1] &= ~np.logical_or.accumulate(slopes[::-1] > 0)[::-1]
    if not tops.any():
        raise InputError(
            f"The data reject one extremum from {found.axis} = {span(found.x[part][[0, -1]])}: "
            "no curve in the set has only one there. Give narrower windows in `between`."
        )
    first, last = (int(index) for index in np.flatnonzero(tops)[[0, -1]])
    height = allowed.least_maximum(), float(allowed.upper[tops].max())
    lower, upper = allowed.single_peak_envelope(first, last)
    return Peak(part, part.start + first, part.start + last, height, lower, upper)


def _counted_peaks(found: ConfidenceSet, max_peaks: int) -> list[Peak]:
    envelope, tops = limited(found, max_peaks)
    places = [np.flatnonzero(~np.isnan(top[:, 0])) for top in tops]
    parts = _parts(_guide(found), [0, *(int(np.median(at)) for at in places), found.size - 1])
    return [
        Peak(part, at[0], at[-1], (top[at, 0].min(), top[at, 1].max()), *envelope[part].T)
        for part, at, top in zip(parts, places, tops, strict=True)
    ]


def _ratios(heights: Array) -> Array:
    """Each height over each other; unbounded where the divisor may be zero."""
    zero = (heights[:, 0] <= 0) & (heights[:, 1] >= 0)
    corners = heights[:, None, :, None] / np.where(zero[:, None], 1.0, heights)[None, :, None, :]
    ratios = np.stack([corners.min(axis=(2, 3)), corners.max(axis=(2, 3))], axis=-1)
    ratios[:, zero] = -np.inf, np.inf
    ratios[np.diag_indices(len(heights))] = 1.0
    return ratios
