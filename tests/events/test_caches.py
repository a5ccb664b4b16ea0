import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neptune import caches
from neptune.events import EventStore, unpacked, write_store
from neptune.events import store as store_module
from neptune.events.mapped import MappedEvents
from toy import toy_events


@pytest.fixture
def cache(tmp_path):
    with caches.caches_in(tmp_path / "cache"):
        yield tmp_path / "cache"


def times(store):
    return MappedEvents(store).take(np.arange(len(store))).t.tolist()


@pytest.mark.parametrize("block_bytes", [1, unpacked.BLOCK_BYTES])
def test_random_access_equals_indexing_also_after_pickling(tmp_path, cache, monkeypatch, block_bytes):
    monkeypatch.setattr(store_module, "ROW_GROUP_HITS", 100)
    monkeypatch.setattr(unpacked, "BLOCK_BYTES", block_bytes)
    events = toy_events(50)
    events = events.with_hit_rows(np.arange(len(events.t)), np.r_[0, 0, events.offsets[2:]])  # The first has no hit.
    events = replace(events, extras={"unused": events.x + 1, "tot": events.charge * 2})
    store = write_store(tmp_path / "store", [events], {}).select(np.arange(0, 50, 2))
    mapped = MappedEvents(store, ("energy", "absent"), ("tot",))
    mapped.take(np.array([0]))
    assert len(pickle.dumps(mapped)) < len(pickle.dumps(store)) + 500
    shutil.rmtree(cache)
    for positions in (np.random.default_rng(0).integers(25, size=40), np.array([0])):
        found, expected = pickle.loads(pickle.dumps(mapped)).take(positions), events[2 * positions]
        for name in ("offsets", "x", "y", "z", "t", "charge", "sensor", "event_id", "time_offset"):
            np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
        assert found.labels == expected.labels.select(["energy"]) and list(found.extras) == ["tot"]
        np.testing.assert_array_equal(found.extras["tot"], expected.extras["tot"])


def test_a_name_is_no_pattern(tmp_path, cache):
    for seed, name in enumerate(("sim1", "sim[1]")):
        assert times(write_store(tmp_path / name, [toy_events(3, seed)], {})) == toy_events(3, seed).t.tolist()


def test_a_store_replaced_behind_its_time_stamps_gives_the_new_events(tmp_path, cache):
    old, new = (write_store(tmp_path / str(seed), [toy_events(3, seed)], {}) for seed in range(2))
    times(old)
    for file in old.path.iterdir():
        status = file.stat()
        file.write_bytes((new.path / file.name).read_bytes())
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert times(EventStore.open(old.path)) == toy_events(3, 1).t.tolist()
    assert len(list(cache.iterdir())) == 1


def test_the_cache_holds_only_stores_that_exist_and_are_used(tmp_path, cache):
    def entries():
        return len(list(cache.iterdir()))

    times(write_store(tmp_path / "kept", [toy_events(2)], {}))
    (cache / f".{'a' * 32}.12345678.partial").mkdir()
    for seed in range(3):
        times(write_store(tmp_path / "rewritten", [toy_events(3, seed)], {}, overwrite=True))
        assert entries() == 2
    shutil.rmtree(tmp_path / "rewritten")
    times(EventStore.open((tmp_path / "kept").rename(tmp_path / "moved")))
    (entry,) = cache.iterdir()
    (cache / "the user's").touch()
    os.utime(entry / "use.json", (0, 0))
    times(write_store(tmp_path / "other", [toy_events(4)], {}))
    assert entries() == 2 and not entry.exists()


def test_two_at_once_fill_the_cache_once(tmp_path, monkeypatch):
    store, fills, fill = write_store(tmp_path / "store", [toy_events(20)], {}), [], unpacked._fill
    monkeypatch.setattr(unpacked, "_fill", lambda *arguments: fills.append(fill(*arguments)))
    with ThreadPoolExecutor(4) as pool:
        mapped = list(pool.map(lambda _: MappedEvents(store, cache=tmp_path / "cache"), range(4)))
    assert len(fills) == 1 and [one.event_ids(np.array([7])) for one in mapped] == [[7]] * 4


def test_the_temporary_folder_of_a_killed_process_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = "from neptune.caches import Scratch; kept = Scratch(); print(kept.path, flush=True); input()"
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes) as other:
        theirs, ours = Path(other.stdout.readline().strip()), caches.Scratch()
        assert theirs.is_dir()
        other.kill()
    pickle.loads(pickle.dumps(ours))
    caches.Scratch()
    assert not theirs.exists() and ours.path.is_dir()
    del ours
    assert not list(tmp_path.iterdir())


def test_without_a_writable_home_or_install_caches_are_temporary(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home")})
    assert times(write_store(tmp_path / "store", [toy_events(2)], {})) == toy_events(2).t.tolist()
    assert caches.events_cache().parents[1] == tmp_path
    monkeypatch.setattr(caches, "__file__", str(tmp_path / "unwritable/caches.py"))
    monkeypatch.delitem(sys.modules, "numba")
    caches.find_kernel_cache()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).parents[1] == tmp_path
