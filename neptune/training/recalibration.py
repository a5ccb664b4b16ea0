"""Fitting a model's 68% intervals to labelled events that it was not trained on."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.models.batch import Batch
from neptune.models.frame import require_origin
from neptune.models.heads.calibration import MIN_EVENTS
from neptune.models.heads.predictor import Answer
from neptune.models.model import Model
from neptune.training.objectives.supervised import labelled_batch


def observe(model: Model, batch: Batch) -> list[Tensor]:
    """What calibration needs of one batch, on the CPU: the events' conditions, each truth, and each answer."""
    truths = [batch[f"truth_{index}"] for index in range(len(model.targets))]
    answers = [part for answer in model(batch.arrays()) for part in answer]
    return [tensor.cpu() for tensor in (batch["conditions"], *truths, *answers)]


def fit_intervals(model: Model, observations: Sequence[list[Tensor]]) -> None:
    conditions, *rest = (torch.cat(parts) for parts in zip(*observations, strict=True))
    truths, parts = rest[: len(model.targets)], rest[len(model.targets) :]
    predictor = copy.deepcopy(model.require_predictor()).cpu()
    predictor.calibrate(list(map(Answer, parts[::2], parts[1::2])), truths, conditions)
    model.require_predictor().calibrations.load_state_dict(predictor.calibrations.state_dict())


@torch.no_grad()
def recalibrate(model: Model, chunks: Iterable[Events], name: str = "The events") -> None:
    """Replace the calibration with one for events like these. The estimates stay as they are."""
    calibrated = [int(index) for index in model.eval().require_predictor().calibrations]
    if not calibrated:
        raise NeptuneError(f"The task {model.task} has no intervals to calibrate. Use the model as it is.")
    observations = []
    for chunk in chunks:
        origin = require_origin(model.detector, chunk.detector)
        for _, events in model.batches(chunk):
            with model.answering():
                observations.append(observe(model, labelled_batch(model, events, origin).to(model.device)))
    for index in calibrated:
        labelled = sum(int(batch[1 + index].isfinite().all(1).sum()) for batch in observations)
        if labelled < MIN_EVENTS:
            raise NeptuneError(
                f"{name}: only {labelled} events have {', '.join(model.targets[index].columns)}, and calibration "
                f"needs {MIN_EVENTS}. Give a few thousand labelled events that the model was not trained on."
            )
    fit_intervals(model, observations)
