"""Several inputs, cuts, splits and shards."""

import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from reader_samples import GEOMETRY, assert_holds, assert_same_hits, random_hits, write_geo, write_parquet

from neptune import NeptuneError, read_events
from neptune.events import EventStore, write_store
from neptune.events import store as store_module
from neptune.events.selection import split_of
from neptune.readers import ReadOptions, convert, open_data
from toy import toy_events

HITS = random_hits(ids=range(6))
TRUTH = {
    "event_id": list(range(6)),
    "energy": [1.0, 10.0, 100.0, 1000.0, None, 5.0],
    "pid": [14, -14, 12, 16, None, 14],
    "kind": ["a&b", "c", "c", "and", None, "c"],
    "odd name": [True, False, True, False, True, None],
}
COUNTS = np.bincount(HITS["event_id"])
CUTS = {
    "energy > 5": [1, 2, 3],
    "not energy > 5": [0, 5],
    "1 < energy <= 1e2": [1, 2, 5],
    "energy > 5 & pid == 12 | pid == 14": [0, 2, 5],
    "energy > 5 AND NOT (pid = 12)": [1, 3],
    "abs(pid) != 14": [2, 3],
    "pid in [14, -14] && log10(energy) < 0.9": [0, 5],
    "kind not in ('c', 'and')": [0],
    "kind == 'a&b' or is_null(energy)": [0, 4],
    "`odd name` and energy ** 2 / 2 >= 1": [2],
    "`odd name` == false": [1, 3],
    "event_id % 2 == 1": [1, 3, 5],
    "energy > 1e9": [],
    "num_hits >= 10": np.flatnonzero(COUNTS >= 10).tolist(),
    "total_charge > 15": np.flatnonzero(np.bincount(HITS["event_id"], HITS["charge"]) > 15).tolist(),
    "num_strings == num_hits": [i for i in range(6) if len(set(HITS["x"][HITS["event_id"] == i])) == COUNTS[i]],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("cuts") / "store", [read_events(HITS, truth=TRUTH)], {}).path


@pytest.mark.parametrize("cut", CUTS)
def test_cuts_on_files_and_on_stores(store, cut):
    assert read_events(HITS, truth=TRUTH, select=cut).event_id.tolist() == CUTS[cut]
    assert read_events(store, select=cut).event_id.tolist() == CUTS[cut]


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("open('marker', 'w')", "not allowed"),
        ("__import__('pathlib').Path('marker').touch()", "not allowed"),
        ("energy.real > 1", "not allowed"),
        ("[x for x in pid]", "not allowed"),
        ("energy >", "neither a file nor a cut"),
        ("(" * 500 + "1" + ")" * 500, "neither a file nor a cut"),
        ("energy > " + "1 + " * 2000 + "1", "--select"),
        ("enrgy > 1", "no 'enrgy'. Did you mean energy?"),
        ("kind > 1", "different kinds"),
        ("energy is None", "is_null"),
        ("absent.csv", "does not exist"),
    ],
    ids=lambda value: value[:20],
)
def test_a_cut_is_never_code(store, tmp_path, monkeypatch, cut, message):
    monkeypatch.chdir(tmp_path)
    for data in (store, write_parquet(tmp_path / "hits.parquet", HITS)):
        with pytest.raises(NeptuneError, match=message):
            read_events(data, select=cut, truth=None if data == store else TRUTH)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("text", ["4\n1\n99\n", "[4, 1]", "Event_ID;score\n4;0,5\n1;2\n", ",event_no\n0,1\n1,4\n"])
def test_files_of_ids(store, tmp_path, text):
    (tmp_path / "ids").write_text(text)
    assert read_events(store, select=tmp_path / "ids").event_id.tolist() == [1, 4]
    assert read_events(HITS, select=tmp_path / "ids").event_id.tolist() == [1, 4]


def test_splits_are_fixed_and_even():
    def splitmix64(state):
        z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    assert splitmix64(0) == 0xE220A8397B1DCDAF
    ids = [*range(-5, 100), 2**62 + 1]
    assert split_of(ids).tolist() == [{8: "validation", 9: "test"}.get(splitmix64(i) % 10, "train") for i in ids]
    for ids in (np.arange(20_000), 10**9 * np.arange(20_000)):
        shares = [np.mean(split_of(ids) == name) for name in ("train", "validation", "test")]
        assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)


def test_splits_partition_the_events():
    hits = random_hits(ids=range(60))
    parts = {name: read_events(hits, split=name).event_id.tolist() for name in ("train", "validation", "test")}
    assert sorted(i for ids in parts.values() for i in ids) == list(range(60))
    assert parts["test"] == [i for i in range(60) if split_of(i)[0] == "test"]
    assert read_events(hits, select="test").event_id.tolist() == parts["test"]


