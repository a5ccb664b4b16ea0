"""Heads: for one target, what the network's outputs mean, how they are scored, and which columns they give.

Axes: B events. Everything here is float32, in the model's frame.
"""

import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.events.events import numeric_column
from neptune.events.frames import DIRECTION_LABELS, LIGHT_SPEED_M_PER_NS
from neptune.models.backbone import Encoding
from neptune.models.tasks import Target
from neptune.models.track_geometry import length

LossKind = Literal["robust", "squared", "likelihood"]
COVERAGE = 0.68
_MISS_FLOOR = 0.03
"""Validation scores the logarithm of the miss plus this: 1.7 degrees, or 3% of a label's spread."""
_MIN_RADIUS = 0.01
"""Keeps the best-measured events from taking over the robust loss."""
_OUTLIER_RADII = 2.5
"""Under the robust loss, misses count towards the uncertainty only up to this many times the 68% radius."""


class Head(nn.Module, ABC):
    """Subclass it, and pass the subclass to `register_head`, to add a kind of target."""

    num_outputs = 1
    """Numbers taken from the prediction network."""
    num_widths = 0
    """Logarithms of widths taken from the uncertainty network."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        """(B, L) float64 true values in the file's frame, with NaN where an event has none."""
        return np.column_stack([numeric_column(labels, name, rows) for name in self.target.columns])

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
        return torch.log1p(self.miss(estimate, truth) / _MISS_FLOOR)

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


class GaussianHead(IntervalHead):
    """One number and its standard deviation."""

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


class DirectionHead(IntervalHead):
    """A von Mises-Fisher distribution of concentration 1 / width². Distances are chords of the unit sphere."""

    num_outputs = 3

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        vectors = super().truth(labels, rows)
        length = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(length > 0, length, np.nan)

    def estimate(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        return functional.normalize(outputs if encoding.axis is None else encoding.axis + 0.06 * outputs, eps=1e-6)

    def guidance(self, encoding: Encoding, estimate: Tensor, log_width: Tensor, truth: Tensor) -> Tensor | float:
        """Every round of a fit should come near the truth. Judged by its last alone, it learns far more slowly."""
        if encoding.rounds is None:
            return 0.0
        misses = length(encoding.rounds[:, :-1, 4:] - truth.float()[:, None], 1e-7)[:, :, 0]
        return 2.5 * torch.log1p(misses / (self.radius(estimate, log_width).detach()[:, None] + _MISS_FLOOR)).mean(1)

    def error(self, estimate: Tensor, truth: Tensor) -> Tensor:
        return estimate - truth.float()

    def negative_log_likelihood(self, error: Tensor, log_width: Tensor) -> Tensor:
        # The closed form, with 1 - cos as half the squared chord: it holds in float32 to any concentration.
        log_kappa = -2 * log_width[:, 0]
        kappa = log_kappa.exp()
        normalizer = math.log(2 * math.pi) - log_kappa + torch.log(-torch.expm1(-2 * kappa))
        return normalizer + kappa * error.square().sum(1) / 2

    def radius(self, estimate: Tensor, log_width: Tensor) -> Tensor:
        kappa = torch.exp(-2 * log_width[:, 0])
        return (-2 * torch.log1p(COVERAGE * torch.expm1(-2 * kappa)) / kappa).sqrt()

    def columns(self, estimate: Tensor, radius: Tensor | None) -> dict[str, Tensor]:
        assert radius is not None
        angle = 2 * torch.asin((radius / 2).clamp(max=1))
        return dict(zip(DIRECTION_LABELS, estimate.unbind(1), strict=True)) | {"angular_error_68": angle}


class GaussianDirectionHead(DirectionHead):
    """A Gaussian on each component of the direction, as in the hex-CNN paper."""

    num_widths = 3
    negative_log_likelihood = IntervalHead.negative_log_likelihood

    def radius(self, estimate: Tensor, log_width: Tensor) -> Tensor:
        """The circularised error: the mean variance across the direction, taken as a Rayleigh distribution's."""
        variance = (torch.exp(2 * log_width) * (1 - estimate.square())).sum(1) / 2
        return (-2 * math.log(1 - COVERAGE) * variance).sqrt()


class ClassHead(Head):
    """The probability of a true-or-false label, or of each of `Target.classes`."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.num_outputs = len(target.classes) or 1

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        label, classes = self.target.label, self.target.classes
        if not classes or label not in labels.column_names:
            values = super().truth(labels, rows)
            wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        else:
            index = pc.index_in(labels[label].cast(pa.string()), pa.array(classes))
            values = index.cast(pa.float64()).to_numpy()[:, None]
            wrong = np.isnan(values[:, 0]) & ~labels[label].is_null(nan_is_null=True).to_numpy()
        if wrong.any():
            raise NeptuneError(
                f"The class label {label!r} has the value {labels[label][wrong.argmax()]}, which is not one of "
                f"{', '.join(classes or ('true', 'false'))}. List every value in the target's `classes`."
            )
        return values

    def loss(self, estimate: Tensor, log_width: Tensor, truth: Tensor, kind: LossKind) -> Tensor:
        if self.target.classes:
            return functional.cross_entropy(estimate, truth[:, 0].long(), reduction="none")
        return functional.binary_cross_entropy_with_logits(estimate[:, 0], truth[:, 0].float(), reduction="none")

    def columns(self, estimate: Tensor, radius: Tensor | None) -> dict[str, Tensor]:
        label = self.target.label
        if self.target.classes:
            shares = estimate.softmax(1).unbind(1)
            return {f"{label}_score_{name}": share for name, share in zip(self.target.classes, shares, strict=True)}
        return {f"{label}_score": estimate[:, 0].double().sigmoid()}


HEADS: dict[str, type[Head]] = {
    "gaussian": GaussianHead,
    "direction": DirectionHead,
    "gaussian-direction": GaussianDirectionHead,
    "class": ClassHead,
}


def register_head(name: str, head: type[Head]) -> None:
    """Make `Target(head=name)` use your class. Do it before training, and before loading the checkpoint."""
    HEADS[name] = head


def build_head(target: Target) -> Head:
    if target.head not in HEADS:
        raise NeptuneError(
            f"There is no head {target.head!r}. Choose from {', '.join(HEADS)}, or call register_head first."
        )
    return HEADS[target.head](target)
