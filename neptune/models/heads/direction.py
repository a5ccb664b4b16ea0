"""The heads for a direction. Axes: B events."""

import math

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from neptune.events.frames import DIRECTION_LABELS
from neptune.models.backbone import Encoding
from neptune.models.heads.base import COVERAGE, MISS_FLOOR, IntervalHead
from neptune.models.tasks import direction_prefix
from neptune.models.transformer.track_geometry import length


class DirectionHead(IntervalHead):
    """A von Mises-Fisher distribution of concentration 1 / width². Distances are chords of the unit sphere."""

    num_outputs, default_columns, replayable = 3, DIRECTION_LABELS, True

    def truth(self, labels: pa.Table, rows: int) -> np.ndarray:
        vectors = super().truth(labels, rows)
        length = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(length > 0, length, np.nan)

    def estimate(self, outputs: Tensor, encoding: Encoding) -> Tensor:
        return functional.normalize(outputs if encoding.axis is None else encoding.axis + 0.06 * outputs, eps=1e-6)

    def guidance(self, encoding: Encoding, estimate: Tensor, log_width: Tensor, truth: Tensor) -> Tensor | float:
        """Every fit layer should come near the truth. Judged by the last alone, they learn far more slowly."""
        if encoding.rounds is None:
            return 0.0
        misses = length(encoding.rounds[:, :-1, 4:] - truth.float()[:, None], 1e-7)[:, :, 0]
        return 2.5 * torch.log1p(misses / (self.radius(estimate, log_width).detach()[:, None] + MISS_FLOOR)).mean(1)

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
        columns = dict(zip(self.target.columns, estimate.unbind(1), strict=True))
        return columns | {f"{direction_prefix(self.target)}angular_error_68": angle}


class GaussianDirectionHead(DirectionHead):
    """A Gaussian on each component of the direction, as in the hex-CNN paper."""

    num_widths, replayable = 3, True
    negative_log_likelihood = IntervalHead.negative_log_likelihood

    def radius(self, estimate: Tensor, log_width: Tensor) -> Tensor:
        """The circularised error: the mean variance across the direction, taken as a Rayleigh distribution's."""
        variance = (torch.exp(2 * log_width) * (1 - estimate.square())).sum(1) / 2
        return (-2 * math.log(1 - COVERAGE) * variance).sqrt()
