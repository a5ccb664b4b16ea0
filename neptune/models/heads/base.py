"""Heads: for one target, what the network's outputs mean, how they are scored, and which columns they give.

Axes: B events. Everything here is float32, in the model's frame.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events.events import numeric_column
from neptune.models.backbone import Encoding, Replayable
from neptune.models.tasks import Target

LossKind = Literal["robust", "squared", "likelihood"]
COVERAGE = 0.68
MISS_FLOOR = 0.03
"""Validation scores the logarithm of the miss plus this: 1.7 degrees, or 3% of a label's spread."""
_MIN_RADIUS = 0.01
"""Keeps the best-measured events from taking over the robust loss."""
_OUTLIER_RADII = 2.5
"""Under the robust loss, misses count towards the uncertainty only up to this many times the 68% radius."""


class Head(nn.Module, Replayable, ABC):
    """Subclass it, and pass the subclass to `register_head`, to add a kind of target."""

    num_outputs = 1
    """Numbers taken from the prediction network."""
    num_widths = 0
    """Logarithms of widths taken from the uncertainty network."""
    default_columns: tuple[str, ...] = ()
    """The label columns of a target that names none. Without them, its `label` is the one column."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = replace(target, columns=target.columns or self.default_columns or (target.label,))
        if self.default_columns and len(self.target.columns) != len(self.default_columns):
            raise NeptuneError(
                f"The target {target.label!r} needs {len(self.default_columns)} columns, such as "
                f"{', '.join(self.default_columns)}. Change its `columns`."
            )

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        """(B, L) float64 true values in the file's frame, with NaN where an event has none."""
        return np.column_stack([numeric_column(labels, name, rows) for name in self.target.columns])

    def check(self, lowest: np.ndarray, highest: np.ndarray) -> None:
        """Refuse to train on truths with these (L,) extremes."""

    def fit_scaling(self, truth: Tensor) -> None:
        """Set any normalisation, as buffers, from training labels that are all present."""

    def estimate(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        """The estimate, in units of about the label's spread, from (B, num_outputs)."""
        return outputs

    @abstractmethod
    def loss(self, estimate: Tensor, log_width: Tensor, truth: Tensor, kind: LossKind) -> Tensor:
        """(B,) losses."""

    def guidance(self, encoding: Encoding, estimate: Tensor, log_width: Tensor, truth: Tensor) -> Tensor | float:
        """(B,) an extra loss on the backbone's own guesses."""
        return 0.0

    def score(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """(B,) how bad the estimate is, on one scale throughout training. Validation chooses the best model by it."""
        return self.loss(estimate, estimate[:, :0], truth, "robust")

    @abstractmethod
    def columns(self, estimate: Tensor, radius: Tensor | None) -> dict[str, Tensor]:
        """(B,) prediction columns. `radius` is the calibrated 68% radius of an `IntervalHead`."""


class IntervalHead(Head):
    """A head whose estimate misses by some distance, and which says how far it expects to miss."""

    num_widths = 1

    @abstractmethod
    def error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """(B, D) the estimate less the truth."""

    def miss(self, estimate: Tensor, truth: Tensor) -> Tensor:
        """(B,) the distance from the truth."""
        return (self.error(estimate, truth).square().sum(1) + 1e-14).sqrt()

    def radius(self, estimate: Tensor, log_width: Tensor) -> Tensor:
        """(B,) the distance that should hold the truth 68% of the time, before calibration."""
        return log_width[:, 0].exp()

    def negative_log_likelihood(self, error: Tensor, log_width: Tensor) -> Tensor:
        """Independent Gaussians."""
        return (log_width + 0.5 * (error * torch.exp(-log_width)).square()).sum(1)

    def score(self, estimate: Tensor, truth: Tensor) -> Tensor:
        return torch.log1p(self.miss(estimate, truth) / MISS_FLOOR)

    def loss(self, estimate: Tensor, log_width: Tensor, truth: Tensor, kind: LossKind) -> Tensor:
        error = self.error(estimate, truth)
        if kind == "likelihood":
            return self.negative_log_likelihood(error, log_width)
        if kind == "squared":
            size = error.abs() if self.num_widths > 1 else self.miss(estimate, truth)[:, None]
            return error.square().sum(1) + (log_width.exp() - size.detach()).square().sum(1)
        # A likelihood with light tails spends the network on hopeless events, and physicists quote the median.
        # The miss is measured in expected radii: on a fixed scale, lucky near misses would dominate the gradient.
        miss = self.miss(estimate, truth)
        with torch.no_grad():
            radius = self.radius(estimate, log_width)
            capped_error = error * (_OUTLIER_RADII * radius / miss).clamp(max=1)[:, None]
        return 2 * torch.log1p(miss / (radius + _MIN_RADIUS)) + self.negative_log_likelihood(capped_error, log_width)
