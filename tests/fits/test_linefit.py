from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.optimize import minimize

from neptune.events import Detector, Events, write_store
from neptune.events.columns import directions
from neptune.events.frames import angle_between
from neptune.fits.linefit import LineFitConfig, line_fit
from neptune.shifts.noise import add_noise
from toy import toy_events

OFF = dict.fromkeys(["isolation_m", "isolation_ns", "causality_ns", "delay_ns", "huber_m", "outlier_m"], np.inf)


def one_event(positions, times, sensors=None):
    count = len(positions)
    detector = Detector.from_sensors("test", positions, np.arange(count), np.zeros(count), medium="water")
    return Events.from_hits(detector, [0, len(times)], np.arange(count) if sensors is None else sensors, times)


def velocity(table):
    return directions(table)[0] * table["fit_speed"][0].as_py()


def median_error_deg(events, config=None):
    return np.degrees(np.median(angle_between(directions(line_fit(events, config)), directions(events.labels))))


@pytest.fixture
def scattered():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 3000, 40))
    return times[:, None] * [0.1, -0.2, 0.15] + rng.standard_t(2, (40, 3)) * 60, times


def test_without_rejection_it_is_linear_regression_on_the_files_clock(scattered):
    positions, times = scattered
    table = line_fit(one_event(positions, times + 7e7), LineFitConfig(**OFF))
    np.testing.assert_allclose(velocity(table), np.polyfit(times, positions, 1)[0], rtol=1e-5)
    assert table["fit_t"][0].as_py() == pytest.approx(times.mean() + 7e7, abs=1e-3)
    assert table["fit_y"][0].as_py() == pytest.approx(positions[:, 1].mean(), abs=1e-3)


def test_outliers_are_those_of_a_direct_minimum_of_the_huber_loss(scattered):
    positions, times = scattered

    def residuals(line):
        return np.linalg.norm(positions - line[:3] - line[3:] * times[:, None] / 3000, axis=1)

    def loss(line):
        return np.where(residuals(line) < 153, residuals(line) ** 2, 153 * (2 * residuals(line) - 153)).sum()

    inliers = residuals(minimize(loss, np.zeros(6)).x) <= 116
    table = line_fit(one_event(positions, times), LineFitConfig(**OFF | {"huber_m": 153, "outlier_m": 116}))
    assert 5 < table["fit_modules"][0].as_py() == inliers.sum() < 35
    np.testing.assert_allclose(velocity(table), np.polyfit(times[inliers], positions[inliers], 1)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("step", "positions", "times"),
    [
        ({"isolation_m": 150, "isolation_ns": 1000}, [[400, 400, 0]], [500]),
        ({"causality_ns": 1000}, [[400, 400, 0], [400, 400, 17]], [-4000, -3990]),
        ({"delay_ns": 778}, [[50, 0, 0]], [900]),
    ],
)
def test_each_cleaning_removes_its_kind_of_hit(step, positions, times):
    track_ns = np.arange(20) * 60.0
    event = one_event(np.vstack([track_ns[:, None] * [0, 0, 0.3], positions]), np.append(track_ns, times))
    assert abs(velocity(line_fit(event, LineFitConfig(**OFF)))[0]) > 1e-3
    np.testing.assert_allclose(velocity(line_fit(event, LineFitConfig(**OFF | step))), [0, 0, 0.3], atol=1e-6)


def test_early_noise_does_not_hide_a_modules_light():
    times = np.arange(6) * 100.0
    table = line_fit(one_event(times[:, None] * [0.3, 0, 0], np.append(times, -3000), [0, 1, 2, 3, 4, 5, 5]))
    assert (table["fit_modules"][0].as_py(), table["fit_speed"][0].as_py()) == (6, pytest.approx(0.3))


@pytest.mark.parametrize(("flag", "good"), [("triggered", 1), ("auxiliary", 0)])
def test_hits_that_the_file_marks_as_noise_are_left_out(scattered, flag, good):
    positions, times = scattered
    keep = np.arange(40) % 3 == 0
    event = replace(one_event(positions, times), extras={flag: np.where(keep, good, 1 - good).astype(np.float32)})
    expected = np.polyfit(times[keep], positions[keep], 1)[0]
    np.testing.assert_allclose(velocity(line_fit(event, LineFitConfig(**OFF))), expected, rtol=1e-5)


def test_cleaning_withstands_noise_that_ruins_the_plain_fit():
    clean = toy_events(100)
    noisy = add_noise(clean, 600)
    assert median_error_deg(noisy) < 1.3 * median_error_deg(clean) < 5
    assert median_error_deg(noisy, LineFitConfig(**OFF)) > 20


def test_every_event_gets_a_row_and_a_reason():
    detector = toy_events(1).detector
    events = Events.from_hits(detector, [0, 0, 2, 4, 6], [3, 3, 3, 4, 3, 4], [0, 5, 7, 7, 0, 57])
    table = line_fit(events)
    assert table["status"].to_pylist() == ["no_hits", "too_few_modules", "no_motion", "ok"]
    assert table["dir_z"].to_pylist() == [None, None, None, -1]
    assert table["zenith"][3].as_py() == 0
    assert len(line_fit(events[:0])) == 0


def test_command_equals_fitting_each_event_alone(tmp_path, cli, refusal):
    events = toy_events(10)
    write_store(tmp_path / "store", [events], {})
    command = ("fit", tmp_path / "store", "--method", "linefit", "--out", tmp_path / "line.parquet")
    cli(*command, "--linefit.outlier_m", 50)
    alone = [line_fit(events[i], LineFitConfig(outlier_m=50)).to_pylist()[0] for i in range(10)]
    assert pq.read_table(tmp_path / "line.parquet").drop_columns("source_checksum").to_pylist() == alone
    assert "--overwrite" in refusal(*command)
    assert "must be positive" in refusal(*command, "--overwrite", "--linefit.huber_m", 0)
