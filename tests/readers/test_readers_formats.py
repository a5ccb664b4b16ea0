"""Variants of the formats that no public sample shows, written from their documentation and source."""

import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv
import pyarrow.parquet as pq
import pytest
from reader_samples import (
    GEOMETRY,
    assert_holds,
    assert_same_hits,
    directions,
    random_hits,
    renamed,
    shuffled,
    u,
    write_geo,
    write_parquet,
    write_sqlite,
)

from neptune import NeptuneError, read_events
from neptune.events import events as events_module
from neptune.readers import grouping, nested, sqlite, tables

HITS = random_hits(ids=[2, 4, 9])
PULSES = renamed(HITS, "dom_", "dom_time")
HADRONS = -2000001006


def photons(times, sensor=1):
    count = len(times)
    place = {f"sensor_pos_{axis}": [float(sensor)] * count for axis in "xyz"}
    return place | {"string_id": [sensor] * count, "sensor_id": [sensor] * count, "t": list(map(float, times))}


def mc_truth(pid=14, interaction=1, azimuth=-2.0, states=((13, 0, 0), (HADRONS, 0, 0))):
    """`states` are the type, parent and z of final states that all travel along (1, -2)."""
    kind, parent, z = (list(map(float, column)) for column in zip(*states, strict=True))
    initial = {"energy": 10.0, "type": pid, "zenith": 1.0, "azimuth": azimuth, "x": 0.0, "y": 0.0, "z": 0.0}
    final = {
        name: [value] * len(z)
        for name, value in {"energy": 5.0, "zenith": 1.0, "azimuth": -2.0, "x": 0.0, "y": 0.0}.items()
    }
    final |= {"type": kind, "parent": parent, "z": z}
    named = {f"initial_state_{k}": v for k, v in initial.items()} | {f"final_state_{k}": v for k, v in final.items()}
    return named | {"interaction": interaction}


def test_prometheus_hit_column_may_have_any_name_or_be_missing(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"mc_truth": [mc_truth()] * 2})
    write_parquet(tmp_path / "b.parquet", {"mc_truth": [mc_truth()] * 3, "light": [photons([7, 5]), photons([]), None]})
    assert read_events(tmp_path / "a.parquet").num_hits.tolist() == [0, 0]
    events = read_events(tmp_path)
    assert (events.num_hits.tolist(), events.t.tolist()) == ([0, 0, 2, 0, 0], [0, 2])
    assert events.labels["source_event_id"].to_pylist() == [0, 1, 0, 1, 2]
    np.testing.assert_allclose(directions(events), [u(1, -2)] * 5)


def test_prometheus_taus(tmp_path):
    truths = [
        mc_truth(16, states=[(HADRONS, 0, 0), (15, 0, 0), (16, 2, 50), (211, 2, 50)]),
        mc_truth(-16, states=[(-15, 0, 0), (-211, 1, 3), (HADRONS, 0, 0)]),
        mc_truth(16, states=[(15, 0, 0), (13, 1, 50), (HADRONS, 0, 0)]),
        mc_truth(16, states=[(15, 0, 0), (HADRONS, 0, 0)]),
        mc_truth(16, interaction=2, states=[(16, 0, 0), (HADRONS, 0, 0)]),
        mc_truth(14, states=[(13, 0, 0), (11, 1, 80), (HADRONS, 0, 0)]),
    ]
    labels = read_events(write_parquet(tmp_path / "a.parquet", {"mc_truth": truths})).labels.to_pydict()
    assert labels["tau_decay_length"] == [50, 3, 50, None, None, None]
    assert labels["is_double_cascade"] == [True, False, False, None, False, False]


@pytest.mark.parametrize(("zenith", "azimuth"), [(1, np.pi - 2), (np.pi - 1, np.pi - 2), (np.pi - 1, -2), (1, -0.5)])
def test_prometheus_angles_that_contradict_the_final_states_give_way(tmp_path, capsys, zenith, azimuth):
    read_events(write_parquet(tmp_path / "right.parquet", {"mc_truth": [mc_truth()]}))
    assert "contradict" not in capsys.readouterr().err
    truth = mc_truth(azimuth=float(azimuth)) | {"initial_state_zenith": float(zenith)}
    events = read_events(path := write_parquet(tmp_path / "wrong.parquet", {"mc_truth": [truth]}))
    assert "contradict" in capsys.readouterr().err
    np.testing.assert_allclose(directions(events), [u(1, -2)])
    np.testing.assert_allclose(-u(events.label("zenith"), events.label("azimuth")), [u(1, -2)])
    np.testing.assert_allclose(directions(read_events(path, angles="flipped")), [u(zenith, azimuth + np.pi)])


