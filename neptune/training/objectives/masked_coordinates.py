"""The paper's pretraining: hide some coordinates, and regress them from the rest. Axes: P points, M tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.ragged import owners
from neptune.events.random import EventRandom
from neptune.models.batch import Batch
from neptune.models.devices import in_float32
from neptune.models.model import Model
from neptune.models.transformer import PointTransformer
from neptune.models.transformer.track_geometry import PARTICLE_PATH, UNIT_M, HitGeometry
from neptune.ops.segments import Segments
from neptune.training.objectives.base import Losses, Objective, tally

_AXES = {"spatial": (1, 1, 1, 0), "temporal": (0, 0, 0, 1), "spatio-temporal": (1, 1, 1, 1)}
_DECOY_M = 1e5
"""Hidden coordinates are grouped as if they lay this far away."""
_DECOY_SPREAD_M = 300.0
_GUESSES = 81
"""The best constant is sought among this many values on each axis."""


class MaskedCoordinates(Objective):
    """Learned values replace the hidden coordinates, and a linear layer regresses them with a smooth L1 loss.

    Fit layers find a track among the other tokens, and the linear layer corrects what that track expects.
    """

    replayable = True
    axes: Tensor
    units: Tensor
    guesses: Tensor

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__(model, options)
        self.kind, self.ratio = options.mask.kind or "temporal", options.mask.ratio or 0.75
        width, positions = self.backbone.config.width, self.backbone.positions
        self.register_buffer("units", torch.tensor(positions.loss_units_m))
        self.register_buffer("axes", torch.tensor(_AXES[self.kind], dtype=torch.bool))
        self.register_buffer("guesses", torch.linspace(-400, 400, _GUESSES))
        self.stand_in = nn.Parameter(torch.zeros(4) if positions.needs_marker else torch.randn(4))
        self.marker = nn.Parameter(torch.randn(width) / 2) if positions.needs_marker else None
        self.regress = nn.Linear(width, 4)

    @property
    def backbone(self) -> PointTransformer:
        if not isinstance(self.model.backbone, PointTransformer):
            raise NeptuneError("This preset has no tokens to mask. Pretrain tiny, small, medium or paper.")
        return self.model.backbone

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        # Which points are isolated depends on the coordinates that will be hidden.
        points = dict(self.backbone.all_points(events))
        offsets = points.pop("offsets")
        # Points come in time order, and sampling starts at the first.
        shuffled = np.argsort(owners(offsets) + random.uniform(offsets))
        points = {name: values[shuffled] for name, values in points.items()}
        decoys = random.uniform(4 * offsets).astype(np.float32).reshape(-1, 4) * _DECOY_SPREAD_M + _DECOY_M
        return Batch.of(points | {"offsets": offsets, "masked": random.uniform(offsets) < self.ratio, "decoys": decoys})

    def arrange(self, batch: Batch) -> Batch:
        points = batch.inputs | {"truth": batch["coordinates"]}
        if self.backbone.points.reads_geometry:
            # Who is whose neighbour would betray a hidden coordinate, so group by random ones.
            hidden = batch["masked"][:, None] & self.axes
            points |= {
                "coordinates": torch.where(hidden, batch["decoys"], points["truth"]),
                "visible": (~hidden).float(),
            }
        return self.backbone.arrange(replace(batch, inputs=points), carried=("truth", "masked"))

    def reconstruct(self, tokens: Mapping[str, Tensor], segments: Segments) -> Tensor:
        """(M, R, 4) the regressed coordinates in `units`, for each guess of the fit layers if there are any."""
        masked = tokens["masked"][:, None]
        shown = torch.where(masked & self.axes, self.stand_in * self.units, tokens["coordinates"])
        embedded = self.backbone.embed_tokens({**tokens, "coordinates": shown}, segments)
        encoded = self.backbone.encode(embedded if self.marker is None else embedded + masked * self.marker, segments)
        with in_float32(encoded):
            regressed = self.regress(encoded.float())[:, None] * (1 if self.marker is None else 4)
        if self.backbone.cherenkov_delay is None:
            return regressed
        rounds = self.backbone.readout(encoded, shown, tokens["cells"] * ~masked, segments).rounds
        guesses = segments.spread(rounds.flatten(1)).unflatten(1, (-1, 7))
        return regressed + self._expected(shown[:, None] / UNIT_M, *guesses.split([4, 3], -1)) * UNIT_M / self.units

    def _expected(self, shown: Tensor, center: Tensor, heading: Tensor) -> Tensor:
        """When a track's direct light reaches a known place, or where the track is at a known time."""
        if self.kind == "spatial":
            return center + functional.pad(heading * PARTICLE_PATH, (0, 1)) * (shown - center)[..., 3:]
        if self.kind == "spatio-temporal":
            return center
        assert self.backbone.cherenkov_delay is not None
        late = HitGeometry.of(shown, center, heading, self.backbone.cherenkov_delay).track_delay
        return (shown[..., 3:] - late / PARTICLE_PATH).expand_as(center)

    def forward(self, batch: Batch) -> Losses:
        segments = self.backbone.segments(batch.arrays())
        truth, masked = batch["truth"] / self.units, batch["masked"][:, None].float()
        misses = self.reconstruct(batch.inputs, segments) - truth[:, None]
        losses = (functional.smooth_l1_loss(misses, 0 * misses.detach(), reduction="none") * self.axes).sum(2)
        means = segments.mean(losses, masked) / self.axes.sum()
        counted = (segments.sum(masked)[:, 0] > 0).float()
        metrics = {"loss": tally(means[:, -1], counted)}
        if not self.training:
            for axis in self.axes.nonzero()[:, 0].tolist():
                misses = self.guesses / self.units[axis] - truth[:, axis, None]
                losses = segments.mean(functional.smooth_l1_loss(misses, 0 * misses, reduction="none"), masked)
                tallies = torch.stack([losses.sum(0), counted.sum().expand(_GUESSES)], 1)
                metrics |= {f"constant_{axis}_{guess}": sums for guess, sums in enumerate(tallies)}
        return Losses((means.mean(1) + means[:, -1]) / 2, metrics)

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        if "loss" not in metrics:
            return {}
        best = [
            min(metrics[f"constant_{axis}_{guess}"] for guess in range(_GUESSES))
            for axis in self.axes.nonzero()[:, 0].tolist()
        ]
        return {"loss": metrics["loss"], "constant_guess_loss": float(np.mean(best))}
