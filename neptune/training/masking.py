"""Masked pretraining: hide some coordinates, and regress them from the rest. Axes: P points, M tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.ragged import owners
from neptune.events.random import EventRandom
from neptune.models.model import Model
from neptune.models.points import make_points
from neptune.models.tokenizer import Groups
from neptune.models.transformer import PointTransformer
from neptune.ops.segments import OneEvent
from neptune.training.config import Stage
from neptune.training.objectives import Losses, Objective, tally

_AXES = {"spatial": (1, 1, 1, 0), "temporal": (0, 0, 0, 1), "spatio-temporal": (1, 1, 1, 1)}
_DECOY_M = 1e5
"""Hidden coordinates are grouped as if they lay this far away."""
_DECOY_SPREAD_M = 300.0
_GUESSES = 81
"""The best constant is sought among this many values on each axis."""


@dataclass(frozen=True, kw_only=True)
class MaskConfig:
    """What the encoder is denied."""

    kind: Literal["points", "spatial", "temporal", "spatio-temporal"] | None = None
    """Whole points, or some coordinates of them. The default is points, or temporal for a network without a fit."""
    ratio: float | None = None
    """The chance that a point is masked. The default is 0.25 for points, and otherwise 0.75."""

    def __post_init__(self) -> None:
        if self.ratio is not None and not 0 < self.ratio <= 1:
            raise NeptuneError(f"mask.ratio must be above 0 and at most 1, got {self.ratio}.")
        if self.kind == "points" and self.ratio == 1:
            raise NeptuneError("mask.ratio 1 would leave no point to fit. Lower it, or choose another mask.kind.")


class MaskedPoints(Objective):
    """Learned values replace the hidden coordinates, and a linear layer regresses them with a smooth L1 loss."""

    axes: Tensor
    units: Tensor
    guesses: Tensor

    def __init__(self, model: Model, kind: str, ratio: float = 0.75) -> None:
        super().__init__(model)
        self.ratio = ratio
        width = self.backbone.config.width
        paper = self.backbone.config.tokenizer == "paper"
        # In km and µs the loss is quadratic for every miss, so that unpredictable noise hits dominate it.
        units = [1e3, 1e3, 1e3, 1e3 * GROUP_SPEED_M_PER_NS] if paper else [50.0] * 4
        self.register_buffer("units", torch.tensor(units))
        self.register_buffer("axes", torch.tensor(_AXES[kind], dtype=torch.bool))
        self.register_buffer("guesses", torch.linspace(-400, 400, _GUESSES))
        self.stand_in = nn.Parameter(torch.randn(4) if paper else torch.zeros(4))
        # A stand-in alone could be mistaken for a real coordinate. The paper has no marker.
        self.marker = None if paper else nn.Parameter(torch.randn(width) / 2)
        self.regress = nn.Linear(width, 4)

    @property
    def backbone(self) -> PointTransformer:
        assert isinstance(self.model.backbone, PointTransformer)
        return self.model.backbone

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Mapping[str, np.ndarray]:
        # Which points are lonely depends on the coordinates that will be hidden.
        points = make_points(events, self.backbone.config, self.backbone.medium, keep_all=True)
        offsets = points.pop("offsets")
        # Points come in time order, and sampling starts at the first.
        shuffled = np.argsort(owners(offsets) + random.uniform(offsets))
        batch = {name: values[shuffled] for name, values in points.items()}
        decoys = random.uniform(4 * offsets).astype(np.float32).reshape(-1, 4) * _DECOY_SPREAD_M + _DECOY_M
        return batch | {"offsets": offsets, "masked": random.uniform(offsets) < self.ratio, "decoys": decoys}

    def reconstruct(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Groups, OneEvent]:
        """(M, 4) the regressed coordinates, in `units`."""
        hidden = batch["masked"][:, None] & self.axes
        coordinates = batch["coordinates"]
        if self.backbone.config.reads_geometry:
            # Who is whose neighbour would betray a hidden coordinate, so group by random ones.
            coordinates = torch.where(hidden, batch["decoys"], coordinates)
        groups, segments = self.backbone.group({**batch, "coordinates": coordinates})
        shown = torch.where(hidden[groups.centers], self.stand_in * self.units, coordinates[groups.centers])
        tokens = self.backbone.embed_tokens(groups, shown, visible=(~hidden).float())
        if self.marker is not None:
            tokens = tokens + batch["masked"][groups.centers, None] * self.marker
        tokens = self.backbone.encode(tokens, segments)
        with torch.autocast(tokens.device.type, enabled=False):
            return self.regress(tokens.float()) * (1 if self.marker is None else 4), groups, segments

    def forward(self, batch: Mapping[str, Tensor], stage: Stage) -> Losses:
        estimate, groups, segments = self.reconstruct(batch)
        truth = batch["coordinates"][groups.centers] / self.units
        masked = batch["masked"][groups.centers, None].float()
        axes = self.axes / self.axes.sum()
        loss = functional.smooth_l1_loss(estimate, truth, reduction="none")
        per_event = (segments.mean(loss, masked) * axes).sum(1)
        counted = (segments.sum(masked)[:, 0] > 0).float()
        metrics = {"loss": tally(per_event, counted)}
        if not self.training:
            for axis in self.axes.nonzero()[:, 0].tolist():
                misses = self.guesses / self.units[axis] - truth[:, axis, None]
                losses = segments.mean(functional.smooth_l1_loss(misses, 0 * misses, reduction="none"), masked)
                tallies = torch.stack([losses.sum(0), counted.sum().expand(_GUESSES)], 1)
                metrics |= {f"constant_{axis}_{guess}": sums for guess, sums in enumerate(tallies)}
        return Losses(per_event, metrics)

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        if "loss" not in metrics:
            return {}
        best = [
            min(metrics[f"constant_{axis}_{guess}"] for guess in range(_GUESSES))
            for axis in self.axes.nonzero()[:, 0].tolist()
        ]
        return {"loss": metrics["loss"], "constant_guess_loss": float(np.mean(best))}
