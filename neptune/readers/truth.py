"""An event's labels: those of its file, and those of the user's table, which is joined on the event id."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.readers.clock import CLOCK_LABEL
from neptune.readers.grouping import aligned
from neptune.readers.hit_columns import ID_COLUMNS, find_column
from neptune.readers.hit_table import id_column
from neptune.readers.labels import Conventions, as_arrow, our_labels
from neptune.readers.runs import RUN_LABEL, run_columns
from neptune.readers.source import Batch, Columns, Job
from neptune.readers.tables import event_ids


def index_truth(table: pa.Table, mapping: Mapping[str, str], source: str) -> pa.Table:
    """The table by ascending `event_id`, with the columns within which its ids count also under our names."""
    names = table.column_names
    name = find_column(names, "event_id", ID_COLUMNS, mapping) or id_column(names, {}, source)
    runs = {
        label: column for label, column in run_columns(names, mapping, name).items() if not table[column].null_count
    }
    keys = {"event_id": event_ids(table, name, source)}
    keys |= {label: event_ids(table, column, source) for label, column in runs.items()}
    order = np.lexsort(list(keys.values())[::-1])
    keys = {label: values[order] for label, values in keys.items()}
    if (is_repeat := np.all([values[1:] == values[:-1] for values in keys.values()], axis=0)).any():
        raise NeptuneError(
            f"{source} has several rows for event {keys['event_id'][is_repeat.argmax()]}. Keep one row per event. "
            "If the ids count within runs, name the run's column with --columns run_id=NAME."
        )
    return pa.table(keys | {other: table[other].take(order) for other in names if other not in (name, *keys)})


def event_labels(batch: Batch, ids: np.ndarray, source: str, job: Job) -> tuple[Columns, int]:
    """The labels of a batch whose own ids are `ids`, and how many of its events the user's table lists."""
    options, truth = job.options, dict(batch.truth)
    mapping = {ours: theirs for ours, theirs in options.column_map().items() if ours != "run_id"}
    clock = as_arrow(truth[CLOCK_LABEL]).cast(pa.int64()).fill_null(0).to_numpy() if CLOCK_LABEL in truth else None
    conventions = Conventions(
        mapping=mapping, angles=options.angles, units=options.unit_factors(), clock_ns=clock, say=job.say
    )
    users: Columns = {}
    found = 0
    if job.truth is not None:
        rows = rows_for(job.truth, batch, ids, source, job)
        found = len(rows) - rows["event_id"].null_count
        own = {ours: theirs for ours, theirs in mapping.items() if theirs in truth}
        users = {name: rows[name] for name in rows.column_names if name != "event_id"}
        users = {name: column for name, column in users.items() if not (name.startswith("source_") and name in truth)}
        # Each side has its own convention, so each is converted before the user's replace the file's.
        theirs = replace(conventions, mapping={ours: name for ours, name in mapping.items() if ours not in own})
        users = our_labels(users, theirs, options.truth or "The truth table")
        shared_units = {name: factor for name, factor in conventions.units.items() if name in ("t", "position")}
        conventions = replace(conventions, mapping=own, angles="auto", units=shared_units)
    if batch.is_standard:
        return {name: as_arrow(column) for name, column in truth.items()} | users, found
    if not len(ids):
        return {}, 0
    return our_labels(truth, replace(conventions, default_angles=batch.angles), source) | users, found


def rows_for(table: pa.Table, batch: Batch, ids: np.ndarray, source: str, job: Job) -> pa.Table:
    """The table's row for each event, or a row of nulls."""
    name = job.options.truth or "The truth table"
    if (table_ids := job.cache.get("truth ids")) is None:
        table_ids = job.cache["truth ids"] = event_ids(table, "event_id", name)
    runs = [label for label in run_columns(table.column_names, {}, "event_id") if label in batch.truth]
    runs = [label for label in runs if label in table.column_names]
    if runs:
        near = table.filter(np.isin(table_ids, ids)) if table_ids.dtype.kind == ids.dtype.kind else table
        keys = _keys([near["event_id"], *(near[label] for label in runs)])
        wanted = _keys([ids, *(batch.truth[label] for label in runs)])
        if len(pc.unique(keys)) == len(keys):
            return near.take(pc.index_in(wanted, keys))
    elif not job.cache.setdefault("truth repeats", (table_ids[1:] == table_ids[:-1]).any()):
        rows = aligned(table.append_column("__row__", pa.arange(0, len(table))), table_ids, ids)
        if RUN_LABEL in batch.truth:
            _check_one_run_each(rows["__row__"], batch, ids, source, job)
        return rows.drop_columns("__row__")
    raise NeptuneError(
        f"{name} has several rows for one event id, which the events of {source} do not tell apart. "
        "Keep one row per event, or give both tables the column run_id."
    )


def _keys(columns: list) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(as_arrow(column).cast(pa.string()) for column in columns), "/")


def _check_one_run_each(rows: pa.ChunkedArray, batch: Batch, ids: np.ndarray, source: str, job: Job) -> None:
    """A row that names no run must not serve events of two."""
    served: dict[int, object] = job.cache.setdefault("truth runs", {})
    for row, run, event in zip(rows.to_pylist(), as_arrow(batch.truth[RUN_LABEL]).to_pylist(), ids, strict=True):
        if row is not None and run is not None and served.setdefault(row, run) != run:
            raise NeptuneError(
                f"{source} has an event {event} in run {run}, and another in run {served[row]}. Add the column "
                f"run_id to {job.options.truth or 'the truth table'}, to say which of them each row describes."
            )
