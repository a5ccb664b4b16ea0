"""From the batches of all inputs to `Events` with one detector, our labels, and unique ids."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.events import HIT_COLUMNS, check_finite
from neptune.events.identity import content_keys
from neptune.events.predictions import SOURCE_PREFIX
from neptune.events.ragged import offsets_from_counts
from neptune.events.selection import Selection
from neptune.events.splits import SPLIT_KEY, keys_of_ids
from neptune.progress import note, progress
from neptune.readers.checks import check_events
from neptune.readers.clock import in_our_units
from neptune.readers.labels import LABEL_NAMES
from neptune.readers.options import ReadOptions
from neptune.readers.runs import RUN_LABEL
from neptune.readers.sensors import SensorTable
from neptune.readers.source import Batch, Input, Job
from neptune.readers.stores import file_mark
from neptune.readers.truth import event_labels

IDS_PER_FILE = 10**9
"""Where the files' own ids cannot serve, event n of file k, which counts from 1, gets k * IDS_PER_FILE + n."""

PlacedBatch = tuple[int, Input, int, Batch]
"""A batch with its file's number, its input, and its first event's place there."""


class _OwnIdsFailError(Exception):
    """The files' own ids repeat, are text, or are absent."""


@contextmanager
def _ahead[T](items: Generator[T, None, None]) -> Iterator[Iterator[T]]:
    """Prepare each next item in another thread. Arrow, NumPy and our kernels release the GIL."""

    def prepared() -> Iterator[T]:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

    with closing(items), ThreadPoolExecutor(1) as pool:
        yield prepared()


def _short_names(names: Sequence[str]) -> dict[str, str]:
    """The files' names, with as few of their folders as tell them apart, so that moving them changes no label."""
    paths = {name: Path(name).absolute().parts for name in names}
    depth = 1
    while len({parts[-depth:] for parts in paths.values()}) < len(set(paths.values())):
        depth += 1
    return {name: "/".join(parts[-depth:]) for name, parts in paths.items()}


def _with_split_keys(events: Events, keys: np.ndarray) -> Events:
    """A key that an event has brought along stays."""
    labels = events.labels
    if SPLIT_KEY not in labels.column_names:
        return replace(events, labels=labels.append_column(SPLIT_KEY, [keys]))
    kept = pc.coalesce(labels[SPLIT_KEY].cast(pa.int64(), safe=False), pa.array(keys))
    return replace(events, labels=labels.set_column(labels.column_names.index(SPLIT_KEY), SPLIT_KEY, kept))


