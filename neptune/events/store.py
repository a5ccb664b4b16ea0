"""The event store: a folder of Parquet shards with one row per event, and `_store.json` beside them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.events.detector import Detector
from neptune.events.events import HIT_COLUMNS, Events, common_schema, conformed
from neptune.events.ragged import offsets_from_counts
from neptune.outputs import output_folder

FORMAT_VERSION = 1
MANIFEST = "_store.json"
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
        shards: list[dict[str, Any]] = []
        extras: dict[str, None] = {}
        schema, writer = pa.schema([]), None
        try:
            for events in _row_groups(chunks):
                table = events_to_arrow(events)
                extras |= dict.fromkeys(events.extras)
                schema = common_schema([schema, table.schema])
                if writer is None or schema != writer.schema or (shards[-1]["hits"] >= SHARD_HITS and len(events)):
                    if writer is not None:
                        writer.close()
                    shards.append({"file": f"part-{len(shards):05d}.parquet", "events": 0, "hits": 0})
                    writer = _shard_writer(folder / shards[-1]["file"], schema)
                if len(events):
                    writer.write_table(_widened(table, schema, extras), row_group_size=len(events))
                shards[-1]["events"] += len(events)
                shards[-1]["hits"] += len(events.t)
        finally:
            if writer is not None:
                writer.close()
        for shard in shards:
            _widen_shard(folder / shard["file"], schema, extras)
        # Not every reader of Parquet takes a file without rows.
        for shard in [shard for shard in shards if not shard["events"]][not any(s["events"] for s in shards) :]:
            (folder / shard["file"]).unlink()
            shards.remove(shard)
        manifest = {
            "format_version": FORMAT_VERSION,
            "written_by": f"neptune {__version__}",
            "provenance": dict(provenance),
            "shards": shards,
            "extras": list(extras),
            "detector": events.detector.to_json(),
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, default=str), encoding="utf-8")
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
    with pq.ParquetFile(narrow) as file, _shard_writer(path, schema) as writer:
        for group in range(file.num_row_groups):
            writer.write_table(_widened(file.read_row_group(group), schema, extras))
    narrow.unlink()


def _shard_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Positions repeat, so a dictionary shrinks them; on times it would be built and thrown away.
    repeating = [f"{name}.list.element" for name in ("x", "y", "z", "sensor")]
    repeating += [field.name for field in schema if pa.types.is_string(field.type)]
    return pq.ParquetWriter(path, schema, compression="snappy", use_dictionary=repeating, write_statistics=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class EventStore:
    """A store on disk, or a selection of its events. It streams; `MappedEvents` gives random access."""

    path: Path
    name: str
    """What the user called this data, for messages."""
    detector: Detector
    provenance: Mapping[str, Any]
    shards: tuple[Path, ...]
    extras: tuple[str, ...]
    stored: int
    """How many events the shards hold."""
    selected: np.ndarray | None = None
    """The selected events' rows, ascending. None stands for all, and takes no memory."""
    scratch: Any = None
    """The temporary folder of a store that was converted on the fly. Holding it keeps the files."""

    @staticmethod
    def is_store(path: Path) -> bool:
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, path: str | Path) -> "EventStore":
        path = Path(path)
        try:
            manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
            if manifest["format_version"] > FORMAT_VERSION:
                raise NeptuneError(f"{path} was written by a newer neptune. Upgrade neptune to read it.")
            for shard in manifest["shards"]:
                if pq.read_metadata(path / shard["file"]).num_rows != shard["events"]:
                    raise ValueError(f"{shard['file']} has another number of events than was written")
            return cls(
                path=path,
                name=str(path),
                detector=Detector.from_json(manifest["detector"]),
                provenance=manifest["provenance"],
                shards=tuple(path / shard["file"] for shard in manifest["shards"]),
                extras=tuple(manifest["extras"]),
                stored=sum(shard["events"] for shard in manifest["shards"]),
            )
        except NeptuneError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(path, error) from None

    @classmethod
    def joined(cls, stores: Sequence["EventStore"], name: str) -> "EventStore | None":
        """Whole stores as one, without a copy. None unless they share detector and columns, and no event id."""
        first = stores[0]
        forms = [(store.detector.to_json() | {"name": ""}, pq.read_schema(store.shards[0])) for store in stores]
        if any(form != forms[0] for form in forms):
            return None
        ids = np.concatenate([store.labels(())["event_id"].to_numpy() for store in stores])
        if len(np.unique(ids)) < len(ids):
            return None
        shards = tuple(shard for store in stores for shard in store.shards)
        provenance = {**first.provenance, "stores": [store.name for store in stores]}
        return replace(first, name=name, provenance=provenance, shards=shards, stored=len(ids))

    def __len__(self) -> int:
        return self.stored if self.selected is None else len(self.selected)

    @property
    def rows(self) -> np.ndarray:
        """The events' positions in the whole store."""
        return np.arange(self.stored) if self.selected is None else self.selected

    def rows_between(self, start: int, stop: int) -> np.ndarray:
        """Those of `rows` that lie in [start, stop), counted from `start`."""
        if self.selected is None:
            return np.arange(stop - start)
        return self.selected[slice(*np.searchsorted(self.selected, [start, stop]))] - start

    def select(self, keep: np.ndarray) -> "EventStore":
        """The events at a boolean mask or at ascending positions."""
        return replace(self, selected=self.rows[keep])

    @property
    def label_names(self) -> list[str]:
        others = {"event_id", "time_offset", *HIT_COLUMNS, *self.extras}
        return [name for name in pq.read_schema(self.shards[0]).names if name not in others]

    def labels(self, names: Iterable[str] | None = None) -> pa.Table:
        """`event_id` and the labels (all, or those of `names` that exist), without reading any hit."""
        present = self.label_names
        columns = ["event_id", *(present if names is None else (n for n in dict.fromkeys(names) if n in present))]
        return pa.concat_tables(self._tables(columns))

    def chunks(self) -> Iterator[Events]:
        """The events in order, up to about a million hits at a time. There is always at least one chunk."""
        for table in self._tables(None):
            yield _events_from_arrow(table, self.detector, self.extras)

    def read(self) -> Events:
        """All the events, in memory."""
        return Events.concatenate(list(self.chunks()))

    def _tables(self, columns: list[str] | None) -> Iterator[pa.Table]:
        if not len(self):
            empty = pq.read_schema(self.shards[0]).empty_table()
            yield empty if columns is None else empty.select(columns)
            return
        start = 0
        for shard in self.shards:
            try:
                with pq.ParquetFile(shard, pre_buffer=False) as file:
                    for group in range(file.num_row_groups):
                        stop = start + file.metadata.row_group(group).num_rows
                        if len(rows := self.rows_between(start, stop)):
                            table = file.read_row_group(group, columns)
                            yield table if len(rows) == stop - start else table.take(rows)
                        start = stop
            except (OSError, pa.ArrowInvalid) as error:
                raise _damaged(shard, error) from None


def _damaged(path: Path, error: Exception) -> NeptuneError:
    return NeptuneError(f"{path} is not a whole event store ({error}). Copy it again, or write it anew.")
