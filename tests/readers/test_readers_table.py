"""Which reader a file gets: a user's own, one of ours, or a message."""

import gzip
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reader_samples import assert_holds, random_hits, renamed, write_parquet, write_sqlite

from neptune import NeptuneError, read_events
from neptune.events import EventStore
from neptune.readers import ReadOptions, formats, read_geometry, register_reader
from neptune.readers.discovery import find_inputs
from neptune.readers.source import Job

PLUGIN = Path(__file__).parents[1] / "plugins" / "reader_plugin.py"
HITS = random_hits(ids=[2, 4, 9])
PULSES = renamed(HITS, "dom_", "dom_time")


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    monkeypatch.setattr(formats, "_FORMATS", list(formats._FORMATS))


def test_a_users_reader_gets_folders_labels_and_options(tmp_path, cli):
    (folder := tmp_path / "run").mkdir()
    (folder / "a.evt").write_text("event 5 10\n0 0 17 0.057\n0 0 0 0\nevent 6 20\nevent 8 1\n0 0 0 1\n")
    with pytest.raises(NeptuneError, match="holds no events"):
        read_events(folder)
    runpy.run_path(PLUGIN)
    cli("convert", folder, "--units", "t=us", "--select", "energy > 5", "--out", tmp_path / "store")
    events = EventStore.open(tmp_path / "store").read()
    assert (events.event_id.tolist(), events.label("energy").tolist()) == ([5, 6], [10, 20])
    assert (events.num_hits.tolist(), events.t.tolist(), events.z.tolist()) == ([2, 0], [0, 57], [0, 17])
    assert len(PLUGIN.read_text().splitlines()) < 30

    (folder / "b.evt").write_text("event 9 1\n0 0\n")
    with pytest.raises(NeptuneError, match=r"b.evt could not be read by read_evt \(ValueError"):
        read_events(folder / "b.evt")


def test_a_users_reader_may_yield_pieces_and_goes_first(tmp_path):
    pieces = [{name: values[HITS["event_id"] == event] for name, values in HITS.items()} for event in (2, 4, 9)]
    register_reader(".mine.parquet", lambda path: iter(pieces))
    events = read_events(
        write_parquet(tmp_path / "a.mine.parquet", {"a": [1]}), truth={"event_id": [4], "energy": [3.0]}
    )
    assert_holds(events, HITS)
    assert events.labels["energy"].to_pylist() == [None, 3, None]


@pytest.mark.parametrize("container", ["sqlite", "nested"])
def test_two_series_are_joined(tmp_path, container):
    parts = {name: {k: v[start::2] for k, v in PULSES.items()} for start, name in enumerate(("DEgg", "mDOM"))}
    if container == "sqlite":
        path = write_sqlite(tmp_path / "a.db", parts)
    else:
        rows = {
            name: [
                {k: v[part["event_no"] == event].tolist() for k, v in part.items() if k != "event_no"}
                for event in (2, 4, 9)
            ]
            for name, part in parts.items()
        }
        path = write_parquet(tmp_path / "a.parquet", rows | {"event_no": [2, 4, 9]})
    assert_holds(read_events(path, pulses="DEgg, mDOM"), HITS)
    with pytest.raises(NeptuneError, match=r"no pulse series 'PDOM'.*DEgg, mDOM"):
        read_events(path, pulses="DEgg,PDOM")


def test_a_plain_table_in_hdf5_or_sqlite(tmp_path):
    assert_holds(read_events(write_sqlite(tmp_path / "a.db", {"hits": HITS})), HITS)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["hits"] = np.rec.fromarrays(list(HITS.values()), names=list(HITS))
        assert_holds(read_events(tmp_path / "a.h5"), HITS)


def test_a_folder_named_like_a_built_in_geometry_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_parquet(tmp_path / "icecube" / "a.parquet", HITS)
    assert_holds(read_events(".", geometry="icecube"), HITS)


