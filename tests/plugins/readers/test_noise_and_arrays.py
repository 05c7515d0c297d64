import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import cmbstat
from cmbstat import InputError
from sample_files import KEEP, OPTIONS, SKY, assert_is_the_sky, write

HITS = np.where(KEEP, np.arange(192.0) + 1, 0)
SIGMA = 30 / np.sqrt(np.arange(192.0) + 1)


@pytest.mark.parametrize(
    ("option", "numbers", "unit"),
    [
        ("sigma", np.where(KEEP, SIGMA / 1e3, np.nan), "mK"),
        ("variance", np.where(KEEP, SIGMA**2 / 1e12, -1.6375e30), "(K_CMB)^2"),
        ("inverse_variance", HITS / 900 * 1e6, "mK^-2"),
        ("inverse_variance", HITS / 900, "1/uK^2"),
        ("inverse_variance", HITS / 900, None),
        ("hits", HITS, "counts"),
    ],
)
def test_every_measure_of_noise_gives_one_sigma_and_masks_the_unobserved(
    tmp_path, option, numbers, unit
):
    extra = OPTIONS | ({"sigma_per_hit": 30} if option == "hits" else {})
    path = write(
        tmp_path / "map.fits.gz", [SKY, numbers], column_names=["T", "N"], column_units=["uK", unit]
    )
    other = write(tmp_path / "noise.fits", numbers, nest=True, column_units=unit)
    for given in ("N", other, f"{path}:1", f"{path}:n"):
        dataset = cmbstat.open(path, **{option: given}, **extra)
        assert_is_the_sky(dataset, SIGMA)
        assert dataset.attrs["missing_pixels"] == 39


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sigma": "VAR"}, "Give `variance`"),
        ({"inverse_variance": "VAR"}, "cannot be in uK2"),
        ({"variance": "T"}, "must be positive"),
        ({"variance": "VARR"}, "Did you mean 'VAR'"),
        ({"hits": "VAR"}, "sigma_per_hit"),
        ({"sigma": 1, "variance": 1}, "not both"),
        ({"sigma": 1, "hdu": "beams"}, "Unknown table extension"),
    ],
)
def test_noise_that_is_misnamed_is_refused(tmp_path, options, cause):
    path = write(
        tmp_path / "m.fits", [SKY, SIGMA], column_names=["T", "VAR"], column_units=["uK", "uK2"]
    )
    with pytest.raises(InputError, match=cause):
        cmbstat.open(path, **OPTIONS | options)


def test_fields_are_found_in_any_extension_and_scaled_integers_are_unscaled(tmp_path):
    def extension(name, *columns):
        table = fits.BinTableHDU.from_columns(columns, name=name)
        table.header["ORDERING"] = "RING"
        return table

    counts = np.where(KEEP, np.round(SKY * 1000) - 5000, -(2**31))
    fits.HDUList(
        [
            fits.PrimaryHDU(np.zeros(7)),
            extension("JUNK", fits.Column("T", "E", array=-SKY)),
            extension(
                "MAPS",
                fits.Column("A", "E", array=SIGMA),
                fits.Column("T", "J", null=-(2**31), array=counts),
            ),
            extension("NOISE", fits.Column("RMS", "D", array=SIGMA)),
        ]
    ).writeto(path := tmp_path / "many.fits")
    fits.setval(path, "TSCAL2", value=1e-3, ext=2)
    fits.setval(path, "TZERO2", value=5.0, ext=2)
    for where in ({"hdu": "maps", "field": "t"}, {"hdu": 2, "field": 1}):
        assert_is_the_sky(cmbstat.open(path, sigma="RMS", **where, **OPTIONS), SIGMA)


def test_each_stokes_component_takes_its_own_variance(tmp_path):
    path = write(tmp_path / "map.fits", [SKY] * 3, extra_header=[("POLCCONV", "COSMO")])
    names = ["II_COV", "IQ_COV", "QQ_COV", "UU_COV"]
    noise = write(tmp_path / "cov.fits", np.outer([1, 0.1, 4, 9], np.ones(192)), column_names=names)
    for given in (noise, f"{noise}:II_COV,QQ_COV,UU_COV"):
        dataset = cmbstat.open(path, stokes="IQU", variance=given, **OPTIONS)
        np.testing.assert_allclose(dataset.sigma, np.repeat([1, 2, 3], 192))


def test_an_option_replaces_the_descriptions_other_way_of_saying_it(tmp_path):
    write(tmp_path / "map.fits", [SKY, HITS], column_names=["T", "N_OBS"])
    (tmp_path / "d.toml").write_text('file = "map.fits"\nhits = "N_OBS"\nsigma_per_hit = 30\n')
    assert_is_the_sky(cmbstat.open(tmp_path / "d.toml", **OPTIONS), SIGMA)
    assert_is_the_sky(cmbstat.open(tmp_path / "d.toml", variance=4, mask=KEEP, **OPTIONS))


