import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore, write_store
from neptune.events import store as store_module
from neptune.events.detector import Site
from neptune.readers import ReadOptions, open_data, read_events
from neptune.readers.opening import open_by_detector
from toy import toy_events


def small_detector(spacing_m=20.0, **details):
    string, module = np.divmod(np.arange(12), 4)
    positions = np.column_stack([spacing_m * string, 9.0 * (string == 1), 10.0 * module])
    return Detector.from_sensors("small", positions, string, module, medium="water", **details)


def small_events(count=6, first_id=0, **detector):
    events = toy_events(count, detector=small_detector(**detector))
    return replace(events, event_id=events.event_id + first_id)


def with_label(events, name, values):
    return replace(events, labels=events.labels.append_column(name, pa.array(values)))


def test_all_that_is_known_survives_a_store_and_a_joined_copy(tmp_path):
    directions = np.tile([0.0, 0.6, -0.8], (12, 1))
    directions[3] = np.nan
    details = {"directions": directions, "kind": np.array(["dom", "mdom", ""] * 4), "dead": np.arange(12) == 5}
    details |= {"depth_m": 2500.0, "site": Site(latitude_deg=36.3, longitude_deg=16.1, north_deg=90), "alignment": "a1"}
    events = small_events(**details)
    events = replace(events, extras={"is_signal": (np.arange(len(events.t)) % 3 > 0).astype(np.float32)})
    labels = {"mjd": 60_000.123456789012, "window_start": 1e10 + 0.5, "window_end": 1e10 + 9000.5}
    for name, value in labels.items():
        events = with_label(events, name, [value] * 6)
    for name in "ab":
        write_store(tmp_path / name, [events], {})
    for found in (read_events(tmp_path / "a"), open_data(tmp_path).read()[6:]):
        assert found.detector.to_json() == events.detector.to_json()
        assert details.keys() <= found.detector.to_json().keys()
        np.testing.assert_array_equal(found.extras["is_signal"], events.extras["is_signal"])
        assert found.labels.select(list(labels)).to_pylist() == [labels] * 6


def test_joined_stores_claim_only_what_holds_for_all(tmp_path):
    for name, dead in {"a": [1, 2], "b": [2, 3]}.items():
        write_store(tmp_path / name, [small_events(dead=np.isin(np.arange(12), dead))], {})
    assert np.flatnonzero(read_events(tmp_path).detector.dead).tolist() == [2]
    write_store(tmp_path / "c", [small_events(alignment="a1")], {})
    with pytest.raises(NeptuneError, match="differ in their alignment"):
        read_events(tmp_path)


@pytest.mark.parametrize("name", ["part-00000.parquet", "_store.json"])
def test_changed_bytes_anywhere_give_a_message(tmp_path, monkeypatch, name):
    monkeypatch.setattr(store_module, "ROW_GROUP_HITS", 50)
    write_store(tmp_path / "store", [with_label(small_events(), "source_file", ["a.db"] * 6)], {"seed": 12345678})
    assert pq.read_metadata(tmp_path / "store/part-00000.parquet").num_row_groups > 1
    sound = (path := tmp_path / "store" / name).read_bytes()
    for start in [*range(0, len(sound) - 8, 8), len(sound) - 8]:
        changed = bytes(byte ^ 1 for byte in sound[start : start + 8])
        path.write_bytes(sound[:start] + changed + sound[start + 8 :])
        with pytest.raises(NeptuneError, match="not a whole event store"):
            EventStore.open(tmp_path / "store").read()


def test_a_changed_label_is_noticed_without_reading_hits(tmp_path):
    store = write_store(tmp_path / "store", [with_label(small_events(1), "mjd", [0.1])], {})
    sound, value = store.shards[0].read_bytes(), np.float64(0.1).tobytes()
    store.shards[0].write_bytes(sound.replace(value, np.float64(0.2).tobytes()))
    with pytest.raises(NeptuneError, match="checksum of its labels"):
        store.labels(["mjd"])


def as_format_1(folder):
    manifest = json.loads((folder / "_store.json").read_text()) | {"format_version": 1}
    del manifest["checksum"], manifest["shards"][0]["checksums"]
    return manifest


def test_any_malformed_entry_gives_the_same_events_or_a_message(tmp_path):
    events = small_events()
    write_store(tmp_path / "store", [events], {})
    manifest = as_format_1(tmp_path / "store")
    refused = set()
    for holder in (manifest, manifest["shards"][0], manifest["detector"]):
        for key, sound in list(holder.items()):
            for value in (None, [], {}, "x", -1, [None], [[1]], 10**400):
                holder[key] = value
                (tmp_path / "store/_store.json").write_text(json.dumps(manifest))
                try:
                    found = read_events(tmp_path / "store")
                except NeptuneError as error:
                    refused.add((key, str(value)))
                    assert "store" in str(error)
                else:
                    assert key in ("written_by", "provenance", "extras", "name", "family"), (key, value)
                    np.testing.assert_array_equal(found.t, events.t)
            holder[key] = sound
    assert ("shards", "[]") in refused and ("provenance", "None") not in refused


def test_the_fingerprint_follows_the_content_and_not_the_path(tmp_path):
    events = small_events()
    store = write_store(tmp_path / "a", [events], {"made": "here"})
    assert write_store(tmp_path / "b", [events[:2], events[2:]], {}).fingerprint == store.fingerprint
    (tmp_path / "b/_store.json").write_text(json.dumps(as_format_1(tmp_path / "b")))
    assert EventStore.open(tmp_path / "b").fingerprint == store.fingerprint
    others = [
        replace(events, charge=events.charge * 2),
        replace(events, labels=events.labels.set_column(0, "dir_x", [events.label("dir_x") * 1000])),
        replace(events, detector=small_detector(21)),
    ]
    stores = [write_store(tmp_path / str(number), [other], {}) for number, other in enumerate(others)]
    stores += [store, store.select(np.array([0, 1])), store.select(np.array([0, 2]))]
    assert len({store.fingerprint for store in stores}) == 6

    (tmp_path / "run.csv").write_text("event_id,x,y,z,t\n1,0,0,0,0\n1,0,0,30,100\n")
    shutil.copy(tmp_path / "run.csv", tmp_path / "renamed copy.csv")
    assert open_data(tmp_path / "run.csv").fingerprint == open_data(tmp_path / "renamed copy.csv").fingerprint


def test_a_folder_opens_by_detector_without_a_copy(tmp_path):
    parts = [small_events(20, 20 * number, spacing_m=20.0 + number % 3) for number in range(7)]
    parts[3] = replace(with_label(parts[3], "mjd", [6e4] * 20), extras={"tot": parts[3].charge})
    parts.append(parts[1])
    for number, part in enumerate(parts):
        write_store(tmp_path / str(number), [part], {})
    stores = open_by_detector(tmp_path)
    assert [len(store) for store in stores] == [60, 20, 20, 20, 40]  # The stores of the second detector share ids.
    assert all(store.scratch is None for store in stores) and stores[1].detector is stores[2].detector
    found, expected = pickle.loads(pickle.dumps(stores[0])).read(), Events.concatenate(parts[0:7:3])
    assert found.label_table() == expected.label_table()
    np.testing.assert_array_equal(found.extras["tot"], expected.extras["tot"])
    (selected,) = open_by_detector(tmp_path, ReadOptions(select="mjd > 0"))
    assert selected.labels(["mjd"]).to_pydict() == {"event_id": list(range(60, 80)), "mjd": [6e4] * 20}
