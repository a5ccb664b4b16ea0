"""Tokens to one summary per event. Axes: M tokens, B events, W the width of a token.

A transformer needs very many steps to discover a least-squares fit, so `FitReadout` has one built in and learns
only what a formula cannot know: which tokens to trust, and how each should pull.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.models.backbone import Encoding
from neptune.models.tokenizer import signed_log
from neptune.models.track_geometry import UNIT_M, Offsets, depth_waves, length, track_step
from neptune.ops.segments import OneEvent


class MeanReadout(nn.Module):
    """The average token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, tokens: Tensor, coordinates: Tensor, cells: Tensor, segments: OneEvent) -> Encoding:
        return Encoding(segments.mean(tokens))


class _Fit(NamedTuple):
    center: Tensor
    """(B, 4) a place and time on the track, or the vertex of a shower."""
    axis: Tensor
    """(B, 3) the direction. It is short while the evidence is weak, so that a later step can overrule it."""
    summary: Tensor
    """(B, hidden) what the steps have learnt about the event."""


class _FitStep(nn.Module):
    """Show each token where it lies from the current track or shower, and let it pull on them."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.token = nn.Linear(width + 12, 2 * hidden)
        self.context = nn.Linear(hidden + 1, hidden, bias=False)
        self.pulls = nn.Linear(hidden, 9)
        self.digest = nn.Sequential(nn.Linear(2 * hidden + 7, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden + 4))
        with torch.no_grad():
            self.token.weight[:, width:] *= 3
            self.pulls.weight *= 0.3
            self.pulls.bias.zero_()

    def forward(self, tokens: Tensor, points: Tensor, prior: Tensor, fit: _Fit, segments: OneEvent) -> _Fit:
        """`points` are (M, 5): the coordinates, and the logarithm of the charge. `prior` (M, 1) weights them."""
        strength = length(fit.axis, 1e-3)
        heading = fit.axis / strength
        known = functional.layer_norm(fit.summary, fit.summary.shape[1:])
        hits = Offsets.of(points[:, :4], segments.spread(fit.center), segments.spread(heading))
        radius, distance = hits.radius, hits.distance
        geometry = [
            signed_log(torch.cat([hits.along, 5 * hits.track_delay, 5 * hits.shower_delay], 1)),
            torch.cat([radius, distance], 1).log(),
            *(2 * hits.along / distance, hits.sideways[:, 2:], hits.outward[:, 2:], distance.clamp(max=6) / 2 - 1),
            *(points[:, 4:] - 1, (8 * hits.track_delay).tanh(), radius.clamp(max=3) - 1),
        ]
        value, gate = self.token(torch.cat([tokens, *geometry], 1)).chunk(2, dim=1)
        context = self.context(torch.cat([known, heading[:, 2:]], 1))
        hidden = value * functional.silu(gate + segments.spread(context))
        trust, timing, firmness, usual, nearer, turn, dipole, push, later = self.pulls(hidden).split(1, dim=1)
        weights = prior * (2 * trust).sigmoid()

        # Untrained, this is a Cauchy fit to delays that grow with the distance from the track.
        late = hits.track_delay - 0.5 * radius * radius.clamp(max=1.5) * (1 + usual)
        misses = torch.cat([late, 0.3 * (radius.clamp(max=2) - 0.5) + nearer], 1)
        timing = (4 * (timing / 2).tanh()).exp() / ((0.15 + radius).square() / 4 + late.square() / 2)
        firmness = 2 * (3 * (firmness / 2).tanh()).exp()
        track = track_step(hits, heading, misses, weights * torch.cat([timing, firmness], 1), segments)

        # A shower has no lever arm: its direction lies in which side is bright, and early.
        pulls = torch.cat([turn * hits.sideways + dipole * hits.outward, push * hits.outward, later, hidden], 1)
        tilt, shift, pooled = segments.mean(pulls, weights).split([3, 4, hidden.shape[1]], dim=1)
        sizes = [
            *(strength, length(tilt, 0.01), heading[:, 2:], segments.sum(weights).log1p() - 3),
            *(track.variance.log() / 2 + 2.5, length(track.turn, 0.002).log() + 3, length(track.move, 0.01).log() + 1),
        ]
        news = self.digest(torch.cat([known, pooled, *sizes], 1))
        keep, as_track, tilt_step, shift_step = (2 * news[:, :4].sigmoid()).split(1, dim=1)
        axis = keep * (fit.axis + as_track * strength * track.turn) + 0.3 * tilt_step * tilt
        return _Fit(fit.center + as_track * track.move + 0.2 * shift_step * shift, axis, fit.summary + news[:, 4:])


class FitReadout(nn.Module):
    """A weighted line fit through the tokens, refined in a few learned steps."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        hidden = max(48, min(width // 2, 96))
        self.trust = nn.Linear(width, 1)
        self.summary = nn.Linear(width + 20, hidden)
        self.steps = nn.ModuleList(_FitStep(width, hidden) for _ in range(steps))
        self.width = width + hidden + 13
        nn.init.zeros_(self.trust.weight)

    def forward(self, tokens: Tensor, coordinates: Tensor, cells: Tensor, segments: OneEvent) -> Encoding:
        """`coordinates` are (M, 4) metres, and `cells` are those of `Groups`."""
        charge = cells[:, :1]
        with torch.autocast(tokens.device.type, enabled=False):
            tokens, points, log_charge = tokens.float(), coordinates / UNIT_M, charge.log1p()
            # Until it has learnt better, the fit prefers bright tokens near time zero.
            timely = 1 / (1 + (points[:, 3:] / 4).square())
            prior = timely * (log_charge + 0.1) * 2 * (2 * self.trust(tokens)).sigmoid()
            moments = torch.cat([points, points * points[:, 3:], tokens], 1)
            middle, product, average = segments.mean(moments, prior).split([4, 4, tokens.shape[1]], dim=1)
            covariance = product - middle * middle[:, 3:]
            velocity = covariance[:, :3] / (covariance[:, 3:] + 0.05)

            # The light began where the charge is, and as long before as it took to spread.
            center = segments.mean(points, charge * timely)
            spread = segments.mean(length(points[:, :3] - segments.spread(center)[:, :3], 0.01), charge * timely)
            center = torch.cat([center[:, :3], center[:, 3:] - spread * (1 - length(velocity, 0.01).clamp(max=1))], 1)
            totals = segments.sum(cells).log1p()
            sizes = torch.cat([totals - 5, spread.log1p(), length(velocity, 0.01)], 1)

            place = [depth_waves(center[:, 2:3]), center[:, :3] / 3]
            fit = _Fit(center, velocity, self.summary(torch.cat([average, 2 * sizes, *place], 1)))
            points, rounds = torch.cat([points, log_charge / 1.5], 1), []
            for step in self.steps:
                rounds.append(torch.cat([fit.center, fit.axis / length(fit.axis, 1e-3)], 1))
                # A round can magnify an event's gradient. Halved between rounds, no single event takes over a step.
                center, axis = ((part + part.detach()) / 2 for part in fit[:2])
                fit = step(tokens, points, prior, _Fit(center, axis, fit.summary), segments)
            axis = fit.axis / length(fit.axis, 1e-3)
            strength = length(fit.axis, 0.01).log()
            features = torch.cat([average, fit.summary, signed_log(fit.center / 2), axis, strength, sizes], 1)
            center = torch.cat([fit.center[:, :3], fit.center[:, 3:] / GROUP_SPEED_M_PER_NS], 1) * UNIT_M
            return Encoding(features, axis, center, torch.stack([*rounds, torch.cat([fit.center, axis], 1)], 1))
