"""The steps of a run: each one's events, stage and learning rate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neptune.training.config import Stage, TrainOptions
from neptune.training.data import Draw, Order, TrainingData
from neptune.training.state import Position

_LOOK_AHEAD = 4096
"""How many events of an epoch's order are computed at a time."""


@dataclass(frozen=True)
class Step:
    draw: Draw
    """The events of all processes together, so that their number changes nothing."""
    stage: Stage
    learning_rate: float
    epoch: int
    batch: int
    events: int
    """With `epoch` and `batch`, the position after this step."""
    done: float
    """The share of the run that is done after this step."""


def _draws(data: TrainingData, order: Order, start: int, options: TrainOptions) -> Iterator[Draw]:
    """The batches of an epoch, from the one that begins at `start`."""
    assert options.batch_tokens is not None
    window = _LOOK_AHEAD
    while start < len(order):
        ahead = order[start : start + window]
        if size := options.batch_events:
            parts = [ahead[first : first + size] for first in range(0, len(ahead), size)]
        else:
            parts = data.cut(ahead, options.batch_tokens)
        if start + window < len(order):
            parts.pop()  # It may go on beyond the window.
        yield from parts
        start += sum(map(len, parts))
        window *= 1 if parts else 2


def plan_steps(data: TrainingData, options: TrainOptions, stages: Sequence[Stage], start: Position) -> Iterator[Step]:
    assert options.learning_rate is not None
    stages = stages or [Stage()]
    stage_ends = np.cumsum([stage.share for stage in stages]) / sum(stage.share for stage in stages)
    steps, epoch, first_batch, events = start.step, start.epoch, start.batch, start.events

    def share_done() -> float:
        return min(1.0, steps / options.steps if options.steps else events / (options.epochs * data.epoch_size))

    while share_done() < 1:
        draws = _draws(data, data.epoch(epoch), events - epoch * data.epoch_size, options)
        for batch, part in enumerate(draws, first_batch):
            if (before := share_done()) >= 1:
                return
            stage = stages[min(int(np.searchsorted(stage_ends, before, "right")), len(stages) - 1)]
            events += len(part)
            if stage.first_data_only and not len(part := part[data.data_set_of(part) == 0]):
                continue
            steps += 1
            middle = (before + share_done()) / 2
            cosine = (1 + math.cos(math.pi * middle)) / 2 * (min(1, middle / options.warmup) if options.warmup else 1)
            rate = stage.learning_rate or options.learning_rate * cosine
            yield Step(part, stage, rate * start.rate_factor, epoch, batch + 1, events, share_done())
        epoch, first_batch = epoch + 1, 0
