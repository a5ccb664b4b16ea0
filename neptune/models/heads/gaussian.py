"""The head for one number. Axes: B events."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from neptune.events.frames import LIGHT_SPEED_M_PER_NS
from neptune.models.backbone import Encoding
from neptune.models.heads.base import IntervalHead
from neptune.models.tasks import Target


class GaussianHead(IntervalHead):
    """One number and its standard deviation."""

    replayable = True
    mean: Tensor
    spread: Tensor

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.num_outputs = 1 if target.axis is None else 2
        self.register_buffer("mean", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        values = super().truth(labels, rows)
        return np.log(np.where(values > 0, values, np.nan)) if self.target.log else values

    def fit_scaling(self, truth: Tensor) -> None:
        self.mean.copy_(truth.mean())
        self.spread.fill_(truth.std(correction=0).item() if truth.min() < truth.max() else 1.0)

    def estimate(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        axis = self.target.axis
        if axis is None or encoding.center is None:
            return outputs[:, :1]
        # Points of interest lie along the track, at some distance from the backbone's centre.
        guess = encoding.center[:, axis]
        if encoding.axis is not None:
            guess = guess + 300 * outputs[:, 1] * (encoding.axis[:, axis] if axis < 3 else 1 / LIGHT_SPEED_M_PER_NS)
        return (outputs[:, 0] + (guess - self.mean.float()) / self.spread.float())[:, None]

    def error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        return estimate - ((truth - self.mean) / self.spread).float()

    def columns(self, estimate: Tensor, radius: Tensor | None) -> dict[str, Tensor]:
        assert radius is not None
        value, sigma = estimate[:, 0].double() * self.spread + self.mean, radius.double() * self.spread
        lower, upper = value - sigma, value + sigma
        if self.target.log:
            value, lower, upper = value.exp(), lower.exp(), upper.exp()
        label = self.target.label
        return {label: value, f"{label}_sigma": (upper - lower) / 2, f"{label}_lower": lower, f"{label}_upper": upper}
