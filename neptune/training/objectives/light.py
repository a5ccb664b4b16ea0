"""A learned likelihood of a detector's light, given a track or a shower. Axes: B events, R guesses, Q modules.

Its networks know only where a module lies from the guess, and a few numbers about the event as a whole. So they
cannot make up for a guess that points the wrong way.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.models.transformer.tokenizers import signed_log
from neptune.models.transformer.track_geometry import PARTICLE_PATH, HitGeometry, depth_waves

_DELAY_SCALE = 0.04
"""Delays are modelled on a scale that is linear below this, about 15 ns, and logarithmic above."""
_NOISE_SPAN = 10.0
"""Noise falls within some 5 µs of time zero."""
_STARTS = (0.0, -0.7, 1.5, -2.5)
"""The components about a track begin so far apart, or they would learn alike."""
_TRAITS = 8
"""How many numbers say what the event is like: how bright, how long, how noisy."""


def _log_logistic(values: Tensor) -> Tensor:
    return -values - 2 * functional.softplus(-values)


def log_spread(times: Tensor, middle: Tensor, log_width: Tensor, scale: float) -> Tensor:
    """The log density of times whose asinh(time / scale) is logistic: a sharp rise, and a long tail."""
    scaled = times / scale
    misses = (scaled.asinh() - middle) * torch.exp(-log_width)
    return _log_logistic(misses) - log_width - scaled.square().log1p() / 2 - math.log(scale)


def _network(inputs: int, outputs: int) -> nn.Sequential:
    first, last = nn.Linear(inputs, 32), nn.Linear(32, outputs)
    with torch.no_grad():
        last.weight *= 0.1
    return nn.Sequential(first, nn.GELU(), last)


def _place(hits: HitGeometry, points: Tensor) -> Tensor:
    """(..., 16) the distances from the track and the shower, the angles to them, and the depth."""
    waves = depth_waves(points[..., 2:3]).expand(*hits.radius.shape[:-1], -1)
    return torch.cat([hits.radius.log(), hits.distance.log(), hits.sideways[..., 2:], hits.outward[..., 2:], waves], -1)


class ArrivalTimes(nn.Module):
    """The density of the time at which a module is lit: a mixture of a track's light, a shower's, and background."""

    starts: Tensor

    def __init__(self, summary_width: int, track_parts: int) -> None:
        """With more than one component about the track, it can also describe a faulty detector."""
        super().__init__()
        self.track_parts = track_parts
        self.shape = _network(17, 3 * (track_parts + 1) + 1)
        self.kind = nn.Linear(summary_width, track_parts + 2)
        nn.init.zeros_(self.kind.weight)
        self.register_buffer("starts", torch.tensor([*_STARTS[:track_parts], 0.0]))

    def forward(self, hits: HitGeometry, points: Tensor, log_charge: Tensor, kind: Tensor) -> Tensor:
        """(...) negative log densities. The other arguments broadcast against `hits`; `kind` is from `self.kind`."""
        known = torch.cat([_place(hits, points), (log_charge - 1).expand_as(hits.radius)], -1)
        parts = self.track_parts + 1
        middle, log_width, shares = self.shape(known).to(points.dtype).split([parts, parts, parts + 1], -1)
        ranges = torch.cat([*[hits.radius] * self.track_parts, hits.distance], -1)
        delays = torch.cat([*[hits.track_delay / PARTICLE_PATH] * self.track_parts, hits.shower_delay], -1)
        usual = (0.4 * ranges.square() / _DELAY_SCALE).asinh() + self.starts
        light = log_spread(delays, usual + 2 * middle, log_width - 0.3, _DELAY_SCALE)
        noise = _log_logistic(points[..., 3:] / _NOISE_SPAN) - math.log(_NOISE_SPAN)
        shares = (2 * shares + kind + functional.pad(1.5 - ranges - self.starts.abs(), (0, 1))).log_softmax(-1)
        return -(shares + torch.cat([light, noise.expand_as(hits.radius)], -1)).logsumexp(-1)


class Brightness(nn.Module):
    """Whether a module is lit, and how much."""

    def __init__(self, summary_width: int) -> None:
        super().__init__()
        self.traits = nn.Linear(summary_width, _TRAITS)
        self.shape = _network(18 + _TRAITS, 3)

    def forward(self, hits: HitGeometry, points: Tensor, log_charge: Tensor, traits: Tensor) -> tuple[Tensor, Tensor]:
        """(...) the log odds of being lit, and the negative log density of log(1 + charge) if it is."""
        lengthwise = [signed_log(hits.along), 2 * hits.along / hits.distance]
        known = torch.cat([_place(hits, points), *lengthwise, traits.expand(*hits.along.shape[:-1], -1)], -1)
        odds, middle, log_width = (3 * self.shape(known).to(points.dtype)).unbind(-1)
        nearness = -hits.radius[..., 0].log()
        # Widths have a floor, since charges may be whole numbers.
        width = 0.15 + (log_width - 1.5).exp()
        miss = (log_charge[..., 0] - middle - 0.8 - 0.5 * nearness.clamp_min(0)) / width
        return odds + nearness - 3, width.log() - _log_logistic(miss)
