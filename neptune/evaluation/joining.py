"""Reading predictions and lining them up with events, refusing whatever would give a quietly wrong score."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.evaluation.truth import Truth
from neptune.events.columns import ANGLE_LABELS
from neptune.events.columns import directions as directions
from neptune.events.columns import vectors as vectors
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.predictions import OK, SOURCE_PREFIX
from neptune.readers.tables import listed, read_table

MISSING = "missing"
"""The status of an event that the predictions have no row for."""


def read_predictions(path: str | Path) -> pa.Table:
    return read_table(path, ["event_id"], ["status", "score", "energy", *DIRECTION_LABELS, *ANGLE_LABELS])


def method_names(paths: list[str]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [Path(re.sub(r"\.(parquet|csv)$", "", path)).absolute().parts for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        names = ["/".join(part[-length:]) for part in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{path} ({number})" for number, path in enumerate(paths, 1)]


def align(
    truth: Truth, predictions: pa.Table, source: str, *, missing_as_failed: bool = False, among_others: bool = False
) -> pa.Table:
    """One row of `predictions` for each event, in the events' order, with a `status` column.

    Args:
        source: Names the predictions in messages.
        missing_as_failed: Give events without a row the status "missing", where they would be refused.
        among_others: Allow rows for other events too.
    """
    ids = _event_ids(predictions, source)
    _refuse_repeats(ids, source)
    _refuse_repeats(truth.event_id, truth.name)
    if not among_others and len(foreign := truth.foreign(ids)):
        raise NeptuneError(
            f"{source} is for other events than {truth.name}: {len(foreign):,} of its {len(ids):,} ids, such as "
            f"{foreign[0]}, are not there. Give the data that the predictions were made from."
        )
    rows = pc.index_in(pa.array(truth.event_id), value_set=pa.array(ids))
    present = rows.is_valid().to_numpy(zero_copy_only=False)
    if not present.all() and not missing_as_failed:
        raise NeptuneError(
            f"{source} has no row for {rows.null_count:,} of the {len(truth):,} events of {truth.name}, such as event "
            f"{truth.event_id[present.argmin()]}. Use the --select that the predictions were made with, or pass "
            "--missing_as_failed to count those events against the method."
        )
    if "status" not in predictions.column_names:
        predictions = predictions.append_column("status", pa.repeat(OK, len(predictions)))
    aligned = predictions if np.array_equal(ids, truth.event_id) else predictions.take(rows)
    _refuse_other_sources(truth, aligned, source)
    status = aligned["status"].cast(pa.string()).fill_null(MISSING)
    return aligned.drop_columns("status").append_column("status", status)


def _event_ids(predictions: pa.Table, source: str) -> np.ndarray:
    names = predictions.column_names
    if len(set(names)) < len(names):
        raise NeptuneError(f"{source} has two columns named {max(names, key=names.count)!r}. Rename or drop one.")
    if "event_id" not in names:
        raise NeptuneError(
            f"{source} has no column 'event_id' (found: {listed(names)}). Add it, since rows are joined on it."
        )
    try:
        ids = predictions["event_id"].cast(pa.int64())
        if not ids.null_count:
            return ids.to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    raise NeptuneError(f"{source} has an 'event_id' that is missing or not a whole number. Fix those rows.")


def _refuse_repeats(ids: np.ndarray, source: str) -> None:
    ordered = np.sort(ids)
    if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise NeptuneError(
            f"{source} has duplicate event ids ({len(repeats):,} repeats, such as {repeats[0]}). "
            "Keep one row per event."
        )


def _refuse_other_sources(truth: Truth, aligned: pa.Table, source: str) -> None:
    """Two samples often share ids such as 0, 1, 2, but not the labels that say where their events came from."""
    names = [name for name in aligned.column_names if name.startswith(SOURCE_PREFIX) and name in truth.label_names]
    labels = truth.table(names)
    for name in names:
        ours, theirs = (table[name].cast(pa.string()) for table in (labels, aligned))
        if (row := pc.index(pc.equal(ours, theirs), False).as_py()) >= 0:
            raise NeptuneError(
                f"{source} is for other events than {truth.name}: event {truth.event_id[row]} has {name} "
                f"{theirs[row].as_py()!r} in the predictions and {ours[row].as_py()!r} in the data. "
                "Give the data that the predictions were made from."
            )