def test_old_prometheus_layout_and_its_placeholder_hits(tmp_path, capsys):
    truth = {"injection_energy": 5.0, "injection_type": 14, "injection_zenith": 1.0, "injection_azimuth": 4.0}
    dark = photons([-1], sensor=-1)
    both = {name: dark[name] + values for name, values in photons([3, 4]).items()}
    columns = {"event_id": [7, 8], "mc_truth": [truth] * 2, "primary_lepton_1": [dark] * 2, "total": [both, dark]}
    events = read_events(write_parquet(tmp_path / "old.parquet", columns))
    assert (events.event_id.tolist(), events.num_hits.tolist(), events.time.tolist()) == ([7, 8], [2, 0], [3, 4])
    np.testing.assert_allclose(directions(events)[0], u(1, 4))
    assert "primary_lepton_1, total. Reading total" in capsys.readouterr().err


def test_awkwards_extension_types(tmp_path):
    ak = pytest.importorskip("awkward")
    ak.to_parquet(ak.Array([{"mc_truth": mc_truth(), "photons": photons([2, 1])}]), tmp_path / "a.parquet")
    assert read_events(tmp_path / "a.parquet").time.tolist() == [1, 2]


def test_nested_hit_limit(tmp_path, monkeypatch):
    for module in (nested, events_module):
        monkeypatch.setattr(module, "MAX_HITS_PER_EVENT", 50)
    path = write_parquet(tmp_path / "a.parquet", {"photons": [photons([1]), photons(range(49)), photons([1])]})
    assert len(read_events(path).t) == 51
    with pytest.raises(NeptuneError, match="event 1 has 50 hits"):
        read_events(write_parquet(path, {"photons": [photons([1]), photons(range(50)), photons([1])]}))


def test_sqlite_row_order_and_piece_size_do_not_matter(tmp_path, monkeypatch):
    hits = random_hits(30)
    ids = np.unique(hits["event_id"])
    truth = {"event_no": ids[::-1], "energy": [int(i) if i < 40 else i + 0.5 for i in ids[::-1].tolist()]}
    truth["note"] = [None if i < 40 else "late" for i in ids[::-1]]
    monkeypatch.setattr(sqlite, "_PIECE_ROWS", 50)
    monkeypatch.setattr(grouping, "BATCH_HITS", 100)
    results = []
    for name, table in {"a.db": hits, "b.db": shuffled(hits)}.items():
        path = write_sqlite(tmp_path / name, {"pulses": renamed(table, "dom_", "dom_time"), "truth": truth})
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE INDEX by_event ON pulses (event_no)")
        results.append(read_events(path))
    assert_holds(results[1], hits)
    assert_same_hits(*results)
    assert results[1].label("energy").tolist() == truth["energy"][::-1]
    assert results[1].labels["note"].to_pylist() == truth["note"][::-1]


def test_several_series_are_named_and_names_stay_text(tmp_path, capsys):
    odd = "x\"; DROP TABLE truth; -- <b>'"
    few = {name: values[:1] for name, values in PULSES.items()}
    truth = {"event_no": [2, 4, 5, 9], odd: ["<script>"] * 4}
    path = write_sqlite(tmp_path / "a.db", {"SRTInIcePulses": few, odd: PULSES, "truth": truth})
    assert read_events(path).num_hits.tolist() == [1, 0, 0, 0]
    assert f"SRTInIcePulses, {odd}. Reading SRTInIcePulses; choose with --pulses" in capsys.readouterr().err
    events = read_events(path, pulses=odd, select=f"`{odd}` == '<script>'")
    assert_holds(events, HITS)
    assert events.labels[odd].to_pylist() == ["<script>"] * 4


def test_sqlite_in_wal_mode_gets_no_files_beside_it(tmp_path):
    path = write_sqlite(tmp_path / "a.db", {"pulses": PULSES})
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    assert_holds(read_events(path), HITS)
    assert list(tmp_path.iterdir()) == [path]


