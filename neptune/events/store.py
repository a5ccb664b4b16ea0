"""The event store: a folder of Parquet shards with one row per event, and `_store.json` beside them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128

from neptune.caches import Scratch
from neptune.errors import NeptuneError
from neptune.events.detector import Detector
from neptune.events.events import HIT_COLUMNS, Events, common_schema, conformed
from neptune.events.manifest import MANIFEST, Manifest, detector_fingerprint
from neptune.events.ragged import offsets_from_counts
from neptune.events.shards import Shard, damaged, shard_writer
from neptune.events.splits import SPLIT_KEY, split_index
from neptune.outputs import output_folder

ROW_GROUP_HITS = 1_000_000
"""Readers hold one row group at a time."""
SHARD_HITS = 50_000_000


def _lists(offsets: np.ndarray, values: np.ndarray) -> pa.ListArray:
    kind = pa.list_(pa.field("element", pa.from_numpy_dtype(values.dtype), nullable=False))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, kind)


def events_to_arrow(events: Events) -> pa.Table:
    """One row per event, in the store's columns."""
    hits = {name: getattr(events, name) for name in HIT_COLUMNS} | dict(events.extras)
    columns = {"event_id": events.event_id, "time_offset": events.time_offset}
    columns |= {name: _lists(events.offsets, values) for name, values in hits.items()}
    if clash := set(columns) & set(events.labels.column_names):
        raise NeptuneError(f"The label {min(clash)!r} has the name of a column of the store. Rename it.")
    table = pa.table(columns | {name: events.labels[name] for name in events.labels.column_names})
    # Declaring that neither hits nor their lists are null saves a fifth of the time of writing.
    return pa.table(table.columns, schema=pa.schema([f.with_nullable(f.name not in hits) for f in table.schema]))


def _events_from_arrow(table: pa.Table, detector: Detector, extras: tuple[str, ...]) -> Events:
    # The table's `combine_chunks` leaves a single chunk as it is, where a column's would copy it.
    table = table.combine_chunks()
    lists = {name: table[name].chunk(0) for name in (*HIT_COLUMNS, *extras)}
    values = {name: column.flatten().to_numpy(zero_copy_only=False) for name, column in lists.items()}
    return Events(
        detector=detector,
        offsets=offsets_from_counts(lists["t"].value_lengths().to_numpy()),
        event_id=table["event_id"].to_numpy(),
        time_offset=table["time_offset"].to_numpy(),
        labels=table.drop_columns([*lists, "event_id", "time_offset"]),
        extras={name: values.pop(name) for name in extras},
        **values,
    )


def _row_groups(chunks: Iterable[Events]) -> Iterator[Events]:
    """Regroup chunks of any size. The last group may be empty, and carries the final detector."""
    pending: list[Events] = []
    last, size = None, 0
    for chunk in chunks:
        pending.append(chunk)
        size += len(chunk.t) + 10 * len(chunk)
        if size < ROW_GROUP_HITS // 3:
            continue
        events = Events.concatenate(pending)
        yield from events.split(events.num_hits + 10, 2 * ROW_GROUP_HITS)
        pending, last, size = [], events[:0], 0
    if not (pending := pending or ([] if last is None else [last])):
        raise ValueError("A store needs at least one chunk, even an empty one, for its detector.")
    yield Events.concatenate(pending)


def write_store(
    path: str | Path, chunks: Iterable[Events], provenance: Mapping[str, Any], *, overwrite: bool = False
) -> "EventStore":
    """Write events as they come. The store appears only when it is complete.

    Args:
        chunks: At least one, with ids that are unique across them. Labels and extras that some lack are null and NaN
            there. The last chunk's detector is the store's, so a table collected from hits may grow, by appending.
        provenance: How the events were made, as JSON values. It is read after the last chunk.
    """
    with output_folder(Path(path), overwrite, marker=MANIFEST) as folder:
        counts: dict[Path, int] = {}
        extras: dict[str, None] = {}
        schema, writer, hits = pa.schema([]), None, 0
        try:
            for events in _row_groups(chunks):
                table = events_to_arrow(events)
                extras |= dict.fromkeys(events.extras)
                schema = common_schema([schema, table.schema])
                if writer is None or schema != writer.schema or (hits >= SHARD_HITS and len(events)):
                    if writer is not None:
                        writer.close()
                    file, hits = folder / f"part-{len(counts):05d}.parquet", 0
                    writer, counts[file] = shard_writer(file, schema), 0
                if len(events):
                    writer.write_table(_widened(table, schema, extras), row_group_size=len(events))
                counts[file] += len(events)
                hits += len(events.t)
        finally:
            if writer is not None:
                writer.close()
        # Not every reader of Parquet takes a file without rows.
        for file in [file for file, count in counts.items() if not count][not any(counts.values()) :]:
            file.unlink()
            del counts[file]
        for file in counts:
            _widen_shard(file, schema, extras)
        shards = tuple(Shard(file, count, None) for file, count in counts.items())
        Manifest(provenance=provenance, shards=shards, extras=tuple(extras), detector=events.detector).write(folder)
    return EventStore.open(path)


def _widened(table: pa.Table, schema: pa.Schema, extras: Iterable[str]) -> pa.Table:
    """The table with the columns that only other events have."""
    for name in set(extras) - set(table.column_names):
        offsets = offsets_from_counts(pc.list_value_length(table["t"]).to_numpy())
        unknown = np.full(offsets[-1], np.nan, dtype=np.float32)
        table = table.append_column(name, _lists(offsets, unknown))
    return conformed(table, schema)


