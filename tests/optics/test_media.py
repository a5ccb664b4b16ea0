import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.ice_folder import read_layers
from neptune.optics.media import Scaling, load_medium
from neptune.optics.tilt import layer_shift

BIREFRINGENCE = "130\n0\n0\n0\n0\n0\n0\n0\n0\n0\n0\n0\n" + "0.1\n0\n1\n1\n" * 2 + "0\n0\n0\n0\n"


@pytest.mark.parametrize("model", ["spice_mie", "spice_ftp-v3m"])
def test_coefficients_and_tilt_match_ppc(shared, validation, model):
    layers, _ = read_layers(shared / "physics" / model)
    tilt = load_medium(shared / "physics" / model).tilt
    probes = [row for row in validation.photons.read_rows(shared / "physics/ice_probe.csv") if row["model"] == model]
    assert len(probes) == 76
    for row in probes:
        depth, wavelength = float(row["layer_depth"]), np.array([float(row["wavelength_nm"])])
        layer = np.abs(layers.depth - depth).argmin()
        assert layers.absorption(wavelength)[0, layer] == pytest.approx(float(row["absorption_per_m"]), rel=1e-4)
        assert layers.scattering(wavelength)[0, layer] == pytest.approx(float(row["eff_scattering_per_m"]), rel=1e-4)
        x, y, z = validation.photons.vector(row)
        assert z - layer_shift(tilt, x, y, z) == pytest.approx(ICECUBE_DEPTH_M - depth, abs=0.01)


def test_hexagon_tilt_is_a_plane_inside_and_constant_along_rays_outside(ice_folder):
    (ice_folder / "tilt.set").write_text("0 -100 100 3 2\n120 -100 100 3 2\n")
    axes = 100 * np.array([[1, 0], [-0.5, 0.75**0.5]])
    nodes = np.array([(i - 1, j - 1) for j in range(3) for i in range(3) if abs(i - j) < 2]) @ axes
    shifts = " ".join(map(str, nodes @ [0.03, -0.02]))
    (ice_folder / "tilt.map").write_text(f"1900 {shifts}\n2000 {shifts}\n")
    tilt = load_medium(ice_folder).tilt
    for angle in np.linspace(0, 2 * np.pi, 50):
        x, y = np.cos(angle), np.sin(angle)
        edge = 100 * 0.75**0.5 / np.cos(angle % (np.pi / 3) - np.pi / 6)
        for distance in (40, 85, 101, 5000):
            expected = min(distance, edge) * (0.03 * x - 0.02 * y)
            assert layer_shift(tilt, distance * x, distance * y, 7.0) == pytest.approx(expected, abs=1e-9)


def test_layers_run_upwards_with_the_listed_mean_cosine(ice_folder):
    medium = load_medium(ice_folder)
    at_heights = medium.scattering[:, medium.layer_at(np.array([-900, -5.1, -4.9, 4.9, 5.1, 900]))].mean(axis=0)
    np.testing.assert_allclose(at_heights / at_heights[2] * 0.08, [0.03, 0.03, 0.08, 0.08, 0.02, 0.02])
    assert medium.scattering_cosines.mean() == pytest.approx(0.9, abs=1e-5)


