"""GraphNeT's tables, in SQLite or in folders of Parquet: pulse series, and labels, joined on event_no."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.readers.grouping import aligned
from neptune.readers.hit_columns import ID_COLUMNS, KNOWN_COLUMNS, find_column, holds_hits
from neptune.readers.hit_table import HitTable
from neptune.readers.labels import KNOWN_LABELS, without_padding
from neptune.readers.source import Batch, Columns, Job, NotEventsError
from neptune.readers.tables import event_ids, is_filler, listed, open_table

NUBENCH_SERIES = ("merged_photons", "pulses_no_noise")
"""NuBench keeps its training events in the first and its test events in the second."""
USUAL_SERIES = ("SRTInIcePulses", "SplitInIcePulses", "photons", "total", "full_pulse_map")
_USUAL_TRUTH = ("truth", "mc_truth")


class Tables(Protocol):
    """Named tables in one container."""

    source: str
    columns: Mapping[str, Sequence[str]]

    def scan(self, table: str, names: Sequence[str]) -> Iterator[pa.Table]: ...

    def rows(self, table: str, id_column: str, ids: np.ndarray) -> pa.Table:
        """All columns of at least the rows with these ascending ids."""


class ParquetTables:
    """One file for each table."""

    def __init__(self, source: str, paths: Mapping[str, Path]) -> None:
        self.source = source
        self._files = {table: open_table(path, KNOWN_COLUMNS) for table, path in paths.items()}
        self.columns: Mapping[str, Sequence[str]] = {table: file.names for table, file in self._files.items()}
        self._read: dict[str, pa.Table] = {}

    def scan(self, table: str, names: Sequence[str]) -> Iterator[pa.Table]:
        return self._files[table].batches(names)

    def rows(self, table: str, id_column: str, ids: np.ndarray) -> pa.Table:
        if table not in self._read:
            self._read[table] = self._files[table].read()
        return self._read[table]


def parquet_parts(folder: Path) -> dict[str, dict[str, Path]]:
    """For each set of events in a folder of table folders, the file of each table. Empty for any other folder.

    Merged files are <table>/<table>_<n>.parquet, and unmerged ones <table>/<input>_<table>.parquet.
    """
    parts: dict[str, dict[str, Path]] = {}
    for path in folder.glob("*/*.parquet"):
        table = path.parent.name
        if path.stem.startswith(f"{table}_") and (number := path.stem.removeprefix(f"{table}_")).isdigit():
            parts.setdefault(number, {})[table] = path
        elif path.stem.endswith(f"_{table}"):
            parts.setdefault(path.stem.removesuffix(f"_{table}"), {})[table] = path
    has_ids = ("event_no" in open_table(path, ()).names for path in next(iter(parts.values()), {}).values())
    return parts if any(has_ids) else {}


def sort_tables(tables: Tables, mapping: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The pulse series, and the other tables that have an event id, with the name of that column."""
    ids = {table: find_column(names, "event_id", ID_COLUMNS, mapping) for table, names in tables.columns.items()}
    ids |= {t: "event_no" for t, names in tables.columns.items() if "event_no" in names and "event_id" not in mapping}
    series = [table for table in sorted(ids) if ids[table] and holds_hits(tables.columns[table], mapping)]
    if not series:
        raise NotEventsError(
            f"{tables.source} has no table of pulses, with event_no, a time and a position (tables: {listed(ids)}). "
            "If one has other names for these, give them with --columns, as in --columns t=NAME."
        )
    return series, {table: name for table, name in ids.items() if name and table not in series}


def choose_truth(source: str, columns: Mapping[str, Sequence[str]], job: Job) -> str | None:
    """The table of true labels among those with one row per event."""
    if job.truth_name is not None:
        if job.truth_name not in columns:
            raise NeptuneError(
                f"{source} has no table of labels {job.truth_name!r}, and no file has that name. "
                f"Set --truth to a file or to one of: {listed(columns)}."
            )
        return job.truth_name
    if usual := [table for table in _USUAL_TRUTH if table in columns]:
        return usual[0]
    labelled = [table for table, names in columns.items() if KNOWN_LABELS & {name.lower() for name in names}]
    labelled = [table for table in labelled if "tru" in table.lower()] or labelled
    if len(labelled) > 1:
        raise NeptuneError(f"{source} has labels in the tables {listed(labelled)}. Name the true ones with --truth.")
    if labelled:
        job.say(source, f"taking the table {labelled[0]} as the truth.")
    return next(iter(labelled), None)


def add_labels(truth: Columns, table: str, columns: Columns, is_truth: bool) -> None:
    """Join a table's labels. Those of a reconstruction get its name in front, so that none passes for the truth."""
    for name, column in without_padding(columns).items():
        is_taken = name in truth or (not is_truth and name != "weight" and name.lower() in KNOWN_LABELS)
        if not is_filler(name):
            truth[f"{table}_{name}" if is_taken else name] = column


def read_graphnet(tables: Tables, job: Job) -> Iterator[Batch]:
    source, mapping = tables.source, job.options.column_map()
    series, label_ids = sort_tables(tables, mapping)
    truth_table = choose_truth(source, {table: tables.columns[table] for table in label_ids}, job)
    label_ids = dict(sorted(label_ids.items(), key=lambda item: (item[0] != truth_table, item[0])))

    chosen: Sequence[str] = NUBENCH_SERIES
    if job.options.pulses is None and set(NUBENCH_SERIES) <= set(series):
        job.say(source, f"reading {chosen[0]}, and {chosen[1]} for the events that it lacks; choose with --pulses.")
        job.record_pulses(" or ".join(chosen))
    else:
        chosen = job.choose_pulses(source, series, USUAL_SERIES)[:1]
    hit_tables = []
    for name in chosen:
        own_id = {"event_id": "event_no"} if "event_no" in tables.columns[name] else {}
        hit_tables.append(HitTable.open(partial(tables.scan, name), tables.columns[name], own_id | mapping, source))
    censuses = [table.census() for table in hit_tables]
    if truth_table is not None:
        column = label_ids[truth_table]
        ids = np.concatenate([event_ids(part, column, source) for part in tables.scan(truth_table, [column])])
        if len(np.unique(ids)) < len(ids):
            raise NeptuneError(f"{source} repeats values of {column} in {truth_table}. Give each event its own.")
        censuses[0] = censuses[0].including(np.setdiff1d(ids, censuses[-1].ids))

    for index, (hit_table, census) in enumerate(zip(hit_tables, censuses, strict=True)):
        for ids, counts, hits in hit_table.events(census):
            if index:
                keep = ~np.isin(ids, censuses[0].ids)
                rows = np.repeat(keep, counts)
                ids, counts, hits = ids[keep], counts[keep], {name: values[rows] for name, values in hits.items()}
            if len(ids):
                batch = hit_table.columns.batch(ids, counts, hits, {})
                yield replace(batch, truth=_labels(tables, label_ids, truth_table, ids, job))


def _labels(tables: Tables, label_ids: dict[str, str], truth_table: str | None, ids: np.ndarray, job: Job) -> Columns:
    truth: Columns = {}
    for table, id_column in list(label_ids.items()):
        rows = tables.rows(table, id_column, ids)
        row_ids = event_ids(rows, id_column, tables.source)
        if len(np.unique(row_ids)) < len(row_ids):
            job.say(tables.source, f"leaving out the table {table}, which has several rows for an event.")
            del label_ids[table]
            continue
        rows = aligned(rows.drop_columns(id_column), row_ids, ids)
        add_labels(truth, table, dict(zip(rows.column_names, rows.columns, strict=True)), table == truth_table)
    return truth
