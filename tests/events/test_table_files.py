import csv
import resource
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neptune.errors import NeptuneError
from neptune.events import write_store
from neptune.events.identity import CHECKSUM, event_checksums, other_events
from neptune.events.mapped import MappedEvents
from neptune.events.table_files import read_table_file, table_writer
from neptune.shifts.noise import add_noise
from toy import toy_events

TABLE = pa.table(
    {
        "event_id": [2**62 + 1, -4, 0, 9],
        "status": ["ok", "no_hits", "ok", "ok"],
        "energy": [-0.1, None, 1e-300, 1 / 3],
        'odd "name", too': [1.5, 2.5, 3.5, 4.5],
        "hit_signal_score": pa.array([[0.5, 0.25], [], [1.0], [0.0, -2.0, 0.125]], pa.list_(pa.float32())),
        "embedding": pa.array([[1.0, 2.0]] * 4, pa.list_(pa.float32(), 2)),
        "source_file": ["=1+1", "'quoted", '[é]\n"a",b', "007"],
        "source_run_id": [7, None, 8, 9],
        CHECKSUM: [1, 2, 3, 4],
    }
)


@pytest.fixture(params=[".parquet", ".csv", ".db", ".h5"])
def path(request, tmp_path):
    if request.param == ".h5":
        pytest.importorskip("h5py")
    return tmp_path / f"table{request.param}"


def written(path, *pieces, overwrite=False):
    with table_writer(path, overwrite) as write:
        for piece in pieces:
            write(piece)
    return pq.read_table(path) if path.suffix == ".parquet" else read_table_file(path)


@contextmanager
def little_room(size):
    """A limit on the size of files fails a write as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_table_comes_back_as_it_was_written_in_pieces(path):
    empty = written(path, TABLE[:0])
    assert (empty.column_names, len(empty)) == (TABLE.column_names, 0)
    assert written(path, TABLE[:1], TABLE[1:1], TABLE[1:], overwrite=True).to_pydict() == TABLE.to_pydict()


def test_other_programs_read_a_fit_in_the_format_of_its_name(path, cli):
    store = write_store(path.with_name("store"), [toy_events(5)], {})
    for out in (path, path.with_name("reference.pq")):
        cli("fit", store.path, "--method", "linefit", "--out", out)
    if path.suffix == ".csv":
        found = [float(row["dir_x"]) for row in csv.DictReader(path.read_text().splitlines())]
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            found = [value for (value,) in database.execute("SELECT dir_x FROM predictions")]
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path) as file:
            found = file["dir_x"][:].tolist()
    else:
        found = pq.read_table(path)["dir_x"].to_pylist()
    assert found == pq.read_table(out)["dir_x"].to_pylist() and len(found) == 5


def test_text_is_no_formula_in_csv(tmp_path):
    written(tmp_path / "a.csv", TABLE)
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        first = next(csv.DictReader(file))
    assert (first["source_file"], first["energy"]) == ("'=1+1", "-0.1")


def test_an_unknown_ending_is_refused_before_any_work(refusal, tmp_path):
    assert ".parquet, .csv" in refusal("fit", tmp_path / "absent", "--method", "linefit", "--out", tmp_path / "a.xlsx")


def test_a_database_that_the_user_has_added_to_is_kept(tmp_path):
    written(tmp_path / "a.db", TABLE)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("create table mine (note)")
    with pytest.raises(NeptuneError, match="not be replaced"):
        written(tmp_path / "a.db", TABLE, overwrite=True)


def test_a_full_disk_keeps_the_old_table(path):
    written(path, TABLE)
    before, rows = path.read_bytes(), np.random.default_rng(0).random(200_000)
    with pytest.raises(NeptuneError, match="no room"), little_room(1_000_000):
        written(path, pa.table({"event_id": np.arange(len(rows)), "energy": rows}), overwrite=True)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_no_store_and_no_cache(tmp_path):
    store = write_store(tmp_path / "store", [toy_events(100)], {})
    with pytest.raises(NeptuneError, match="no room"), little_room(5000):
        write_store(tmp_path / "copy", store.chunks(), {})
    with pytest.raises(NeptuneError, match="no room"), little_room(5000):
        MappedEvents(store, cache=tmp_path / "cache")
    assert list(tmp_path.iterdir()) == [store.path]


def test_predictions_know_their_events_by_content(tmp_path):
    events, others = toy_events(6), toy_events(6, seed=1)
    unlabelled = replace(events, labels=events.labels.select([]))
    for made_for in (events, add_noise(events, 500, 0), unlabelled):
        assert not other_events(events, pa.array(event_checksums(made_for))).any()
    assert other_events(unlabelled, pa.array(event_checksums(replace(unlabelled, t=events.t[::-1])))).all()
    mixed = pa.array([*event_checksums(unlabelled[:3]), None, *event_checksums(others[4:])])
    store = write_store(tmp_path / "store", [events], {})
    assert other_events(store, mixed).tolist() == [False] * 4 + [True] * 2
    assert not other_events(store, pa.array([float(f"{value:.5E}") for value in event_checksums(events)])).any()