def _widen_shard(path: Path, schema: pa.Schema, extras: Iterable[str]) -> None:
    """Rewrite a shard if columns turned up, or changed their type, after it was closed."""
    if pq.read_schema(path) == schema:
        return
    narrow = path.rename(path.with_suffix(".narrow"))
    with pq.ParquetFile(narrow) as file, shard_writer(path, schema) as writer:
        for group in range(file.num_row_groups):
            writer.write_table(_widened(file.read_row_group(group), schema, extras))
    narrow.unlink()


@dataclass(frozen=True, kw_only=True, eq=False)
class EventStore:
    """A store on disk, or a selection of its events. It streams; `MappedEvents` gives random access."""

    path: Path
    name: str
    """What the user called this data, for messages."""
    detector: Detector
    provenance: Mapping[str, Any]
    parts: tuple[Shard, ...]
    schema: pa.Schema
    """The columns of all parts. Those that a part lacks are null, or NaN, there."""
    extras: tuple[str, ...]
    stored: int
    """How many events the shards hold."""
    selected: np.ndarray | None = None
    """The selected events' rows, ascending. None stands for all, and takes no memory."""
    scratch: Scratch | None = None
    """The temporary folder of a store that was converted on the fly. Holding it keeps the files."""

    @staticmethod
    def is_store(path: Path) -> bool:
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, path: str | Path) -> "EventStore":
        manifest = Manifest.read(path := Path(path))
        return cls(
            path=path,
            name=str(path),
            detector=manifest.detector,
            provenance=manifest.provenance,
            parts=manifest.shards,
            schema=manifest.shards[0].schema,
            extras=manifest.extras,
            stored=sum(shard.events for shard in manifest.shards),
        )

    @classmethod
    def joined(cls, stores: Sequence["EventStore"], name: str) -> "EventStore | None":
        """Whole stores as one, without a copy. None unless they share their detector, and no event id."""
        first = stores[0]
        if len(set(map(detector_fingerprint, {store.detector for store in stores}))) > 1:
            return None
        extras = tuple(dict.fromkeys(extra for store in stores for extra in store.extras))
        if any(set(extras) & set(store.label_names) for store in stores):
            return None
        ids = np.sort(np.concatenate([store.labels(())["event_id"].to_numpy() for store in stores]))
        if (ids[1:] == ids[:-1]).any():
            return None
        return replace(
            first,
            name=name,
            provenance={**first.provenance, "stores": [store.name for store in stores]},
            parts=tuple(part for store in stores for part in store.parts),
            schema=common_schema(list(dict.fromkeys(store.schema for store in stores))),
            extras=extras,
            stored=len(ids),
        )

    def __len__(self) -> int:
        return self.stored if self.selected is None else len(self.selected)

    @property
    def shards(self) -> tuple[Path, ...]:
        return tuple(part.path for part in self.parts)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the detector, hits, labels and selection, but of no path. Format 1 has to be read for it."""
        digest = xxh3_128(detector_fingerprint(self.detector).encode())
        for part in self.parts:
            digest.update(part.checksums.content.encode())
        if len(self) < self.stored:
            digest.update(b"rows" + self.rows.astype(np.int64).tobytes())
        return digest.hexdigest()

    @property
    def rows(self) -> np.ndarray:
        """The events' positions in the whole store."""
        return np.arange(self.stored) if self.selected is None else self.selected

    def rows_between(self, start: int, stop: int, shift: int = 0) -> np.ndarray:
        """Those of `rows` that lie in [start + shift, stop + shift), counted from the start of that range."""
        if self.selected is None:
            return np.arange(stop - start)
        return self.selected[slice(*np.searchsorted(self.selected, [start + shift, stop + shift]))] - (start + shift)

    def select(self, keep: np.ndarray) -> "EventStore":
        """The events at a boolean mask or at ascending positions."""
        return replace(self, selected=self.rows[keep])

    def whole(self) -> "EventStore":
        """All the stored events, whichever are selected."""
        return replace(self, selected=None)

    def splits(self) -> np.ndarray:
        """(B,) int8, each event's place in `SPLITS`."""
        return split_index(self.labels([SPLIT_KEY]))

    @property
    def label_names(self) -> list[str]:
        others = {"event_id", "time_offset", *HIT_COLUMNS, *self.extras}
        return [name for name in self.schema.names if name not in others]

    def labels(self, names: Iterable[str] | None = None) -> pa.Table:
        """`event_id` and the labels (all, or those of `names` that exist), without reading any hit."""
        present = dict.fromkeys(self.label_names)
        columns = ["event_id", *(present if names is None else (n for n in dict.fromkeys(names) if n in present))]
        return pa.concat_tables(self._tables(columns))

    def chunks(self) -> Iterator[Events]:
        """The events in order, up to about a million hits at a time. There is always at least one chunk."""
        for table in self._tables(None):
            events = _events_from_arrow(table, self.detector, self.extras)
            if len(events.sensor) and events.sensor.view(np.uint32).max() >= len(self.detector):
                raise damaged(self.path, "its hits are on sensors that its detector lacks")
            yield events

    def read(self) -> Events:
        """All the events, in memory."""
        return Events.concatenate(list(self.chunks()))

    def _tables(self, columns: list[str] | None) -> Iterator[pa.Table]:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        if not len(self):
            yield schema.empty_table()
            return
        first_row = 0
        for part in self.parts:
            for table in part.tables(columns, partial(self.rows_between, shift=first_row)):
                yield table if table.schema == schema else _widened(table, schema, () if columns else self.extras)
            first_row += part.events
