"""Random access to a store of any size, through an unpacked copy in the cache."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.caches import events_cache
from neptune.errors import NeptuneError
from neptune.events import unpacked
from neptune.events.events import HIT_COLUMNS, Events
from neptune.events.ragged import offsets_from_counts
from neptune.events.splits import SPLIT_KEY
from neptune.events.store import EventStore


class MappedEvents:
    """The selected events of a store, with the given labels and extra hit columns.

    Labels are memory-mapped and hits are read as they are asked for, so it takes neither memory nor address space for
    them. It pickles as a path, for loader processes.

    Args:
        cache: The folder for the unpacked copy. By default `events_cache()`, and for a temporary store its own folder.
    """

    def __init__(
        self, store: EventStore, labels: tuple[str, ...] = (), extras: tuple[str, ...] = (), cache: Path | None = None
    ) -> None:
        self.store = store
        self._labels = [name for name in dict.fromkeys(labels) if name in store.label_names]
        self._extras = extras
        cache = cache or (events_cache() if store.scratch is None else store.scratch.path / "cache")
        self._folder = unpacked.unpack(store, cache.absolute())

    def __len__(self) -> int:
        return len(self.store)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_blocks", "_first_rows")}

    def _file(self, name: str) -> Path:
        if not (self._folder / name).exists():  # The cache may be deleted at any time.
            unpacked.unpack(self.store, self._folder.parent)
        return self._folder / name

    @cached_property
    def _blocks(self) -> list[pa.RecordBatch]:
        """The per-event columns: the first hit's row, the number of hits, id, time offset, and then the labels."""
        with pa.memory_map(str(self._file(unpacked.EVENTS))) as file:
            table = pa.ipc.open_file(file).read_all()
        labels = dict.fromkeys([*self._labels, *{SPLIT_KEY}.intersection(table.column_names)])
        return table.select([*unpacked.PLACE_COLUMNS, "event_id", "time_offset", *labels]).to_batches()

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return offsets_from_counts(np.array([len(block) for block in self._blocks], dtype=np.int64))

    def pieces(self) -> Iterator[tuple[slice, pa.Table, np.ndarray]]:
        """All events in order, some at a time: their positions, their `event_id` and labels, and their hit counts.

        The labels include those that `split_index` needs.
        """
        done = 0
        for block, start in zip(self._blocks, self._first_rows, strict=False):
            if len(rows := self.store.rows_between(start, start + len(block))):
                table = pa.table(block if len(rows) == len(block) else block.take(rows))
                yield slice(done, done + len(rows)), table.drop_columns(unpacked.PLACE_COLUMNS), table[1].to_numpy()
                done += len(rows)

    def _per_event(self, positions: np.ndarray) -> pa.RecordBatch:
        rows = np.asarray(positions) if self.store.selected is None else self.store.selected[positions]
        if len(self._blocks) == 1:
            return self._blocks[0].take(rows)
        # Arrow would join all the blocks for a table's `take`.
        order = np.argsort(rows)
        rows = rows[order]
        bounds = np.searchsorted(rows, self._first_rows)
        parts = [
            self._blocks[block].take(rows[bounds[block] : bounds[block + 1]] - self._first_rows[block])
            for block in np.flatnonzero(np.diff(bounds))
        ]
        return pa.concat_batches(parts or [self._blocks[0][:0]]).take(np.argsort(order))

    def event_ids(self, positions: np.ndarray) -> list[int]:
        return self._per_event(positions)["event_id"].to_pylist()

    def take(self, positions: np.ndarray) -> Events:
        """The events at one or more positions of the selection."""
        per_event = self._per_event(positions)
        first_hits, counts = (per_event[name].to_numpy() for name in unpacked.PLACE_COLUMNS)
        offsets, names = offsets_from_counts(counts), [*HIT_COLUMNS, *self.store.extras]
        hits = self._read(first_hits, offsets, len(names))
        columns: dict[str, Any] = {name: hits[:, names.index(name)].copy() for name in (*HIT_COLUMNS, *self._extras)}
        columns["sensor"] = columns["sensor"].view(np.int32)
        return Events(
            detector=self.store.detector,
            offsets=offsets,
            event_id=per_event["event_id"].to_numpy().copy(),
            time_offset=per_event["time_offset"].to_numpy().copy(),
            labels=pa.table(per_event.select(self._labels)),
            extras={name: columns.pop(name) for name in self._extras},
            **columns,
        )

    def _read(self, first_hits: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
        """(N, width) float32 rows of the hits' file, with one call to the system for each event."""
        hits = np.empty((offsets[-1], width), dtype=np.float32)
        target, bounds = hits.reshape(-1).view(np.uint8).data, (4 * width * offsets).tolist()
        with self._file(unpacked.HITS).open("rb", buffering=0) as file:
            for source, start, stop in zip((4 * width * first_hits).tolist(), bounds, bounds[1:], strict=False):
                while start < stop:
                    if not (size := os.preadv(file.fileno(), [target[start:stop]], source)):
                        raise NeptuneError(f"The cache {self._folder} is cut off. Delete it, and run this again.")
                    start, source = start + size, source + size
        return hits
