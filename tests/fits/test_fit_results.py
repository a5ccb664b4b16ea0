"""The likelihood fits as users meet them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neptune.cli import fit as fit_command
from neptune.errors import NeptuneError
from neptune.evaluation.metrics import evaluate
from neptune.events import Detector, Events, write_store
from neptune.events.arrays import builtin_detector
from neptune.events.columns import directions, vectors
from neptune.events.frames import angle_between
from neptune.fits import cascade, methods
from neptune.fits.config import LikelihoodConfig
from neptune.fits.methods import fitter
from neptune.fits.scan import scan_sky
from neptune.optics.tables import SHIPPED
from neptune.shifts.noise import add_noise


def errors_deg(events, table):
    return np.degrees(angle_between(directions(table), directions(events.labels)))


def column(table, name):
    return vectors(table, [name])[:, 0]


@pytest.fixture
def store(showers, tmp_path):
    return write_store(tmp_path / "store", [showers[:6]], {}).path


def test_noisy_showers_are_recovered_within_their_errors(showers):
    table = fitter("cascade")(add_noise(showers, 1000.0))
    result = evaluate(showers, table)
    assert result["direction"].metrics["median_deg"].value < 7
    assert result["vertex"].metrics["median_m"].value < 2.5
    assert result["vertex_t"].metrics["resolution"].value < 8
    assert abs(result["vertex_t"].metrics["bias"].value) < 3
    assert result["deposited_energy"].metrics["resolution"].value < 0.05
    assert abs(result["deposited_energy"].metrics["bias"].value) < 0.02
    for task in ("direction", "deposited_energy", "vertex_x"):
        assert 0.5 < result[task].metrics["coverage_68"].value < 0.97  # The tables flatter their own events.
    assert np.median(column(table, "fit_noise_hz")) == pytest.approx(1000, rel=0.15)


def test_showers_in_the_sea_come_back_in_the_files_frame(shine):
    rng = np.random.default_rng(1)
    particles = [(i, "cascade", 1e4, rng.uniform(-200, 200, 3) - [0, 0, 3100], rng.normal(size=3), 0) for i in range(8)]
    events = shine(particles, geometry="arca")
    result = evaluate(events, fitter("cascade")(events))
    assert result["direction"].metrics["median_deg"].value < 4
    assert result["vertex"].metrics["median_m"].value < 2
    assert abs(result["deposited_energy"].metrics["bias"].value) < 0.1  # The hits' widths must stand for charges.


def test_showers_among_modules_with_many_pmts_in_ice(shine):
    rng, gen2 = np.random.default_rng(2), builtin_detector("gen2")
    modules = gen2.positions[(gen2.kind == "gen2") & (np.abs(gen2.positions[:, 2] + 500) < 200)]
    starts = rng.choice(modules, 8) + np.array([60, 0, 0])
    events = shine([(i, "cascade", 3e4, at, rng.normal(size=3), 0) for i, at in enumerate(starts)], geometry="gen2")
    result = evaluate(events, fitter("cascade")(events))
    assert result["direction"].metrics["median_deg"].value < 10
    assert abs(result["deposited_energy"].metrics["bias"].value) < 0.1


@pytest.mark.parametrize("length", [30.0, 200.0])
def test_two_cascades_are_told_from_one(shine, length):
    start, axis = np.array([-150.0, 60, -330]), np.array([0.8, 0.48, 0.36])
    second = (0, "cascade", 2e4, start + length * axis, axis, length / 0.2998)
    events = shine([(0, "cascade", 4e4, start, axis, 0), second, (1, "cascade", 6e4, start, axis, 0)])
    table = fitter("two-cascade")(events)
    double, single = table.to_pylist()
    assert double["fit_separation"] == pytest.approx(length, abs=4)
    assert (double["fit_energy_1"], double["fit_energy_2"]) == pytest.approx((4e4, 2e4), rel=0.2)
    assert double["score"] > 100 > 30 > single["score"] >= 0
    assert np.abs(vectors(table, ["vertex_x", "vertex_y", "vertex_z"]) - start).max() < 4
    gain = column(table, "fit_log_likelihood") - column(fitter("cascade")(events), "fit_log_likelihood")
    assert (gain >= column(table, "score") - 1e-6).all()


def test_track_fit_beats_the_line_fit_in_noise(shine):
    rng = np.random.default_rng(2)
    axes = [axis / np.linalg.norm(axis) for axis in rng.normal(size=(40, 3))]
    events = shine((i, "muon", 2e3, rng.uniform(-250, 250, 3) - 900 * axis, axis, 0) for i, axis in enumerate(axes))
    events = add_noise(events, 500.0)
    table = fitter("track")(events)
    errors = errors_deg(events, table)
    assert np.median(errors) < min(np.median(errors_deg(events, fitter("linefit")(events))) / 2, 1)
    assert 0.45 < np.mean(errors < np.degrees(column(table, "angular_error_68"))) < 0.9
    offsets = vectors(table, ["fit_x", "fit_y", "fit_z"]) - vectors(events.labels, ["vertex_x", "vertex_y", "vertex_z"])
    assert np.median(np.abs(column(table, "fit_t") - np.linalg.norm(offsets, axis=1) / 0.299792)) < 8


def test_results_depend_on_neither_threads_nor_company(showers):
    together = fitter("cascade", LikelihoodConfig(workers=3))(showers[:4])
    assert fitter("cascade", LikelihoodConfig(workers=1))(showers[2]) == together.slice(2, 1)


@pytest.mark.parametrize("method", ["track", "cascade", "two-cascade"])
def test_every_event_gets_a_row_and_a_status(showers, method):
    rng = np.random.default_rng(3)
    scattered = rng.choice(5160, 30, replace=False)
    sensor = np.concatenate([[7, 7, 8], scattered, np.arange(20)])
    time = np.concatenate([[0, 5, 9], rng.uniform(0, 1e7, 30), np.zeros(20)])
    odd = Events.from_hits(showers.detector, [0, 0, 3, 33, 53], sensor, time, event_id=np.arange(100, 104))
    table = fitter(method)(Events.concatenate([odd, showers[0]]))
    status = table["status"].to_pylist()
    assert status[:3] + status[4:] == ["no_hits", "too_few_modules", "too_few_modules", "ok"]
    assert table["dir_x"].null_count == len(status) - status.count("ok")
    assert len(fitter(method)(showers[:0])) == 0


def test_a_fit_that_runs_out_of_steps_says_so(showers, monkeypatch):
    monkeypatch.setattr(cascade, "_FINAL", cascade._FINAL._replace(steps=1, tolerance=0.0))
    assert fitter("cascade")(showers[:2])["status"].to_pylist() == ["not_converged"] * 2


def test_excluded_modules_count_neither_as_lit_nor_as_dark(showers, tmp_path):
    event = showers[0]
    string = event.detector.string[event.sensor]
    brightest = np.bincount(string, event.charge).argmax()
    rows = np.flatnonzero(string != brightest)
    silenced = event.with_hit_rows(rows, np.array([0, len(rows)]))
    (tmp_path / "bad.csv").write_text(f"string\n{brightest}\n")
    config = LikelihoodConfig(exclude=tmp_path / "bad.csv")
    energies = [column(fitter("cascade", config)(each), "deposited_energy")[0] for each in (event, silenced)]
    assert energies[0] == pytest.approx(energies[1], rel=0.01)
    assert energies[0] == pytest.approx(1e4, rel=0.15)
    assert column(fitter("cascade")(silenced), "deposited_energy")[0] < 0.85 * energies[0]
    (tmp_path / "bad.csv").write_text("string,module\n3,61\n")
    with pytest.raises(NeptuneError, match="string 3, module 61"):
        fitter("cascade", config)(event)


def test_a_start_steers_the_search_and_may_be_partial(showers, monkeypatch):
    events, seen = showers[:3], []
    single = cascade.CascadeFit.single
    monkeypatch.setattr(cascade.CascadeFit, "single", lambda fit: seen.append(fit.seen.start) or single(fit))
    config, own = LikelihoodConfig(workers=1), fitter("cascade")(events)
    for names in (["zenith", "azimuth"], ["vertex_x", "vertex_y", "vertex_z", "vertex_t"]):
        seen.clear()
        table = fitter("cascade", config, events.label_table().select(["event_id", *names]).take([2, 0]))(events)
        np.testing.assert_allclose(column(table, "fit_log_likelihood"), column(own, "fit_log_likelihood"), atol=1)
        assert np.isnan([*seen[1].direction, *seen[1].position]).all()
        if "zenith" in names:
            np.testing.assert_allclose(seen[2].direction, directions(events.labels)[2])
        else:
            assert seen[2].time == 3e7 - events.time_offset[2]


def test_interrupted_command_resumes_but_not_with_other_settings(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr(fit_command, "_BATCH_EVENTS", 2)
    fit_event, calls, stop_at = methods._fit_event, [], [5, 6]

    def counted(*arguments):
        calls.append(1)
        if len(calls) in stop_at:
            raise KeyboardInterrupt
        return fit_event(*arguments)

    monkeypatch.setattr(methods, "_fit_event", counted)
    command = ["fit", store, "--method", "cascade", "--starts", "1", "--out", tmp_path / "fit.parquet"]
    for options in ([], ["--efficiency", "2"]):
        calls.clear()
        with pytest.raises(SystemExit):
            cli(*command, *options)
        assert len(calls) >= 5
    assert not (tmp_path / "fit.parquet").exists()
    calls.clear()
    cli(*command)
    assert len(calls) == 2
    resumed, stop_at[:] = pq.read_table(tmp_path / "fit.parquet"), []
    cli(*command, "--overwrite")
    assert pq.read_table(tmp_path / "fit.parquet") == resumed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit.parquet", "store"]


def test_wrong_inputs_are_refused(refusal, showers, store, tmp_path):
    def message(*options, data=store, method="cascade"):
        return refusal("fit", data, "--method", method, "--out", tmp_path / "fit.parquet", *options)

    known = showers.detector
    tall = Detector.from_sensors("tall", known.positions * [1, 1, 2], known.string, known.module)
    write_store(tmp_path / "tall", [replace(showers[:1], detector=tall)], {})
    assert "cover modules from z = -800" in message(data=tmp_path / "tall")
    assert "describes water" in message("--tables", SHIPPED / "water")
    assert "holds no yield tables" in message("--tables", store)
    assert "--model_error must be between" in message("--model_error", "-1")
    assert "only the --linefit options" in message("--tilt", "false", method="linefit")
    pq.write_table(pa.table({"event_id": [77], "zenith": [1.0], "azimuth": [1.0]}), tmp_path / "other.parquet")
    assert "for no event" in message("--start", tmp_path / "other.parquet")
    pq.write_table(pa.table({"event_id": [0], "score": [1.0]}), tmp_path / "scores.parquet")
    assert "vertex_x/y/z" in message("--start", tmp_path / "scores.parquet")
    assert "no event 99" in refusal("scan", store, "--event", "99", "--out", tmp_path / "sky.png")
    assert not list(tmp_path.glob("*fit.parquet*"))


def test_sky_scan_agrees_with_the_fit(cli, showers, store, tmp_path):
    scan, table = scan_sky(showers[1], points=9), fitter("cascade")(showers[1])
    assert np.degrees(angle_between(scan.best, directions(table)[0])) < 0.5
    assert scan.patch[4, 4] < 0.1
    row, column_ = np.unravel_index(scan.sky.argmin(), scan.sky.shape)
    assert abs(scan.zenith[row] - column(table, "zenith")[0]) < 0.4
    assert np.cos(scan.azimuth[column_] - column(table, "azimuth")[0]) > 0.8
    # The stated error is the likelihood's own width, scaled and with an allowance for the tables.
    squares = scan.offsets[:, None] ** 2 + scan.offsets**2
    radius = np.sqrt(1.14 * np.average(squares, weights=np.exp(-scan.patch / 2)))
    stated = np.hypot(cascade._ANGLE_FACTOR * radius, np.radians(cascade._ANGLE_FLOOR_DEG))
    assert stated == pytest.approx(column(table, "angular_error_68")[0], rel=0.25)
    cli("scan", store, "--event", 1, "--points", 5, "--out", tmp_path / "sky.png")
    assert (tmp_path / "sky.png").read_bytes().startswith(b"\x89PNG")
