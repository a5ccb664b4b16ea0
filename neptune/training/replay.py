"""Recording work on a GPU as a CUDA graph, and replaying it. A graph has fixed sizes, so batches are padded to a few.

A small network's step is thousands of short kernels. Launched one by one, they would leave the GPU mostly idle.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neptune.events.ragged import offsets_from_counts
from neptune.models.batch import Batch

_SIZES = (0.3, 0.6, 0.9, 1.0, 1.06, 1.14, 1.28, 1.6)
"""Of the shapes, relative to a usual batch."""
_SPARE_EVENTS = 1.3


class Shape(NamedTuple):
    rows: int
    events: int


class Shapes:
    """The eight shapes of one run."""

    def __init__(self, examples: Sequence[Batch], max_rows: int) -> None:
        self.max_rows = max_rows
        rows, events = np.median([self._size(batch) for batch in examples] or [Shape(0, 0)], axis=0)
        # The last shape holds any event with a partner, and a third of each can be made of events of padding.
        all_rows = [64 * math.ceil(size * max(rows, 3 * max_rows) / 64) for size in _SIZES]
        self.all = [
            Shape(count, math.ceil(_SPARE_EVENTS * size * events + count / max_rows / 3) + 4)
            for size, count in zip(_SIZES, all_rows, strict=True)
        ]
        self.all = [Shape(count, max(events, math.ceil(count / max_rows) + 2)) for count, events in self.all]

    def _size(self, batch: Batch) -> Shape:
        assert batch.offsets is not None
        return Shape(int(np.minimum(np.diff(batch.offsets), self.max_rows).sum()), len(batch.offsets) - 1)

    def holding(self, batch: Batch) -> Shape | None:
        """The smallest shape whose spare rows can be dealt to its spare events, with one to `max_rows` for each."""
        rows, events = self._size(batch)
        for shape in self.all:
            if 0 <= shape.events - events <= shape.rows - rows <= (shape.events - events) * self.max_rows:
                return shape
        return None


def padded(batch: Batch, shape: Shape, into: Batch | None = None) -> Batch:
    """An arranged batch, followed by events of zeros. `into` is an earlier result for this shape, to fill again."""
    assert batch.offsets is not None
    device, spare_events = batch["event_id"].device, shape.events + 1 - len(batch.offsets)
    spare_rows = shape.rows - int(batch.offsets[-1])
    counts = (spare_rows + np.arange(spare_events)) // max(spare_events, 1)
    offsets = torch.from_numpy(offsets_from_counts(np.concatenate([np.diff(batch.offsets), counts])).astype(np.int32))
    if into is None:
        inputs, labels = (
            {name: values.new_empty(size, *values.shape[1:]) for name, values in part.items()}
            for part, size in ((batch.inputs, shape.rows), (batch.labels, shape.events))
        )
        into = Batch(inputs, None, labels, torch.empty_like(offsets, device=device))
    assert into.device_offsets is not None
    into.device_offsets.copy_(offsets.pin_memory() if device.type == "cuda" else offsets, non_blocking=True)
    pairs = [(into[name], values) for name, values in (batch.inputs | batch.labels).items()]
    torch._foreach_zero_([whole[len(values) :] for whole, values in pairs])
    for whole, values in pairs:
        whole[: len(values)] = values
    return into


class Recorder:
    """Its graphs share their memory, so each one's results must be used before another is replayed."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record[T](self, work: Callable[[], T]) -> Callable[[], T]:
        """Do the work once, which lets it compile and allocate, and return a function that replays it."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # The loader's thread pins memory meanwhile, which the default mode would forbid.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            result = work()

        def replay() -> T:
            graph.replay()
            return result

        return replay


class Replayed:
    """A function of a batch that changes nothing, with a graph for each shape."""

    def __init__(self, work: Callable[[Batch], tuple[Tensor, ...]], shapes: Shapes, recorder: Recorder) -> None:
        self._work, self._shapes, self._recorder = work, shapes, recorder
        self._graphs: dict[Shape, tuple[Batch, Callable[[], tuple[Tensor, ...]]]] = {}

    def __call__(self, batch: Batch) -> tuple[Tensor, ...]:
        if (shape := self._shapes.holding(batch)) is None:
            return self._work(batch)
        if shape not in self._graphs:
            fixed = padded(batch, shape)
            with torch.random.fork_rng([torch.cuda.current_device()]):  # Dropout must not notice the first run.
                self._graphs[shape] = fixed, self._recorder.record(lambda: self._work(fixed))
        fixed, replay = self._graphs[shape]
        padded(batch, shape, fixed)
        return replay()
