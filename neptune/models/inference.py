"""Applying any model to events: batches in the model's frame go in, and one row for every event comes out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from neptune.events import Detector, Events
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.predictions import NO_HITS, OK, direction_columns, prediction_table
from neptune.events.ragged import reduce_events, split_by_budget
from neptune.models.frame import EDGE_OFFSET_NS, require_origin, to_model_frame
from neptune.models.tasks import Target

NOT_FINITE = "not_finite"
_EARLY_NS = 3000 + EDGE_OFFSET_NS


def event_conditions(events: Events) -> np.ndarray:
    """(B, 2) float32 stand-ins for the energy and the noise rate of events in the model's frame.

    They are the logarithms of the total charge, and of the number of hits too early to be the particle's.
    """
    early_hits = reduce_events(np.add, events.t < -_EARLY_NS, events.offsets)
    return np.log1p(np.column_stack([np.maximum(events.total_charge, 0), early_hits])).astype(np.float32)


def frame_shift(target: Target, origin: np.ndarray, time_zero: np.ndarray) -> np.ndarray | float:
    """What to add to a target in the model's frame to get it in the file's."""
    return 0.0 if target.axis is None else time_zero if target.axis == 3 else origin[target.axis]


@dataclass(frozen=True)
class Batches:
    """Events cut into batches of similar cost, in the frame of a model's detector."""

    events: Events
    detector: Detector
    costs: np.ndarray
    budget: int

    def __iter__(self) -> Iterator[tuple[np.ndarray, Events]]:
        """The positions and the events of each batch. Events without hits are in none."""
        origin = require_origin(self.detector, self.events.detector)
        filled = np.flatnonzero(self.events.num_hits)
        # Like with like: attention pads less.
        filled = filled[np.argsort(self.costs[filled], kind="stable")]
        for rows in np.split(filled, split_by_budget(self.costs[filled], self.budget)[1:-1]) if len(filled) else ():
            yield rows, to_model_frame(self.events[rows], origin)

    def predict(
        self, run: Callable[[Events], Mapping[str, np.ndarray]], names: Sequence[str], targets: Sequence[Target]
    ) -> pa.Table:
        """The prediction table, from a function that gives the named columns of one batch in the model's frame."""
        events = self.events
        columns = {name: np.zeros(len(events)) for name in names}
        time_zero = np.zeros(len(events))
        for rows, batch in replace(self, events=replace(events, labels=pa.table({}))):
            time_zero[rows] = batch.time_offset
            for name, values in run(batch).items():
                columns[name][rows] = values
        finite = np.isfinite(list(columns.values())).all(axis=0)
        status = np.where(events.num_hits == 0, NO_HITS, np.where(finite, OK, NOT_FINITE))

        origin = require_origin(self.detector, events.detector)
        for target in targets:
            for name in {target.label, f"{target.label}_lower", f"{target.label}_upper"} & set(columns):
                columns[name] += frame_shift(target, origin, time_zero)
        if DIRECTION_LABELS[0] in columns:
            columns = direction_columns(np.column_stack([columns[name] for name in DIRECTION_LABELS])) | columns
        scores = [target.label for target in targets if f"{target.label}_score" in columns]
        if len(scores) == 1:
            columns["score"] = columns[f"{scores[0]}_score"]
        return prediction_table(events, status, columns)
