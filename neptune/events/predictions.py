"""The prediction format that every method writes: one row per input event, in input order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.events.events import Events
from neptune.events.frames import DIRECTION_LABELS, arrival_angles
from neptune.events.identity import CHECKSUM, event_checksums
from neptune.events.store import EventStore
from neptune.events.table_files import table_writer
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
    failed = mask if (mask := np.asarray(status) != OK).any() else None
    table = {"event_id": events.event_id, "status": pa.array(status, pa.string())}
    table |= {name: pa.array(np.asarray(values, np.float64), mask=failed) for name, values in columns.items()}
    table |= {name: events.labels[name] for name in events.labels.column_names if name.startswith(SOURCE_PREFIX)}
    return pa.table(table)


@contextmanager
def prediction_writer(
    path: Path, total: int, overwrite: bool = False
) -> Iterator[Callable[[pa.Table, np.ndarray], None]]:
    """Yield a function that takes the next rows, with their events' `event_checksums`, until there are `total`.

    The name of `path` chooses the format, and the file appears only when it is complete.
    """
    failed = 0

    def write(table: pa.Table, checksums: np.ndarray) -> None:
        nonlocal failed
        append(table.select([n for n in table.column_names if n != CHECKSUM]).append_column(CHECKSUM, [checksums]))
        failed += len(table.filter(pc.field("status") != OK))
        advance(len(table))

    with table_writer(Path(path), overwrite) as append, progress("Reconstructing", total) as advance:
        yield write
    failures = f" Events without a result: {failed:,}; the column `status` says why." if failed else ""
    note(f"Wrote {total:,} events to {path}.{failures}")


def write_predictions(
    path: Path,
    store: EventStore,
    method: Callable[[Events], pa.Table],
    overwrite: bool = False,
    batch_events: int | None = None,
) -> None:
    """Apply a method to a store chunk by chunk, or `batch_events` at a time. The file appears only when complete."""
    chunks = store.chunks()
    if batch_events:
        chunks = (batch for chunk in store.chunks() for batch in chunk.split(np.ones(len(chunk)), batch_events))
    with prediction_writer(path, len(store), overwrite) as write:
        for events in chunks:
            write(method(events), event_checksums(events))
