"""The prediction format that every method writes: one row per input event, in input order."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from neptune.events.events import Events
from neptune.events.frames import DIRECTION_LABELS, arrival_angles
from neptune.events.store import EventStore
from neptune.outputs import output_file
from neptune.progress import note, progress

OK = "ok"
NO_HITS = "no_hits"
SOURCE_PREFIX = "source_"
"""Labels with this prefix say where an event came from (its file, and its ids there). Predictions repeat them."""


def direction_columns(direction: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of (B, 3) unit vectors of travel."""
    zenith, azimuth = arrival_angles(direction)
    return dict(zip(DIRECTION_LABELS, direction.T, strict=True)) | {"zenith": zenith, "azimuth": azimuth}


def prediction_table(events: Events, status: np.ndarray, columns: Mapping[str, np.ndarray]) -> pa.Table:
    """Join (B,) `columns` with the events' ids. Values are null wherever the (B,) `status` is not "ok"."""
    failed = np.asarray(status) != OK
    table = {"event_id": events.event_id, "status": pa.array(status, pa.string())}
    table |= {name: pa.array(np.asarray(values, np.float64), mask=failed) for name, values in columns.items()}
    table |= {name: events.labels[name] for name in events.labels.column_names if name.startswith(SOURCE_PREFIX)}
    return pa.table(table)


def write_predictions(
    path: Path,
    store: EventStore,
    method: Callable[[Events], pa.Table],
    overwrite: bool = False,
    batch_events: int | None = None,
) -> None:
    """Apply a method to a store chunk by chunk, or `batch_events` at a time. The file appears only when complete."""
    failed, chunks = 0, store.chunks()
    if batch_events:
        chunks = (batch for chunk in store.chunks() for batch in chunk.split(np.ones(len(chunk)), batch_events))
    with (
        output_file(path, overwrite) as staged,
        progress("Reconstructing", len(store)) as advance,
        ExitStack() as stack,
    ):
        writer = None
        for table in map(method, chunks):
            writer = writer or stack.enter_context(pq.ParquetWriter(staged, table.schema))
            writer.write_table(table)
            failed += len(table.filter(pc.field("status") != OK))
            advance(len(table))
    failures = f" Events without a result: {failed:,}; the column `status` says why." if failed else ""
    note(f"Wrote {len(store):,} events to {path}.{failures}")
