"""The interface of an objective. It owns the model, so that it holds every weight that trains. Axes: B events."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.models.backbone import Replayable
from neptune.models.batch import Batch
from neptune.models.model import Model
from neptune.ops.compiling import compile_for_training
from neptune.training.config import Stage

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class Losses(NamedTuple):
    """One batch's losses."""

    per_event: Tensor
    """(B,) what is minimised. A step sums it, and divides by the events of all processes."""
    metrics: dict[str, Tensor]
    """For each name, the `tally` of a mean. `loss` is the one that chooses the best model."""


def tally(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """The weighted sum of (B,) values, and of their weights. Values that are not finite do not count."""
    finite = values.isfinite()
    weights = finite.float() if weights is None else weights * finite
    return torch.stack([(torch.where(finite, values.detach(), 0) * weights).sum(), weights.sum()])


class Objective(nn.Module, Replayable, ABC):
    """A subclass is built as `Subclass(model, options)`, with the options of `pretrain` or `finetune`."""

    step_metrics: tuple[str, ...] = ("loss",)
    """The metrics that every training step gives. Validation may give more."""
    compiled_on_gpu: tuple[str, ...] = ()
    """Methods of many small operations, which torch.compile joins."""
    fingerprint = ""
    """Of any events that the objective reads itself. A run resumes only with the same."""

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__()
        self.model = model
        self.stage = Stage()
        self._usual_rates: dict[nn.Module, float] = {}

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        """One batch, from events in the model's frame. It may run in a loader process, and must not use the device."""
        return self.model.batch(events)

    def arrange(self, batch: Batch) -> Batch:
        """What is done on the device before `forward`, with no weights."""
        backbone = self.model.backbone
        return backbone.arrange(batch) if self.replayable and backbone.replayable else batch

    @abstractmethod
    def forward(self, batch: Batch) -> Losses: ...

    def replays(self) -> bool:
        """Whether `forward` as a whole keeps the promise of `Replayable`."""
        return all(part.replayable for part in self.modules() if isinstance(part, Replayable))

    def compile_layers(self) -> None:
        self.model.backbone.compile_layers()
        for part in self.modules() if self.model.device.type == "cuda" and self.replays() else ():
            if isinstance(part, Objective):
                compile_for_training(part, *part.compiled_on_gpu)

    def enter(self, stage: Stage) -> Iterable[nn.Parameter]:
        """Take a stage's settings, and give the weights that move in it."""
        self.stage = stage
        for part, rate in ((self.model.backbone, stage.dropout), (self.model.predictor, stage.head_dropout)):
            for layer in () if part is None else part.modules():
                if isinstance(layer, _DROPOUTS):
                    usual = self._usual_rates.setdefault(layer, layer.p)
                    layer.p = usual if rate is None else rate
        moving = self if stage.train == "all" else self.model.require_predictor().uncertainty
        if moving is None:
            raise NeptuneError("A stage trains the uncertainty alone, but this task has none. Remove that stage.")
        return moving.parameters()

    def after_step(self, tallies: Mapping[str, Tensor]) -> None:
        """See the `step_metrics` of all processes, on the device. A step that was skipped has counted nothing."""

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        """Turn the means over the validation events into what is reported."""
        return metrics


OBJECTIVES: dict[str, type[Objective]] = {}


def register_objective(name: str, objective: type[Objective]) -> None:
    """Make `--objective name` use your class."""
    OBJECTIVES[name] = objective


def find_objective(name: str) -> type[Objective]:
    if name not in OBJECTIVES:
        raise NeptuneError(
            f"There is no objective {name!r}. Load yours with --plugin, or leave out --objective "
            f"(the plugins have: {', '.join(OBJECTIVES) or 'none'})."
        )
    return OBJECTIVES[name]
