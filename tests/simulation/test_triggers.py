"""Local coincidences and triggers against brute force, and the events that noise alone triggers."""

from itertools import combinations

import numpy as np
import pytest

from neptune.events import Detector, Events
from neptune.events.arrays import builtin_detector, string_rows, triangular_grid, with_modules
from neptune.events.ragged import reduce_events
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from neptune.shifts.hits import edit_hits, joined
from neptune.shifts.noise import draw_noise, event_random
from neptune.shifts.windows import windows_of
from neptune.simulation import Simulation, SimulationConfig
from neptune.simulation.noise_events import coinciding_sources
from neptune.simulation.triggers import CoincidenceTrigger, lights_enough_modules

ICECUBE, ARCA = builtin_detector("icecube"), builtin_detector("arca")
SIX_LINES = with_modules(
    Detector.from_sensors("six lines", *string_rows(triangular_grid(6, 20), 9.0 * np.arange(18)), medium="water"),
    "km3net",
)


def flags(detector, sensor, time):
    """The hits of one event in time order, and their flags."""
    events = Events.from_hits(detector, [0, len(time)], sensor, np.array(time, float))
    return events, *CoincidenceTrigger(detector).flags(events)


def test_the_simple_trigger_needs_enough_modules_within_its_window():
    def fires(sensor, time):
        return lights_enough_modules(ARCA, 31 * np.array(sensor) + np.arange(len(time)), np.array(time, float), 3)

    assert fires([1, 2, 3, 4], [-9000, 0, 10, 4900])
    assert not fires([1, 2, 3], [0, 10, 5100])
    assert not fires([1, 1, 2], [0, 10, 20])


@pytest.mark.parametrize(("detector", "sensors", "span_ns"), [(ICECUBE, 130, 2e5), (SIX_LINES, 93, 4e3)])
def test_local_coincidences_are_those_of_all_pairs(detector, sensors, span_ns):
    rng = np.random.default_rng(0)
    events, is_local, _ = flags(detector, rng.integers(sensors, size=1500), rng.uniform(0, span_ns, 1500))
    string, module, pmt = (column[events.sensor] for column in (detector.string, detector.module, detector.pmt))
    floors, gap_ns = np.abs(module - module[:, None]), np.abs(events.t - events.t[:, None])
    if detector is ICECUBE:
        is_pair = (floors >= 1) & (floors <= 2) & (gap_ns <= 1000)
    else:
        facing = detector.directions[events.sensor] @ detector.directions[events.sensor].T
        is_pair = (floors == 0) & (pmt != pmt[:, None]) & (facing >= 0) & (gap_ns <= 10)
    assert 0.2 < is_local.mean() < 0.8
    np.testing.assert_array_equal(is_local, (is_pair & (string == string[:, None])).any(axis=1))


def test_icecubes_majorities():
    def triggered(sensor, time):
        return flags(ICECUBE, sensor, time)[2].sum()

    pairs, times = np.array([0, 1, 100, 101, 200, 201, 300, 301]), np.repeat([0, 1500, 3000, 4900], 2)
    assert triggered([*pairs, 999], [*times, 2000]) == 8
    assert triggered(pairs, [*times[:6], 5100, 5100]) == 0
    assert triggered([0, 1] * 6, np.arange(12)) == 0
    assert triggered(30 + np.arange(3), [0, 900, 1800]) == 0
    assert triggered(82 * 60 + 30 + np.arange(3), [0, 900, 1800]) == 3


def coincidences_at(detector, modules, time):
    """Channels 0 and 4 are neighbours."""
    return flags(detector, (31 * np.array(modules)[:, None] + [0, 4]).ravel(), np.repeat(time, 2))


def test_the_seas_trigger_is_that_of_all_subsets():
    rng = np.random.default_rng(0)
    trigger, fired = CoincidenceTrigger(SIX_LINES), []
    trigger.rule = trigger.rule._replace(muon_launches=100)
    for _ in range(60):
        modules, time = rng.choice(108, 8, replace=False), rng.uniform(0, 900, 8)
        position = SIX_LINES.module_positions[modules]
        distance = np.linalg.norm(position - position[:, None], axis=-1)
        is_linked = (distance <= 50) & (np.abs(time - time[:, None]) <= distance / 0.22 + 20)
        expected = any(is_linked[np.ix_(subset, subset)].all() for subset in combinations(range(8), 3))
        events = Events.from_hits(SIX_LINES, [0, 16], (31 * modules[:, None] + [0, 4]).ravel(), np.repeat(time, 2))
        fired.append((trigger.flags(events)[1].any(), expected))
    assert all(ours == expected for ours, expected in fired)
    assert 10 < np.sum(fired, axis=0)[0] < 50


