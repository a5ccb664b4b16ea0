"""HDF5 from IceCube's table writer: one table per frame key, with an index of each event's rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.events import check_hit_limit
from neptune.events.ragged import offsets_from_counts, owners, rows_of
from neptune.extras import require
from neptune.readers.graphnet import add_labels
from neptune.readers.grouping import batch_bounds
from neptune.readers.layout import find_rows
from neptune.readers.source import Batch, Columns, Job, NotEventsError
from neptune.readers.tables import listed, reading

_INDEX = "__I3Index__"
_KEY = ("Run", "Event", "SubEvent")
"""Not SubEventStream, which the index and the tables number differently."""
_HEADER = (*_KEY, "SubEventStream", "exists")
_USUAL_SERIES = ("InIceDSTPulses", "SplitInIcePulses", "InIcePulses", "SRTInIcePulses")
_TRUTH_TABLE = re.compile(r"^Labels|^MC(?!Tree)|Primary|[Tt]ruth|^[Tt]rue")
_WEIGHT_TABLES = ("I3MCWeightDict", "weights")
_PARTICLE = {"x": "vertex_x", "y": "vertex_y", "z": "vertex_z", "time": "vertex_t"}


@contextmanager
def frame_tables(path: Path) -> Iterator[tuple[Any, dict[str, tuple[str, ...]], list[str]]]:
    """The open file, the columns of its tables, and its pulse series."""
    h5py = require("h5py", "hdf5", f"Reading {path}")
    with reading(path, RuntimeError), h5py.File(path, "r", locking=False) as file:
        columns = {name: item.dtype.names or () for name, item in file.items() if isinstance(item, h5py.Dataset)}
        columns = {name: fields for name, fields in columns.items() if set(_HEADER) <= set(fields)}
        series = [name for name, fields in columns.items() if {"string", "om", "time", "charge"} <= set(fields)]
        if not series:
            raise NotEventsError(
                f"{path} has no pulse series of IceCube's table writer (found: {listed(list(file))}). "
                "Add the key of a pulse series when you write it, or export the hits as a table."
            )
        yield file, columns, series


def _index(file: Any, table: str) -> dict[str, np.ndarray]:
    """Each event's key, first row and number of rows."""
    if _INDEX in file and table in file[_INDEX]:
        index = file[_INDEX][table][:]
        start = index["start"].astype(np.int64)
        counts = np.where(index["exists"], index["stop"].astype(np.int64) - start, 0)
    else:
        rows = file[table].fields(list(_HEADER[:-1]))[:]
        start = np.flatnonzero(np.r_[len(rows) > 0, rows[1:] != rows[:-1]])
        index, counts = rows[start], np.diff(start, append=len(rows))
    return {name: index[name].astype(np.int64) for name in _KEY} | {"start": start, "count": counts}


def _rows(table: Any, start: np.ndarray, counts: np.ndarray) -> np.ndarray:
    rows = rows_of(start, counts)
    if not len(rows):
        return table[:0]
    if rows.max() >= len(table):
        raise OSError(f"its index points past the end of {table.name}")
    span = table[rows.min() : rows.max() + 1]
    return span if (np.diff(rows) == 1).all() else span[rows - rows.min()]


def _label_tables(path: Path, columns: dict[str, tuple[str, ...]], series: list[str], job: Job) -> list[str]:
    """The truth first, then the tables that are kept beside it."""
    candidates = [name for name in columns if name not in series and "vector_index" not in columns[name]]
    if job.truth_name is not None:
        chosen = [job.truth_name] if job.truth_name in columns else job.truth_name.split(",")
        if unknown := [name for name in chosen if name not in columns]:
            raise NeptuneError(
                f"{path} has no table {unknown[0]!r}, and no file has that name. "
                f"Set --truth to a file or to one of: {listed(candidates)}."
            )
    else:
        directed = [name for name in candidates if any(field.lower().endswith("zenith") for field in columns[name])]
        likely = [name for name in directed if _TRUTH_TABLE.search(name) or name in _WEIGHT_TABLES]
        chosen = sorted(likely, key=lambda name: (name in _WEIGHT_TABLES, "Primary" not in name))[:1]
        if directed != chosen:
            job.say(path, f"taking {listed(chosen)} as the truth, of {listed(directed)}; choose with --truth.")
    return [*chosen, *(name for name in _WEIGHT_TABLES if name in candidates and name not in chosen)]


def _label_rows(file: Any, table: str, events: dict[str, np.ndarray]) -> np.ndarray:
    """(B,) each event's first row in a table, or -1."""
    index = _index(file, table)
    rows = np.where(index["count"] > 0, index["start"], -1)
    # Indices normally list every frame, which also pairs events whose keys repeat.
    if all(np.array_equal(index[name], events[name]) for name in _KEY):
        return rows
    return np.append(rows, -1)[find_rows([index[name] for name in _KEY], [events[name] for name in _KEY])]


def _labels(table: Any, rows: np.ndarray, is_truth: bool) -> Columns:
    is_there = rows >= 0
    values = np.zeros(len(rows), dtype=table.dtype)
    values[is_there] = _rows(table, rows[is_there], np.ones(np.count_nonzero(is_there), dtype=np.int64))
    names = [name for name in table.dtype.names if name not in _HEADER and table.dtype[name].kind in "biuf"]
    renamed = _PARTICLE if is_truth else {}
    return {renamed.get(name, name): pa.array(values[name], mask=values["exists"] == 0) for name in names}


def read_icecube_hdf5(path: Path, job: Job) -> Iterator[Batch]:
    with frame_tables(path) as (file, columns, series):
        name = job.choose_pulses(path, series, _USUAL_SERIES)[0]
        events = _index(file, name)
        check_hit_limit(events["count"], events["Event"], str(path))
        label_rows = {table: _label_rows(file, table, events) for table in _label_tables(path, columns, series, job)}
        for start, stop in batch_bounds(events["count"]):
            counts = events["count"][start:stop]
            pulses = _rows(file[name], events["start"][start:stop], counts)
            if not pulses["exists"].all():
                exists = pulses["exists"] != 0
                counts = np.bincount(owners(offsets_from_counts(counts))[exists], minlength=len(counts))
                pulses = pulses[exists]
            roles = {"t": "time", "charge": "charge", "string": "string", "module": "om", "pmt": "pmt"}
            truth: Columns = {"source_run_id": events["Run"][start:stop]}
            truth["source_sub_event"] = events["SubEvent"][start:stop]
            for place, (table, rows) in enumerate(label_rows.items()):
                add_labels(truth, table, _labels(file[table], rows[start:stop], place == 0), place == 0)
            yield Batch(
                ids=events["Event"][start:stop],
                counts=counts,
                hits={role: pulses[field] for role, field in roles.items() if field in columns[name]},
                extras={field: pulses[field] for field in ("width", "flags") if field in columns[name]},
                truth=truth,
                icecube_origin_z=0.0,
            )
