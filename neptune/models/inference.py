"""Applying any model to events: batches in the model's frame go in, and one row for every event comes out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from neptune.events import Detector, Events
from neptune.events.predictions import NO_HITS, OK, SOURCE_PREFIX, direction_columns, prediction_table
from neptune.events.ragged import reduce_events, split_by_budget
from neptune.models.frame import EDGE_OFFSET_NS, require_origin, to_model_frame
from neptune.models.tasks import Target

NOT_FINITE = "not_finite"
_EARLY_NS = 3000 + EDGE_OFFSET_NS
_NO_LABELS = pa.table({})


def event_conditions(events: Events) -> np.ndarray:
    """(B, 2) float32 stand-ins for the energy and the noise rate of events in the model's frame.

    They are the logarithms of the total charge, and of the number of hits too early to be the particle's.
    """
    early_hits = reduce_events(np.add, events.t < -_EARLY_NS, events.offsets)
    return np.log1p(np.column_stack([np.maximum(events.total_charge, 0), early_hits])).astype(np.float32)


def frame_shift(target: Target, origin: np.ndarray, time_zero: np.ndarray) -> np.ndarray | float:
    """What to add to a target in the model's frame to get it in the file's."""
    return 0.0 if target.axis is None else time_zero if target.axis == 3 else origin[target.axis]


def batches(events: Events, detector: Detector, costs: np.ndarray, budget: int) -> Iterator[tuple[np.ndarray, Events]]:
    """The positions and the events of batches, in the frame of a model's detector. Events without hits are in none."""
    origin = require_origin(detector, events.detector)
    filled = np.flatnonzero(events.num_hits)
    # Like with like: plain attention pads less.
    filled = filled[np.argsort(costs[filled], kind="stable")]
    for rows in np.split(filled, split_by_budget(costs[filled], budget)[1:-1]) if len(filled) else ():
        yield rows, to_model_frame(events[rows], origin)


class Part[T](NamedTuple):
    """One batch of a `Job`."""

    rows: np.ndarray
    time_zero: np.ndarray
    content: T


@dataclass(frozen=True)
class Job[T]:
    """Events on their way through a model: first as its inputs, then as its answers."""

    bare: Events
    """Their ids and sources. They have no hits, so that a loader process has little to send."""
    origin: np.ndarray
    parts: Iterable[Part[T]]

    @classmethod
    def of(
        cls, events: Events, detector: Detector, costs: np.ndarray, budget: int, prepare: Callable[[Events], T]
    ) -> "Job[T]":
        """Each batch is prepared only when it is asked for."""
        sources = [name for name in events.labels.column_names if name.startswith(SOURCE_PREFIX)]
        bare = events.with_hit_rows(np.zeros(0, np.int64), np.zeros_like(events.offsets))
        cut = batches(replace(events, labels=_NO_LABELS), detector, costs, budget)
        parts = (Part(rows, batch.time_offset, prepare(batch)) for rows, batch in cut)
        return cls(
            replace(bare, labels=events.labels.select(sources)), require_origin(detector, events.detector), parts
        )

    def map[U](self, work: Callable[[T], U]) -> "Job[U]":
        """Do the work on every batch, now."""
        return Job(self.bare, self.origin, [Part(rows, zero, work(content)) for rows, zero, content in self.parts])

    def pin_memory(self) -> "Job[T]":
        """torch's loader calls this."""
        return self.map(lambda batch: batch.pin_memory())  # type: ignore[attr-defined]


def answer_table(job: Job[np.ndarray], names: Sequence[str], targets: Sequence[Target]) -> pa.Table:
    """The prediction table, from each batch's (B, names) answers in the model's frame."""
    count = len(job.bare)
    values, time_zero, answered = np.zeros((len(names), count)), np.zeros(count), np.zeros(count, dtype=bool)
    for rows, zero, answers in job.parts:
        values[:, rows], time_zero[rows], answered[rows] = answers.T, zero, True
    status = np.where(answered, np.where(np.isfinite(values).all(axis=0), OK, NOT_FINITE), NO_HITS)
    columns = dict(zip(names, values, strict=True))
    for target in targets:
        for name in {target.label, f"{target.label}_lower", f"{target.label}_upper"} & set(columns):
            columns[name] += frame_shift(target, job.origin, time_zero)
    for prefix in [name.removesuffix("dir_x") for name in reversed(names) if name.endswith("dir_x")]:
        if all(f"{prefix}dir_{axis}" in columns for axis in "yz"):
            direction = direction_columns(np.column_stack([columns[f"{prefix}dir_{axis}"] for axis in "xyz"]))
            columns = {prefix + name: column for name, column in direction.items()} | columns
    scores = [target.label for target in targets if f"{target.label}_score" in columns]
    if len(scores) == 1:
        columns["score"] = columns[f"{scores[0]}_score"]
    return prediction_table(job.bare, status, columns)