def test_version_file_says_whether_scattering_includes_birefringence(ice_folder):
    plain = load_medium(ice_folder).scattering
    with (ice_folder / "cfg.txt").open("a") as file:
        file.write(BIREFRINGENCE)
    np.testing.assert_allclose(load_medium(ice_folder).scattering, plain - 0.01)  # (0.1² + 0.1²) / 2
    np.testing.assert_allclose(load_medium(ice_folder).simplified().scattering, plain)
    (ice_folder / "version").write_text("10\n")
    np.testing.assert_allclose(load_medium(ice_folder).scattering, plain)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("icemodel.dat", None, "icemodel.dat is missing"),
        ("tilt.par", None, "tilt.par is missing"),
        ("icemodel.dat", "", "icemodel.dat has 0 rows"),
        ("icemodel.dat", "1900 0.02 0.005 0\n1910 0.02\n", "icemodel.dat is not a table"),
        ("icemodel.dat", "1900 0.02 dust 0\n", "icemodel.dat is not a table.*dust"),
        ("icemodel.dat", "1900 0.02 0.005\n", "has 3 columns"),
        ("icemodel.dat", "1900 nan 0.005 0\n", "not finite"),
        ("icemodel.dat", "1900 0.02 0.005 0\n1910 -0.02 0.005 0\n", "scattering between 0 and 100 per metre at 1910"),
        ("icemodel.dat", "1900 0.02 -0.005 0\n", "absorption of at least"),
        ("icemodel.dat", "1900 0.02 0.005 0\n1910 0.02 0.005 0\n1950 0.02 0.005 0\n", "even steps"),
        ("icemodel.par", "0.9\n1.1\n7000\n6600\n70\n", "needs 4 or 6"),
        ("icemodel.par", "0.9\n1.1\n7000\n-1e9\n", "absorption of at least"),
        ("cfg.txt", "5\n1\n0.4\n", "cfg.txt has 3 rows"),
        ("cfg.txt", "5\n1\n0.4\n1.0\n", "mean cosine 1"),
        ("cfg.txt", "5\n1\n0.4\n0.9\n130\n-0.1\n0.05\n", "older scattering anisotropy"),
        ("cfg.txt", "5\n1\n0.4\n0.9\n130\n0\n0\n0.5\n", "column of hole ice"),
        ("wv.dat", "0 350\n0.7 410\n0.5 550\n", "rises from 0 to 1"),
        ("wv.dat", "0 0.35\n1 0.55\n", "between 200 and 800 nm"),
        ("as.dat", "1\n-0.3\n", "peak lies between"),
        ("as.dat", "0\n0.3\n", "sensitive part of the module"),
        ("as.dat", "0\n", "sensitive part of the module"),
        ("tilt.dat", "1900 1\n2000 2\n", "needs depth and 2 shifts"),
        ("tilt.set", "0 -100 100 3 2\n0 -100 100 3 2\n", "parallel axes"),
        ("version", "20\n", "convention 20"),
    ],
)
def test_broken_folder_is_refused_by_file_and_cause(ice_folder, name, text, message):
    if text is None:
        (ice_folder / name).unlink()
    else:
        (ice_folder / name).write_text(text)
    with pytest.raises(NeptuneError, match=message):
        load_medium(ice_folder)


def test_unknown_medium_and_bad_scale_are_refused():
    with pytest.raises(NeptuneError, match="ice or water"):
        load_medium("lava")
    with pytest.raises(NeptuneError, match="absorption scale"):
        Scaling(absorption=0)


def test_each_scale_changes_its_own_property():
    plain, scaled = (
        load_medium("ice"),
        load_medium("ice", Scaling(scattering=2, absorption=3, efficiency=4, hole_ice=0.5)),
    )
    np.testing.assert_allclose(scaled.scattering, 2 * plain.scattering)
    np.testing.assert_allclose(scaled.absorption, 3 * plain.absorption)
    assert scaled.photons_per_m == pytest.approx(4 * plain.photons_per_m)
    assert scaled.acceptance.mean() == pytest.approx(plain.acceptance.mean())
    ratio = scaled.acceptance / plain.acceptance
    assert ratio[-1] / ratio[len(ratio) // 2] == pytest.approx(0.5, abs=0.01)


def test_built_in_ice_gives_about_the_light_of_the_real_ice(shared, validation):
    shells = validation.photons.compare(shared / "physics", "ftp", load_medium("ice"), 0.1, ["c1", "c3", "m2"])
    ratios = [shell.pe / shell.ppc_pe for shell in shells if shell.is_total]
    np.testing.assert_allclose(ratios, [1, 1, 1], atol=0.25)
