"""What is known about a detector: its modules, their kinds and directions, its family, depth and site."""

import numpy as np
import pytest
from reader_samples import GEOMETRY, lit_tracks, write_geo, write_parquet

from neptune import NeptuneError, read_events
from neptune.events import Detector
from neptune.events import detector as detector_module
from neptune.events.arrays import BUILTIN_NAMES, builtin_detector
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.readers import geometry, hit_table, read_geometry


def hits_on(detector, rows, **columns):
    places = dict(zip("xyz", detector.positions[rows].T.copy(), strict=True))
    return {"event_id": np.zeros(len(rows), int), "t": 100.0 * np.arange(len(rows)), **places, **columns}


def counts(values):
    return dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True)), strict=True))


@pytest.mark.parametrize("name", BUILTIN_NAMES)
def test_a_built_in_name_is_a_geometry(name):
    detector, rows = builtin_detector(name), [5, 4000, 4100]
    events = read_events(hits_on(detector, rows), geometry=name.upper())
    assert (events.sensor.tolist(), len(events.detector), events.detector.medium) == (
        rows,
        len(detector),
        detector.medium,
    )


def test_the_built_in_icecube_takes_real_strings_from_numbered_hits(shared):
    events = read_events(shared / "data/real/icecube_hits.csv.gz", geometry="icecube")
    real = read_geometry(shared / "physics/geometry.csv").positions
    assert np.linalg.norm(GEOMETRY.positions - real, axis=1).max() > 30
    assert np.linalg.norm(events.detector.positions - real, axis=1).max() < 4


@pytest.mark.parametrize("zero", [0, -ICECUBE_DEPTH_M])
def test_deepcore_alone_lies_where_it_does_in_icecube(tmp_path, zero):
    path = write_geo(tmp_path / "a.geo", GEOMETRY.positions + np.array([0, 0, zero]), keep=slice(78 * 60, None))
    detector = read_geometry(path)
    assert (detector.family, detector.origin.tolist(), detector.depth_m) == ("icecube", [0, 0, zero], ICECUBE_DEPTH_M)
    assert (detector.directions == (0, 0, -1)).all() and counts(detector.kind) == {"dom": 480}


def test_another_small_detector_at_that_place_is_not_deepcore():
    part = slice(78 * 60, None)
    other = Detector.from_sensors(
        "a", GEOMETRY.positions[part] * (1, 1, 0.8), GEOMETRY.string[part], GEOMETRY.module[part]
    )
    assert (other.family, other.depth_m, other.site, other.kind) == (None, None, None, None)


def test_the_upgrade_is_known_without_pmt_numbers():
    upgrade = builtin_detector("upgrade")
    old, new = np.arange(0, 4000, 7), np.flatnonzero(upgrade.string > 86)[::50]
    for rows, family in ((old, "icecube"), (np.r_[old, new[:1]], "icecube-upgrade"), (new, "icecube-upgrade")):
        found = read_events(hits_on(upgrade, rows)).detector
        assert (found.family, found.origin.tolist()) == (family, [0, 0, 0])


@pytest.mark.parametrize("name", ["orca", "upgrade"])
def test_pmts_without_numbers_are_grouped_into_their_modules(name):
    detector = builtin_detector(name)
    rows = np.random.default_rng(0).choice(len(detector) - np.arange(1, 3000), 800, replace=False)
    events = read_events(hits_on(detector, rows))
    pairs = set(zip(events.detector.module_index[events.sensor], detector.module_index[rows], strict=True))
    assert len(pairs) == events.detector.num_modules == len(set(detector.module_index[rows])) < 800


def test_a_users_table_gives_directions_kinds_and_dead_sensors(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "String;Module;X;Y;Z;DIR_X;DIR_Y;DIR_Z;Kind;Dead\n"
        "1;1;500;0;900;0;0;-2;D-Egg;0\n1;1;500;0;900,4;0;0;1;D-Egg;1\n1;2;500;0;920;3;4;0;Mine;0\n1;3;500;0;940;;;;;0\n"
    )
    detector = read_geometry(path)
    assert (detector.kind.tolist(), detector.pmt.tolist()) == (["degg", "degg", "Mine", ""], [0, 1, 0, 0])
    np.testing.assert_array_equal(detector.directions, [(0, 0, -1), (0, 0, 1), (0.6, 0.8, 0), [np.nan] * 3])
    assert detector.dead.tolist() == [False, True, False, False]