class _SeenIds:
    """Notices a repeat soon after it comes, at the cost of a few sorts in all."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._count = self._checked = 0

    def add(self, ids: np.ndarray, check_now: bool) -> None:
        self._parts.append(ids)
        self._count += len(ids)
        if check_now or self._count > 2 * self._checked:
            self.check()

    def check(self) -> None:
        if self._count > self._checked:
            self._parts, self._checked = [ids := np.concatenate(self._parts)], self._count
            ids.sort()
            if (ids[1:] == ids[:-1]).any():
                raise _OwnIdsFailError


class Conversion:
    """One pass over the inputs, or two if their own ids turn out not to serve."""

    def __init__(self, inputs: Sequence[Input], job: Job, selection: Selection) -> None:
        self._job, self._selection = job, selection
        self._inputs = list(enumerate(inputs, 1))
        self._is_one_file = job.is_single = len(inputs) == 1
        self._shard = index, count = job.options.shard_of()
        self._of_other_shards: list[Input] = []
        if len(inputs) >= count:
            start, stop = index * len(inputs) // count, (index + 1) * len(inputs) // count
            self._inputs, self._of_other_shards = self._inputs[start:stop], [*inputs[:start], *inputs[stop:]]
            self._shard = 0, 1
        self._short_names = _short_names([source.name for source in inputs])
        self._truth_is_ambiguous, self._with_truth = True, 0
        self.provenance: dict[str, Any] = {}
        """Complete once the last chunk has been read."""

    def run[T](self, consume: Callable[[Iterator[Events]], T]) -> T:
        """Feed the events to `consume`, which must leave nothing behind if they stop with an error."""
        try:
            return self._pass(consume, renumber=False)
        except _OwnIdsFailError:
            by_id_alone = self._job.truth is not None and RUN_LABEL not in self._job.truth.column_names
            if by_id_alone and not self._is_one_file and self._truth_is_ambiguous:
                raise NeptuneError(
                    f"Event ids repeat across the inputs, so {self._job.options.truth} cannot say which event a row "
                    "describes. Convert each file with its own --truth, then give the stores together."
                ) from None
        note(
            "The inputs have no event ids that are unique whole numbers, so event_id is new. "
            "source_file and source_event_id say where each event came from."
        )
        return self._pass(consume, renumber=True)

    def _batches(self) -> Generator[PlacedBatch, None, None]:
        for number, source in self._inputs:
            start = 0
            for batch in source.read(self._job):
                yield number, source, start, in_our_units(batch, source.name, self._job)
                start += len(batch.counts)

    def _see(self, seen: _SeenIds, ids: np.ndarray | None, check_now: bool) -> None:
        """Raise `_OwnIdsFailError` if a batch's ids, or for a single file its rows, cannot be the events' ids."""
        self._truth_is_ambiguous = ids is None or ids.dtype.kind == "i"
        if ids is None and self._is_one_file:
            return
        if ids is None or ids.dtype.kind != "i":
            raise _OwnIdsFailError
        seen.add(ids, check_now)

    def _see_other_shards(self, seen: _SeenIds) -> None:
        """All shards must agree on whether the files' own ids serve, or their outputs would share ids."""
        job = replace(self._job, cache={}, pulses=[])
        for number, source in enumerate(self._of_other_shards):
            batches = source.ids(job) if source.ids else (batch.ids for batch in source.read(job))
            for place, ids in enumerate(batches):
                self._see(seen, ids, check_now=number == 1 and not place)

    def _pass[T](self, consume: Callable[[Iterator[Events]], T], renumber: bool) -> T:
        """Reading, assembling and consuming each have a thread."""
        with (
            progress("Reading events", None) as advance,
            _ahead(self._batches()) as batches,
            _ahead(self._assembled(batches, renumber, advance)) as chunks,
        ):
            return consume(chunks)

    def _assembled(
        self, batches: Iterator[PlacedBatch], renumber: bool, advance: Callable[[int], None]
    ) -> Generator[Events, None, None]:
        job, seen = self._job, _SeenIds()
        sensors = SensorTable(job.geometry, job.options.medium)
        self._selection.reset()
        self._with_truth = total = hitless = 0
        if not renumber:
            self._see_other_shards(seen)
        for number, source, start, batch in batches:
            places = start + np.arange(len(batch.counts))
            own_ids = places if batch.ids is None else batch.ids
            if not renumber:
                self._see(seen, batch.ids, check_now=number <= self._inputs[0][0] + 1 and not start)
            ids = number * IDS_PER_FILE + places if renumber else own_ids
            events = self._events(batch, source.name, ids, own_ids, sensors)
            check_events(events, batch, source.name, job)
            if renumber or batch.ids is None:
                events = _with_split_keys(events, self._split_keys(events, batch, source.name))
            if len(events) and not total:
                self._selection.check_names(events.labels.column_names)
            keep = self._selection.mask(events.label_table(), events)
            keep &= places % self._shard[1] == self._shard[0]
            total, hitless = total + len(ids), hitless + int(np.sum(keep & (batch.counts == 0)))
            yield events if keep.all() else events[keep]
            advance(len(ids))
        seen.check()

        names = [source.name for _, source in self._inputs]
        if job.truth is not None and self._with_truth < total:
            if not self._with_truth:
                raise NeptuneError(f"{job.options.truth} has none of the event ids of {names[0]}. Check --truth.")
            note(f"{total - self._with_truth:,} of {total:,} events have no row in the truth table, and so no labels.")
        if hitless:
            note(f"Kept {hitless:,} event{'s' * int(hitless > 1)} without hits.")
        self._selection.report()
        self.provenance |= {
            "command": "convert",
            "files": names,
            "file_marks": [file_mark(source.name) for _, source in self._inputs if source.provenance is None],
            "formats": sorted({source.format for _, source in self._inputs}),
            "stores": [source.provenance for _, source in self._inputs if source.provenance is not None],
            "pulses": job.pulses,
            "own_ids": not renumber,
            "own_sensor_numbers": sensors.own_numbers,
            "options": {field.name: getattr(job.options, field.name) for field in fields(ReadOptions)},
        }
        yield Events.from_hits(sensors.detector, np.zeros(1), np.zeros(0), np.zeros(0))

    def _split_keys(self, events: Events, batch: Batch, source: str) -> np.ndarray:
        if batch.ids is not None:
            return keys_of_ids(batch.ids)
        if self._job.truth is not None:  # The user's labels come and go, and must not move an event.
            options = self._job.options
            own = {ours: theirs for ours, theirs in options.column_map().items() if theirs in batch.truth}
            job = replace(self._job, truth=None, options=replace(options, columns=own))
            labels, _ = event_labels(batch, events.event_id, source, job)
            events = replace(events, labels=pa.table(labels))
        return content_keys(events)

    def _events(self, batch: Batch, source: str, ids: np.ndarray, own_ids: np.ndarray, sensors: SensorTable) -> Events:
        hits, offsets = batch.hits, offsets_from_counts(batch.counts)
        measured = {
            "time" if name == "t" else name: hits[name] for name in ("x", "y", "z", "t", "charge") if name in hits
        }
        check_finite(measured, offsets, own_ids, source)
        if (is_negative := hits.get("charge", np.zeros(0)) < 0).any():
            event = own_ids[np.searchsorted(offsets, is_negative.argmax(), "right") - 1]
            raise NeptuneError(f"{source}: event {event} has a hit of negative charge. Fix or remove such hits.")
        sensor = sensors.locate(batch, source)
        labels, found = event_labels(batch, own_ids, source, self._job)
        self._with_truth += found
        if f"{SOURCE_PREFIX}file" not in labels or not batch.is_standard:
            labels[f"{SOURCE_PREFIX}file"] = pa.repeat(self._short_names[source], len(ids))
            labels[f"{SOURCE_PREFIX}event_id"] = pa.array(own_ids)
        extras = {f"hit_{name}" if name in LABEL_NAMES else name: values for name, values in batch.extras.items()}
        taken = {"event_id", "time_offset", *HIT_COLUMNS, *extras}
        events = Events.from_hits(
            sensors.detector,
            offsets,
            sensor,
            hits["t"],
            hits.get("charge"),
            event_id=ids,
            xyz=[hits[axis] for axis in "xyz"] if "x" in hits else None,
            extras=extras,
            source=source,
        )
        return replace(events, labels=pa.table({f"file_{k}" if k in taken else k: v for k, v in labels.items()}))
