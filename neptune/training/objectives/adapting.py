"""Pretraining that goes on from a finished model, whose heads must still predict afterwards."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from neptune.models.backbone import Encoding
from neptune.models.batch import Batch
from neptune.models.model import Model
from neptune.training.config import Stage
from neptune.training.objectives.base import Losses
from neptune.training.objectives.held_out_hits import HeldOutHits


def _raw_answers(model: Model, encoding: Encoding) -> Tensor:
    """(B, numbers) what the heads' networks give, before any head adds the backbone's own guess."""
    predictor, features = model.require_predictor(), encoding.features.detach().float()
    outputs = predictor.prediction(features)
    if predictor.uncertainty is None:
        return outputs
    return torch.cat([outputs, predictor.uncertainty(torch.cat([features, outputs.detach()], 1))], 1)


class LikelihoodAlone(Stage):
    """A first stage, since a likelihood that has learnt nothing yet would pull the backbone anywhere."""


class Adapting(HeldOutHits):
    """As the backbone changes, the heads learn to go on giving what they gave before."""

    track_parts = 4

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__(model, options)
        self.before = copy.deepcopy(model).requires_grad_(False)

    def enter(self, stage: Stage) -> Iterable[nn.Parameter]:
        moving = super().enter(stage)
        return (
            [*self.times.parameters(), *self.brightness.parameters()] if isinstance(stage, LikelihoodAlone) else moving
        )

    def forward(self, batch: Batch) -> Losses:
        encoding = self.model.backbone(batch.arrays())
        losses = self.losses(encoding, batch.labels)
        if not self.training or self.model.predictor is None:
            return losses
        with torch.no_grad():
            wanted = _raw_answers(self.before.eval(), self.before.backbone(batch.arrays()))
        misses = _raw_answers(self.model, encoding) - wanted
        return Losses(losses.per_event + (misses.square() + 0.01).sqrt().sum(1), losses.metrics)
