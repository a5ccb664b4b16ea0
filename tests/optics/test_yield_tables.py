import json
import shutil
from dataclasses import replace

import numba
import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.optics import tabulate, yields
from neptune.optics.anisotropy_fit import with_anisotropy
from neptune.optics.media import Scaling, load_medium
from neptune.optics.medium import Anisotropy
from neptune.optics.splines import ISOTROPIC, TIME_KNOTS
from neptune.optics.tables import MARKER, SHIPPED, load_tables

SMALL = tabulate.TabulationConfig(steps=100_000, z_min=-10, z_max=10, z_step=20)


@pytest.fixture(params=["shower", "muon", "shower in anisotropic ice", "muon in anisotropic ice"])
def table(request):
    table = getattr(load_tables("ice"), request.param.split()[0])
    if "anisotropic" not in request.param:
        return table
    medium = replace(load_medium("ice"), anisotropy=Anisotropy(0.4, np.ones(3), np.zeros(12), np.zeros(1)))
    made_up = np.random.default_rng(0).normal(0, 0.03, (30, *ISOTROPIC.shape[1:]))
    return with_anisotropy(table, made_up, np.linspace(-600, 600, 30), medium)


def placements(count):
    """Random (z, dx, dy, dz, px, py, pz)."""
    rng = np.random.default_rng(0)
    sight, direction = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in rng.normal(size=(2, count, 3)))
    return np.column_stack([rng.uniform(-500, 500, count), sight * rng.uniform(8, 200, (count, 1)), direction])


def timing(table, placement):
    knots = np.empty(TIME_KNOTS)
    return yields.fill_delays(table, *placement, knots), knots


@pytest.mark.parametrize(("name", "photons"), [("ice", 4e5), ("water", 1e6)])
def test_shipped_tables_match_the_photon_engine(validation, name, photons):
    rows = validation.tables.compare(load_medium(name), load_tables(name), 1, photons, seed=1)
    assert len(rows) > 15
    assert {row.kind for row in rows} == {"shower", "muon"}
    shells = [row for row in rows if row.whole_shell]
    assert max(abs(row.yield_ratio - 1) for row in shells) < 0.1
    assert np.mean([row.agrees_to_a_nanosecond for row in shells]) >= 0.8  # These few photons give noisy medians.


def test_light_that_crosses_the_dust_layer_matches_a_random_walk(validation):
    ratio, error = validation.dust.compare(load_tables("ice").shower, -130.0, 80_000, np.random.default_rng(0))
    assert error < 0.1
    assert ratio == pytest.approx(1, abs=0.1 + error)


def test_shipped_tables_are_small_and_belong_to_the_built_in_media():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*.*")) < 10 << 20
    for name in ("ice", "water"):
        assert load_tables(name).provenance["medium"] == load_medium(name).fingerprint()


def test_bound_is_never_exceeded(table):
    for placement in placements(3000):
        offset, direction = placement[1:4], placement[4:]
        r = np.linalg.norm(np.cross(offset, direction) if table.is_track else offset)
        assert 0 < yields.mean_yield(table, *placement) <= yields.yield_bound(table, placement[0], r)


def test_quantile_cdf_and_pdf_describe_one_distribution(table):
    for placement in placements(30):
        knots = timing(table, placement)[1]
        for quantile in (1e-4, 0.02, 0.3, 0.5, 0.77, 0.99):
            delay = yields.delay_quantile(knots, quantile)
            assert yields.delay_cdf(knots, delay) == pytest.approx(quantile, rel=1e-6)
            slope = (yields.delay_cdf(knots, delay + 1e-6) - yields.delay_cdf(knots, delay - 1e-6)) / 2e-6
            assert yields.delay_pdf(knots, delay) == pytest.approx(slope, rel=1e-3)


def test_gradients_match_finite_differences(table):
    def values(placement, delay):
        placement = np.concatenate([placement[:4], placement[4:] / np.linalg.norm(placement[4:])])
        earliest, knots = timing(table, placement)
        log_yield = np.log(yields.mean_yield(table, *placement))
        return np.array([log_yield, yields.delay_cdf(knots, delay), earliest])

    errors, steps = [], np.array([0.03] * 4 + [1e-3] * 3)
    for placement in placements(100):
        found, jacobian, knots = np.zeros((3, 7)), np.empty((TIME_KNOTS + 1, 7)), np.empty(TIME_KNOTS)
        value = yields.mean_yield_gradient(table, *placement, found[0])
        assert value == pytest.approx(yields.mean_yield(table, *placement), rel=1e-5)
        earliest = yields.fill_delays_gradient(table, *placement, knots, jacobian)
        delay = yields.delay_quantile(knots, 0.6)
        assert (earliest, *knots) == pytest.approx(np.append(*timing(table, placement)), abs=1e-4)
        assert yields.delay_cdf_gradient(knots, jacobian, delay, found[1]) == pytest.approx(0.6)
        found[2] = jacobian[TIME_KNOTS]
        change = np.array([values(placement + s, delay) - values(placement - s, delay) for s in np.diag(steps)]).T / 2
        errors.append(np.abs(found * steps - change).max(axis=1) / np.abs(change).max(axis=1))
    # Single precision limits the differences.
    assert (np.quantile(errors, 0.9, axis=0) < [0.01, 0.01, 0.001]).all()


