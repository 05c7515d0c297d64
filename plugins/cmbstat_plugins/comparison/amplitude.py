"""β against the assumed amplitude (Knox et al. 1998, Phys. Rev. D 58, 083004, Fig. 9)."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.polynomial import chebyshev

import cmbstat
from cmbstat import Array, Comparison, Result
from cmbstat_plugins.comparison.figures import densities

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AXIS = "amplitude of the signal (rms; the theory is 1)"
NAMES = ("beta", "mean_h0", "log_likelihood_a", "log_likelihood_b", "log_likelihood")
SIDES: tuple[Literal["a", "b"], ...] = ("a", "b")
NODES, POINTS, MOST = 14, 401, 10_000
STEP, WIDENINGS = np.log(4), 3  # the default range is made of spans of this width in ln(amplitude)


def checked(amplitudes: Any) -> Array:
    scales = np.atleast_1d(cmbstat.finite_array(amplitudes, "`amplitudes`"))
    if scales.ndim != 1 or not 0 < len(scales) <= MOST or scales.min() <= 0:
        raise cmbstat.InputError(f"`amplitudes` must be a list of 1 to {MOST:,} positive numbers.")
    return scales


def scaled(pair: Comparison, amplitude: float) -> Comparison:
    """The pair with the sky's rms times `amplitude`."""
    if amplitude == 1:
        return pair
    gains = tuple(amplitude * gain for gain in pair.model.get_field().gains)
    return pair.with_model(pair.model.with_field(gains=gains))


def _at(pair: Comparison, amplitude: float) -> Array:
    """The values of NAMES, and their errors."""
    engine = scaled(pair, amplitude).engine
    a, b, both = np.array(engine.quadratic(("a", "b", "both"), pair.data))
    mean = np.array(engine.mutual_information())
    sign = np.array([-1, 1])  # errors add where values are subtracted
    own = [
        (np.array(engine.logdet(part)) + chi2 + [engine.dof(part) * np.log(2 * np.pi), 0])
        * sign
        / 2
        for part, chi2 in zip(SIDES, (a, b), strict=True)
    ]
    value = mean + (a + b + sign * both) / 2
    return np.array([value, mean, *own, value + own[0] + own[1]])


def _span(pair: Comparison, number: int) -> tuple[Array, Array]:
    """All of these are smooth in ln(amplitude), so a few Chebyshev nodes fix a whole span."""
    nodes, x = chebyshev.chebpts1(NODES), np.linspace(-1, 1, POINTS)[:-1]
    exact = cmbstat.parallel_map(partial(_at, pair), np.exp(STEP * (number + nodes / 2)))
    values, errors = np.moveaxis(np.array(exact), 2, 0)
    series = chebyshev.chebfit(nodes, values, NODES - 1)
    curves = chebyshev.chebval(x, series).T
    error = np.broadcast_to(errors.max(axis=0) + np.abs(series[-2:]).sum(axis=0), curves.shape)
    return np.exp(STEP * (number + x / 2)), np.stack([curves, error], axis=2)


def _own_range(pair: Comparison) -> tuple[Array, Array]:
    """From 0.5 to 2, and further while some likelihood peaks at an end."""
    spans = {0: _span(pair, 0)}
    while True:
        parts = [spans[number] for number in sorted(spans)]
        scales, table = (np.concatenate(one) for one in zip(*parts, strict=True))
        peaks = table[:, 2:, 0].argmax(axis=0)
        ends = ((min(spans) - 1, 0), (max(spans) + 1, len(scales) - 1))
        more = [number for number, end in ends if end in peaks and abs(number) <= WIDENINGS]
        if not more:
            return scales, table
        spans |= {number: _span(pair, number) for number in more}


def beta_amplitude(pair: Comparison, *, amplitudes: Array | None = None) -> Result:
    """β against the signal's amplitude, with each dataset's likelihood and the joint one.

    Parameters
    ----------
    amplitudes
        Of the signal's rms, with the theory at 1. By default a range that holds all three peaks.
    """
    if pair.data[0].ndim > 1:
        raise cmbstat.InputError("beta-amplitude takes one realisation.")
    if amplitudes is None:
        scales, table = _own_range(pair)
    else:
        scales = checked(amplitudes)
        table = np.array(cmbstat.parallel_map(partial(_at, pair), scales))
    numbers: dict[str, Any] = {
        name + suffix: ("amplitude", table[:, k, column])
        for column, suffix in enumerate(("", "_error"))
        for k, name in enumerate(NAMES)
    }
    peaks = table[:, 2:, 0].argmax(axis=0)
    numbers |= dict(zip(("best_a", "best_b", "best"), scales[peaks], strict=True))
    ends = (scales.min(), scales.max())
    a, b, both = (f"{x:.3g}{' (the end of the range)' * (x in ends)}" for x in scales[peaks])
    summary = (
        f"The likeliest amplitude is {a} for {pair.a.label}, {b} for {pair.b.label} and {both} "
        f"for both. There β = {table[peaks[2], 0, 0]:.2f}, where one sky would give "
        f"{table[peaks[2], 1, 0]:.2f} on average."
    )
    attrs = {"a": pair.a.label, "b": pair.b.label}
    return Result(numbers, coords={"amplitude": scales}, summary=summary, attrs=attrs)


def plot(result: Result) -> "Figure":
    order = np.argsort(result.values["amplitude"])
    found = {name: result.values[name][order] for name in ("amplitude", *NAMES)}
    figure, (top, bottom) = cmbstat.new_figure(2, size=(7.5, 6), sharex=True)
    top.plot(found["amplitude"], found["beta"], "k", label="β")
    top.plot(found["amplitude"], found["mean_h0"], "--", color=densities.SAME_SKY, label="⟨β⟩0")
    labels = (result.attrs["a"], result.attrs["b"], "both")
    for name, label, colour in zip(NAMES[2:], labels, ("C1", "C2", "k"), strict=True):
        drop = found[name].max() - found[name]
        bottom.plot(found["amplitude"], drop, color=colour, label=cmbstat.figure_text(label))
    bottom.set(xlabel=AXIS, ylabel="−Δ ln L", ylim=(0, 10))
    if found["amplitude"][-1] > 5 * found["amplitude"][0]:
        bottom.set_xscale("log")
    top.set_ylabel("β")
    top.set_title(densities.title(result), wrap=True)
    top.legend(fontsize="small")
    bottom.legend(fontsize="small")
    return figure
