"""Fit the sky's spectrum to both datasets, in as many smooth bands as they constrain."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import cmbstat
from cmbstat import Array, Comparison, Expansion, Family, Field, Theory

MOST_BANDS, MOST_POLARISED_BANDS = 6, 3
FLOOR = 1e-3  # of the starting amplitude
CONVERGED = 0.2  # twice the ln L left to gain; the score term of `agreement` absorbs the rest
MOST_STEPS = 60
# Amplitudes this unequal, which gain this much ln L, mean that the theory's shape is far off.
UNEQUAL, DECISIVE, MOST_RESHAPES = 8.0, 25.0, 3


@dataclass(frozen=True, eq=False)
class Bands:
    """Fields that sum to the theory: linear in ln ℓ between `knots`, which are NaN for one band."""

    fields: list[Field]
    knots: Array
    start: float | Array
    spectra: list[str] | None = None  # what each field scales, if the data are polarised

    def total(self, amplitudes: Array) -> Field:
        """The one field that is the bands' sum at these amplitudes."""
        first = self.fields[0]
        if not isinstance(first.source, Theory):
            return replace(first, gains=tuple(np.sqrt(amplitudes[0]) * g for g in first.gains))
        spectra = [one.source.spectra for one in self.fields if isinstance(one.source, Theory)]
        sums: dict[str, Any] = {
            key: amplitudes @ [one[key] for one in spectra] for key in spectra[0]
        }
        return replace(first, source=replace(first.source, **sums, name="the fitted spectrum"))


@dataclass(frozen=True, eq=False)
class Fit:
    """The expansion's directions are the bands and then, if it was asked for, ln(gain₁/gain₂)."""

    bands: Bands
    amplitudes: Array
    expansion: Expansion

    @property
    def covariance(self) -> Array:
        """Of the amplitudes."""
        count, scale = len(self.amplitudes), np.outer(self.amplitudes, self.amplitudes)
        return np.linalg.pinv(self.expansion.fisher[:count, :count] * scale, hermitian=True) * scale


# Each thread's own, so that no run depends on what another is doing with the same pair.
_held: ContextVar[tuple[Comparison, Fit] | None] = ContextVar("held fit", default=None)
_spectra: WeakKeyDictionary[Comparison, tuple[Bands, Array]] = WeakKeyDictionary()


def rough_amplitude(pair: Comparison) -> float:
    """The power that the data's variance asks of the theory, or its error if that is larger.

    It scales inversely with the theory, so nothing that starts from it depends on that scale.
    """
    surplus = expected = 0.0
    for member, dataset in enumerate(pair.datasets):
        noise = dataset.noise.diagonal()
        surplus += np.sum(dataset.cleaned() ** 2 / noise) - dataset.size
        expected += np.sum(pair.model.variances(member, [pair.model.get_field()]) / noise)
    if expected <= 0:
        raise cmbstat.InputError("The theory has no power that either dataset can see.")
    return max(surplus, np.sqrt(2 * (pair.a.size + pair.b.size))) / expected


def choose_bands(pair: Comparison) -> Bands:
    """For polarised data, T, E and B get amplitudes of their own."""
    sky, start = pair.model.get_field(), rough_amplitude(pair)
    if not isinstance(theory := sky.source, Theory):
        return Bands([sky], np.array([np.nan]), start)
    seen = {s.stokes for one in pair.datasets if one.response for s in one.response.segments}
    if seen == {"I"}:
        knots = _knots(pair, theory.scaled(start), "I", MOST_BANDS)
        return Bands(_banded(sky, theory, knots), knots, start)

    (ee, bb, te), tt = theory.polarisation, theory.tt * ("I" in seen)
    zero, te = np.zeros_like(tt), te * (tt > 0)
    # The part of E that T predicts goes with T, so any positive amplitudes make a valid sky.
    predicted = te**2 / np.where(tt > 0, tt, 1)
    parts = {
        "TT": Theory(tt, predicted, zero, te),
        "EE": Theory(zero, np.maximum(ee - predicted, 0), zero, zero),
        # A theory with no B modes must not make a sky that has some look like a disagreement.
        "BB" if bb.any() else "BB/EE": Theory(zero, zero, bb if bb.any() else ee, zero),
    }
    fields, places, spectra = [], [], []
    for name, part in parts.items():
        if any(cl.any() for cl in part.spectra.values()):
            which = ("I", MOST_BANDS) if name == "TT" else ("QU", MOST_POLARISED_BANDS)
            places.append(knots := _knots(pair, theory.scaled(start), *which))
            fields += _banded(sky, part, knots)
            spectra += [name] * len(knots)
    return Bands(fields, np.concatenate(places), start, spectra)


def _knots(pair: Comparison, theory: Theory, stokes: str, most: int) -> Array:
    """Put knots where β and the likelihood get their weight, judged by counting modes."""
    ell = np.arange(theory.lmax + 1.0)
    modes, ratios = [], []
    for dataset in pair.datasets:
        response = dataset.response
        assert response is not None
        weights = 1 / dataset.noise.diagonal()
        if response.polarised or stokes != "I":
            weights *= np.isin(response.coordinate("stokes"), list(stokes))
        modes.append((2 * ell + 1) * response.sky_fraction(ell))
        ratios.append((ell > 1) * response.power(theory, weights) / modes[-1])
    joint = (modes[0] * ratios[0] + modes[1] * ratios[1]) / np.maximum(*modes)
    information = np.maximum(*modes) * (joint / (1 + joint)) ** 2 / 2
    variance = np.minimum(*modes) * np.prod([ratio / (1 + ratio) for ratio in ratios], axis=0)
    # No more information than samples: finer modes than the pixels are aliased, not measured.
    total = min(information.sum(), (pair.a.size + pair.b.size) / 2)
    count = min(int(np.sqrt(total / 8)), most)
    if count < 2 or not variance.any():
        return np.array([np.nan])
    weight = np.cumsum(information / information.sum() + variance / variance.sum()) / 2
    return np.unique(np.searchsorted(weight, np.linspace(0.04, 0.96, count))).astype(float)


