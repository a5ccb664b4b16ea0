"""Self-supervision of the fit layers: leave some points out, fit the rest, and predict the light that is missing.

Axes: B events, Q slots for the points that the network does not see, R guesses of the fit layers.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.ragged import owners
from neptune.events.random import EventRandom
from neptune.models.backbone import Encoding
from neptune.models.batch import Batch
from neptune.models.model import Model
from neptune.models.transformer.track_geometry import UNIT_M, HitGeometry
from neptune.training.config import MaskConfig
from neptune.training.objectives.base import Losses, Objective, tally
from neptune.training.objectives.light import ArrivalTimes, Brightness, log_spread

_SLOTS = 32
"""At most so many points of an event are left out."""
_NEARBY = 128
"""Whether a module is lit is asked among so many of the modules nearest to each point that is shown."""
_LIGHT_WEIGHT = 0.3
"""Of which modules are lit and how much, beside when. Much more makes the directions worse."""
_CONSTANT_SPANS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The best guess that ignores the other points is sought among densities of these widths."""
_WEIGHT = 4.0
"""Makes the gradient about as large as that of a direction's label."""


@lru_cache(maxsize=256)
def _nearby_modules(detector: Detector) -> np.ndarray:
    """(modules, up to `_NEARBY`)."""
    from scipy.spatial import KDTree

    positions = detector.module_positions
    return KDTree(positions).query(positions, range(1, min(_NEARBY, len(positions)) + 1))[1].astype(np.int32)


