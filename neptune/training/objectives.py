"""What the loop minimises. An objective owns the model, so that one `forward` covers every weight that trains."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.models.heads import IntervalHead
from neptune.models.inference import event_conditions
from neptune.models.model import Model
from neptune.training.config import Stage


class Losses(NamedTuple):
    """One batch's losses."""

    per_event: Tensor
    """(B,) what is minimised. The loop sums it, and divides by the events of all processes."""
    metrics: dict[str, Tensor]
    """For each name, the sum and the count of a mean. `loss` is the one that chooses the best model."""


def tally(values: Tensor, weights: Tensor) -> Tensor:
    return torch.stack([(values.detach() * weights).sum(), weights.sum()])


def labelled_batch(model: Model, events: Events, origin: np.ndarray) -> dict[str, np.ndarray]:
    """The backbone's inputs, each target's truth and the calibration's conditions, of events in the model's frame."""
    truths = {f"truth_{index}": truth for index, truth in enumerate(model.truths(events, origin))}
    return {**model.backbone.inputs(events), **truths, "event_conditions": event_conditions(events)}


class Objective(nn.Module, ABC):
    fingerprint = ""
    """Of any events that the objective reads itself. A run resumes only with the same."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    @abstractmethod
    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Mapping[str, np.ndarray]:
        """The arrays of one batch, from events in the model's frame. It may run in another thread."""

    @abstractmethod
    def forward(self, batch: Mapping[str, Tensor], stage: Stage) -> Losses: ...

    def after_step(self, metrics: Mapping[str, float]) -> None:
        """See the means of a step over all processes."""

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        """Turn the means over the validation events into what is reported."""
        return metrics


class Supervised(Objective):
    """The weighted sum of the targets' losses. An event that lacks a label still trains the others."""

    squared_errors: Tensor
    mean_event_weight: Tensor
    _MEMORY = 0.99
    """The rolling mean of squared errors spans about a hundred steps."""

    def __init__(self, model: Model, weight_label: str | None = None, adaptive: bool = False) -> None:
        super().__init__(model)
        self.weight_label, self.adaptive = weight_label, adaptive
        self.register_buffer("squared_errors", torch.ones(len(model.targets)))
        self.register_buffer("mean_event_weight", torch.ones((), dtype=torch.float64))

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Mapping[str, np.ndarray]:
        weight = np.ones(len(events)) if self.weight_label is None else events.label(self.weight_label).copy()
        return labelled_batch(self.model, events, origin) | {"event_weight": weight}

    def label_weights(self, stage: Stage) -> Tensor:
        """With `adaptive`, a label that is already well predicted is weighted up, so that hard ones do not drown it."""
        weights = [stage.label_weights.get(target.label, target.weight) for target in self.model.targets]
        return (
            torch.tensor(weights).to(self.squared_errors.device, non_blocking=True)
            * self.squared_errors.clamp(1e-6, 1).rsqrt()
        )

    def forward(self, batch: Mapping[str, Tensor], stage: Stage) -> Losses:
        event_weight = (batch["event_weight"] / self.mean_event_weight).float()
        predictor, encoding = self.model.require_predictor(), self.model.backbone(batch)
        heads = predictor.heads
        total, score = torch.zeros_like(event_weight), torch.zeros_like(event_weight)
        metrics = {}
        for index, (head, (estimate, log_width), weight) in enumerate(
            zip(heads, predictor(encoding), self.label_weights(stage), strict=True)
        ):
            truth = batch[f"truth_{index}"]
            known = truth.isfinite().all(1)
            # NaN times zero would still poison the gradient.
            truth, counted = torch.where(known[:, None], truth, 0), event_weight * known
            loss = head.loss(estimate, log_width, truth, stage.loss)
            total = total + weight * counted * (loss + head.guidance(encoding, estimate, log_width, truth))
            with torch.no_grad():
                scores = head.score(estimate, truth)
                score += head.target.weight * scores * known
                if len(heads) > 1:
                    metrics[f"loss_{head.target.label}"] = tally(scores, counted)
                if self.adaptive and isinstance(head, IntervalHead):
                    metrics[f"mse_{index}"] = tally(head.error(estimate, truth).square().mean(1), counted)
        return Losses(total, {"loss": tally(score, event_weight), **metrics})

    def after_step(self, metrics: Mapping[str, float]) -> None:
        for index in range(len(self.squared_errors)):
            if (error := metrics.get(f"mse_{index}")) is not None:
                self.squared_errors[index] = self._MEMORY * self.squared_errors[index] + (1 - self._MEMORY) * error
