"""The events of a sample, in memory or in a store, and their labels."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Events, EventStore
from neptune.events.columns import numeric_column
from neptune.events.store import ROW_GROUP_HITS
from neptune.readers.tables import listed


def chunks_of(data: Events | EventStore, rows: np.ndarray | None = None) -> Iterator[Events]:
    """All events, or those at ascending `rows`, in at least one part of bounded size."""
    if isinstance(data, EventStore):
        return (data if rows is None else data.select(rows)).chunks()
    data = data if rows is None else data[rows]
    return data.split(data.num_hits + 10, ROW_GROUP_HITS)


class Truth:
    """The labels of events, read column by column. Share one between calls of `evaluate` to read the hits once."""

    def __init__(self, data: Events | EventStore) -> None:
        self.data = data
        self.name = data.name if isinstance(data, EventStore) else "the sample"
        self.label_names = data.label_names if isinstance(data, EventStore) else data.labels.column_names
        self.event_id = self.table([])["event_id"].to_numpy()

    def __len__(self) -> int:
        return len(self.event_id)

    def table(self, names: Iterable[str]) -> pa.Table:
        """`event_id` and at least those of the labels that exist."""
        return self.data.labels(names) if isinstance(self.data, EventStore) else self.data.label_table()

    def column(self, name: str) -> pa.ChunkedArray:
        """A label of any type, all null if it is absent."""
        return (
            self.table([name])[name] if name in self.label_names else pa.chunked_array([pa.nulls(len(self), pa.int8())])
        )

    def label(self, name: str) -> np.ndarray:
        """(B,) float64, NaN where missing."""
        return (
            numeric_column(self.table([name]), name, len(self))
            if name in self.label_names
            else np.full(len(self), np.nan)
        )

    def knows(self, name: str) -> bool:
        """Whether any event has this label."""
        return name in self.label_names and self.table([name])[name].null_count < len(self)

    def required_label(self, name: str, option: str) -> np.ndarray:
        if name not in self.label_names:
            found = listed(self.label_names)
            raise NeptuneError(f"{self.name} has no label {name!r} (found: {found}). Give another as {option}.")
        return self.label(name)

    def unselected(self) -> tuple["Truth", np.ndarray]:
        """The sample before --select, --split and --shard, and these events' rows in it."""
        if isinstance(self.data, EventStore) and self.data.selected is not None:
            return Truth(self.data.whole()), self.data.selected
        return self, np.arange(len(self))

    @cached_property
    def total_charge(self) -> np.ndarray:
        return np.concatenate([chunk.total_charge for chunk in chunks_of(self.data)])

    @property
    def was_cut_when_read(self) -> bool:
        """A selection made while converting leaves no trace of the events that it dropped."""
        options = self.data.provenance.get("options", {}) if isinstance(self.data, EventStore) else {}
        return any(options.get(name) for name in ("select", "split", "shard"))

    def foreign(self, ids: np.ndarray) -> np.ndarray:
        """Those of `ids` that are not these events', and that no selection can have removed from them."""
        ids = ids[~np.isin(ids, self.event_id)]
        if not len(ids) or self.was_cut_when_read:
            return ids[:0]
        return ids[~np.isin(ids, self.unselected()[0].event_id)]
