"""HDF5 from IceCube's table writer: one table per frame key, with an index of each event's rows."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.events import WINDOW_LABELS, check_hit_limit
from neptune.events.ragged import offsets_from_counts, owners, rows_of
from neptune.readers.graphnet import add_labels
from neptune.readers.grouping import batch_bounds
from neptune.readers.hdf5 import open_hdf5
from neptune.readers.layout import find_rows
from neptune.readers.other_fits import FIT_NAME
from neptune.readers.source import Batch, Columns, Job, joined_series
from neptune.readers.tables import listed

_INDEX = "__I3Index__"
_KEY = ("Run", "Event", "SubEvent")
"""Not SubEventStream, which the index and the tables number differently. Older files have no SubEvent."""
_HEADER = (*_KEY, "SubEventStream", "exists")
_ROLES = {
    "t": "time",
    "charge": "charge",
    "string": "string",
    "module": "om",
    "pmt": "pmt",
    "x": "x",
    "y": "y",
    "z": "z",
}
_USUAL_SERIES = ("InIceDSTPulses", "SplitInIcePulses", "InIcePulses", "SRTInIcePulses")
_TRUTH_TABLE = re.compile(r"^Labels|^MC(?!Tree)|Primary|[Tt]ruth|^[Tt]rue")
_WEIGHT_TABLES = ("I3MCWeightDict", "weights")
_PARTICLE = {"x": "vertex_x", "y": "vertex_y", "z": "vertex_z", "time": "vertex_t"}
_DATES = "I3EventHeader"

Tables = dict[str, tuple[str, ...]]
"""The columns of each table."""


def frame_tables(file: Any) -> tuple[Tables, list[str]]:
    """The table writer's tables in an open file, and which of them are pulse series."""
    columns = {name: item.dtype.names or () for name, item in file.items() if hasattr(item, "dtype")}
    columns = {name: fields for name, fields in columns.items() if {"Run", "Event", "exists"} <= set(fields)}
    return columns, [name for name, fields in columns.items() if {"string", "om", "time", "charge"} <= set(fields)]


def _index(file: Any, table: str) -> dict[str, np.ndarray]:
    """Each event's key, first row and number of rows."""
    if _INDEX in file and table in file[_INDEX]:
        index = file[_INDEX][table][:]
        start = index["start"].astype(np.int64)
        counts = np.where(index["exists"], index["stop"].astype(np.int64) - start, 0)
    else:
        rows = file[table].fields([name for name in _HEADER[:-1] if name in file[table].dtype.names])[:]
        start = np.flatnonzero(np.r_[len(rows) > 0, rows[1:] != rows[:-1]])
        index, counts = rows[start], np.diff(start, append=len(rows))
    keys = {name: index[name].astype(np.int64) if name in index.dtype.names else 0 * start for name in _KEY}
    return keys | {"start": start, "count": counts}


def _rows(table: Any, start: np.ndarray, counts: np.ndarray) -> np.ndarray:
    rows = rows_of(start, counts)
    if not len(rows):
        return table[:0]
    if rows.max() >= len(table):
        raise OSError(f"its index points past the end of {table.name}")
    span = table[rows.min() : rows.max() + 1]
    return span if (np.diff(rows) == 1).all() else span[rows - rows.min()]


def _label_tables(path: Path, columns: Tables, series: list[str], job: Job) -> list[str]:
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


def _fit_tables(columns: Tables, truth: list[str]) -> list[str]:
    particles = [name for name, fields in columns.items() if {"zenith", "azimuth"} <= set(fields)]
    particles = [name for name in particles if "vector_index" not in columns[name] and name not in truth[:1]]
    fits = [name for name in particles if "fit_status" in columns[name] or FIT_NAME.search(name)]
    return [name for name in fits if not _TRUTH_TABLE.search(name)]


def _places(index: dict[str, np.ndarray], events: dict[str, np.ndarray]) -> np.ndarray:
    """(B,) each event's place in an index, or -1."""
    # Indices normally list every frame, which also pairs events whose keys repeat.
    if all(np.array_equal(index[name], events[name]) for name in _KEY):
        return np.arange(len(index["Event"]))
    return find_rows([index[name] for name in _KEY], [events[name] for name in _KEY])


def _label_rows(file: Any, table: str, events: dict[str, np.ndarray]) -> np.ndarray:
    """(B,) each event's first row in a table, or -1."""
    index = _index(file, table)
    return np.append(np.where(index["count"] > 0, index["start"], -1), -1)[_places(index, events)]


def _records(table: Any, rows: np.ndarray) -> np.ndarray:
    """The table's rows, with one that does not exist for each -1."""
    is_there = rows >= 0
    values = np.zeros(len(rows), dtype=table.dtype)
    values[is_there] = _rows(table, rows[is_there], np.ones(np.count_nonzero(is_there), dtype=np.int64))
    return values


