"""GraphNeT's tables, in SQLite or in folders of Parquet: pulse series, and labels, joined on event_no."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.readers.grouping import Census, aligned
from neptune.readers.hit_columns import ID_COLUMNS, KNOWN_COLUMNS, find_column, holds_hits
from neptune.readers.hit_table import HitTable, first_of_event
from neptune.readers.labels import KNOWN_LABELS, without_padding
from neptune.readers.runs import EventKeys, run_columns
from neptune.readers.source import Batch, Columns, Job, NotEventsError
from neptune.readers.tables import event_ids, is_filler, listed, open_table

NUBENCH_SERIES = ("merged_photons", "pulses_no_noise")
"""NuBench keeps its training events in the first and its test events in the second."""
USUAL_SERIES = ("SRTInIcePulses", "SplitInIcePulses", "photons", "total", "full_pulse_map")
_USUAL_TRUTH = ("truth", "mc_truth")
_DATE = "event_time"
"""In a table of pulses, the event's modified Julian date."""
_MJD_RANGE = (40_000, 100_000)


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
        is_taken = name in truth or (not is_truth and name not in ("weight", "mjd") and name.lower() in KNOWN_LABELS)
        if not is_filler(name):
            truth[f"{table}_{name}" if is_taken else name] = column


def _hit_table(tables: Tables, names: Sequence[str], mapping: Mapping[str, str]) -> HitTable:
    """One table with the rows of all these series, and the columns that they share."""
    columns = [column for column in tables.columns[names[0]] if all(column in tables.columns[name] for name in names)]
    own_id = {"event_id": "event_no"} if "event_no" in columns else {}

    def scan(wanted: Sequence[str]) -> Iterator[pa.Table]:
        for name in names:
            yield from tables.scan(name, wanted)

    return HitTable.open(scan, columns, own_id | dict(mapping), tables.source)


@dataclass(frozen=True)
class _Plan:
    """Which tables to read. Build it with `of`."""

    hit_tables: list[HitTable]
    """An event comes from the first that has it."""
    censuses: list[Census]
    label_ids: dict[str, str]
    """The tables of labels, the truth first, each with the name of its event id."""
    truth_table: str | None
    is_nubench: bool

    @classmethod
    def of(cls, tables: Tables, job: Job) -> "_Plan":
        source, mapping = tables.source, job.options.column_map()
        series, label_ids = sort_tables(tables, mapping)
        truth_table = choose_truth(source, {table: tables.columns[table] for table in label_ids}, job)
        label_ids = dict(sorted(label_ids.items(), key=lambda item: (item[0] != truth_table, item[0])))
        if job.options.pulses is None and set(NUBENCH_SERIES) <= set(series):
            first, second = NUBENCH_SERIES
            job.say(source, f"reading {first}, and {second} for the events that it lacks; choose with --pulses.")
            job.record_pulses(f"{first} or {second}")
            chosen = [[first], [second]]
        else:
            chosen = [job.choose_pulses(source, series, USUAL_SERIES)]
        hit_tables = [_hit_table(tables, names, mapping) for names in chosen]
        censuses = [table.census() for table in hit_tables]
        for table, census in zip(hit_tables, censuses, strict=True):
            runs = run_columns(table.columns.others, mapping, table.id_column)
            if runs and len(EventKeys.find(table.scan, table.id_column, runs, source, None).keys) > len(census.ids):
                raise NeptuneError(
                    f"{source} uses one {table.id_column} for events that differ in {listed(runs.values())}, but its "
                    "tables are joined on that id alone. Give each event its own, or export the hits and the labels "
                    "as two tables that both have run_id."
                )
        if truth_table is not None:
            column = label_ids[truth_table]
            ids = np.concatenate([event_ids(part, column, source) for part in tables.scan(truth_table, [column])])
            if len(np.unique(ids)) < len(ids):
                raise NeptuneError(f"{source} repeats values of {column} in {truth_table}. Give each event its own.")
            censuses[0] = censuses[0].including(np.setdiff1d(ids, censuses[-1].ids))
        return cls(hit_tables, censuses, label_ids, truth_table, not set(NUBENCH_SERIES).isdisjoint(series))


def graphnet_ids(tables: Tables, job: Job) -> Iterator[np.ndarray]:
    yield np.unique(np.concatenate([census.ids for census in _Plan.of(tables, job).censuses]))


def read_graphnet(tables: Tables, job: Job) -> Iterator[Batch]:
    plan = _Plan.of(tables, job)
    for index, (hit_table, census) in enumerate(zip(plan.hit_tables, plan.censuses, strict=True)):
        if job.geometry is None:
            hit_table.check_sensor_count(census)
        dates = [_DATE] if all(_DATE in table.names for table in plan.hit_tables) else []
        for ids, counts, hits in hit_table.events(census, exact=dates):
            if index:
                keep = ~np.isin(ids, plan.censuses[0].ids)
                rows = np.repeat(keep, counts)
                ids, counts, hits = ids[keep], counts[keep], {name: values[rows] for name, values in hits.items()}
            if not len(ids):
                continue
            truth = _labels(tables, plan.label_ids, plan.truth_table, ids, job)
            if dates and "mjd" not in truth:
                mjd = first_of_event(hits[_DATE], counts)
                truth["mjd"] = np.where((mjd > _MJD_RANGE[0]) & (mjd < _MJD_RANGE[1]), mjd, np.nan)
            batch = hit_table.columns.batch(ids, counts, hits, truth)
            yield replace(batch, simulator="nubench") if plan.is_nubench else batch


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
