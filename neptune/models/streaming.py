"""Applying a model to a store of any size, with loader processes that keep a GPU busy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from neptune.events import Events, EventStore
from neptune.events.identity import event_checksums
from neptune.models.batch import Batch
from neptune.models.inference import Job
from neptune.models.model import Model
from neptune.models.workers import default_workers, in_order
from neptune.ops.kernels import use_kernels

_FEW_EVENTS = 1000
"""Up to so many are done by plain operations sooner than the kernels compile on their first use."""


def _row_groups(store: EventStore) -> list[EventStore]:
    """The selected events of each row group, which is the least that can be read."""
    groups, first = [], 0
    for part in store.parts:
        layout, start = pq.read_metadata(part.path), 0
        for size in (layout.row_group(number).num_rows for number in range(layout.num_row_groups)):
            if len(rows := store.rows_between(start, start + size, first)):
                groups.append(replace(store, parts=(part,), stored=part.events, selected=start + rows))
            start += size
        first += part.events
    return groups or [store]


def predict_store(model: Model, store: EventStore, workers: int | None = None) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The prediction table in pieces, each with its events' checksums."""

    def prepare(events: Events) -> tuple[Job[Batch], np.ndarray]:
        return model.job(events).map(lambda batch: batch), event_checksums(events)

    workers = default_workers(model.device) if workers is None else workers
    if workers and len(store) > _FEW_EVENTS:
        groups = _row_groups(store)
        prepare(groups[0].select(np.arange(1)).read())  # Or each worker would load the kernels for itself.
        jobs = in_order(lambda number: prepare(groups[number].read()), range(len(groups)), workers, model.device)
    else:
        jobs = ((model.job(events), event_checksums(events)) for events in store.chunks())
    for job, checksums in jobs:
        with use_kernels(len(store) > _FEW_EVENTS):
            started = model.start(job)
        yield model.finish(started), checksums