def _columns(records: np.ndarray, is_particle: bool, is_missing: np.ndarray | bool = False) -> Columns:
    names = [name for name in records.dtype.names or () if name not in _HEADER and records.dtype[name].kind in "biuf"]
    renamed, mask = _PARTICLE if is_particle else {}, (records["exists"] == 0) | is_missing
    return {renamed.get(name, name): pa.array(records[name], mask=mask) for name in names}


def _fit_columns(table: str, records: np.ndarray) -> Columns:
    """Under names that `other_fits` knows. The status of a fit that worked is 0, and that of a true particle -1."""
    status = records["fit_status"] if "fit_status" in (records.dtype.names or ()) else np.zeros(len(records))
    if (status[records["exists"] != 0] < 0).all():
        return {}
    fit = _columns(records, True, status != 0)
    wanted = ("zenith", "azimuth", "energy", *_PARTICLE.values())
    return {f"fit_{table.lower()}_{name}": fit[name] for name in wanted if name in fit}


def _date(records: np.ndarray) -> Columns:
    header = _columns(records, False)
    return {"mjd": header["time_start_mjd"]} if "time_start_mjd" in header else {}


def _pulses(table: Any, start: np.ndarray, counts: np.ndarray) -> Batch:
    pulses = _rows(table, start, counts)
    if not pulses["exists"].all():
        exists = pulses["exists"] != 0
        counts = np.bincount(owners(offsets_from_counts(counts))[exists], minlength=len(counts))
        pulses = pulses[exists]
    fields = table.dtype.names
    hits = {role: pulses[field] for role, field in _ROLES.items() if field in fields}
    if not all(axis in hits and np.isfinite(hits[axis]).all() for axis in "xyz") or not hits["z"].any():
        hits = {role: values for role, values in hits.items() if role not in ("x", "y", "z")}
    extras = {field: pulses[field] for field in ("width", "flags") if field in fields}
    return Batch(counts=counts, hits=hits, extras=extras, icecube_origin_z=0.0)


def _spans(file: Any, names: list[str]) -> tuple[dict[str, np.ndarray], list[tuple[np.ndarray, np.ndarray]]]:
    """The keys of the events that any of these series has, and each series' first row and count for them."""
    indices = [_index(file, name) for name in names]
    events = indices[0]
    for index in indices[1:]:
        is_new = _places(events, index) < 0
        events = {name: np.r_[events[name], index[name][is_new]] for name in _KEY}
    places = [_places(index, events) for index in indices]
    return events, [(np.r_[i["start"], 0][p], np.r_[i["count"], 0][p]) for i, p in zip(indices, places, strict=True)]


def read_icecube_hdf5(path: Path, job: Job) -> Iterator[Batch]:
    with open_hdf5(path) as file:
        columns, series = frame_tables(file)
        names = job.choose_pulses(path, series, _USUAL_SERIES)
        events, spans = _spans(file, names)
        counts = np.sum([count for _, count in spans], axis=0)
        check_hit_limit(counts, events["Event"], str(path))
        labelled = _label_tables(path, columns, series, job)
        fits = _fit_tables(columns, labelled)
        windows = [name for name in [f"{names[0]}TimeRange"] if {"start", "stop"} <= set(columns.get(name, ()))]
        others = [*labelled, *fits, *windows, *({_DATES} & columns.keys())]
        label_rows = {table: _label_rows(file, table, events) for table in others}
        for start, stop in batch_bounds(counts):
            part = slice(start, stop)
            batch = joined_series([_pulses(file[n], s[part], c[part]) for n, (s, c) in zip(names, spans, strict=True)])
            batch.ids = events["Event"][part]
            batch.truth = {"source_run_id": events["Run"][part], "source_sub_event": events["SubEvent"][part]}
            records = {table: _records(file[table], rows[part]) for table, rows in label_rows.items()}
            for place, table in enumerate(labelled):
                add_labels(batch.truth, table, _columns(records[table], place == 0), place == 0)
            for table in fits:
                batch.truth |= _fit_columns(table, records[table])
            for table in windows:
                window = _columns(records[table], False)
                batch.truth |= dict(zip(WINDOW_LABELS, (window["start"], window["stop"]), strict=True))
            if _DATES in records:
                batch.truth |= _date(records[_DATES])
            yield batch


def icecube_ids(path: Path, job: Job) -> Iterator[np.ndarray]:
    with open_hdf5(path) as file:
        yield _spans(file, job.choose_pulses(path, frame_tables(file)[1], _USUAL_SERIES))[0]["Event"]
