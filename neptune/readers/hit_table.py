"""Plain hit tables: one row per hit, in CSV, in Parquet or in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.detector import MAX_SENSORS, check_sensor_limit
from neptune.events.ragged import offsets_from_counts
from neptune.readers.grouping import Census, Hits, Scan, grouped_hits, take_census
from neptune.readers.hit_columns import HIT_ROLES, ID_COLUMNS, KNOWN_COLUMNS, HitColumns, find_column
from neptune.readers.labels import KNOWN_LABELS
from neptune.readers.layout import distinct_rows, row_keys
from neptune.readers.runs import KEY, EventKeys, run_columns
from neptune.readers.source import Batch, Job, NotEventsError
from neptune.readers.tables import BATCH_ROWS, column_names, event_ids, is_numeric, listed, numbers, spelled

_ARRAY_COLUMNS = ("event_id", "x", "y", "z", "t", "charge")


def id_column(names: Sequence[str], mapping: Mapping[str, str], source: str) -> str:
    if name := find_column(names, "event_id", ID_COLUMNS, mapping):
        return name
    raise NotEventsError(
        f"{source} has no column {mapping.get('event_id', 'event_id')} (found: {listed(names)}). "
        "Add one, or name yours with --columns event_id=NAME."
    )


@dataclass(frozen=True)
class HitTable:
    """A table with one row per hit, whatever holds it. Build it with `open`."""

    scan: Scan
    names: Sequence[str]
    id_column: str
    columns: HitColumns

    @classmethod
    def open(cls, scan: Scan, names: Sequence[str], mapping: Mapping[str, str], source: str) -> "HitTable":
        ids = id_column(names, mapping, source)
        return cls(scan, names, ids, HitColumns.find(names, mapping, source, skip=[ids]))

    def census(self) -> Census:
        return take_census(self.scan, self.id_column, self.columns.source)

    def check_sensor_count(self, census: Census) -> None:
        """Refuse too many sensors at once, where nearly every hit has its own, rather than batch by batch."""
        if census.counts.sum() <= MAX_SENSORS:
            return
        roles = self.columns.roles
        numbered = [role for role in ("string", "module", "pmt") if role in roles and "module" in roles]
        names = [roles[role] for role in (numbered if len(numbered) > 1 else "xyz") if role in roles]
        seen, rows = np.zeros((len(names), 0), dtype=np.int32), 0
        for table in self.scan(names) if names else ():
            if not all(is_numeric(table[name].type) for name in names):
                return
            columns = [numbers(table, name, self.columns.source) for name in names]
            keys = row_keys(*(np.nan_to_num(c).astype(np.int64) if len(numbered) > 1 else c for c in columns))
            seen = np.concatenate([seen, keys], axis=1)
            rows += len(table)
            if rows > len(table) and seen.shape[1] <= MAX_SENSORS:
                continue
            seen = np.ascontiguousarray(seen[:, distinct_rows(seen)[0]])
            check_sensor_limit(seen.shape[1], self.columns.source)
            if seen.shape[1] < 0.8 * rows:
                return

    def events(self, census: Census, exact: Sequence[str] = ()) -> Iterator[tuple[np.ndarray, np.ndarray, Hits]]:
        """(ids, counts, hits) of each batch. The columns in `exact` come as float64."""

        def pieces() -> Iterator[tuple[np.ndarray, Hits]]:
            # Sorted rows need no ids: the census says where each event ends.
            id_columns = [] if census.is_sorted else [self.id_column]
            for table in self.scan(list(dict.fromkeys([*self.columns.names, *exact, *id_columns]))):
                ids = event_ids(table, self.id_column, self.columns.source) if id_columns else np.zeros(0)
                labels = {name: numbers(table, name, self.columns.source) for name in exact}
                yield ids, self.columns.arrays(table) | labels

        return grouped_hits(pieces(), census)


def read_hit_table(table: HitTable, job: Job) -> Iterator[Batch]:
    """Columns named like labels are taken as labels that each of an event's rows repeats."""
    source, others, mapping = table.columns.source, table.columns.others, job.options.column_map()
    listed_events = job.truth if job.is_single else None
    keys = None
    if runs := run_columns(others, mapping, table.id_column):
        keys = EventKeys.find(table.scan, table.id_column, runs, source, listed_events)
        table = replace(table, scan=keys.numbered(table.scan), id_column=KEY)
    elif "run_id" in mapping and mapping["run_id"] != table.id_column:
        raise NeptuneError(f"{source} has no column {mapping['run_id']} for run_id. Correct --columns.")
    census = table.census()
    if job.geometry is None:
        table.check_sensor_count(census)
    if keys is not None:
        census = census.including(np.arange(len(keys.keys)))
    elif listed_events is not None:
        truth_ids = event_ids(listed_events, "event_id", job.options.truth or "The truth table")
        if not len(census.ids) or truth_ids.dtype.kind == census.ids.dtype.kind:
            shared = np.isin(census.ids, truth_ids)
            census = census.including(truth_ids) if shared.any() or not len(shared) else census
    chosen = {spelled(name) for role, name in mapping.items() if role not in (*HIT_ROLES, "run_id")}
    labels = [name for name in others if spelled(name) in KNOWN_LABELS | chosen]
    if "tot" in others:  # Beside KM3NeT's time over threshold, dir_x is the PMT's.
        labels = [name for name in labels if not name.startswith("dir_")]

    for ids, counts, hits in table.events(census, exact=labels):
        truth = {name: values for name in labels if (values := _per_event(hits[name], counts)) is not None}
        if varying := [name for name in labels if name not in truth]:
            job.say(source, f"{listed(varying)} varies within events, so it is kept for each hit, not as a label.")
        if text := [name for name in others if name not in hits and name not in runs.values()]:
            job.say(source, f"leaving out {listed(text)}, which is not all numbers. Labels can come from --truth.")
        columns = replace(table.columns, others=tuple(name for name in others if name not in truth))
        if keys is not None:
            truth |= {field: keys.keys[field][ids] for field in keys.columns}
            ids = truth.pop("event_id")
        # A user's own table follows our conventions, whatever its hit columns are called.
        yield replace(columns.batch(ids, counts, hits, truth), angles="origin")


