"""The cache of unpacked stores. An entry is named by its store's content, and goes when the store does."""

import json
import os
import re
import shutil
import socket
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from neptune.errors import NeptuneError
from neptune.events.events import HIT_COLUMNS
from neptune.events.store import EventStore
from neptune.outputs import NoRoomError, claim, output_folder

HITS = "hits.bin"
"""A row of four-byte values for each hit, so that an event is one piece of the file."""
EVENTS = "events.arrow"
PLACE_COLUMNS = ["__first_hit", "__hits"]
BLOCK_BYTES = 1 << 24
"""`EVENTS` is written in blocks of about this size."""
UNUSED_DAYS = 30
_USE = "use.json"
"""Which files an entry was last used for, and on which computer."""
_LAYOUT = 1
_ENTRY = re.compile(r"\.?([0-9a-f]{32})(\.lock|\.\w{8}\.partial)?")
_unswept: Counter[Path] = Counter()
"""How many more uses of each cache may pass before it is swept again."""


def unpack(store: EventStore, cache: Path) -> Path:
    """The folder with all of the store's events. If several processes ask at once, one fills it and the others wait."""
    key = repr([_LAYOUT, store.extras, [part.checksums for part in store.parts]])
    entry = cache / xxh3_128_hexdigest(key.encode())
    with claim(entry, wait=True):
        _sweep(cache, entry)
        if not all((entry / name).exists() for name in (HITS, EVENTS)):
            shutil.rmtree(entry, ignore_errors=True)
            try:
                with output_folder(entry, marker=EVENTS) as folder:
                    _fill(store.whole(), folder)
            except NoRoomError as error:
                raise NoRoomError(f"{error} Or move this cache: set HF_DATASETS_CACHE to a larger disk.") from None
        (entry / _USE).write_text(json.dumps({"host": socket.gethostname(), "shards": _stamps(store.shards)}))
    return entry


def _fill(store: EventStore, folder: Path) -> None:
    names = ["event_id", "time_offset", *store.label_names]
    schema = pa.schema([*((name, pa.int64()) for name in PLACE_COLUMNS), *map(store.schema.field, names)])
    pending: list[pa.Table] = []
    done = size = 0
    with (folder / HITS).open("wb") as hits, pa.ipc.new_file(str(folder / EVENTS), schema) as writer:
        for events in store.chunks():
            columns = [getattr(events, name).view(np.float32) for name in HIT_COLUMNS]
            hits.write(np.column_stack([*columns, *map(events.extra, store.extras)]))
            per_event = [done + events.offsets[:-1], events.num_hits, events.event_id, events.time_offset]
            pending.append(pa.table([*per_event, *events.labels.columns], schema=schema))
            done, size = done + len(events.t), size + pending[-1].nbytes
            if size >= BLOCK_BYTES:
                writer.write_table(pa.concat_tables(pending).combine_chunks())
                pending, size = [], 0
        if pending:
            writer.write_table(pa.concat_tables(pending).combine_chunks())
        hits.flush()
        os.fsync(hits.fileno())  # After a power cut, an entry must not be there with zeros for hits.
    pa.default_memory_pool().release_unused()


def _stamps(paths: Iterable[str | Path]) -> dict[str, list[int] | None]:
    """Values that change when a file is replaced, even if its size and its time of modification are kept."""
    stamps: dict[str, list[int] | None] = dict.fromkeys(map(str, paths))
    for path in stamps:
        with suppress(OSError):
            status = Path(path).stat()
            stamps[path] = [status.st_ino, status.st_size, status.st_ctime_ns]
    return stamps


def _sweep(cache: Path, kept: Path) -> None:
    """Remove the entries that are of no more use, and what killed processes left."""
    if _unswept[cache] > 0:
        _unswept[cache] -= 1
        return
    entries = {cache / match[1] for path in cache.iterdir() if (match := _ENTRY.fullmatch(path.name))} - {kept}
    _unswept[cache] = len(entries) // 16  # Opening many stores then takes a time in proportion to their number.
    for entry in entries:
        if _is_stale(entry):
            with suppress(NeptuneError, OSError), claim(entry):  # Unless another process is filling it.
                if _is_stale(entry):
                    shutil.rmtree(entry)


def _is_stale(entry: Path) -> bool:
    try:
        use = json.loads((entry / _USE).read_bytes())
        unused_days = (time.time() - (entry / _USE).stat().st_mtime) / 86_400
    except (OSError, ValueError):
        return True
    # Another computer that shares the cache may have the store on a disk of its own, and be training on it.
    can_tell = use["host"] == socket.gethostname() or unused_days > 2
    return unused_days > UNUSED_DAYS or (can_tell and _stamps(use["shards"]) != use["shards"])
