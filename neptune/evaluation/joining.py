"""Lining predictions up with events, refusing whatever would give a quietly wrong score."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.evaluation.predictions import row_keys, standard_predictions
from neptune.evaluation.truth import Truth, chunks_of
from neptune.events.identity import CHECKSUM, event_checksums, other_events
from neptune.events.predictions import SOURCE_PREFIX
from neptune.readers.tables import listed

MISSING = "missing"
"""The status of an event that the predictions have no row for."""


def align(
    truth: Truth, predictions: Any, source: str, *, missing_as_failed: bool = False, among_others: bool = False
) -> pa.Table:
    """One row of `predictions` for each event, in the events' order, with a `status` column.

    Args:
        source: Names the predictions in messages.
        missing_as_failed: Give events without a row the status "missing", where they would be refused.
        among_others: Allow rows for other events too.
    """
    predictions = standard_predictions(predictions, truth.label_names, source)
    try:
        return _by_id(truth, predictions, source, missing_as_failed, among_others)
    except NeptuneError:
        # Files whose ids clash get new ones when they are read together, which depend on their company.
        if not {"event_id", CHECKSUM} <= set(predictions.column_names):
            raise
        if (renumbered := _renumbered(truth, predictions)) is None:
            raise
    return _by_id(truth, renumbered, source, missing_as_failed, among_others)


def _renumbered(truth: Truth, predictions: pa.Table) -> pa.Table | None:
    """The predictions under the ids that their events have here, or None if some of those events are not here."""
    whole = truth.unselected()[0]
    checksums = np.concatenate([event_checksums(chunk) for chunk in chunks_of(whole.data)])
    ours = row_keys(whole.table([f"{SOURCE_PREFIX}event_id"]).append_column(CHECKSUM, [checksums]))
    rows = pc.index_in(row_keys(predictions), value_set=ours.combine_chunks())
    if rows.null_count and not truth.was_cut_when_read:
        return None
    found = predictions.filter(rows.is_valid())
    ids = whole.event_id[rows.drop_null().to_numpy()]
    return found.drop_columns("event_id").append_column("event_id", [ids]) if len(ids) else None


def _by_id(truth: Truth, predictions: pa.Table, source: str, missing_as_failed: bool, among_others: bool) -> pa.Table:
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
    aligned = predictions if np.array_equal(ids, truth.event_id) else predictions.take(rows)
    _refuse_other_sources(truth, aligned, source)
    status = aligned["status"].fill_null(MISSING)
    return aligned.drop_columns("status").append_column("status", status)


def _event_ids(predictions: pa.Table, source: str) -> np.ndarray:
    names = predictions.column_names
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
    """Two samples often share ids such as 0, 1, 2, but not their content, nor their `source_*` labels."""
    if CHECKSUM in aligned.column_names:
        if (is_other := other_events(truth.data, aligned[CHECKSUM])).any():
            raise NeptuneError(
                f"{source} is for other events than {truth.name}: {np.count_nonzero(is_other):,} rows, such as that "
                f"of event {truth.event_id[is_other.argmax()]}, were made from other hits and labels with the same "
                "id. Give the data that the predictions were made from."
            )
        return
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
