"""Learning from the user's unlabelled data while finetuning on simulation."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.models.batch import Batch
from neptune.shifts.augment import AugmentConfig
from neptune.training.config import Stage
from neptune.training.data import Draw, TrainingData
from neptune.training.objectives.base import Losses, Objective
from neptune.training.objectives.held_out_hits import HeldOutHits
from neptune.training.objectives.supervised import Supervised

_AS_IT_IS = AugmentConfig(enabled=False)


def _side_by_side(*batches: Batch) -> Batch:
    """Each batch's events get zeros for the labels of the others, and so add nothing to their loss."""
    examples = {name: values for batch in batches for name, values in batch.labels.items()}

    def filled(batch: Batch) -> Batch:
        count = len(batch["event_id"])
        zeros = {name: torch.zeros(count, *x.shape[1:], dtype=x.dtype) for name, x in examples.items()}
        return replace(batch, labels=zeros | batch.labels)

    return Batch.concatenate(list(map(filled, batches)))


class Joint(Objective):
    """Each labelled event brings an unlabelled one along, on which the fit layers must predict the points left out.

    The partner follows from the labelled event's own random numbers, so batches and processes change nothing.
    """

    replayable = True

    def __init__(self, supervised: Supervised, options: Any, unlabeled: TrainingData) -> None:
        super().__init__(supervised.model, options)
        self.supervised, self.held_out = supervised, HeldOutHits(supervised.model, options)
        self.unlabeled, self.weight = unlabeled, options.unlabeled_weight
        self.fingerprint, self.step_metrics = unlabeled.fingerprint, supervised.step_metrics

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        pool = self.unlabeled.epoch(0)
        draw = Draw(pool[(random.uniform() * len(pool)).astype(np.int64)].index, random.keys().view(np.int64))
        batches = [Batch.of(self.supervised.prepare(events, origin, random), event_id=events.event_id)]
        for partners, partners_origin, part in self.unlabeled.load(draw, _AS_IT_IS):
            batch = self.held_out.prepare(partners, partners_origin, EventRandom(part.stream, 0))
            batches.append(Batch.of(batch, event_id=partners.event_id))
        return _side_by_side(*batches)

    def enter(self, stage: Stage) -> Iterable[nn.Parameter]:
        moving = list(self.supervised.enter(stage))
        return self.parameters() if stage.train == "all" else moving

    def forward(self, batch: Batch) -> Losses:
        encoding = self.model.backbone(batch.arrays())
        losses, unlabeled = (part.losses(encoding, batch.labels) for part in (self.supervised, self.held_out))
        return Losses(losses.per_event + self.weight * unlabeled.per_event, losses.metrics)

    def after_step(self, tallies: Mapping[str, Tensor]) -> None:
        self.supervised.after_step(tallies)