def test_a_detx_without_floors_identifies_modules_by_id(tmp_path):
    (path := tmp_path / "a.detx").write_text(
        "-1 v3\n0 1\nUTM WGS84 32N 256500.0 4743000.0 -2425.0\n2\n"
        "8 1 -1 1\n1 0 0 40 0 0 -1 0 0\n9 1 -1 1\n2 0 0 50 0 1 0 0 1\n"
    )
    detector = read_geometry(path)
    assert (detector.module.tolist(), detector.dead.tolist(), detector.depth_m) == ([8, 9], [False, True], 2380)
    assert (detector.directions.tolist(), round(detector.site.latitude_deg)) == ([[0, 0, -1], [0, 1, 0]], 43)
    hits = {"event_id": [1], "t": [0.0], "du": [1], "dom_id": [9], "channel_id": [0]}
    assert read_events(hits, geometry=path).z.tolist() == [50]


def test_a_datx_equals_its_detx(tmp_path):
    data_path = pytest.importorskip("km3net_testdata").data_path
    paths = [data_path(f"{kind}/KM3NeT_00000133_20221025.{kind}") for kind in ("detx", "datx")]
    text, binary = map(read_geometry, paths)
    for name in ("positions", "directions", "string", "module", "pmt", "dead"):
        np.testing.assert_allclose(getattr(binary, name), getattr(text, name), atol=1e-3, err_msg=name)
    assert (counts(binary.kind), binary.dead.sum(), round(binary.site.latitude_deg, 2)) == (
        {"km3net": 11718},
        18,
        36.29,
    )
    with open(paths[1], "rb") as file:  # noqa: PTH123
        (tmp_path / "cut.datx").write_bytes(file.read(100_000))
    with pytest.raises(NeptuneError, match="cut off"):
        read_geometry(tmp_path / "cut.datx")


def test_public_geometries(shared):
    upgrade = read_geometry(shared / "data/graphnet/geometry/icecube_upgrade.parquet")
    assert counts(upgrade.kind) == {"dom": 4702, "dom-hqe": 399, "degg": 278 * 2, "mdom": 402 * 24}
    assert counts(upgrade.directions[upgrade.kind == "degg", 2]) == {-1: 278, 1: 278}
    arca = read_geometry(shared / "data/real/arca21.csv.gz")
    assert (arca.medium, counts(arca.kind), round(arca.site.longitude_deg, 2)) == ("water", {"km3net": 11718}, 15.98)
    gen2 = read_geometry(shared / "data/prometheus/geometry/icecube_gen2.geo")
    assert (gen2.family, gen2.depth_m, gen2.site) == (None, pytest.approx(-gen2.origin[2]), upgrade.site)
    assert read_geometry(shared / "data/prometheus/geometry/deepcore.geo").origin[2] == -ICECUBE_DEPTH_M


def test_too_many_sensors_are_refused_before_their_rows_are_parsed(tmp_path, monkeypatch):
    for module in (detector_module, geometry, hit_table):
        monkeypatch.setattr(module, "MAX_SENSORS", 100)
    (tmp_path / "a.geo").write_text("1 not a row\n" * 101)
    for path in (tmp_path / "a.geo", write_parquet(tmp_path / "a.parquet", dict.fromkeys("xyz", ["text"] * 101))):
        with pytest.raises(NeptuneError, match="more than 100 sensors"):
            read_geometry(path)
    for hits in (lit_tracks()[0], hits_on(GEOMETRY, np.arange(101), t=["text"] * 101)):
        with pytest.raises(NeptuneError, match="more than 100 sensors"):
            read_events(hits)
