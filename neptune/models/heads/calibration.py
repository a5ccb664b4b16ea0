"""Recalibration: a smooth correction to the predicted 68% radius, fitted on validation events."""

import torch
from torch import Tensor, nn

from neptune.models.heads.base import COVERAGE

MIN_EVENTS = 30
"""With fewer validation events than this, the network's own radius is kept."""
_KNOTS = 5
_EVENTS_PER_TERM = 150


class Calibration(nn.Module):
    """A factor whose logarithm is piecewise linear in the log radius, and in each of `event_conditions`.

    So coverage holds in each decade of energy and at each noise rate, and not only on average.
    """

    knots: Tensor
    slopes: Tensor
    constant: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knots", torch.linspace(0, 1, _KNOTS).repeat(3, 1))
        self.register_buffer("slopes", torch.zeros(3 * (_KNOTS - 1)))
        self.register_buffer("constant", torch.zeros(()))

    def _ramps(self, radius: Tensor, conditions: Tensor) -> Tensor:
        """(B, 12) features that rise from -1/2 to 1/2 between two knots. Beyond the outer knots nothing changes."""
        values = torch.cat([radius.log()[:, None], conditions], 1)[:, :, None]
        gaps = (self.knots[:, 1:] - self.knots[:, :-1]).clamp_min(1e-3)
        return ((values - self.knots[:, :-1]) / gaps).clamp(0, 1).flatten(1) - 0.5

    def forward(self, radius: Tensor, conditions: Tensor) -> Tensor:
        return radius * torch.exp((self._ramps(radius, conditions) * self.slopes).sum(1) + self.constant)

    def fit(self, radius: Tensor, conditions: Tensor, miss: Tensor) -> None:
        """Quantile regression of log(miss / radius), from CPU tensors."""
        self.slopes.zero_()
        self.constant.zero_()
        if len(miss) < MIN_EVENTS:
            return
        excess = (miss / radius).log()
        levels = torch.linspace(0.005, 0.995, _KNOTS)
        self.knots.copy_(torch.cat([radius.log()[:, None], conditions], 1).quantile(levels, 0).T)
        ramps = self._ramps(radius, conditions)
        if len(miss) >= _EVENTS_PER_TERM * len(self.slopes):
            from sklearn.linear_model import QuantileRegressor

            # The penalty holds back slopes that are within their statistical error.
            regression = QuantileRegressor(quantile=COVERAGE, alpha=0.03 / len(miss) ** 0.5, solver="highs-ipm")
            self.slopes.copy_(torch.from_numpy(regression.fit(ramps.double().numpy(), excess.double().numpy()).coef_))
        self.constant.copy_((excess - ramps @ self.slopes).quantile(COVERAGE))