def test_icecube_data_has_no_truth_and_a_reconstruction_is_not_taken_for_it(tmp_path):
    truth = {"event_no": [2, 4, 9]} | {
        name: [-1, 1.0, -1] for name in ("energy", "zenith", "azimuth", "position_x", "pid")
    }
    reco = {"event_no": [2], "energy": [7.0], "osc_weight": [0.5]}
    path = write_sqlite(tmp_path / "a.db", {"pulses": PULSES, "truth": truth, "reco": reco})
    labels = read_events(path, columns="weight=osc_weight").labels.to_pydict()
    for name in ("energy", "dir_z", "vertex_x", "pid"):
        assert [value is None for value in labels[name]] == [True, False, True]
    assert (labels["reco_energy"], labels["weight"]) == ([7, None, None], [0.5, None, None])


@pytest.mark.parametrize("with_vector", [False, True])
def test_km3net_converted_by_graphnet(tmp_path, with_vector):
    pulses = renamed(HITS, "pos_", "t") | dict.fromkeys(("tot", "trig", "dir_z"), np.full(len(HITS["t"]), 4))
    truth = {"true_E": 5.0, "true_zenith": 1.0, "true_azimuth": 0.5 + np.pi}
    truth |= {f"true_dir_{axis}": value for axis, value in zip("xyz", u(1, 0.5).tolist(), strict=True) if with_vector}
    truth = {name: [value, value, 99999999] for name, value in truth.items()} | {"event_no": [2, 4, 9]}
    events = read_events(write_sqlite(tmp_path / "a.db", {"full_pulse_map": pulses, "truth": truth}))
    np.testing.assert_allclose(directions(events), [u(1, 0.5), u(1, 0.5), [np.nan] * 3])
    assert (set(events.extras), events.detector.medium) == ({"tot", "triggered", "pmt_dir_z"}, "water")


@pytest.mark.parametrize("container", ["sqlite", "parquet"])
def test_nubench_test_events_come_from_their_own_series(tmp_path, container):
    pulses = renamed(HITS, "sensor_pos_", "t")
    content = {
        "merged_photons": {name: values[HITS["event_id"] < 9] for name, values in pulses.items()},
        "pulses_no_noise": {name: values[HITS["event_id"] > 2] for name, values in pulses.items()},
        "mc_truth": {"event_no": [2, 4, 9], "initial_state_zenith": [1.0] * 3, "initial_state_azimuth": [2.0] * 3},
    }
    if container == "sqlite":
        write_sqlite(tmp_path / "merged" / "merged.db", content)
    for name, columns in content.items() if container == "parquet" else ():
        write_parquet(tmp_path / "merged" / name / f"{name}_0.parquet", columns)
    selection = write_parquet(tmp_path / "selections" / "test_selection.parquet", {"event_no": [9]})
    events = read_events(tmp_path)
    assert_holds(events, HITS)
    np.testing.assert_allclose(directions(events), [u(1, 2)] * 3)
    assert read_events(tmp_path, select=selection).num_hits.tolist() == [events.num_hits[2]]
    assert read_events(tmp_path, pulses="merged_photons").num_hits[2] == 0


def test_one_file_of_graphnets_unmerged_parquet_finds_its_truth(tmp_path):
    path = write_parquet(tmp_path / "pulses" / "run1_pulses.parquet", PULSES)
    write_parquet(tmp_path / "truth" / "run1_truth.parquet", {"event_no": [9, 2, 4], "energy": [3.0, 1.0, 2.0]})
    for data in (path, tmp_path, tmp_path / "*" / "*.parquet"):
        assert read_events(data).label("energy").tolist() == [1, 2, 3]


@pytest.fixture
def kaggle(tmp_path):
    """Batches 2 and 10, whose events 24 and 41 have 61 and 51 pulses, in a meta table that lists others too."""
    sensors = {"sensor_id": np.arange(5160)} | dict(zip("xyz", GEOMETRY.positions.T.copy(), strict=True))
    pcsv.write_csv(pa.table(sensors), tmp_path / "sensor_geometry.csv")
    for batch, (ids, counts) in {2: ([24, 41], [61, 51]), 10: ([70], [3])}.items():
        rows = np.arange(sum(counts))
        pulses = {"sensor_id": rows * 40, "time": 5000 + rows, "charge": 1 + 0 * rows, "auxiliary": rows % 2 == 1}
        write_parquet(tmp_path / "train" / f"batch_{batch}.parquet", pulses | {"event_id": np.repeat(ids, counts)})
    meta = {"batch_id": [1, 1, 2, 2, 3, 10], "event_id": [1, 2, 24, 41, 50, 70]}
    meta |= {"first_pulse_index": [0, 1, 0, 61, 0, 0], "last_pulse_index": [0, 1, 60, 111, 0, 2]}
    write_parquet(tmp_path / "train_meta.parquet", meta | {"azimuth": [5.02955] * 6, "zenith": np.linspace(0, 3, 6)})
    return tmp_path