def hit_table_ids(table: HitTable, job: Job) -> Iterator[np.ndarray]:
    if runs := run_columns(table.columns.others, job.options.column_map(), table.id_column):
        yield EventKeys.find(table.scan, table.id_column, runs, table.columns.source, None).keys["event_id"]
    else:
        yield table.census().ids


def first_of_event(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(B,) the value of each event's first row, or NaN."""
    result = np.full(len(counts), np.nan)
    result[counts > 0] = values[offsets_from_counts(counts)[:-1][counts > 0]]
    return result


def _per_event(values: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """(B,) the value that all of an event's rows share, or None if they differ in some event."""
    result = first_of_event(values, counts)
    return result if np.array_equal(np.repeat(result, counts), values, equal_nan=True) else None


def as_table(data: Any, source: str) -> pa.Table:
    """An Arrow table from a pandas frame, a mapping of arrays, a structured array or an (N, 5 or 6) array."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif isinstance(data, np.ndarray):
        if data.ndim != 2 or data.shape[1] not in (5, 6):
            raise NeptuneError(
                f"{source} is an array of shape {data.shape}. Give one row per hit with the columns event_id, x, y, "
                "z, t and optionally charge, or a dict of named arrays."
            )
        data = dict(zip(_ARRAY_COLUMNS, data.T, strict=False))
    if isinstance(data, Mapping):  # ROOT and FITS give big-endian arrays, which Arrow refuses.
        data = {k: v.astype(v.dtype.newbyteorder("=")) if isinstance(v, np.ndarray) else v for k, v in data.items()}
    try:
        # A pandas index may be the event id, even where it is a plain range.
        return pa.Table.from_pandas(data, preserve_index=True) if hasattr(data, "iloc") else pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise NeptuneError(
            f"{source} is not a table ({error}). Give a path, a pandas frame, or a dict of arrays of one length."
        ) from None


def memory_hits(data: Any, mapping: Mapping[str, str], source: str) -> HitTable:
    table = as_table(data, source)
    table = table.rename_columns(column_names(table.column_names, KNOWN_COLUMNS, source))
    return HitTable.open(partial(scan_memory, table), table.column_names, mapping, source)


def scan_memory(table: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
    for start in range(0, max(len(table), 1), BATCH_ROWS):
        yield table.select(names).slice(start, BATCH_ROWS)
