"""Stop a dataset whose variance, or its run with angular scale, is absurd for its model.

A few hundred samples are enough for faults as gross as a wrong unit, so the cost does not grow
with the data. In their signal-to-noise eigenmodes (Bond 1995, Phys. Rev. Lett. 74, 4369) the
coefficients z are independent, with variances 1 + λ, and they run from large scales to small.
A sky `power` times the theory's, with `noise` times the stated variance, gives power·λ + noise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

import cmbstat
from cmbstat import Array, Comparison, Dataset, Indices, InputError, Theory
from cmbstat.numerics.products import product

SIZES = (256, 1280)  # samples; the larger is tried only if the smaller hints at a fault
RUN = 8  # neighbouring samples see the small scales, and scattered runs of them the large
BAND = 24  # modes
# How far a variance may be from its model and still get a verdict. The upper limits are the
# wider, because an excess may be the contamination that a comparison is meant to find.
LEAST, MOST_POWER, MOST_NOISE = 1 / 30, 100.0, (100.0, 1000.0)
CHANCE = 1e-9  # that sound data fall below the least by luck
HINT, DECISIVE = 3.0, 25.0  # in 2 ln L
NEAR = (1 / 3, 3.0)  # in power
RATIOS = 10.0 ** np.arange(-20, 20, 0.05)  # of power to noise
UNITS = {
    -2: "in K, and taken for µK",
    -1: "in mK and taken for µK, or in K and taken for mK",
    1: "in µK and taken for mK, or in mK and taken for K",
    2: "in µK, and taken for K",
}
REMEDY = (
    'If it is a null map or a template, open it with role = "null" or "template". If it is meant '
    "to be like this, give check=False (--no-check)."
)


class Fit(NamedTuple):
    misfit: float  # −2 ln L
    power: float
    noise: float


@dataclass(frozen=True, eq=False)
class Modes:
    """λ from the greatest down, and z² in each mode."""

    signal: Array
    squares: Array

    @cached_property
    def _profile(self) -> tuple[Array, Array]:
        """At each ratio of power to noise: ln|C| for unit noise, and the likeliest noise."""
        variance = RATIOS[:, None] * self.signal + 1
        return np.log(variance).sum(axis=1), np.maximum((self.squares / variance).mean(1), 1e-200)

    def fit(self, power: tuple[float, float] = (0, np.inf), most_noise: float = np.inf) -> Fit:
        """The best fit within these limits."""
        logdet, free = self._profile
        noise = np.clip(np.minimum(free, most_noise), power[0] / RATIOS, power[1] / RATIOS)
        misfit = logdet + len(self.signal) * (np.log(noise) + free / noise)
        best = np.where(noise <= most_noise, misfit, np.inf).argmin()
        return Fit(misfit[best], RATIOS[best] * noise[best], noise[best])

    def loss(self, power: tuple[float, float], most_noise: float = np.inf) -> float:
        """What these limits cost, in 2 ln L."""
        return self.fit(power, most_noise).misfit - self.fit().misfit

    @property
    def most_noise(self) -> float:
        """White power that rivals the whole sky's is absurd sooner than a trace of it."""
        return float(np.clip(self.signal.mean() / 20, *MOST_NOISE))

    @property
    def excess(self) -> float:
        """The evidence for more sky or more noise than is tolerated."""
        # Were the power free to rise, it could stand in for the noise that is being limited.
        power = min(MOST_POWER, NEAR[1] * max(1, self.fit().power))
        return self.loss((0, power), self.most_noise)

    def deficit(self, least: float = LEAST, chance: float = CHANCE) -> tuple[float, bool] | None:
        """The first band's variance over the model's that is too low, and if on small scales."""
        ratios = self.squares / (1 + self.signal)
        for band in np.array_split(np.arange(len(ratios)), max(1, len(ratios) // BAND)):
            ratio, later = ratios[band].mean(), bool(band[0])
            # Where the noise dominates, a low variance may only show that it is a deliberate floor.
            if later and self.signal[band[-1]] * LEAST < 1:
                break
            if ratio < least and special.chdtr(len(band), len(band) * ratio) < chance:
                return ratio, later
        return None

    @property
    def ordinary(self) -> bool:
        return self.loss((0.7, 1.4), 3.0) < HINT and not self.deficit(0.3, 1e-3)

    @property
    def absurd(self) -> bool:
        return self.excess > DECISIVE or self.deficit() is not None


@dataclass(frozen=True, eq=False)
class Sample:
    """One member of a small comparison. `whiten` also takes out its untrusted modes."""

    few: Comparison
    member: int
    whiten: Array

    @property
    def dataset(self) -> Dataset:
        return self.few.datasets[self.member]

    def modes(self, theory: Theory | None = None) -> Modes:
        model = self.few.model if theory is None else self.few.model.with_field(source=theory)
        signal = cmbstat.whole(model.covariance([self.member], noise=False))
        values, vectors = linalg.eigh(_seen(self.whiten, signal), driver="evd")
        z = vectors.T @ (self.whiten @ model.centred(self.few.data, self.member))
        return Modes(np.maximum(values[::-1], 0), z[::-1] ** 2)


def require_plausible(pair: Comparison) -> None:
    """Raise an InputError that names the likely cause."""
    for size in SIZES:
        few = pair.pair(0, 1, *(_some(one.size, size) for one in pair.datasets))
        found = {one: one.modes() for member in (0, 1) if (one := _sample(few, member))}
        if all(modes.ordinary for modes in found.values()):
            return
        evidence, cause = _wrong_quantity(found, pair.theory) if pair.theory else (0, "")
        if evidence > DECISIVE:
            raise InputError(f"{cause} If they are meant to be so, give check=False (--no-check).")
        for sample, modes in found.items():
            if modes.absurd:
                fault, cause = _fault(modes), _cause(sample.dataset, modes)
                raise InputError(f"{sample.dataset.label} {fault}. {cause} {REMEDY}")
        if max(evidence, *(modes.excess for modes in found.values())) < HINT:
            return


def _seen(rows: Array, covariance: Array) -> Array:
    return product(product(rows, covariance), rows.T)


def _some(size: int, most: int) -> Indices:
    if size <= most:
        return np.arange(size)
    # One run at a random place in each stretch, since even steps could keep time with a scan.
    edges = np.linspace(0, size, most // RUN + 1).astype(int)
    starts = np.random.default_rng(0).integers(edges[:-1], edges[1:] - RUN + 1)
    return (starts[:, None] + np.arange(RUN)).ravel()


def _sample(few: Comparison, member: int) -> Sample | None:
    """None for what is exempt, has nothing to judge, or has a noise that the engine will judge."""
    dataset = few.datasets[member]
    if dataset.attrs.get("role") in ("null", "template"):
        return None
    noise = few.model.noise_scale[member] * dataset.noise.to_array()
    sigma = np.sqrt(noise.diagonal())
    if not sigma.all():
        return None
    columns = dataset.mode_columns() / sigma[:, None]
    columns = columns[:, columns.any(axis=0)]
    trusted = linalg.null_space((columns / linalg.norm(columns, axis=0)).T).T / sigma
    try:
        factor = linalg.cholesky(_seen(trusted, noise), lower=True)
    except linalg.LinAlgError:
        return None
    whiten = linalg.solve_triangular(factor, trusted, lower=True)
    if (free := few.free_scales) and len(whiten):
        # Data need not have the power that is allowed them below `lmin`, so it is not judged.
        allowed = cmbstat.whole(few.model.covariance([member], fields=[free], noise=False))
        values, vectors = linalg.eigh(_seen(whiten, allowed), driver="evd")
        whiten = vectors[:, values < 1].T @ whiten
    return Sample(few, member, whiten) if len(whiten) else None


def _wrong_quantity(found: dict[Sample, Modes], theory: Theory) -> tuple[float, str]:
    """The evidence that Dℓ and Cℓ were mixed up in the theory, and the sentence that says so.

    That fixes the error in amplitude as well as in slope. So the corrected theory, near its own
    amplitude, must fit no worse than the stated one at any amplitude, and suit both datasets.
    """
    ell = np.maximum(np.arange(theory.lmax + 1.0), 1)
    factor, best = ell * (ell + 1) / (2 * np.pi), (0.0, "")
    stated = np.array([modes.fit(NEAR, modes.most_noise).misfit for modes in found.values()])
    rescaled = sum(modes.fit(most_noise=modes.most_noise).misfit for modes in found.values())
    # Data in a narrow range of ℓ know no slope, but an absurd amplitude needs some cause.
    slack = DECISIVE * all(modes.absurd for modes in found.values())
    for held, taken, change, beam in (
        ("Dℓ", "Cℓ", 1 / factor, "wider"),
        ("Cℓ", "Dℓ", factor, "narrower"),
    ):
        others = [sample.modes(theory.scaled(change)) for sample in found]
        corrected = np.array([modes.fit(NEAR, modes.most_noise).misfit for modes in others])
        gains = stated - corrected
        suits = gains.min() > -2 * HINT and not any(modes.absurd for modes in others)
        if suits and corrected.sum() < rescaled + slack + 2 * HINT * (gains.sum() < DECISIVE):
            sentence = (
                f"The data's variance and slope are far from those of {theory.name}. It probably "
                f"holds {held} that was read as {taken}: correct its `quantity`."
            )
            if gains.min() < 2 * HINT or len(gains) == 1:
                name = list(found)[gains.argmax()].dataset.label
                sentence += f" Or else the beam of {name} is much {beam} than stated."
            best = max(best, (gains.sum(), sentence))
    return best


def _fault(modes: Modes) -> str:
    if deficit := modes.deficit():
        scales = "on small scales " * deficit[1]
        return f"has {scales}only {deficit[0]:.2g} of the variance that its model gives"
    _, power, noise = modes.fit()
    if modes.loss((0, MOST_POWER)) < DECISIVE / 2:
        return f"has on small scales about {noise:.1g} times the variance of its stated noise"
    return f"shows about {power:.1g} times the power that the theory gives"


def _unit_fault(variance_ratio: float) -> str | None:
    """The mistake of unit that would give about this ratio."""
    decades = np.log10(variance_ratio)
    return UNITS.get(round(decades / 6)) if abs(decades - 6 * round(decades / 6)) < 1.25 else None


def _cause(dataset: Dataset, modes: Modes) -> str:
    _, power, noise = modes.fit()
    sky_is_right, deficit = modes.loss((0.2, 5)) < DECISIVE / 2, modes.deficit()
    if not dataset.values.any():
        return "Its values are all zero."
    if not sky_is_right and (fault := _unit_fault(power)):
        return f"Its values are probably {fault}: correct `unit`. Or the theory's unit is wrong."
    if sky_is_right and not (deficit and deficit[1]) and (fault := _unit_fault(1 / noise)):
        return f"Its noise is probably {fault}: give it in the unit of the values."
    if sky_is_right and deficit and not deficit[1]:
        return "Its noise is overstated: is `sigma` a variance, or in another unit than the values?"
    if deficit and deficit[1]:
        return (
            "Its beam is probably wider than stated: σ given for FWHM, or radians or degrees for "
            "arcminutes."
        )
    if not deficit and modes.loss((0, MOST_POWER)) < DECISIVE / 2:
        return (
            "Its noise may be understated, its beam narrower than stated, or its pixels in the "
            "other order (RING or NESTED)."
        )
    return f"Check its `unit` and beam, the theory's unit{'' if deficit else ', and the mask'}."