def test_kaggle_layout(kaggle, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 3)
    for data in (kaggle, kaggle / "train", kaggle / "train_meta.parquet", kaggle / "train" / "*"):
        events = read_events(data)
        assert (events.event_id.tolist(), events.num_hits.tolist()) == ([24, 41, 70], [61, 51, 3])
        np.testing.assert_allclose(directions(events), -u(np.array([1.2, 1.8, 3]), 5.02955), atol=1e-12)
    np.testing.assert_allclose(events.z[:112], GEOMETRY.positions[:4480:40, 2], atol=1e-3)
    assert (events.extras["auxiliary"][:3].tolist(), events.detector.family) == ([0, 1, 0], "icecube")
    backwards = read_events([kaggle / "train" / f"batch_{number}.parquet" for number in (10, 2)])
    assert backwards.label("zenith") == pytest.approx([3, 1.2, 1.8])


def test_kaggle_files_that_do_not_belong_together(kaggle):
    meta = pq.read_table(path := kaggle / "train_meta.parquet").to_pydict()
    write_parquet(path, meta | {"last_pulse_index": [index + 1 for index in meta["last_pulse_index"]]})
    with pytest.raises(NeptuneError, match=r"61 pulses of event 24.*rows 0 to 61"):
        read_events(kaggle)
    write_parquet(path, {name: values[:3] for name, values in meta.items()})
    with pytest.raises(NeptuneError, match="lacks 1 of the 2 events"):
        read_events(kaggle)
    (kaggle / "sensor_geometry.csv").unlink()
    with pytest.raises(NeptuneError, match=r"sensor_geometry.csv.*--geometry"):
        read_events(kaggle)


@pytest.mark.parametrize("indexed", [True, False])
def test_hdf5_padding_rows_and_sub_events(tmp_path, indexed):
    h5py = pytest.importorskip("h5py")

    def table(sub_events, exists, stream=6, **columns):
        header = {"Run": 1, "Event": 7, "SubEvent": sub_events, "SubEventStream": stream, "exists": exists}
        return np.rec.fromarrays(np.broadcast_arrays(*(header | columns).values()), names=[*header, *columns])

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["Pulses"] = table([0, 0, 1, 2], [1, 1, 0, 1], string=[1, 2, 0, 3], om=[1, 2, 0, 3], time=5.0, charge=2.0)
        file["MCPrimary"] = table([0, 1, 2], [0, 1, 1], energy=[0.0, 4, 5], zenith=1.0, azimuth=2.0, x=3.0, time=9.0)
        file["LineFit"] = table([0, 1, 2], 1, energy=99.0, zenith=0.0, azimuth=0.0)
        if indexed:
            file["__I3Index__/Pulses"] = table([0, 1, 2], [1, 0, 1], 0, start=[0, 2, 3], stop=[2, 3, 4])
            file["__I3Index__/MCPrimary"] = table([0, 1, 2], [0, 1, 1], 0, start=[0, 1, 2], stop=[1, 2, 3])
    events = read_events(tmp_path / "a.h5", geometry=write_geo(tmp_path / "a.geo"))
    labels = events.labels.to_pydict()
    assert (events.num_hits.tolist(), len(set(events.event_id))) == ([2, 0, 1], 3)
    assert (labels["energy"], labels["vertex_t"], labels["source_sub_event"]) == ([None, 4, 5], [None, 9, 9], [0, 1, 2])
    np.testing.assert_allclose(directions(events)[2], -u(1, 2))


@pytest.mark.parametrize(("start", "package", "extra"), [(b"root\0", "uproot", "km3net"), (b"\x89HDF", "h5py", "hdf5")])
def test_a_missing_package_is_named(tmp_path, monkeypatch, refusal, start, package, extra):
    (tmp_path / "file").write_bytes(start)
    monkeypatch.setitem(sys.modules, package, None)
    message = refusal("convert", tmp_path / "file", "--out", tmp_path / "store")
    assert f"pip install {package}" in message and f"[{extra}]" in message
