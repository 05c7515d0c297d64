import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

import cmbstat
from cmbstat import Dataset, InputError, Response, SkyCovariance, Theory
from reference import textbook

THEORY = Theory.default().truncated(600)
OPTICS = {"frame": "equatorial", "fwhm_arcmin": 30}
BEAM = healpy.gauss_beam(np.radians(0.5), 600)


def covariance(first, second=None, theory=THEORY):
    return SkyCovariance(theory, first, second or first).to_array()


def test_maps_that_differ_in_everything_match_the_legendre_sum():
    table, common = np.linspace(1, 0.2, 31), {"unit": "uK", "sigma": 1, "pixel_window": False}
    pixels = np.array([700, 3, 150, 41])
    a = Dataset.from_healpix(None, nside=4, order="ring", frame="G", fwhm_arcmin=400, **common)
    b = Dataset.from_healpix(
        np.zeros(4), pixels=pixels, nside=8, order="NESTED", frame="ecliptic", beam=table, **common
    )
    first = np.transpose(healpy.pix2vec(4, np.arange(192)))
    second = healpy.Rotator(coord="EG")(healpy.pix2vec(8, pixels, nest=True)).T
    cl = THEORY.tt[:31] * table * healpy.gauss_beam(np.radians(400 / 60), 30)
    expected = textbook.pixel_covariance(first, second, cl)
    np.testing.assert_allclose(covariance(a.response, b.response), expected, atol=0.01)


@pytest.mark.parametrize(
    "weights",
    [[-1, 1], [-0.5, 1, -0.5], [0.25, -0.75, 0.75, -0.25], np.array([1, -4, 6, -4, 1]) / 8],
)
def test_a_chop_is_its_weighted_points(weights):
    ra, dec, angle = np.array([10.0, 14, 200]), np.array([82.0, 81.7, -30]), np.array([90.0, 60, 5])
    response = Response.chop(ra, dec, beams=len(weights), throw_arcmin=40, angle=angle, **OPTICS)
    from astropy.units import arcmin, deg

    steps = (np.arange(len(weights)) - (len(weights) - 1) / 2) * 40
    centres = SkyCoord(ra[:, None] * deg, dec[:, None] * deg)
    places = centres.directional_offset_by(angle[:, None] * deg, steps * arcmin)
    vectors, h = places.cartesian.xyz.value.reshape(3, -1).T, np.kron(np.eye(3), weights)
    expected = h @ textbook.pixel_covariance(vectors, vectors, THEORY.tt * BEAM**2) @ h.T
    np.testing.assert_allclose(covariance(response), expected, atol=1e-6)
    lon, lat = places.ra.deg.ravel(), places.dec.deg.ravel()
    np.testing.assert_allclose(
        covariance(Response.points(lon, lat, h, **OPTICS)), expected, atol=1e-6
    )
    np.testing.assert_allclose(
        SkyCovariance(THEORY, response, response).diagonal(), expected.diagonal()
    )


def test_two_beam_window_has_its_closed_form():
    response = Response.chop([0, 40], [82, 10], beams=2, throw_arcmin=80, **OPTICS)
    legendre = np.polynomial.legendre.legvander(np.cos(np.radians(80 / 60)), 600)[0]
    np.testing.assert_allclose(response.window(600), [2 * BEAM**2 * (1 - legendre)] * 2, atol=1e-10)


def test_a_measured_gaussian_beam_map_acts_as_that_gaussian():
    offsets = np.arange(-8, 9) * 8.0
    image = np.exp(-4 * np.log(2) * (offsets**2 + offsets[:, None] ** 2) / 30**2)
    lon, lat = [0, 0.4, 1.5], [0, 0.2, 0]
    measured = Response.beam_map(lon, lat, image / image.sum(), pixel_arcmin=8, frame="equatorial")
    gaussian = Response.points(lon, lat, **OPTICS)
    np.testing.assert_allclose(covariance(measured, gaussian), covariance(gaussian), rtol=1e-4)
    np.testing.assert_allclose(measured.window(600), gaussian.window(600), atol=1e-4)


def test_a_beam_map_has_x_east_and_y_north():
    image = np.zeros((3, 3))
    image[2, 1] = 1
    north = Response.beam_map([30], [0], image, pixel_arcmin=60, frame="galactic")
    east = Response.beam_map([30], [0], image.T, pixel_arcmin=60, frame="galactic")
    found = [[one.coordinate(name)[0] for name in ("lon", "lat")] for one in (north, east)]
    np.testing.assert_allclose(found, [[30, 1], [31, 0]], atol=1e-12)


def test_shuffled_segments_keep_their_covariance():
    chop = Response.chop([0, 1, 2], 80, beams=3, throw_arcmin=40, **OPTICS)
    sky = Dataset.from_healpix(
        None, nside=1, order="ring", frame="galactic", unit="K", sigma=1, fwhm_arcmin=900
    ).response
    cross = covariance(chop, sky)
    expected = np.block([[covariance(chop), cross], [cross.T, covariance(sky)]])
    order = np.random.default_rng(0).permutation(15)[:11]
    mixed = Response.concatenate([chop, sky]).select(order)
    np.testing.assert_allclose(covariance(mixed), expected[np.ix_(order, order)], atol=1e-9)


def test_a_chop_loses_nothing_to_a_monopole_that_it_cannot_see():
    response = Response.chop(np.arange(9.0), 80, beams=6, throw_arcmin=40, **OPTICS)
    one = Dataset.from_arrays(None, sigma=1, unit="uK", response=response, marginalise="monopole")
    assert cmbstat.Comparison(one, one).engine.dof("a") == 9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame": "galactic"}, "beam is not stated"),
        ({"fwhm_arcmin": 5}, "frame is not stated"),
        (OPTICS | {"weights": [1, 2, 3]}, "does not fit"),
        (OPTICS | {"weights": [0, 0]}, "no weight"),
        (OPTICS | {"fwhm": 5}, "option of a Response"),
        (OPTICS | {"frequency": 150e9}, "GHz"),
    ],
)
def test_bad_points_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        Response.points([[0, 1]], [[0, 0]], **{"weights": [1, -1]} | options)
