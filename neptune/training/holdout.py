"""Self-supervision of the learned fit: leave some points out, fit the rest, and predict when the others came.

Axes: P points that the network sees, Q that it does not, B events, R rounds of the fit.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events import Events
from neptune.events.ragged import offsets_from_counts, owners
from neptune.events.random import EventRandom
from neptune.models.model import Model
from neptune.models.track_geometry import PARTICLE_PATH, UNIT_M, Offsets, depth_waves
from neptune.training.config import Stage
from neptune.training.objectives import Losses, Objective, tally

_MAX_HIDDEN = 32
"""About so many points of a bright event are left out."""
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


def _log_spread(times: Tensor, middle: Tensor | float, log_width: Tensor | float, scale: float) -> Tensor:
    """The log density of times whose asinh(time / scale) is logistic: a sharp rise, and a long tail."""
    scaled = times / scale
    misses = (scaled.asinh() - middle) * math.e**-log_width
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

    def forward(self, hits: Offsets, points: Tensor, log_charge: Tensor, kind: Tensor) -> Tensor:
        """(Q,) negative log densities. `kind` is (Q, 3), from `self.kind`."""
        ranges = torch.cat([hits.radius, hits.distance], 1)
        known = [ranges.log(), hits.sideways[:, 2:], hits.outward[:, 2:], log_charge - 1, depth_waves(points[:, 2:3])]
        middle, log_width, shares = self.shape(torch.cat(known, 1)).split([2, 2, 3], 1)
        delays = torch.cat([hits.track_delay / PARTICLE_PATH, hits.shower_delay], 1)
        usual = (0.4 * ranges.square() / _DELAY_SCALE).asinh()
        light = _log_spread(delays, usual + 2 * middle, log_width - 0.3, _DELAY_SCALE)
        noise = _log_logistic(points[:, 3:] / _NOISE_SPAN) - math.log(_NOISE_SPAN)
        shares = (2 * shares + kind + functional.pad(1.5 - ranges, (0, 1))).log_softmax(1)
        return -(shares + torch.cat([light, noise], 1)).logsumexp(1)


class HeldOutPoints(Objective):
    """Only the right track explains the times, so this teaches the fit its direction without any label."""

    def __init__(self, model: Model, ratio: float = 0.25) -> None:
        super().__init__(model)
        self.ratio = ratio
        self.times = ArrivalTimes(model.backbone.width)

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Mapping[str, np.ndarray]:
        points = dict(self.model.backbone.inputs(events))
        offsets = points.pop("offsets")
        event = owners(offsets)
        hidden = random.uniform(offsets) < np.minimum(self.ratio, _MAX_HIDDEN / np.diff(offsets))[event]
        hidden[offsets[:-1]] &= np.bincount(event, ~hidden, len(events)) > 0
        hidden_offsets = offsets_from_counts(np.bincount(event[hidden], minlength=len(events)))
        return {name: values[~hidden] for name, values in points.items()} | {
            "offsets": offsets - hidden_offsets,
            "hidden_offsets": hidden_offsets,
            "hidden_coordinates": points["coordinates"][hidden],
            "hidden_charge": points["charge"][hidden, None],
        }

    def forward(self, batch: Mapping[str, Tensor], stage: Stage) -> Losses:
        encoding = self.model.backbone(batch)
        assert encoding.rounds is not None
        event = torch.from_numpy(owners(batch["hidden_offsets"].numpy())).to(encoding.rounds.device, non_blocking=True)
        rounds = encoding.rounds.shape[1]
        with torch.autocast(event.device.type, enabled=False):
            fits = encoding.rounds.index_select(0, event).flatten(0, 1)
            known = [batch["hidden_coordinates"] / UNIT_M, batch["hidden_charge"].log1p()]
            known.append(self.times.kind(encoding.features).index_select(0, event))
            points, log_charge, kind = (values.repeat_interleave(rounds, 0) for values in known)
            losses = self.times(Offsets.of(points, fits[:, :4], fits[:, 4:]), points, log_charge, kind)
        terms = functional.pad(losses.view(-1, rounds), (0, 1), value=1)
        sums, counts = terms.new_zeros(len(encoding.features), rounds + 1).index_add(0, event, terms).split(rounds, 1)
        means = sums / counts.clamp_min(1)
        counted = (counts[:, 0] > 0).float()
        metrics = {"loss": tally(means[:, -1], counted)}
        if not self.training:
            times, shares = batch["hidden_coordinates"][:, 3] / UNIT_M, 1 / counts[event, 0]
            metrics |= {f"constant_{span}": tally(-_log_spread(times, 0, 0, span), shares) for span in _CONSTANT_SPANS}
        return Losses(_WEIGHT * (means.mean(1) + means[:, -1]), metrics)

    def summarize(self, metrics: dict[str, float]) -> dict[str, float]:
        if "loss" not in metrics:
            return {}
        return {"loss": metrics["loss"], "constant_guess_loss": min(metrics[f"constant_{s}"] for s in _CONSTANT_SPANS)}