@pytest.mark.parametrize("table", ["shower", "muon"], indirect=True)
def test_no_jump_at_the_poles_or_the_azimuth_mirror(table):
    def spread(pairs):
        placed = [(200.0, *(60 * sight), *direction) for sight, direction in pairs]
        return max(
            np.ptp([np.log(yields.mean_yield(table, *placement)) for placement in placed]),
            np.ptp([timing(table, placement)[1] for placement in placed], axis=0).max(),
        )

    def unit(*vector):
        return np.array(vector) / np.linalg.norm(vector)

    ring = [(1e-6 * np.cos(angle), 1e-6 * np.sin(angle)) for angle in range(6)]
    for sign in (1, -1):
        assert spread([(unit(x, y, sign), unit(1, 0, 0)) for x, y in ring]) < 1e-3
        if not table.is_track:
            assert spread([(unit(1, x, 0.5 + y), sign * unit(1, 0, 0.5)) for x, y in ring]) < 1e-3
        gradient = np.empty(7)
        yields.mean_yield_gradient(table, 200.0, 60.0, 0.0, 0.0, *unit(0, 1e-4, sign), gradient)
        assert abs(gradient[5]) < 2e-3


def test_extreme_placements_stay_finite(table):
    for offset in [(0, 0, 0), (0, 0, 30), (1e-9, 0, 0), (499, 0, 0), (1e9, 0, 0)]:
        placement = np.array([1e5, *offset, 0, 0, 1], float)
        gradient, jacobian, knots = np.empty(7), np.empty((TIME_KNOTS + 1, 7)), np.empty(TIME_KNOTS)
        assert 0 <= yields.mean_yield_gradient(table, *placement, gradient) < np.inf
        yields.fill_delays_gradient(table, *placement, knots, jacobian)
        assert np.isfinite([*gradient, *jacobian.ravel(), *(yields.delay_quantile(knots, u) for u in (0.0, 1.0))]).all()


def test_detector_beyond_the_tables_is_refused():
    load_tables("water").check_covers(np.array([-5000, 5000]))
    with pytest.raises(NeptuneError, match="--z_min"):
        load_tables("ice").check_covers(np.array([-900, 0]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (MARKER, None, "holds no yield tables"),
        (MARKER, json.dumps({"format_version": 99}), "version 99"),
        (MARKER, "[", "cannot be read"),
        ("muon.npz", None, "muon.npz"),
        ("shower.npz", "PK\x03\x04", "cannot be read"),
    ],
)
def test_broken_tables_are_refused(tmp_path, name, content, message):
    folder = shutil.copytree(SHIPPED / "water", tmp_path / "tables")
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(NeptuneError, match=message):
        load_tables(folder)


def test_command_tabulates_a_scaled_medium(validation, cli, refusal, tmp_path):
    options = ["--steps", "1500000", "--scattering", "3", "--efficiency", "0.7"]
    cli("tabulate", "--ice", "water", "--out", tmp_path / "t", *options)
    medium = load_medium("water", Scaling(scattering=3, efficiency=0.7))
    rng = np.random.default_rng(0)
    rows = [*validation.tables.compare_source(medium, load_tables(tmp_path / "t"), "shower", 6e5, rng)]
    far = [row for row in rows if row.whole_shell and row.r_min >= 50]
    assert len(far) >= 2
    assert all(row.agrees for row in far)
    assert "--overwrite" in refusal("tabulate", "--ice", "water", "--out", tmp_path / "t")
    assert "z_max must lie above" in refusal("tabulate", "--out", tmp_path / "u", "--z_max", "-900")


def test_interrupted_tabulation_resumes_to_the_same_tables(ice_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    whole = tabulate.tabulate(ice_folder, tmp_path / "whole", SMALL)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    trace, heights = tabulate.trace, []

    def interrupted_once(medium, optics, z, *rest):
        heights.append(z)
        if len(heights) == 4:  # After the two pilots and the first depth.
            raise KeyboardInterrupt
        return trace(medium, optics, z, *rest)

    monkeypatch.setattr(tabulate, "trace", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tabulate.tabulate(ice_folder, tmp_path / "resumed", SMALL)
    assert not (tmp_path / "resumed").exists()
    tabulate.tabulate(ice_folder, tmp_path / "resumed", SMALL)
    assert heights[4:] == [10]
    resumed = load_tables(tmp_path / "resumed")
    np.testing.assert_equal((resumed.shower, resumed.muon, resumed.tilt), (whole.shower, whole.muon, whole.tilt))
    np.testing.assert_equal(resumed.bare, whole.bare)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "toy_ice", "whole"]


def test_tables_for_a_scaled_medium_are_made_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tabulate, "QUICK", replace(SMALL, steps=200_000))
    placement = (0.0, 60.0, 0.0, 0.0, 0.0, 0.0, 1.0)
    murky = yields.mean_yield(tabulate.tables_for("water", Scaling(absorption=2)).shower, *placement)
    monkeypatch.setattr(tabulate, "trace", None)
    plain, dim, both = (
        yields.mean_yield(tabulate.tables_for("water", scaling).shower, *placement)
        for scaling in (Scaling(), Scaling(efficiency=0.5), Scaling(absorption=2, efficiency=0.5))
    )
    assert (dim, both) == pytest.approx((plain / 2, murky / 2))
    assert 0.15 < murky / plain < 0.35  # exp(-60 m / 45 m), and a little less for the longer scattered paths.