@numba.njit(cache=True, nogil=True)
def _draw_dark(
    offsets: np.ndarray, module: np.ndarray, is_shown: np.ndarray, nearby: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample the dark modules near the shown points. Which modules are asked about depends on those points alone.

    Returns:
        (B, Q) modules, how many dark modules each stands for, and (P,) whether each point's module is asked about.
    """
    chosen, weights = np.zeros(draws.shape, np.int64), np.zeros(draws.shape, np.float32)
    asked, mentions = np.zeros(len(module), np.bool_), np.zeros(len(nearby), np.int32)
    for event in range(len(draws)):
        rows = np.arange(offsets[event], offsets[event + 1])
        shown = module[rows[is_shown[rows]]]
        mentions[:] = 0
        for source in shown:
            for other in nearby[source]:
                mentions[other] += 1
        mentions[shown] = 0
        for row in rows:  # A module with several hidden points counts once.
            asked[row], mentions[module[row]] = mentions[module[row]] > 0, 0
        total = len(shown) * nearby.shape[1]
        for slot in range(draws.shape[1]):
            source, place = divmod(int(draws[event, slot] * total), nearby.shape[1])
            chosen[event, slot] = other = nearby[shown[source], place]
            if mentions[other]:
                weights[event, slot] = total / (mentions[other] * draws.shape[1])
    return chosen, weights, asked


class HeldOutHits(Objective):
    """Only the right track explains the light, so this teaches the fit layers a direction without any label."""

    replayable, compiled_on_gpu = True, ("losses",)
    track_parts = 1
    """A freer density would excuse the wrong tracks of an untrained network."""

    def __init__(self, model: Model, options: Any) -> None:
        super().__init__(model, options)
        if model.backbone.cherenkov_delay is None:
            raise NeptuneError("mask.kind points trains fit layers, and this network has none. Choose another kind.")
        self.ratio = getattr(options, "mask", MaskConfig()).ratio or 0.25
        self.delay = model.backbone.cherenkov_delay
        self.times, self.brightness = (
            ArrivalTimes(model.backbone.width, self.track_parts),
            Brightness(model.backbone.width),
        )

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Batch:
        """The labels `hidden` and `dark` are (B, Q, 7), and zero in slots that hold nothing.

        Their columns are the coordinates, the charge, 1 for a hidden point, and the weight in the question of whether
        the module is lit.
        """
        points = dict(self.model.backbone.inputs(events))
        offsets = points.pop("offsets")
        event, draws = owners(offsets), random.uniform(offsets)
        by_draw = np.argsort(event + draws)
        slot = np.arange(len(event)) - offsets[event]
        chosen = (draws[by_draw] < self.ratio) & (slot < np.minimum(_SLOTS, np.diff(offsets) - 1)[event])
        rows, is_shown = by_draw[chosen], np.ones(len(event), dtype=bool)
        is_shown[rows] = False
        draws = random.uniform(_SLOTS * np.arange(len(events) + 1)).reshape(-1, _SLOTS)
        modules, weights, asked = _draw_dark(
            offsets, points["module"], is_shown, _nearby_modules(events.detector), draws
        )
        hidden, dark = np.zeros((2, len(events), _SLOTS, 7), np.float32)
        filling = [points["coordinates"][rows], points["charge"][rows], np.ones(len(rows)), asked[rows]]
        hidden[event[chosen], slot[chosen]] = np.column_stack(filling)
        dark[..., :3], dark[..., 6] = events.detector.module_positions[modules], weights
        shown = np.flatnonzero(is_shown)
        inputs = {name: values[shown] for name, values in points.items()}
        return Batch.of(inputs | {"offsets": np.searchsorted(shown, offsets)}, hidden=hidden, dark=dark)

    def forward(self, batch: Batch) -> Losses:
        return self.losses(self.model.backbone(batch.arrays()), batch.labels)

    def losses(self, encoding: Encoding, labels: Mapping[str, Tensor]) -> Losses:
        """Each event counts alike. The time is asked of every guess, and the light of the last alone."""
        assert encoding.rounds is not None
        coordinates, charge, filled, _ = labels["hidden"][:, None].split([4, 1, 1, 1], -1)
        points, (centers, headings) = coordinates / UNIT_M, encoding.rounds[:, :, None].split([4, 3], -1)
        kind = self.times.kind(encoding.features).float()[:, None, None]
        losses = self.times(HitGeometry.of(points, centers, headings, self.delay), points, charge.log1p(), kind)
        counts = filled[..., 0].sum(2, keepdim=True)
        shares = filled[..., 0] / counts.clamp_min(1)
        means, counted = (losses * shares).sum(2), (counts[:, 0, 0] > 0).float()
        light = self._light(encoding, torch.cat([labels["hidden"], labels["dark"]], 1)) / counts[:, 0, 0].clamp_min(4)
        metrics = {"loss": tally(means[:, -1], counted), "light_loss": tally(light, counted)}
        zero = points.new_zeros(())
        for span in () if self.training else _CONSTANT_SPANS:
            constant = (-log_spread(points[..., 3], zero, zero, span) * shares).sum((1, 2))
            metrics[f"constant_{span}"] = tally(constant, counted)
        return Losses(_WEIGHT * (means.mean(1) + means[:, -1] + _LIGHT_WEIGHT * light), metrics)

    def _light(self, encoding: Encoding, modules: Tensor) -> Tensor:
        """(B,) the negative log likelihood of which modules are lit, and of their charges."""
        assert encoding.rounds is not None
        coordinates, charge, lit, weight = modules.split([4, 1, 1, 1], -1)
        points, (center, heading) = coordinates / UNIT_M, encoding.rounds[:, -1:].split([4, 3], -1)
        traits = self.brightness.traits(encoding.features).float()[:, None]
        odds, charge_loss = self.brightness(
            HitGeometry.of(points, center, heading, self.delay), points, charge.log1p(), traits
        )
        lit = lit[..., 0]
        return (weight[..., 0] * functional.softplus(odds * (1 - 2 * lit)) + lit * charge_loss).sum(1)

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        if "loss" not in metrics:
            return {}
        constant = min(metrics[f"constant_{span}"] for span in _CONSTANT_SPANS)
        return {"loss": metrics["loss"], "constant_guess_loss": constant, "light_loss": metrics["light_loss"]}
