import numpy as np
import pytest

import cmbstat
from cmbstat import Comparison, Dataset, InputError
from cmbstat.testing import assert_same

RNG = np.random.default_rng(0)
MIXING = RNG.standard_normal((48, 6))
NOISE = 30 * MIXING @ MIXING.T + 50 * np.eye(48)
VALUES = RNG.normal(0, 30, (2, 48))
NORTH, SOUTH = slice(0, 20), slice(20, 40)


def sky(values, **options):
    common = {"order": "ring", "frame": "galactic", "unit": "uK", "fwhm_arcmin": 2000}
    return Dataset.from_healpix(values, **common, **(options or {"covariance": NOISE}))


def cross_noise(pair):
    return cmbstat.whole(pair.model.covariance([0], [1], fields=[]))


@pytest.mark.parametrize(
    "copy",
    [
        lambda one: sky(VALUES[0]),
        lambda one: one.to_unit("K"),
        lambda one: one.renamed("other"),
        lambda one: one.marginalise(np.arange(48.0) ** 2),
    ],
)
def test_selections_from_copies_of_one_measurement_share_its_noise(copy):
    one = sky(VALUES[0])
    for first, second in ((one, copy(one)), (copy(one), one), (copy(one), copy(one))):
        pair = Comparison(first.select(NORTH), second.select(SOUTH))
        assert cross_noise(pair) == pytest.approx(NOISE[NORTH, SOUTH])


def test_two_measurements_with_one_covariance_share_no_noise():
    assert not Comparison(sky(VALUES[0]).select(NORTH), sky(VALUES[1]).select(SOUTH)).shares_noise


def test_parts_of_a_pair_share_the_noise_that_the_pair_does():
    masked = sky(VALUES[0]).select(slice(0, 40))
    pair = cmbstat.simulate(Comparison(masked, masked))
    assert not pair.pair(0, 1, NORTH, SOUTH).shares_noise
    assert cross_noise(pair.pair(0, 0, NORTH, SOUTH)) == pytest.approx(NOISE[NORTH, SOUTH])
    stated = Comparison(pair.a, pair.b, shared_noise=0.1 * NOISE[:40, :40])
    assert cross_noise(stated.pair(0, 1, NORTH, SOUTH)) == pytest.approx(0.1 * NOISE[NORTH, SOUTH])


def reopened(dataset, path):
    dataset.to_zarr(path)
    return cmbstat.open(path)


@pytest.mark.parametrize("values", [VALUES[0], None])
def test_halves_from_separate_stores_are_never_taken_as_independent(tmp_path, values):
    whole = sky(values, covariance=NOISE, nside=2)
    pair = cmbstat.simulate(Comparison(whole.select(NORTH), whole.select(SOUTH)))
    a, b = reopened(pair.a, tmp_path / "a.zarr"), reopened(pair.b, tmp_path / "b.zarr")
    for others in ((a, b), (pair.a, b), (a.select(slice(9)), b.to_unit("K"))):
        with pytest.raises(InputError, match="parts of one measurement"):
            cmbstat.run("beta", others)
    with pytest.raises(InputError, match="parts of one measurement"):
        Dataset.concatenate([a, b])
    stated = Comparison(a, b, shared_noise=NOISE[NORTH, SOUTH])
    assert_same(cmbstat.run("beta", stated), cmbstat.run("beta", pair))
    parts = Comparison(a.select(slice(9)), a.select(slice(9, None)))
    assert cross_noise(parts) == pytest.approx(NOISE[:9, 9:20])


@pytest.mark.parametrize(
    "apart",
    [
        lambda one: Dataset.from_xarray(one.to_unit("K").to_xarray()),
        lambda one: Dataset.concatenate([one, sky(VALUES[1])]),
        lambda one: cmbstat.degrade(one, 2, coverage=0.01),
    ],
)
def test_a_part_is_recognised_after_it_has_left_its_whole(apart):
    values = np.cos(np.arange(192.0))
    north = sky(values, covariance=np.eye(192) + 1).select(slice(96))
    south = sky(values, covariance=np.eye(192) + 1).to_unit("mK").select(slice(96, None))
    with pytest.raises(InputError, match="parts of one measurement"):
        cross_noise(Comparison(apart(north), south))


def test_stored_parts_with_no_noise_between_them_are_independent(tmp_path):
    first, second = sky(VALUES[0]), sky(VALUES[1])
    joined = Dataset.concatenate([first, second])
    banded = sky(VALUES[0], covariance=np.kron(np.eye(2), NOISE[:24, :24]))
    polarised = sky(VALUES, sigma=2, qu_correlation=0.3, convention="COSMO")
    north = np.tile(np.arange(48) < 20, 2)
    pairs = [
        (first.select(NORTH), second.select(SOUTH)),
        (joined.select(slice(48)), joined.select(slice(48, None))),
        (banded.select(slice(24)), banded.select(slice(24, None))),
        (polarised.select(north), polarised.select(~north)),
    ]
    for k, pair in enumerate(pairs):
        stored = (reopened(one, tmp_path / f"{k}{j}.zarr") for j, one in enumerate(pair))
        assert not Comparison(*stored).shares_noise


def test_joined_selections_keep_the_noise_that_they_share_with_the_rest():
    whole, rows = sky(VALUES[0]), np.r_[40:48, 0:20]
    joined = Dataset.concatenate([whole.select(rows[:8]), whole.to_unit("K").select(NORTH)])
    assert cross_noise(Comparison(joined, whole.select(SOUTH))) == pytest.approx(NOISE[rows, SOUTH])


def test_a_map_joined_from_pieces_is_matched_by_pixel():
    first, second = (sky(one, sigma=30.0, marginalise=()) for one in VALUES)
    joined = Dataset.concatenate([first.select(slice(30, None)), first.select(slice(30))])
    assert second.values_at(joined) == pytest.approx(np.roll(VALUES[1], -30))
    chi2 = float(cmbstat.run("difference", [joined, second])["chi2"])
    assert chi2 == pytest.approx(np.sum((VALUES[0] - VALUES[1]) ** 2) / 1800)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda one: Comparison(one, one, lmax=10.5), "`lmax` must be a whole number"),
        (lambda one: Comparison(one, one, lmin="low"), "`lmin` must be"),
        (lambda one: cmbstat.Group(one), "list of datasets"),
        (lambda one: Dataset.concatenate(one), "list of datasets"),
        (lambda one: Dataset.concatenate([one, one.values]), "Expected a Dataset"),
        (lambda one: cmbstat.degrade(one.values, 2), "Expected a Dataset"),
        (lambda one: sky(None, sigma=1, nside=2.5), "`nside` must be a whole number"),
    ],
)
def test_the_wrong_kind_of_thing_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(sky(VALUES[0]))
