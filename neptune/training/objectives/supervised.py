"""Learning from labels. Axes: B events."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.models.backbone import Encoding
from neptune.models.batch import Batch
from neptune.models.heads import IntervalHead
from neptune.models.model import Model
from neptune.training.config import Stage
from neptune.training.objectives.base import Losses, Objective, tally

_FORGETTING = 0.01
"""The rolling mean of squared errors spans about a hundred steps."""


def labelled_batch(model: Model, events: Events, origin: np.ndarray) -> Batch:
    """The model's batch with each target's truth, of events in the model's frame."""
    truths = {f"truth_{index}": truth for index, truth in enumerate(model.truths(events, origin))}
    return Batch.of(model.batch(events), **truths)


class Supervised(Objective):
    """The weighted sum of the targets' losses. An event that lacks a label still trains the others."""

    replayable, compiled_on_gpu = True, ("losses",)
    squared_errors: Tensor
    stage_weights: Tensor
    mean_event_weight: Tensor

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__(model, options)
        self.weight_label = options.event_weights
        heads = enumerate(model.require_predictor().heads) if options.adaptive_label_weights else ()
        self.adaptive = [index for index, head in heads if isinstance(head, IntervalHead)]
        self.step_metrics = ("loss", *(f"mse_{index}" for index in self.adaptive))
        self.register_buffer("squared_errors", torch.ones(len(model.targets)))
        self.register_buffer("stage_weights", torch.tensor([float(target.weight) for target in model.targets]))
        self.register_buffer("mean_event_weight", torch.ones((), dtype=torch.float64))

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        weight = np.ones(len(events)) if self.weight_label is None else events.label(self.weight_label).copy()
        return Batch.of(labelled_batch(self.model, events, origin), event_weight=weight)

    def enter(self, stage: Stage) -> Iterable[nn.Parameter]:
        weights = [stage.label_weights.get(target.label, target.weight) for target in self.model.targets]
        self.stage_weights.copy_(torch.tensor(weights))
        return super().enter(stage)

    def label_weights(self) -> Tensor:
        """If adaptive, a label that is already well predicted is weighted up, so that hard ones do not drown it."""
        return self.stage_weights * self.squared_errors.clamp(1e-6, 1).rsqrt()

    def forward(self, batch: Batch) -> Losses:
        return self.losses(self.model.backbone(batch.arrays()), batch.labels)

    def losses(self, encoding: Encoding, labels: Mapping[str, Tensor]) -> Losses:
        event_weight = (labels["event_weight"] / self.mean_event_weight).float()
        predictor = self.model.require_predictor()
        total, score = torch.zeros_like(event_weight), torch.zeros_like(event_weight)
        metrics = {}
        for index, (head, (estimate, log_width), weight) in enumerate(
            zip(predictor.heads, predictor(encoding), self.label_weights().unbind(), strict=True)
        ):
            truth = labels[f"truth_{index}"]
            known = truth.isfinite().all(1)
            # NaN times zero would still poison the gradient.
            truth, counted = torch.where(known[:, None], truth, 0), event_weight * known
            loss = head.loss(estimate, log_width, truth, self.stage.loss)
            total = total + weight * counted * (loss + head.guidance(encoding, estimate, log_width, truth))
            scores = head.score(estimate.detach(), truth)
            score = score + head.target.weight * scores * known
            if len(predictor.heads) > 1 and not self.training:
                metrics[f"loss_{head.target.label}"] = tally(scores, counted)
            if index in self.adaptive and isinstance(head, IntervalHead):
                metrics[f"mse_{index}"] = tally(head.error(estimate.detach(), truth).square().mean(1), counted)
        return Losses(total, {"loss": tally(score, event_weight), **metrics})

    def after_step(self, tallies: Mapping[str, Tensor]) -> None:
        for index in self.adaptive:
            total, count = tallies[f"mse_{index}"]
            self.squared_errors[index].lerp_(total / count.clamp_min(1e-30), _FORGETTING * (count > 0))
