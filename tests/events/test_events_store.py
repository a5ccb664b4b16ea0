import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore, write_store
from neptune.events import store as store_module
from neptune.events.detector import builtin_icecube
from neptune.events.frames import arrival_angles, travel_direction
from neptune.events.ordering import hit_order
from neptune.events.ragged import offsets_from_counts, owners
from toy import toy_events


def assert_same(a, b):
    for name in ("offsets", "x", "y", "z", "t", "charge", "sensor", "event_id", "time_offset"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), err_msg=name)
    assert a.labels.equals(b.labels)


@pytest.mark.parametrize("seed", range(5))
def test_hit_order_equals_lexsort(seed, monkeypatch):
    monkeypatch.setattr("neptune.events.ordering._plain_hits_left", 0)
    rng = np.random.default_rng(seed)
    offsets = offsets_from_counts(rng.choice([0, 1, 2, 3, 17, 300], 30))
    time = rng.integers(20, size=offsets[-1]).astype(float)
    ties = tuple(rng.integers(3, size=(3 + seed % 2 * 3, offsets[-1])).astype(np.float32))
    np.testing.assert_array_equal(hit_order(offsets, time, ties), np.lexsort((*ties[::-1], time, owners(offsets))))


def test_late_clock_keeps_its_precision():
    events = Events.from_hits(builtin_icecube(), [0, 2, 2, 3], [5, 6, 7], [1e9 + 7.6, 1e9 + 2.5, 40.0])
    np.testing.assert_allclose(events.t, [0, 5.1, 0], atol=1e-5)
    assert events.time_offset.tolist() == [1e9 + 2.5, 0, 40]
    assert events.sensor.tolist() == [6, 5, 7]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_hits_name_their_event(bad):
    with pytest.raises(NeptuneError, match=r"run\.db: event 12 has a hit whose time"):
        Events.from_hits(builtin_icecube(), [0, 1, 3], [0, 1, 2], [0, 1, bad], event_id=[11, 12], source="run.db")


def test_indexing_picks_whole_events():
    events = toy_events(6)
    assert_same(events[-1], events[5:])
    assert_same(events[np.arange(6) % 2 == 0], Events.concatenate([events[0], events[2], events[4]]))
    np.testing.assert_array_equal(events[3].t, events.t[events.offsets[3] : events.offsets[4]])
    assert [len(event) for event in events] == [1] * 6


@pytest.mark.parametrize("size", [3, 900])  # Large events are copied in another way.
def test_indexing_keeps_each_hit_with_its_event(size):
    offsets, hits = size * np.array([0, 1, 1, 3, 4]), np.arange(4 * size)
    picked = Events.from_hits(builtin_icecube(), offsets, hits, hits, extras={"row": hits})[[3, 1, 0, 3]]
    expected = np.r_[3 * size : 4 * size, 0:size, 3 * size : 4 * size]
    assert picked.sensor.tolist() == picked.time.tolist() == picked.extras["row"].tolist() == expected.tolist()
    assert picked.num_hits.tolist() == [size, 0, size, size]


def test_store_round_trip_over_many_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "ROW_GROUP_HITS", 200)
    monkeypatch.setattr(store_module, "SHARD_HITS", 500)
    events = toy_events(40)
    store = write_store(tmp_path / "store", [events[:7], events[7:]], {})
    assert len(store.shards) > 2
    assert_same(store.read(), events)
    assert_same(store.select(np.array([3, 20, 39])).read(), events[[3, 20, 39]])
    assert pq.read_table(tmp_path / "store")["event_id"].to_pylist() == list(range(40))


def test_store_without_events_or_labels(tmp_path):
    events = toy_events(3)
    assert len(write_store(tmp_path / "none", [events[:0]], {}).read()) == 0
    bare = replace(events, labels=events.labels.select([]))
    assert write_store(tmp_path / "bare", [bare[:1], bare[1:]], {}).read()[2].event_id.tolist() == [2]


def test_failed_write_keeps_the_old_store_and_leaves_nothing(tmp_path):
    def failing():
        yield toy_events(3)
        raise RuntimeError

    write_store(tmp_path / "store", [toy_events(5)], {})
    with pytest.raises(RuntimeError):
        write_store(tmp_path / "store", failing(), {}, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert len(EventStore.open(tmp_path / "store")) == 5


def test_overwrite_spares_the_users_files(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(NeptuneError, match="other files"):
        write_store(tmp_path, [toy_events(2)], {}, overwrite=True)
    write_store(tmp_path / "store", [toy_events(2)], {})
    (tmp_path / "store" / "_notes.txt").write_text("mine")
    with pytest.raises(NeptuneError, match="--overwrite"):
        write_store(tmp_path / "store", [toy_events(3)], {})
    assert len(write_store(tmp_path / "store", [toy_events(3)], {}, overwrite=True)) == 3
    assert (tmp_path / "store" / "_notes.txt").read_text() == "mine"


def test_damaged_and_newer_stores_are_refused(tmp_path):
    store = write_store(tmp_path / "store", [toy_events(5)], {})
    store.shards[0].write_bytes(store.shards[0].read_bytes()[:-50])
    with pytest.raises(NeptuneError, match="not a whole event store"):
        EventStore.open(store.path)
    (store.path / "_store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(NeptuneError, match="newer"):
        EventStore.open(store.path)


def test_a_particle_from_above_travels_down():
    np.testing.assert_allclose(travel_direction(np.array(0.0), np.array(0.0)), [0, 0, -1], atol=1e-12)
    np.testing.assert_allclose(arrival_angles(np.array([0.0, 1.0, 0.0])), [np.pi / 2, 3 * np.pi / 2])


@pytest.mark.parametrize("origin_z", [0.0, -1948.07])
@pytest.mark.parametrize("rows", [slice(None), slice(100, 400, 3)])
def test_real_icecube_is_recognised_in_both_frames(shared, origin_z, rows):
    table = np.loadtxt(shared / "physics/geometry.csv", delimiter=",", skiprows=1)[rows]
    detector = Detector.from_sensors("real", table[:, 2:] + [0, 0, origin_z], table[:, 0], table[:, 1])
    assert detector.family == builtin_icecube().family == "icecube"
    assert detector.origin.tolist() == [0, 0, origin_z]


def test_other_arrays_are_not_icecube():
    grid = np.stack(np.meshgrid(*[np.arange(-4, 5)] * 3), axis=-1).reshape(-1, 3)
    for spacing in ([10, 10, 9], [125, 125, 17.02]):
        assert Detector.from_sensors("grid", grid * spacing, np.zeros(729), np.arange(729)).family is None