@pytest.mark.parametrize(("speed", "fires"), [(0.2998, True), (0.1, False)])
def test_a_dim_muon_fires_only_the_muon_trigger(speed, fires):
    direction = np.array([0.8, 0.48, -0.36])
    points = ARCA.origin + np.outer(200 * np.arange(-2, 3), direction)
    modules = np.linalg.norm(ARCA.module_positions - points[:, None], axis=-1).argmin(axis=1)
    offset = ARCA.module_positions[modules] - ARCA.origin
    along = offset @ direction
    across = np.linalg.norm(offset - np.outer(along, direction), axis=1)
    time = (along + 0.92 * across) / speed
    assert coincidences_at(ARCA, modules, time)[2].tolist() == [fires] * 10

    # The search for noise events raises the noise, here to 45 further launches too far apart to trigger.
    others = np.setdiff1d(np.arange(0, 2070, 46), modules)
    modules, time = np.append(modules, others), np.append(time, time.max() + np.linspace(100, 2200, len(others)))
    events = Events.from_hits(ARCA, [0, 2 * len(time)], (31 * modules[:, None] + [0, 4]).ravel(), np.repeat(time, 2))
    assert CoincidenceTrigger(ARCA).flags(events, boost=3)[1][0] == fires


def test_noise_events_have_the_rate_that_plain_listening_finds():
    """Dense strings of noisy modules, so that brute force can afford it."""
    rows = string_rows(triangular_grid(30, 20), -2000 - 7.0 * np.arange(40))
    detector = with_modules(Detector.from_sensors("dense", *rows), "dom-hqe")
    config = SimulationConfig(kind="noise", events=150, seed=0, workers=1)
    events = Events.concatenate(list(Simulation(config, detector).chunks()))
    assert set(events.labels["topology"].to_pylist()) == {"noise"}
    assert not events.extras["is_signal"].any()
    assert reduce_events(np.add, events.extras["triggered"], events.offsets).min() >= 3
    pairs = events.event_index * 1200 + events.sensor
    elsewhere = np.count_nonzero(~np.isin(pairs, pairs[events.extras["triggered"] > 0]))
    seconds = 1e-9 * (events.label("window_end") - events.label("window_start")).sum()
    assert elsewhere == pytest.approx(1200 * 780 * seconds, rel=0.1)

    labels = {"window_start": np.zeros(1000), "window_end": np.full(1000, 3e6)}
    noise = apply_shift(
        Events.from_hits(detector, np.zeros(1001), [], np.zeros(0), labels=labels), ShiftConfig(detector_noise=1)
    )
    time = (noise.time + 1e7 * noise.event_index)[CoincidenceTrigger(detector).flags(noise)[1]]
    count = np.count_nonzero(np.diff(time, prepend=-1e9) > 6000)
    assert count > 50
    assert events.label("weight").sum() == pytest.approx(count / 3, rel=0.3)


def test_the_search_for_noise_events_misses_no_coincidence_of_lone_hits():
    """Chance makes a sixth of the coincidences in the sea."""
    labels = {"window_start": np.zeros(150), "window_end": np.full(150, 4e5)}
    dark = Events.from_hits(SIX_LINES, np.zeros(151), [], np.zeros(0), labels=labels)
    parts = draw_noise(dark, coinciding_sources(SIX_LINES), 1, windows_of(dark, "readout"), event_random(dark, 0, ""))
    few, whole = edit_hits(dark, add=joined(parts)), apply_shift(dark, ShiftConfig(detector_noise=1))
    found, expected = (CoincidenceTrigger(SIX_LINES).flags(events)[0].sum() for events in (few, whole))
    assert len(few.t) < 0.02 * len(whole.t)
    assert found == pytest.approx(expected, rel=0.06)
