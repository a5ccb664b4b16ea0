"""Self-supervision of the fit layers: leave some points out, fit the rest, and predict when the others came.

Axes: B events, Q slots for the points that the network does not see, R guesses of the fit layers.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.ragged import owners
from neptune.events.random import EventRandom
from neptune.models.backbone import Encoding
from neptune.models.batch import Batch
from neptune.models.model import Model
from neptune.models.transformer.track_geometry import PARTICLE_PATH, UNIT_M, HitGeometry, depth_waves
from neptune.training.config import MaskConfig
from neptune.training.objectives.base import Losses, Objective, tally

_SLOTS = 32
"""At most so many points of an event are left out."""
_DELAY_SCALE = 0.04
"""Delays are modelled on a scale that is linear below this, about 15 ns, and logarithmic above."""
_NOISE_SPAN = 10.0
"""Noise falls within some 5 µs of time zero."""
_CONSTANT_SPANS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The best guess that ignores the other points is sought among densities of these widths."""
_WEIGHT = 4.0
"""Makes the gradient about as large as that of a direction's label."""


def _log_logistic(values: Tensor) -> Tensor:
    return -values - 2 * functional.softplus(-values)


def _log_spread(times: Tensor, middle: Tensor, log_width: Tensor, scale: float) -> Tensor:
    """The log density of times whose asinh(time / scale) is logistic: a sharp rise, and a long tail."""
    scaled = times / scale
    misses = (scaled.asinh() - middle) * torch.exp(-log_width)
    return _log_logistic(misses) - log_width - scaled.square().log1p() / 2 - math.log(scale)


class ArrivalTimes(nn.Module):
    """The density of a hit's time: a mixture of a track's light, a shower's, and noise.

    It knows only how far the hit lies from each, and so cannot make up for a fit that points the wrong way.
    """

    def __init__(self, summary_width: int) -> None:
        super().__init__()
        first, last = nn.Linear(17, 32), nn.Linear(32, 7)
        self.shape = nn.Sequential(first, nn.GELU(), last)
        self.kind = nn.Linear(summary_width, 3)
        with torch.no_grad():
            last.weight *= 0.1
            self.kind.weight.zero_()

    def forward(self, hits: HitGeometry, points: Tensor, log_charge: Tensor, kind: Tensor) -> Tensor:
        """(...) negative log densities. The other arguments broadcast against `hits`; `kind` is from `self.kind`."""
        ranges = torch.cat([hits.radius, hits.distance], -1)
        own = torch.cat([log_charge - 1, depth_waves(points[..., 2:3])], -1).expand(*ranges.shape[:-1], -1)
        known = torch.cat([ranges.log(), hits.sideways[..., 2:], hits.outward[..., 2:], own], -1)
        middle, log_width, shares = self.shape(known).float().split([2, 2, 3], -1)
        delays = torch.cat([hits.track_delay / PARTICLE_PATH, hits.shower_delay], -1)
        usual = (0.4 * ranges.square() / _DELAY_SCALE).asinh()
        light = _log_spread(delays, usual + 2 * middle, log_width - 0.3, _DELAY_SCALE)
        noise = _log_logistic(points[..., 3:] / _NOISE_SPAN) - math.log(_NOISE_SPAN)
        shares = (2 * shares + kind + functional.pad(1.5 - ranges, (0, 1))).log_softmax(-1)
        return -(shares + torch.cat([light, noise.expand_as(hits.radius)], -1)).logsumexp(-1)


class HeldOutHits(Objective):
    """Only the right track explains the times, so this teaches the fit layers a direction without any label."""

    replayable, compiled_on_gpu = True, ("losses",)

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__(model, options)
        if model.backbone.cherenkov_delay is None:
            raise NeptuneError("mask.kind points trains fit layers, and this network has none. Choose another kind.")
        self.ratio = getattr(options, "mask", MaskConfig()).ratio or 0.25
        self.delay = model.backbone.cherenkov_delay
        self.times = ArrivalTimes(model.backbone.width)

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        """The label `hidden` is (B, Q, 6): coordinates, charge, and 1 in the slots that hold a point."""
        points = dict(self.model.backbone.inputs(events))
        offsets = points.pop("offsets")
        event, draws = owners(offsets), random.uniform(offsets)
        by_draw = np.argsort(event + draws)
        slot = np.arange(len(event)) - offsets[event]
        chosen = (draws[by_draw] < self.ratio) & (slot < np.minimum(_SLOTS, np.diff(offsets) - 1)[event])
        rows, hidden = by_draw[chosen], np.zeros((len(events), _SLOTS, 6), np.float32)
        filling = [points["coordinates"][rows], points["charge"][rows], np.ones(len(rows))]
        hidden[event[chosen], slot[chosen]] = np.column_stack(filling)
        shown = np.delete(np.arange(len(event)), rows)
        inputs = {name: values[shown] for name, values in points.items()}
        return Batch.of(inputs | {"offsets": np.searchsorted(shown, offsets)}, hidden=hidden)

    def forward(self, batch: Batch) -> Losses:
        return self.losses(self.model.backbone(batch.arrays()), batch.labels)

    def losses(self, encoding: Encoding, labels: Mapping[str, Tensor]) -> Losses:
        assert encoding.rounds is not None
        coordinates, charge, filled = labels["hidden"][:, None].split([4, 1, 1], -1)
        points, (centers, headings) = coordinates / UNIT_M, encoding.rounds[:, :, None].split([4, 3], -1)
        kind = self.times.kind(encoding.features).float()[:, None, None]
        losses = self.times(HitGeometry.of(points, centers, headings, self.delay), points, charge.log1p(), kind)
        counts = filled[..., 0].sum(2, keepdim=True)
        shares = filled[..., 0] / counts.clamp_min(1)
        means, counted = (losses * shares).sum(2), (counts[:, 0, 0] > 0).float()
        metrics = {"loss": tally(means[:, -1], counted)}
        zero = points.new_zeros(())
        for span in () if self.training else _CONSTANT_SPANS:
            constant = (-_log_spread(points[..., 3], zero, zero, span) * shares).sum((1, 2))
            metrics[f"constant_{span}"] = tally(constant, counted)
        return Losses(_WEIGHT * (means.mean(1) + means[:, -1]), metrics)

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        if "loss" not in metrics:
            return {}
        return {"loss": metrics["loss"], "constant_guess_loss": min(metrics[f"constant_{s}"] for s in _CONSTANT_SPANS)}
