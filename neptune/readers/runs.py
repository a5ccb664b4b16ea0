"""Event ids that count within a run, a subrun or a file, so that only several columns together name an event."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.readers.grouping import Scan
from neptune.readers.hit_columns import find_column
from neptune.readers.tables import event_ids, is_numeric

RUN_LABEL = "source_run_id"
RUN_COLUMNS = {
    "source_dataset": ("dataset", "dataset_id"),
    "source_file_id": ("file_id", "file", "filename", "file_name", "job_id"),
    RUN_LABEL: ("run_id", "run", "runid", "run_number", "run_no", "run_nr"),
    "source_sub_run": ("subrun", "subrun_id", "subrunid", "sub_run", "sub_run_id"),
    "source_frame_index": ("frame_index",),
    "source_sub_event": ("sub_event", "subevent", "sub_event_id", "subevent_id", "subeventid"),
}
"""Our label for each such column, and what tables call it."""
KEY = "__key__"


def run_columns(names: Sequence[str], mapping: Mapping[str, str], id_column: str) -> dict[str, str]:
    """From our label to the table's column, for those that the table has."""
    chosen = {RUN_LABEL: mapping["run_id"]} if "run_id" in mapping else {}
    found = {label: find_column(names, label, (label, *usual), chosen) for label, usual in RUN_COLUMNS.items()}
    return {label: name for label, name in found.items() if name not in (None, id_column)}


@dataclass(frozen=True)
class EventKeys:
    """The distinct events of a hit table. Build it with `find`."""

    keys: np.ndarray
    """(B,) sorted records of `event_id` and the labels of `run_columns`."""
    columns: dict[str, str]
    """From each field of the records to the table's column."""
    source: str

    @classmethod
    def find(
        cls, scan: Scan, id_column: str, runs: Mapping[str, str], source: str, more: pa.Table | None
    ) -> "EventKeys":
        """The events that `scan` has hits of, and those that `more` lists if it has all their fields."""
        columns = {**runs, "event_id": id_column}
        parts = [_changes(table, columns, source)[0] for table in scan(list(columns.values()))]
        if more is not None and columns.keys() <= set(more.column_names):
            listed = _changes(more, {field: field for field in columns}, source)[0]
            if [listed.dtype[field].kind for field in columns] == [parts[0].dtype[field].kind for field in columns]:
                parts += [listed] if np.isin(parts[0]["event_id"], listed["event_id"]).any() else []
        keys = np.unique(np.concatenate([np.unique(part) for part in parts]))
        if len(np.unique(keys["event_id"])) == len(keys):  # Events then come by ascending id, as from any table.
            columns = {"event_id": id_column, **runs}
            keys = np.sort(np.rec.fromarrays([keys[field] for field in columns], names=list(columns)))
        return cls(np.asarray(keys), columns, source)

    def numbered(self, scan: Scan) -> Scan:
        """The scan with a column `KEY`: the place of each row's event in `keys`."""

        def scan_with_key(names: Sequence[str]) -> Iterator[pa.Table]:
            if KEY not in names:
                yield from scan(names)
                return
            for table in scan(list(dict.fromkeys([*self.columns.values(), *(name for name in names if name != KEY)]))):
                keys, lengths = _changes(table, self.columns, self.source)
                places = np.searchsorted(self.keys, keys.astype(self.keys.dtype))
                yield table.append_column(KEY, pa.array(np.repeat(places, lengths)))

        return scan_with_key


def _changes(table: pa.Table, columns: Mapping[str, str], source: str) -> tuple[np.ndarray, np.ndarray]:
    """The key and the length of each stretch of rows that share one."""
    values = []
    for field, name in columns.items():
        column = table[name]
        if field != "event_id" and column.null_count:  # An unknown run is a run like any other.
            column = (
                pc.fill_null(column.cast(pa.float64()), -1) if is_numeric(column.type) else pc.fill_null(column, "")
            )
        values.append(event_ids(pa.table({name: column}), name, source))
    starts = np.flatnonzero(np.r_[len(table) > 0, np.any([v[1:] != v[:-1] for v in values], axis=0)])
    keys = np.rec.fromarrays([column[starts] for column in values], names=list(columns))
    return np.asarray(keys), np.diff(starts, append=len(table))