def test_own_ids_are_kept_until_they_repeat(tmp_path, cli, capsys):
    for name, ids in {"run_2": [5, 9], "run_10": [1, 7]}.items():
        write_parquet(tmp_path / "in" / f"{name}.parquet", random_hits(ids=ids))
    assert read_events(tmp_path / "in").event_id.tolist() == [5, 9, 1, 7]
    write_parquet(tmp_path / "in" / "sub" / "run_2.parquet", random_hits(ids=[9]))
    cli("convert", tmp_path / "in", "--out", tmp_path / "store")
    assert "event_id is new" in capsys.readouterr().err
    table = pq.read_table(tmp_path / "store").to_pydict()
    assert (len(set(table["event_id"])), table["source_event_id"]) == (5, [5, 9, 1, 7, 9])
    assert table["source_file"][1::3] == ["in/run_2.parquet", "sub/run_2.parquet"]
    chosen = write_parquet(tmp_path / "ids.parquet", {"source_file": ["sub/run_2.parquet"], "source_event_id": [9]})
    assert read_events(tmp_path / "store", select=chosen).event_id.tolist() == table["event_id"][4:]
    with pytest.raises(NeptuneError, match="cannot say which event"):
        read_events(tmp_path / "in", truth={"event_id": [9], "energy": [1.0]})


def test_files_with_other_columns_share_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "ROW_GROUP_HITS", 30)
    data, simulation = random_hits(ids=[1, 2]), random_hits(ids=[3, 4])
    write_parquet(tmp_path / "in/a.parquet", data)
    write_parquet(
        tmp_path / "in/b.parquet", simulation | {"energy": simulation["event_id"], "tot": 0 * simulation["t"]}
    )
    store = convert(tmp_path / "in", tmp_path / "store")
    assert pq.read_table(store.path)["energy"].to_pylist() == [None, None, 3, 4]
    assert np.isnan(store.read().extras["tot"]).tolist() == [True] * len(data["t"]) + [False] * len(simulation["t"])
    assert len(convert(tmp_path / "in", tmp_path / "store", overwrite=True)) == 4


@pytest.mark.parametrize("shards", [2, 5])
def test_shards_of_a_job_array_open_as_one(tmp_path, cli, shards):
    hits = random_hits(ids=range(9))
    for part in range(3):
        write_parquet(
            tmp_path / "in" / f"{part}.parquet", {k: v[hits["event_id"] // 3 == part] for k, v in hits.items()}
        )
    for index in range(shards):
        cli("convert", tmp_path / "in", "--shard", f"{index}/{shards}", "--out", tmp_path / "out" / str(index))
    events = read_events(tmp_path / "out")
    assert_holds(events[np.argsort(events.event_id)], hits)
    assert set(events.labels["source_file"].to_pylist()) == {"0.parquet", "1.parquet", "2.parquet"}
    parts = [read_events(tmp_path / "out" / "0", shard=f"{index}/2").event_id for index in range(2)]
    assert np.concatenate(parts).tolist() == read_events(tmp_path / "out" / "0").event_id.tolist()


def test_stores_are_joined_in_place_unless_their_ids_repeat(tmp_path):
    events = toy_events(6)
    for name, part in {"a": events[:2], "b": events[2:]}.items():
        write_store(tmp_path / name, [part], {})
    joined = open_data(tmp_path / "*")
    assert joined.scratch is None
    assert_same_hits(joined.read(), events)
    write_store(tmp_path / "c", [events[:1]], {})
    joined = open_data(tmp_path)
    assert joined.detector.complete and len(set(joined.read().event_id)) == 7
    np.testing.assert_array_equal(joined.read().sensor[: len(events.t)], events.sensor)
    assert joined.read().labels.select(events.labels.column_names).slice(0, 6) == events.labels


def test_a_store_gets_its_geometry_later_and_temporary_stores_go(tmp_path):
    store = convert(write_parquet(tmp_path / "hits.parquet", HITS), tmp_path / "store")
    assert not store.detector.complete
    opened = open_data(store.path, ReadOptions(geometry=str(write_geo(tmp_path / "a.geo"))))
    assert opened.detector.complete and len(opened.detector) == len(GEOMETRY)
    assert_holds(opened.read(), HITS)
    path = opened.path
    del opened
    assert not path.exists()


def test_folders_and_outputs(tmp_path, cli, refusal, capsys):
    folder, out = tmp_path / "in", ("--out", tmp_path / "store")
    assert "matches no file" in refusal("convert", folder / "*.db", *out)
    assert "does not exist" in refusal("convert", folder / "a.db", *out)
    write_parquet(folder / "notes.parquet", {"run": [1]})
    assert "holds no events" in refusal("convert", folder, *out)
    write_parquet(folder / "hits.parquet", HITS)
    cli("convert", folder, *out)
    assert f"Skipped: {folder / 'notes.parquet'}" in capsys.readouterr().err
    assert "--overwrite" in refusal("convert", folder, *out)
    (folder / "later.parquet").write_bytes(b"PAR1")
    assert "cut off" in refusal("convert", folder, *out, "--overwrite")
    assert len(EventStore.open(tmp_path / "store")) == 6


def test_importing_the_readers_is_light():
    code = "import sys, neptune.readers; sys.exit(bool({'torch', 'datasets', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
