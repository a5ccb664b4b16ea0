"""From a backbone's summary to every target's estimate and uncertainty. Axes: B events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.models.backbone import Encoding
from neptune.models.devices import in_float32
from neptune.models.heads.base import Head, IntervalHead
from neptune.models.heads.calibration import Calibration
from neptune.models.heads.registry import build_head
from neptune.models.tasks import Target
from neptune.settings import check_ranges

_LOG_WIDTH_RANGE = (-9.0, 3.0)
"""Keeps likelihoods finite. The narrowest width is a concentration of 6.6e7, or 0.007 degrees."""


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The prediction network, and the uncertainty network beside it."""

    width: int = 128
    """Channels of each hidden layer."""
    layers: int = 2
    """Hidden layers. All but the first are scaled residuals."""

    def __post_init__(self) -> None:
        check_ranges(self, {"width": (1, 4096), "layers": (1, 64)}, "head.")


class Answer(NamedTuple):
    """One head's answer for B events."""

    estimate: Tensor
    log_width: Tensor


class _Network(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: HeadConfig) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, config.width)
        self.residuals = nn.ModuleList(nn.Linear(config.width, config.width) for _ in range(config.layers - 1))
        self.scales = nn.ParameterList(torch.full((config.width,), 0.1) for _ in self.residuals)
        self.last = nn.Linear(config.width, outputs)
        self.dropout = nn.Dropout(0.0)
        for layer in (self.first, *self.residuals):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        # Small outputs leave the backbone's guess, or the labels' mean, as the first answer.
        nn.init.normal_(self.last.weight, std=0.05 * config.width**-0.5)
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.dropout(functional.elu(self.first(features)))
        for layer, scale in zip(self.residuals, self.scales, strict=True):
            hidden = hidden + scale * self.dropout(functional.elu(layer(hidden)))
        return self.last(hidden)


class Predictor(nn.Module):
    """Two small networks that all targets share, and a head for each target."""

    def __init__(self, features: int, targets: Sequence[Target], config: HeadConfig) -> None:
        super().__init__()
        self.heads: list[Head] = [build_head(target) for target in targets]
        columns = [name for head in self.heads for name in head.target.columns]
        if len(set(columns)) < len(columns):
            raise NeptuneError(
                f"The targets name a label twice ({', '.join(columns)}). List each once, or give each its `columns`."
            )
        self.head_modules = nn.ModuleList(self.heads)
        self.calibrations = nn.ModuleDict(
            {str(index): Calibration() for index, head in enumerate(self.heads) if isinstance(head, IntervalHead)}
        )
        self._outputs = [head.num_outputs for head in self.heads]
        self._widths = [head.num_widths for head in self.heads]
        self.prediction = _Network(features, sum(self._outputs), config)
        inputs = features + sum(self._outputs)
        self.uncertainty = _Network(inputs, sum(self._widths), config) if any(self._widths) else None

    def forward(self, encoding: Encoding) -> list[Answer]:
        with in_float32(encoding.features):
            encoding = Encoding(*(None if part is None else part.float() for part in encoding))  # type: ignore[arg-type]
            features = encoding.features
            outputs = self.prediction(features)
            log_widths = outputs[:, :0]
            if self.uncertainty is not None:
                # No gradient passes back from here: learning the uncertainty must not change the prediction.
                low, high = _LOG_WIDTH_RANGE
                raw = self.uncertainty(torch.cat([features, outputs], 1).detach())
                log_widths = low + (high - low) * torch.sigmoid(raw / 2 + 0.7)
            return [
                Answer(head.estimate(output, encoding), log_width)
                for head, output, log_width in zip(
                    self.heads, outputs.split(self._outputs, 1), log_widths.split(self._widths, 1), strict=True
                )
            ]

    def columns(self, answers: Sequence[Answer], conditions: Tensor) -> dict[str, Tensor]:
        """The prediction columns in the model's frame. `conditions` are from `event_conditions`."""
        columns: dict[str, Tensor] = {}
        for index, (head, answer) in enumerate(zip(self.heads, answers, strict=True)):
            radius = None
            if isinstance(head, IntervalHead):
                radius = self.calibrations[str(index)](head.radius(*answer), conditions)
            columns |= head.columns(answer.estimate, radius)
        return columns

    def calibrate(self, answers: Sequence[Answer], truths: Sequence[Tensor], conditions: Tensor) -> None:
        """Fit every calibration to validation events, on the CPU."""
        for index, calibration in self.calibrations.items():
            head, answer, truth = self.heads[int(index)], answers[int(index)], truths[int(index)]
            assert isinstance(head, IntervalHead) and isinstance(calibration, Calibration)
            radius, miss = head.radius(*answer), head.miss(answer.estimate, truth)
            known = miss.isfinite() & radius.isfinite()
            calibration.fit(radius[known], conditions[known], miss[known])