def test_numpy_files_give_maps(tmp_path):
    np.save(tmp_path / "map.npy", SKY)
    np.savez_compressed(tmp_path / "all.npz", map=SKY, ivar=SIGMA**-2, mask=KEEP, order="ring")
    np.savez(tmp_path / "part.npz", T=SKY[KEEP], pixel=np.flatnonzero(KEEP), nside=4)
    beside = {"inverse_variance": tmp_path / "all.npz", "mask": f"{tmp_path}/all.npz:mask"}
    for name, options in (
        ("map.npy", beside | {"order": "ring"}),
        ("all.npz", {}),
        ("part.npz", {"order": "ring", "sigma": SIGMA}),
    ):
        assert_is_the_sky(cmbstat.open(tmp_path / name, **options, **OPTIONS), SIGMA)
    with pytest.raises(InputError, match="give `order`"):
        cmbstat.open(tmp_path / "map.npy", sigma=1, **OPTIONS)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_files_state_their_own_units_order_and_frame(tmp_path, engine):
    variables = {
        "temperature": ("cell", np.where(KEEP, SKY / 1e6, np.nan), {"units": "K"}),
        "variance": ("cell", SIGMA**2, {"units": "uK^2"}),
    }
    data = xr.Dataset(variables, attrs={"ORDERING": "RING", "coordsys": "G"})
    data.to_netcdf(tmp_path / "map.nc", engine=engine)
    assert_is_the_sky(cmbstat.open(tmp_path / "map.nc", fwhm_arcmin=0), SIGMA)


@pytest.mark.parametrize(
    ("unit", "its_unit", "gain"),
    [("K", "uK^2", 1e-12), ("uK", "µK²", 1), ("uK2", "mK^4", 1e12), ("m", "m2", 1)],
)
def test_a_covariance_is_converted_from_the_unit_that_its_file_states(
    tmp_path, unit, its_unit, gain
):
    variables = {
        "values": ("cell", SKY, {"units": unit}),
        "covariance": (("cell", "other"), 4 * np.eye(192), {"units": its_unit}),
    }
    xr.Dataset(variables).to_netcdf(path := tmp_path / "data.nc")
    as_map = {"order": "ring", "frame": "G", "fwhm_arcmin": 0}
    for options in [{}, as_map] if unit.endswith("K") else [{}]:
        np.testing.assert_allclose(cmbstat.open(path, **options).sigma ** 2, 4 * gain)


def test_a_noise_spectrum_is_converted_from_the_unit_that_its_header_states(tmp_path):
    (tmp_path / "nl.csv").write_text("ell,Nl [mK2],note\n2,3e-6,fit\n3,2e-6,fit\n")
    path = write(tmp_path / "map.fits", SKY)
    dataset = cmbstat.open(path, sigma=1, noise_cl=tmp_path / "nl.csv", **OPTIONS)
    np.testing.assert_allclose(dataset.sigma**2, 1 + (5 * 3 + 7 * 2) / (4 * np.pi))


def test_a_text_file_of_noise_may_have_remarks_or_name_its_column(tmp_path):
    path, noise = write(tmp_path / "map.fits", np.where(KEEP, SKY, np.nan)), tmp_path / "n.csv"
    noise.write_text("sigma,note\n" + "".join(f"{one},checked\n" for one in SIGMA))
    assert_is_the_sky(cmbstat.open(path, sigma=noise, **OPTIONS), SIGMA)
    np.savetxt(noise, np.c_[SKY, HITS], header="T N_OBS")
    assert_is_the_sky(cmbstat.open(path, hits=f"{noise}:N_OBS", sigma_per_hit=30, **OPTIONS), SIGMA)


def test_netcdf_labels_decide_which_pixel_a_value_is_for(tmp_path):
    pixels = np.random.default_rng(0).permutation(192)
    xr.DataArray(SKY[pixels], {"ipix": pixels}, name="T").to_netcdf(tmp_path / "m.nc")
    dataset = cmbstat.open(tmp_path / "m.nc", order="ring", nside=4, sigma=2, **OPTIONS)
    assert_is_the_sky(dataset, keep=np.ones(192, bool))
    xr.DataArray(SKY[pixels], {"cell": pixels}, name="T").to_netcdf(tmp_path / "m.nc")
    dataset = cmbstat.open(tmp_path / "m.nc", order="ring", sigma=2, **OPTIONS)
    assert_is_the_sky(dataset, keep=np.ones(192, bool))


def test_arrays_with_nothing_about_the_sky_are_plain_samples(tmp_path):
    matrix = np.eye(5) + 1
    np.savez(tmp_path / "s.npz", ell=np.arange(2, 7), Dl=np.ones(5), cov=matrix)
    dataset = cmbstat.open(tmp_path / "s.npz", unit="uK2")
    assert dataset.response is None and dataset.coordinate("ell").tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_array_equal(dataset.noise.to_array(), matrix)
    np.save(tmp_path / "c.npy", matrix)
    np.savetxt(tmp_path / "c.txt", matrix)
    for name in ("s.npz", "c.npy", "c.txt"):
        np.testing.assert_array_equal(
            cmbstat.open(tmp_path / name, kind="covariance").to_array(), matrix
        )


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return self.folder.mkdir, ()


def test_opening_a_pickle_runs_nothing(tmp_path):
    array = np.array([Payload(tmp_path / "ran")], object)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", map=array)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="never loaded"):
            cmbstat.open(tmp_path / name, sigma=1)
    assert not (tmp_path / "ran").exists()
    np.load(tmp_path / "a.npy", allow_pickle=True)
    assert (tmp_path / "ran").exists()