def _banded(sky: Field, theory: Theory, knots: Array) -> list[Field]:
    if len(knots) == 1:
        return [replace(sky, source=theory)]
    log_ell = np.log(np.maximum(np.arange(theory.lmax + 1), 1))
    shapes = [np.interp(log_ell, np.log(knots), row) for row in np.eye(len(knots))]
    return [replace(sky, source=theory.scaled(shape)) for shape in shapes]


def fit_amplitudes(family: Family, bands: Bands, data: tuple[Array, ...]) -> Array:
    """Maximum likelihood, by Newton's method in 1/θ, which is exact where the signal dominates."""
    floor = FLOOR * bands.start
    amplitudes = np.full(len(bands.fields), bands.start)
    slope = family.slope(amplitudes, data)
    for _ in range(MOST_STEPS):
        score = slope.score * amplitudes
        curvature = slope.curvature * np.outer(amplitudes, amplitudes)
        free = (amplitudes > floor) | (score > 0)
        step = np.zeros(len(score))
        # The added 1e-6 only bounds the step where the data say nothing; it moves no maximum.
        step[free] = np.linalg.solve(
            (curvature + 1e-6 * np.eye(len(step)))[np.ix_(free, free)], score[free]
        )
        gain = score @ step
        step /= max(1, step.max() / 0.8, -step.min() / 20)
        if gain < CONVERGED and np.abs(step).max() < 0.3:
            return np.maximum(amplitudes / (1 - step), floor)
        for _ in range(8):
            trial = np.maximum(amplitudes / (1 - step), floor)
            if (found := family.slope(trial, data)).log_likelihood >= slope.log_likelihood:
                break
            step /= 3
        else:
            return amplitudes
        if found.log_likelihood - slope.log_likelihood < 1e-4:
            return trial
        amplitudes, slope = trial, found
    raise cmbstat.InputError(
        "The spectrum could not be fitted to these datasets. Check their units, beams and noise."
    )


def _reshaped(pair: Comparison, bands: Bands, amplitudes: Array) -> Bands:
    """New bands about the last fit, joined by power laws. Each is still the theory at its knot."""
    sky, theory = pair.model.get_field(), pair.theory
    assert theory is not None
    log_ell = np.log(np.maximum(np.arange(theory.lmax + 1), 1))
    shape = np.exp(np.interp(log_ell, np.log(bands.knots), np.log(amplitudes)))
    knots = _knots(pair, theory.scaled(shape), "I", MOST_BANDS)
    knots = knots if len(knots) > 1 else bands.knots
    start = shape[knots.astype(int)]
    fields = [_banded(sky, theory.scaled(shape / at), knots)[k] for k, at in enumerate(start)]
    return Bands(fields, knots, start)


def _far_off(family: Family, bands: Bands, amplitudes: Array, data: tuple[Array, ...]) -> bool:
    moved = amplitudes / bands.start
    if bands.spectra or moved.max() < UNEQUAL * moved.min():
        return False
    after, before = (family.slope(one, data) for one in (amplitudes, amplitudes / moved))
    return after.log_likelihood - before.log_likelihood > DECISIVE


def _fitted(pair: Comparison) -> tuple[Family, Bands, Array]:
    """Knots and shapes taken from a very wrong theory cannot reach the sky, so they are remade."""
    bands, left = choose_bands(pair), MOST_RESHAPES
    while True:
        family = pair.engine.family(bands.fields)
        amplitudes = fit_amplitudes(family, bands, pair.data)
        if not (left and _far_off(family, bands, amplitudes, pair.data)):
            _spectra[pair] = bands, amplitudes
            return family, bands, amplitudes
        del family  # its matrices must go before the next one's are made
        bands, left = _reshaped(pair, bands, amplitudes), left - 1


def fit_spectrum(pair: Comparison, gain: bool = False) -> Fit:
    if (held := _held.get()) and held[0] is pair:
        return held[1]
    family, bands, amplitudes = _fitted(pair)
    sky = bands.total(amplitudes)
    # Raising one gain as the other falls leaves the cross block alone.
    first, second = sky.gains
    apart = [(1.0, replace(sky, gains=(first, 0.0))), (-1.0, replace(sky, gains=(0.0, second)))]
    return Fit(bands, amplitudes, family.expand(amplitudes, pair.data, [apart] if gain else []))


@contextmanager
def one_fit(pair: Comparison) -> Iterator[None]:
    """Let the tests run inside share one fit, whose matrices are released at the end."""
    token = _held.set((pair, fit_spectrum(pair, gain=True)))
    try:
        yield
    finally:
        _held.reset(token)


def fitted_sky(pair: Comparison) -> tuple[Field, int]:
    """The sky with its spectrum fitted, and the number of bands. An earlier fit is reused."""
    bands, amplitudes = _spectra.get(pair) or _fitted(pair)[1:]
    return bands.total(amplitudes), len(amplitudes)
