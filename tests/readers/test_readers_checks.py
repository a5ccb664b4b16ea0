"""Units, clocks, ids, directions and the medium are read right, or the option that settles them is named."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from reader_samples import GEOMETRY, directions, lit_tracks, renamed, shuffled, write_parquet, write_sqlite

from neptune import NeptuneError, read_events
from neptune.events import Detector
from neptune.events.arrays import builtin_detector, string_rows, triangular_grid
from neptune.events.frames import ICECUBE_DEPTH_M, arrival_angles
from neptune.readers import grouping, tables

HITS, DIRECTION = lit_tracks()
PLAIN = read_events(HITS)
ZENITH, AZIMUTH = arrival_angles(DIRECTION)
IDS = np.arange(len(DIRECTION))
CUSTOM = Detector.from_sensors("custom", *string_rows(triangular_grid(19, 60.0) + 2000, 25.0 * np.arange(12)))


def scaled(names, factor, hits=HITS):
    return hits | {name: hits[name] * factor for name in names}


def write_geometry(path, detector):
    return write_parquet(path, dict(zip("xyz", detector.positions.T.copy(), strict=True)))


@pytest.mark.parametrize(
    ("names", "factor", "units"),
    [
        ("t", 1e-3, "t=us"),
        ("t", 1e-6, "t=ms"),
        ("t", 1e-9, "t=s"),
        ("t", 1e3, "t=ps"),
        ("xyz", 1e-3, "position=km"),
        ("xyz", 100, "position=cm"),
    ],
)
def test_another_unit_is_named_and_the_option_converts_it(names, factor, units):
    with pytest.raises(NeptuneError, match=f"--units {units}"):
        read_events(scaled(names, factor))
    truth = {"event_id": IDS, "vertex_t": IDS * (factor if names == "t" else 1)}
    truth["vertex_x"] = IDS * (1 if names == "t" else factor)
    events = read_events(scaled(names, factor), units=units, truth=truth)
    np.testing.assert_allclose(events.time, PLAIN.time, atol=1e-3)
    np.testing.assert_allclose(events.z, PLAIN.z, atol=1e-3)
    np.testing.assert_allclose([events.label("vertex_t"), events.label("vertex_x")], [IDS, IDS])


def test_whole_microseconds_and_three_hits_are_noticed():
    three = {"event_id": [1] * 3, "x": [0] * 3, "y": [0] * 3, "z": [0, 17, 34], "t": [0, 0.057, 0.114]}
    for hits in (HITS | {"t": (HITS["t"] / 1e3).round()}, three):
        with pytest.raises(NeptuneError, match="--units t=us"):
            read_events(hits)


def test_a_stated_unit_is_not_doubted():
    assert read_events(scaled("t", 1e-3), units="t=ns").t.max() < 10
    assert read_events(scaled("xyz", 1e-3), units="position=m").z.max() < 1
    with pytest.raises(NeptuneError, match=r"'t=hours'.*t=ns\|ps\|us"):
        read_events(HITS, units="t=hours")


def test_kilometres_beside_a_geometry_and_in_one(tmp_path):
    with pytest.raises(NeptuneError, match="--units position=km"):
        read_events(scaled("xyz", 1e-3), geometry="icecube")
    for factor, unit in ((1e-3, "km"), (100, "cm")):
        path = write_geometry(tmp_path / "a.parquet", replace(GEOMETRY, positions=GEOMETRY.positions * factor))
        with pytest.raises(NeptuneError, match=f"perhaps {unit}"):
            read_events(HITS, geometry=path)


@pytest.mark.parametrize(
    "time",
    [np.float32(HITS["t"] + 1e10), np.float32(HITS["t"] + 1e8), HITS["t"] + 1.7e18],
    ids=["float32 at 1e10", "float32 at 1e8", "float64 since 1970"],
)
def test_rounded_times_are_refused(time):
    with pytest.raises(NeptuneError, match=r"rounded to steps of \d+ ns.*float32"):
        read_events(HITS | {"t": time})


@pytest.mark.parametrize("seed", range(3))
def test_no_false_alarm_on_few_events_with_noise_and_a_late_clock(seed):
    rng = np.random.default_rng(seed)
    for events, noise_hits, window_ns in ((1, 0, 0), (2, 40, 1e4), (30, 40, 1e4), (3, 3000, 1e7)):
        hits, direction = lit_tracks(events=events, seed=seed, modules=rng.integers(3, 20))
        noise = dict(zip("xyz", rng.choice(GEOMETRY.positions, noise_hits * events).T, strict=True))
        noise |= {"event_id": np.repeat(range(events), noise_hits), "t": rng.uniform(0, window_ns, len(noise["x"]))}
        hits = {name: np.r_[values, noise[name]] for name, values in hits.items()}
        truth = {"event_id": range(events)} | dict(zip(("dir_x", "dir_y", "dir_z"), direction.T.copy(), strict=True))
        assert len(read_events(hits | {"t": (hits["t"] + 9e7).round()}, truth=truth)) == events


@pytest.mark.parametrize("kind", [pa.int64(), pa.timestamp("ns")])
def test_nanoseconds_since_1970_stay_exact(tmp_path, kind):
    start = 1_700_000_000 * 10**9 + 5
    hits = {"event_id": [1] * 3, "x": [0] * 3, "y": [0] * 3, "z": [0, 17, 34]}
    path = write_parquet(tmp_path / "a.parquet", hits | {"t": pa.array([start, start + 57, start + 114], kind)})
    events = read_events(path, truth={"event_id": [1], "vertex_t": [start - 3]})
    assert (events.t.tolist(), events.time[0], events.label("vertex_t")[0]) == ([0, 57, 114], 5, 2)
    assert events.labels["source_clock_ns"].to_pylist() == [start - 5]


@pytest.mark.parametrize(("degrees", "units"), [(["azimuth"], "azimuth=deg"), (["zenith", "azimuth"], "angle=deg")])
def test_degrees(degrees, units):
    truth = scaled(degrees, 180 / np.pi, {"event_id": IDS, "zenith": ZENITH, "azimuth": AZIMUTH})
    with pytest.raises(NeptuneError, match=f"--units {units}"):
        read_events(HITS, truth=truth)
    np.testing.assert_allclose(directions(read_events(HITS, truth=truth, units=units)), DIRECTION, atol=1e-12)


@pytest.mark.parametrize(
    ("angles", "truth"),
    [
        ("travel", {"zenith": np.pi - ZENITH, "azimuth": AZIMUTH - np.pi}),
        ("flipped", {"zenith": np.pi - ZENITH, "azimuth": AZIMUTH}),
        ("reversed", dict(zip(("dir_x", "dir_y", "dir_z"), -DIRECTION.T.copy(), strict=True))),
    ],
)
def test_directions_that_run_against_the_light(angles, truth):
    with pytest.raises(NeptuneError, match=f"against the light.*--angles.*{angles}"):
        read_events(HITS, truth=truth | {"event_id": IDS})
    events = read_events(HITS, truth=truth | {"event_id": IDS}, angles=angles)
    np.testing.assert_allclose(directions(events), DIRECTION, atol=1e-12)


@pytest.mark.parametrize("column", ["run_id", "Run", "subrun", "file", "night"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ids_that_count_within_a_run(monkeypatch, column, is_shuffled):
    monkeypatch.setattr(grouping, "BATCH_HITS", 500)
    monkeypatch.setattr(tables, "BATCH_ROWS", 100)

    def split(ids):
        return {"event_id": ids % 10, column: (ids // 10).astype(str if column == "file" else int)}

    hits = HITS | split(HITS["event_id"])
    truth = shuffled(split(np.r_[IDS, 41]) | {"energy": np.r_[IDS, 41.0]})
    events = read_events(
        shuffled(hits) if is_shuffled else hits, truth=truth, columns={"run_id": "night"} if column == "night" else None
    )
    np.testing.assert_array_equal(events.time, PLAIN.time)
    assert (events.label("energy").tolist(), events.num_hits[-1]) == ([*IDS, 41], 0)
    assert events.labels["source_event_id"].to_pylist() == [*IDS % 10, 1]


def test_runs_in_a_database(tmp_path):
    pulses = renamed(HITS | {"event_id": HITS["event_id"] % 10, "run_id": HITS["event_id"] // 10}, "dom_", "dom_time")
    np.testing.assert_array_equal(read_events(write_sqlite(tmp_path / "a.db", {"pulses": pulses})).time, PLAIN.time)
    with pytest.raises(NeptuneError, match="one event_no for events that differ in run_id"):
        read_events(write_sqlite(tmp_path / "b.db", {"pulses": pulses, "truth": {"event_no": [1], "energy": [2.0]}}))


def test_unique_ids_stay_whatever_the_run():
    events = read_events(HITS | {"run_id": 7 - HITS["event_id"] // 10})
    assert (events.event_id.tolist(), events.label("source_run_id").tolist()) == ([*IDS], [*7 - IDS // 10])


def test_a_truth_without_runs_cannot_serve_ids_that_need_them():
    hits = HITS | {"event_id": HITS["event_id"] % 10, "run_id": HITS["event_id"] // 10}
    with pytest.raises(NeptuneError, match="Add the column run_id"):
        read_events(hits, truth={"event_id": [3], "energy": [1.0]})
    with pytest.raises(NeptuneError, match="several rows for one event id"):
        read_events(HITS, truth={"event_id": [3, 3], "run_id": [0, 1], "energy": [1.0, 2.0]})


@pytest.fixture
def line(tmp_path):
    """A .detx of one line whose offsets grow by 200 ns a floor, and calibrated hits that run down it."""
    floors = np.arange(1, 11)
    offsets = 200_000.25 + 200 * floors
    modules = [f"{100 + f} 1 {f} 1\n{f} 0 0 {9 * f} 0 0 -1 {t0}" for f, t0 in zip(floors, offsets, strict=True)]
    (tmp_path / "a.detx").write_text("\n".join(["7 10", *modules]))
    hits = {"event_id": np.repeat(range(5), 10), "dom_id": np.tile(100 + floors, 5), "channel_id": [0] * 50}
    return tmp_path / "a.detx", hits | {"time": np.tile(300_000.25 - 30 * floors, 5)}, np.tile(offsets, 5)


def test_raw_times_get_their_offsets_and_calibrated_ones_do_not(line):
    geometry, hits, offsets = line
    expected = np.sort(hits["time"].reshape(5, -1)).ravel()
    for time in (hits["time"], (hits["time"] - offsets).astype(int)):
        np.testing.assert_array_equal(read_events(hits | {"time": time}, geometry=geometry).time, expected)


def test_raw_times_beside_positions_are_asked_about(line):
    geometry, hits, offsets = line
    raw = hits | {"time": hits["time"] - offsets, "x": [0] * 50, "y": [0] * 50, "z": 9 * (hits["dom_id"] - 100)}
    with pytest.raises(NeptuneError, match=r"--times add-offsets.*--times keep"):
        read_events(raw, geometry=geometry)
    assert read_events(raw, geometry=geometry, times="add-offsets").t.max() == 270
    assert read_events(raw, geometry=geometry, times="keep").t.max() == 2070


@pytest.mark.parametrize("layout", ["modules", "PMTs", "deep"])
def test_the_layout_of_a_geometry_table_shows_the_sea(tmp_path, layout):
    arca = builtin_detector("arca")
    positions = {"modules": arca.module_positions - arca.origin, "PMTs": arca.positions[: 31 * 5] - arca.origin}
    detector = replace(CUSTOM, positions=positions.get(layout, CUSTOM.positions - (0, 0, 3400)))
    hits = {"event_id": [1], "t": [0], "sensor_id": [3]}
    assert read_events(hits, geometry=write_geometry(tmp_path / "a.parquet", detector)).detector.medium == "water"


def test_the_light_shows_the_medium_or_it_is_asked_for(tmp_path):
    geometry = write_geometry(tmp_path / "a.parquet", CUSTOM)
    for scatter_ns, medium in ((5, "water"), (300, "ice")):
        hits = lit_tracks(CUSTOM, scatter_ns=scatter_ns)[0]
        assert read_events(hits, geometry=geometry).detector.medium == medium
    first_hits = {name: values[::3] for name, values in hits.items()}
    with pytest.raises(NeptuneError, match="--medium ice or --medium water"):
        read_events(first_hits, geometry=geometry)
    assert read_events(first_hits, geometry=geometry, medium="water").detector.medium == "water"


def test_nubench_is_in_water_but_for_one_of_its_two_icecube_sets(tmp_path):
    def write(name, detector, scatter_ns):
        hits = lit_tracks(detector, scatter_ns=scatter_ns)[0]
        pulses = renamed(hits | {"z": hits["z"] - ICECUBE_DEPTH_M}, "sensor_pos_", "t")
        return write_sqlite(tmp_path / name, {"merged_photons": pulses})

    assert read_events(write("cluster.db", CUSTOM, 300)).detector.medium == "water"
    assert read_events(write("hexagon_ice.db", GEOMETRY, 300)).detector.family == "icecube"
    with pytest.raises(NeptuneError, match="--medium water"):
        read_events(write("hexagon.db", GEOMETRY, 5))
    found = read_events(tmp_path / "hexagon.db", medium="water").detector
    assert (found.medium, found.family) == ("water", None)