def test_ids_come_without_the_hits(tmp_path):
    truth = {"event_no": [4, 5], "energy": [1.0, 2.0]}
    paths = [write_sqlite(tmp_path / "a.db", {"pulses": PULSES, "truth": truth}), tmp_path / "a.parquet"]
    write_parquet(paths[1], HITS | {"event_id": HITS["event_id"] % 2, "run": HITS["event_id"]})
    for source, expected in zip(find_inputs(paths, ReadOptions()), ([2, 4, 5, 9], [0, 0, 1]), strict=True):
        job = Job(options=ReadOptions())
        assert np.concatenate(list(source.ids(job))).tolist() == expected
        assert np.concatenate([batch.ids for batch in source.read(job)]).tolist() == expected


def test_i3_files_get_the_way_out(tmp_path):
    (tmp_path / "a").write_bytes(b"[i3]\6\0\0\0")
    (tmp_path / "b.i3.gz").write_bytes(gzip.compress(b"[i3]\6\0\0\0"))
    for path in tmp_path.iterdir():
        with pytest.raises(NeptuneError, match=r"IceTray.*GraphNeT"):
            read_events(path)
        with pytest.raises(NeptuneError, match=r"IceTray.*geometry table"):
            read_geometry(path)


def test_km3nets_online_files_are_refused(tmp_path, refusal):
    pytest.importorskip("uproot")
    data_path = pytest.importorskip("km3net_testdata").data_path
    for name, cause in {"km3net_online": "3 events in KM3NeT's online format", "summaryslices": "no events"}.items():
        assert cause in refusal("convert", data_path(f"online/{name}.root"), "--out", tmp_path / "store")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_sqlite_is_read_within_a_clusters_limit_on_address_space(tmp_path):
    path = write_sqlite(tmp_path / "a.db", {"pulses": PULSES, "truth": {"event_no": [2], "energy": [1.0]}})
    script = 'ulimit -v 6000000 && exec "$0" -m neptune convert "$1" --out "$2"'
    subprocess.run(["sh", "-c", script, sys.executable, path, tmp_path / "store"], check=True)
    assert_holds(EventStore.open(tmp_path / "store").read(), HITS)


def num_hits(events):
    return events.num_hits.tolist()


@pytest.mark.parametrize(
    ("name", "options", "value", "expected"),
    [
        ("two_runs.csv", {}, num_hits, [3, 3]),
        ("epoch_times.csv", {}, lambda events: events.t.tolist(), [0, 57, 114]),
        ("prometheus_2026.parquet", {}, lambda events: events.detector.medium, "water"),
        ("graphnet_truth.db", {}, lambda events: events.labels["vertex_z"].to_pylist(), [None, 10, None, 5]),
        ("graphnet_truth.db", {}, lambda events: events.labels["is_starting"].to_pylist(), [0, 0, None, 1]),
        ("graphnet_truth.db", {}, lambda events: events.labels["is_double_cascade"][1].as_py(), False),
        ("graphnet_two_series.db", {"pulses": "Cleaned_DEgg,Cleaned_mDOM"}, lambda events: len(events.t), 46),
        ("far_primary.hdf5", {}, lambda events: round(events.label("vertex_z")[0], 3), 0),
        ("raw_times.csv", {"geometry": "two_modules.detx"}, lambda events: events.time.tolist(), [201500, 201530]),
        ("km3pipe_layout.h5", {"geometry": "two_modules.detx"}, lambda events: events.t.tolist(), [0, 30]),
        ("no_subevent.h5", {"geometry": "icecube"}, num_hits, [3, 3]),
        ("pmts_without_numbers.db", {}, lambda events: events.detector.num_modules, 3),
        ("upgrade_without_pmt.csv", {}, lambda events: events.detector.family, "icecube-upgrade"),
        ("muon_label_padding.db", {}, lambda events: events.labels["classification_emuon_entry"].null_count, 1),
    ],
)
def test_files_that_were_once_misread(shared, monkeypatch, name, options, value, expected):
    if name.endswith("5"):
        pytest.importorskip("h5py")
    monkeypatch.chdir(shared / "faults")
    assert value(read_events(name, **options)) == expected


def test_geometries_that_were_once_misread(shared):
    assert read_geometry(shared / "faults/no_floors.detx").num_modules == 2
    upgrade = read_geometry(shared / "faults/upgrade_like_geometry.csv.gz")
    assert (upgrade.family, upgrade.origin.tolist()) == ("icecube-upgrade", [0, 0, 0])
