"""From the events that a step has drawn to its batches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from neptune.events.random import EventRandom
from neptune.models.batch import Batch
from neptune.models.workers import default_workers, in_order
from neptune.shifts.augment import AugmentConfig
from neptune.training.config import TrainOptions
from neptune.training.data import Draw, TrainingData
from neptune.training.objectives import Objective
from neptune.training.processes import Processes
from neptune.training.replay import Shapes
from neptune.training.schedule import Step, plan_steps
from neptune.training.state import Position

_TOKENS_PER_THREAD, _TOKENS_ON_GPU = 8192, 65_536
_MEASURED_STEPS = 4


class Loader:
    """An event's random numbers follow from its draw alone, so no number of workers or processes changes them."""

    def __init__(self, objective: Objective, data: TrainingData, options: TrainOptions, processes: Processes) -> None:
        self.objective, self.data, self.options, self.processes = objective, data, options, processes
        on_cpu = processes.device.type == "cpu"
        self.tokens = options.micro_batch_tokens or (
            _TOKENS_PER_THREAD * torch.get_num_threads() if on_cpu else _TOKENS_ON_GPU
        )
        self.shapes: Shapes | None = None

    def fix_shapes(self) -> Shapes:
        """From now on every batch fits one of a few shapes, which are laid around the sizes of the run's first ones."""
        steps = zip(range(_MEASURED_STEPS), plan_steps(self.data, self.options, (), Position()), strict=False)
        batches = [batch for _, step in steps for batch in self.step_batches(step)]
        self.shapes = Shapes(batches, self.objective.model.backbone.max_rows)
        return self.shapes

    def batches(self, draw: Draw, augment: AugmentConfig) -> list[Batch]:
        """This process's share of a draw, in pieces that fit in memory."""
        mine = self.data.share(draw, self.processes.rank, self.processes.count)
        return [batch for piece in self.data.cut_evenly(mine, self.tokens) for batch in self._piece(piece, augment)]

    def _piece(self, draw: Draw, augment: AugmentConfig) -> list[Batch]:
        batches = []
        for events, origin, part in self.data.load(draw, augment):
            batch = self.objective.prepare(events, origin, EventRandom(part.stream, self.options.seed, 1))
            batches.append(batch if "event_id" in batch.labels else Batch.of(batch, event_id=events.event_id))
        if len(batches) > 1 and self.objective.model.backbone.joins_inputs:
            batches = [Batch.concatenate(batches)]  # A pass for each data set would be mostly overhead.
        if self.shapes is None or len(draw) < 2 or all(map(self.shapes.holding, batches)):
            return batches
        return [batch for half in np.array_split(np.arange(len(draw)), 2) for batch in self._piece(draw[half], augment)]

    def step_batches(self, step: Step) -> list[Batch]:
        augment = self.options.augment
        if step.stage.module_dropout is not None:
            augment = replace(augment, module_dropout=step.stage.module_dropout)
        return self.batches(step.draw, augment)

    def ahead(self, steps: Iterable[Step]) -> Iterator[tuple[Step, list[Batch]]]:
        device = self.processes.device
        workers = default_workers(device) if self.options.workers is None else self.options.workers
        return in_order(lambda step: (step, self.step_batches(step)), steps, workers, device)
