"""An event has one split for life. Each event here is known by its energy, which nothing changes."""

import shutil
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neptune.errors import NeptuneError
from neptune.events import Detector, EventStore, write_store
from neptune.events.identity import content_keys, event_checksums
from neptune.events.mapped import MappedEvents
from neptune.events.splits import SPLITS, keys_of_ids, split_index, split_of
from neptune.readers import ReadOptions, convert, open_data, read_events
from neptune.shifts.noise import add_noise
from toy import toy_events

EVENTS = 40


def nested(events, first_energy, ids=None, vertex=True):
    """A table with a row for each event, and its hits as lists."""
    columns = {name: np.split(getattr(events, name), events.offsets[1:-1]) for name in ("x", "y", "z", "t", "charge")}
    columns["energy"] = first_energy + np.arange(len(events), dtype=float)
    if vertex:
        columns |= {f"vertex_{axis}": events.label(f"vertex_{axis}") for axis in "xyz"}
    return pa.table(columns | ({} if ids is None else {"event_id": ids}))


@pytest.fixture(scope="module")
def tables():
    numbers = np.arange(EVENTS)
    ids = [numbers, numbers, numbers + 500, [f"run7/{n}" for n in numbers], None, None]
    grid = np.stack(np.meshgrid(*[np.arange(3)] * 3), axis=-1).reshape(-1, 3)
    detector = Detector.from_sensors("grid", 50.0 * grid, grid[:, 0] * 3 + grid[:, 1], grid[:, 2])
    return [
        nested(toy_events(EVENTS, k, detector=detector), 1000 * (k + 1), own, vertex=k != 5)
        for k, own in enumerate(ids)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_no_rearrangement_finds_an_event_in_two_splits(tables, tmp_path, seed):
    rng, found, paths = np.random.default_rng(seed), defaultdict(set), []

    def new_path(suffix=""):
        return tmp_path / f"{rng.integers(10**9)}{suffix}"

    def look(inputs, shard=None):
        split = str(rng.choice(SPLITS))
        for energy in read_events(inputs, split=split, shard=shard).label("energy"):
            found[energy].add(split)
        store = open_data(inputs, ReadOptions(shard=shard))
        for _, labels, _ in MappedEvents(store, ("energy",)).pieces():  # As training sees them.
            for energy, index in zip(labels["energy"].to_pylist(), split_index(labels), strict=True):
                found[energy].add(SPLITS[index])

    def some_inputs():
        return [paths[k] for k in rng.choice(len(paths), rng.integers(1, 4), replace=False)]

    for table in tables:
        pq.write_table(table, path := new_path(".parquet"))
        paths.append(path)
        look(path)
    for action in rng.permutation(["recut", "rename", "convert", "shard", "noise"] * 2):
        if action == "recut":
            table = tables[rng.integers(len(tables))]
            pq.write_table(table.take(rng.permutation(EVENTS)[:25]), path := new_path(".parquet"))
        elif action == "rename":
            source = paths.pop(rng.integers(len(paths)))
            path = source.rename(new_path(source.suffix))
        elif action == "noise":
            clean = open_data(some_inputs())
            path = write_store(new_path(), [add_noise(clean.read(), 2000, seed)], {"input": clean.provenance}).path
        else:
            shard = f"{rng.integers(2)}/2" if action == "shard" else None
            path = convert(some_inputs(), new_path(), ReadOptions(shard=shard)).path
        paths.append(path)
        look(path)
        look(some_inputs(), shard=rng.choice([None, "0/2", "2/3"]))
    look(paths)
    assert len(found) == EVENTS * len(tables) and all(len(splits) == 1 for splits in found.values())
    assert 0.7 < np.mean([splits == {"train"} for splits in found.values()]) < 0.9


def test_files_with_ids_of_their_own_keep_the_split_of_those_ids(tables, tmp_path):
    for name, table in zip("ab", tables, strict=False):
        pq.write_table(table, tmp_path / f"{name}.parquet")
    expected = np.flatnonzero(split_of(np.arange(EVENTS)) == "test").tolist()
    assert read_events(tmp_path / "a.parquet", split="test").event_id.tolist() == expected
    for options in ({"split": "test"}, {"select": "split == 'test'"}):
        assert read_events(tmp_path, **options).labels["source_event_id"].to_pylist() == expected * 2


def test_labels_given_later_do_not_move_an_event_without_id(tables, tmp_path):
    for table in tables[4:]:
        pq.write_table(table, tmp_path / "a.parquet")
        truth = {name: np.arange(EVENTS) for name in ("event_id", "energy", "vertex_x", "vertex_y", "vertex_z")}
        plain, labelled = (read_events(tmp_path / "a.parquet", truth=given, split="train") for given in (None, truth))
        assert plain.event_id.tolist() == labelled.event_id.tolist() and len(plain) < EVENTS


@pytest.mark.parametrize(("files", "repeats"), [((0, 1), True), ((0, 2, 1), True), ((0, 2), False)])
def test_shards_give_the_ids_of_the_whole(tables, tmp_path, cli, files, repeats):
    (tmp_path / "in").mkdir()
    for place, number in enumerate(files):
        pq.write_table(tables[number], tmp_path / f"in/{place}.parquet")
    ids = []
    for index in range(len(files)):
        out = tmp_path / f"{index}.parquet"
        cli("fit", tmp_path / "in", "--method", "linefit", "--shard", f"{index}/{len(files)}", "--out", out)
        ids += pq.read_table(out)["event_id"].to_pylist()
    assert ids == read_events(tmp_path / "in").event_id.tolist()
    assert len(set(ids)) == EVENTS * len(files) and (min(ids) >= 10**9) == repeats


def test_a_folder_gives_each_event_once_though_it_holds_its_own_store(tables, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    for name, table in zip("ab", tables, strict=False):
        pq.write_table(table, raw / f"{name}.parquet")
    convert([raw / "a.parquet", raw / "b.parquet"], raw / "store")
    (raw / "a.parquet").rename(raw / "renamed.parquet")
    assert len(read_events(raw)) == len(read_events(raw / "*")) == 2 * EVENTS
    (raw / "renamed.parquet").unlink()
    with pytest.raises(NeptuneError, match="count twice"):
        read_events(raw)
    pq.write_table(tables[2], raw / "b.parquet")  # Other events under the old name.
    assert len(read_events(raw)) == 3 * EVENTS


def test_a_store_that_knows_only_its_files_names_is_passed_over_too(tables, tmp_path):
    (tmp_path / "raw").mkdir()
    pq.write_table(tables[0], tmp_path / "raw/a.parquet")
    write_store(tmp_path / "raw/store", [read_events(tmp_path / "raw")], {"files": ["raw/a.parquet"]})
    assert len(read_events(shutil.move(tmp_path / "raw", tmp_path / "moved"))) == EVENTS


def test_a_selection_of_joined_stores_knows_the_whole(tmp_path):
    for name in "ab":
        write_store(tmp_path / name, [toy_events(EVENTS)], {})
    store = open_data(tmp_path, ReadOptions(split="test"))
    assert len(store.whole()) == 2 * EVENTS and store.splits().tolist() == [2] * len(store)
    assert len(store) == 2 * np.count_nonzero(EventStore.open(tmp_path / "a").splits() == 2) > 0


def test_the_hashes_of_content_never_change():
    """Other values would move events between splits, and refuse the predictions that users have."""
    hits = {"event_id": [1, 1, 2], "x": [0.0, 1.5, 3], "y": [2.0, 2, -7], "z": [9.0, 8, 0], "t": [5.0, 20, 0]}
    truth = {name: [0.6, None] for name in ("energy", "vertex_x", "vertex_y", "vertex_z", "dir_x")}
    events = read_events(hits, truth=truth | {"event_id": [1, 2], "dir_y": [0.8, None], "dir_z": [0.0, None]})
    found = [*content_keys(events), *event_checksums(events), *keys_of_ids(np.array(["run7/1", "12"]))]
    assert found == [505715423007275, 510134330016616, 180388631034076, 15203187, 146237621284165, 12]


def test_a_particle_keeps_its_split_whatever_its_hits_and_its_convention_of_angles(tables, tmp_path):
    """Only their directions tell these events apart."""
    same = {name: [1e3] * EVENTS for name in ("energy", "vertex_x", "vertex_y", "vertex_z")}
    angles = {"zenith": np.linspace(0.1, 1.5, EVENTS), "azimuth": np.ones(EVENTS)}
    found = []
    for table, convention in zip(tables[4:], ("origin", "travel"), strict=True):
        hits = table.select(["x", "y", "z", "t", "charge"]).to_pydict()
        pq.write_table(pa.table(hits | same | angles), tmp_path / "a.parquet")
        found.append(read_events(tmp_path / "a.parquet", angles=convention, split="train").event_id.tolist())
    assert found[0] == found[1] and EVENTS / 2 < len(found[0]) < EVENTS
