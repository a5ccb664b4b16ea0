"""Random access to a store of any size, straight from the memory-mapped Arrow buffers that `datasets` keeps."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from neptune.events.events import HIT_COLUMNS, Events
from neptune.events.ragged import offsets_from_counts
from neptune.events.store import ROW_GROUP_HITS, EventStore

CACHE_VARIABLE = "HF_DATASETS_CACHE"
_NOT_LABELS = ["event_id", "time_offset"]


@dataclass(frozen=True)
class _Block:
    """Views of one record batch. Indexing block by block avoids Arrow's 32-bit limit on list offsets."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]
    per_event: pa.RecordBatch

    @classmethod
    def view(cls, batch: pa.RecordBatch, per_hit: tuple[str, ...], per_event: list[str]) -> "_Block":
        columns = {name: batch[name].values.to_numpy(zero_copy_only=False) for name in per_hit}
        return cls(batch["t"].offsets.to_numpy(), columns, batch.select(per_event))


class MappedEvents:
    """The selected events of a store, with the given labels and extra hit columns. Nothing is copied to memory."""

    def __init__(self, store: EventStore, labels: tuple[str, ...] = (), extras: tuple[str, ...] = ()) -> None:
        import datasets
        from pyarrow.dataset import ParquetFragmentScanOptions

        self.store = store
        self._extras = extras
        datasets.disable_progress_bars()
        # `load_dataset` would report the load to a server. A temporary store's cache should go when it does.
        table = datasets.Dataset.from_parquet(
            [str(shard) for shard in store.shards],
            cache_dir=os.environ.get(CACHE_VARIABLE) if store.scratch is None else str(store.path / "_cache"),
            # One block for each row group. The default is one for 1,000 events, and each costs tens of kB to describe.
            batch_size=ROW_GROUP_HITS,
            writer_batch_size=ROW_GROUP_HITS,
            fragment_scan_options=ParquetFragmentScanOptions(pre_buffer=False),  # It would keep what it has read.
        ).data.table
        pa.default_memory_pool().release_unused()
        per_event = _NOT_LABELS + [name for name in dict.fromkeys(labels) if name in store.label_names]
        self._blocks = [_Block.view(batch, (*HIT_COLUMNS, *extras), per_event) for batch in table.to_batches()]
        self._first_rows = offsets_from_counts(np.array([len(block.per_event) for block in self._blocks]))

    def __len__(self) -> int:
        return len(self.store)

    def pieces(self) -> Iterator[tuple[slice, pa.Table, np.ndarray]]:
        """All events in order, some at a time: their positions, their `event_id` and labels, and their hit counts."""
        done = 0
        for block, start in zip(self._blocks, self._first_rows, strict=False):
            if len(rows := self.store.rows_between(start, start + len(block.per_event))):
                table = pa.table(block.per_event if len(rows) == len(block.per_event) else block.per_event.take(rows))
                yield slice(done, done + len(rows)), table, np.diff(block.offsets)[rows].astype(np.int64)
                done += len(rows)

    def _locate(self, positions: np.ndarray) -> list[tuple[_Block, int]]:
        rows = positions if self.store.selected is None else self.store.selected[positions]
        blocks = np.searchsorted(self._first_rows, rows, "right") - 1
        places = zip(blocks.tolist(), (rows - self._first_rows[blocks]).tolist(), strict=True)
        return [(self._blocks[index], row) for index, row in places]

    def event_ids(self, positions: np.ndarray) -> list[int]:
        return [block.per_event["event_id"][row].as_py() for block, row in self._locate(positions)]

    def take(self, positions: np.ndarray) -> Events:
        """The events at one or more positions of the selection."""
        places = self._locate(positions)
        spans = [(block.columns, slice(*block.offsets[row : row + 2].tolist())) for block, row in places]
        per_event = pa.table(pa.concat_batches([block.per_event.slice(row, 1) for block, row in places]))

        def gather(name: str) -> np.ndarray:
            return np.concatenate([columns[name][span] for columns, span in spans])

        return Events(
            detector=self.store.detector,
            offsets=offsets_from_counts(np.array([span.stop - span.start for _, span in spans])),
            event_id=per_event["event_id"].to_numpy().copy(),
            time_offset=per_event["time_offset"].to_numpy().copy(),
            labels=per_event.drop_columns(_NOT_LABELS),
            extras={name: gather(name) for name in self._extras},
            **{name: gather(name) for name in HIT_COLUMNS},
        )
