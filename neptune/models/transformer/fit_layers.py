"""Tokens to one summary per event. Axes: M tokens, B events, W the width of a token, H hidden channels.

A transformer needs very many steps to discover a least-squares fit, so the fit layers have one built in and learn
only what a formula cannot know: which tokens to trust, and how each should pull.

Hits on one or two strings are symmetric about a plane, and a track in that plane is balanced on a ridge. Each layer
magnifies the slightest lean off it, so positions and directions are float64 wherever an answer is given.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.models.backbone import Encoding
from neptune.models.transformer.tokenizers import signed_log
from neptune.models.transformer.track_geometry import UNIT_M, HitGeometry, depth_waves, length, track_step
from neptune.ops.compiling import compile_for_training
from neptune.ops.dense import dense
from neptune.ops.segments import Segments


class MeanReadout(nn.Module):
    """The average token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def compile_layers(self) -> None:
        """There is nothing to gain."""

    def forward(self, tokens: Tensor, coordinates: Tensor, cells: Tensor, segments: Segments) -> Encoding:
        return Encoding(segments.mean(tokens.float()))


class Guess(NamedTuple):
    center: Tensor
    """(B, 4) a place and time on the track, or the vertex of a shower."""
    axis: Tensor
    """(B, 3) the direction. It is short while the evidence is weak, so that a later layer can overrule it."""
    summary: Tensor
    """(B, H) what the layers have learnt about the event."""


def _locate(
    points: Tensor, center: Tensor, axis: Tensor, delay: float, segments: Segments
) -> tuple[Tensor, Tensor, HitGeometry]:
    """(M, 12) features of where each token lies from a guess, the (B, 3) heading, and the geometry itself."""
    heading = axis / length(axis, 1e-3)
    center, toward = segments.spread(torch.cat([center, heading], 1)).split([4, 3], 1)
    hits = HitGeometry.of(points[:, :4], center, toward, delay)
    along, radius, sideways, track_delay, distance, outward, shower_delay = (part.float() for part in hits)
    features = [
        signed_log(torch.cat([along, 5 * track_delay, 5 * shower_delay], 1)),
        torch.cat([radius, distance], 1).log(),
        *(2 * along / distance, sideways[:, 2:], outward[:, 2:], distance.clamp(max=6) / 2 - 1),
        *(points[:, 4:].float() - 1, (8 * track_delay).tanh(), radius.clamp(max=3) - 1),
    ]
    return torch.cat(features, 1), heading, hits


def _pull(
    pulls: Tensor, hidden: Tensor, prior: Tensor, axis: Tensor, hits: HitGeometry, delay: float, segments: Segments
) -> tuple[Tensor, ...]:
    """What the tokens' (M, 9) pulls add up to.

    Returns:
        (B, H + 7) what they report; a track's (B, 4) move and (B, 3) turn; a shower's (B, 4) shift and (B, 3) tilt.
    """
    strength, precise = length(axis, 1e-3), axis.dtype
    trust, timing, firmness, usual, nearer, turn, dipole, push, later = pulls.split(1, dim=1)
    weights, radius = prior * (2 * trust).sigmoid(), hits.radius.float()

    # Untrained, this is a Cauchy fit to delays that grow with the distance from the track.
    late = hits.track_delay.float() - 0.5 * radius * radius.clamp(max=1.5) * (1 + usual)
    misses = torch.cat([late, 0.3 * (radius.clamp(max=2) - 0.5) + nearer], 1)
    timing = (4 * (timing / 2).tanh()).exp() / ((0.15 + radius).square() / 4 + late.square() / 2)
    wishes = weights * torch.cat([timing, 2 * (3 * (firmness / 2).tanh()).exp()], 1)
    track = track_step(hits, axis / strength, misses.to(precise), wishes.to(precise), delay, segments)

    # A shower has no lever arm: its direction lies in which side is bright, and early.
    moves = [turn * hits.sideways + dipole * hits.outward, push * hits.outward, later, torch.ones_like(later)]
    tilt, shift, total = segments.sum(torch.cat([move.to(precise) for move in moves], 1) * weights).split([3, 4, 1], 1)
    share = 1 / total.clamp_min(1e-12)
    tilt, shift, pooled = tilt * share, shift * share, segments.sum(hidden * weights) * share.float()
    sizes = [
        *(strength, length(tilt, 0.01), axis[:, 2:] / strength, total.float().log1p() - 3),
        *(track.variance.log() / 2 + 2.5, length(track.turn, 0.002).log() + 3, length(track.move, 0.01).log() + 1),
    ]
    return torch.cat([pooled, *(size.float() for size in sizes)], 1), track.move, strength * track.turn, shift, tilt


class FitLayer(nn.Module):
    """Show each token where it lies from the current track or shower, and let it pull on them."""

    def __init__(self, width: int, hidden: int, cherenkov_delay: float) -> None:
        super().__init__()
        self.delay = cherenkov_delay
        self.token = nn.Linear(width + 12, 2 * hidden)
        self.context = nn.Linear(hidden + 1, hidden, bias=False)
        self.pulls = nn.Linear(hidden, 9)
        self.digest = nn.Sequential(nn.Linear(2 * hidden + 7, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden + 4))
        with torch.no_grad():
            self.token.weight[:, width:] *= 3
            self.pulls.weight *= 0.3
            self.pulls.bias.zero_()

    def forward(
        self, tokens: Tensor, points: Tensor, prior: Tensor, guess: Guess, segments: Segments
    ) -> tuple[Guess, Tensor]:
        """`points` are (M, 5): the coordinates, and the logarithm of the charge. `prior` (M, 1) weights them.

        Returns:
            The next guess, and the tokens' (M, 9) pulls, of which the first is their trust.
        """
        center, axis, summary = guess
        if torch.is_grad_enabled():
            # A layer can magnify an event's gradient. Halved between layers, no single event takes over a step.
            center, axis = center.lerp(center.detach(), 0.5), axis.lerp(axis.detach(), 0.5)
        known = functional.layer_norm(summary, summary.shape[1:])
        if (offsets := segments.kernel_offsets) is None:
            features, heading, hits = _locate(points, center, axis, self.delay, segments)
            value, gate = dense(self.token, tokens, segments, beside=features).chunk(2, dim=1)
            hidden = value * functional.silu(gate + segments.spread(self._context(known, heading[:, 2:].float())))
            pulls = self.pulls(hidden).float()
            report, *steps = _pull(pulls, hidden, prior, axis, hits, self.delay, segments)
        else:
            from neptune.models.transformer import fit_layers_numba as kernels

            features, upward = kernels.locate(offsets, center, axis, points, self.delay)
            gates = dense(self.token, tokens, segments, beside=features)
            (hidden,) = kernels.gate(offsets, gates.float(), self._context(known, upward).float())
            pulls = dense(self.pulls, hidden, segments).float()
            report, *steps = kernels.pull(offsets, center, axis, pulls, hidden, prior, points, self.delay)
        move, turn, shift, tilt = steps
        gains, news = self.digest(torch.cat([known, report], 1)).tensor_split([4], 1)
        keep, as_track, tilt_step, shift_step = (2 * gains.float().sigmoid()).to(axis.dtype).split(1, dim=1)
        axis = (keep * axis.addcmul(as_track, turn)).addcmul(tilt_step, tilt, value=0.3)
        center = center.addcmul(as_track, move).addcmul(shift_step, shift, value=0.2)
        return Guess(center, axis, summary + news), pulls

    def _context(self, known: Tensor, upward: Tensor) -> Tensor:
        """(B, H) what each event adds to its tokens' gates."""
        return self.context(torch.cat([known, upward], 1))


class FitReadout(nn.Module):
    """A weighted line fit through the tokens, refined by a few fit layers."""

    def __init__(self, width: int, layers: int, cherenkov_delay: float) -> None:
        super().__init__()
        hidden = max(48, min(width // 2, 96))
        self.trust = nn.Linear(width, 1)
        self.summary = nn.Linear(width + 20, hidden)
        self.steps = nn.ModuleList(FitLayer(width, hidden, cherenkov_delay) for _ in range(layers))
        self.added = nn.ModuleList()
        self.width = width + hidden + 13
        nn.init.zeros_(self.trust.weight)

    def add_layers(self, count: int) -> None:
        """They start as copies of the last layer, which change a settled guess little."""
        self.added.extend(copy.deepcopy(self.steps[-1]).requires_grad_() for _ in range(count))

    def compile_layers(self) -> None:
        compile_for_training(self, "line_fit", "summarize")
        for layer in (*self.steps, *self.added):
            compile_for_training(layer, "forward")

    def line_fit(self, tokens: Tensor, coordinates: Tensor, cells: Tensor, segments: Segments) -> tuple[Tensor, ...]:
        """The points and the prior of `FitLayer`, the (B, W) average token, (B, 5) sizes, and the first `Guess`."""
        # A lean that rounding causes does not matter to a gradient, and most GPUs are slow in float64.
        precise = torch.float32 if self.training and not tokens.is_cpu else torch.float64
        points, charge = coordinates.to(precise) / UNIT_M, cells[:, :1]
        time, log_charge = points[:, 3:], charge.log1p()
        # Until it has learnt better, the fit prefers bright tokens near time zero.
        timely = 16 / (16 + time * time).float() * (cells[:, 2:] > 0)
        prior = timely * (log_charge + 0.1) * 2 * (2 * self.trust(tokens).float()).sigmoid()
        average = segments.mean(tokens.float(), prior)
        middle, product = segments.mean(torch.cat([points, points * time], 1), prior.to(precise)).split(4, dim=1)
        drift, duration = (product - middle * middle[:, 3:]).split([3, 1], 1)
        velocity = drift / (duration + 0.05)
        speed, light = length(velocity, 0.01), (charge * timely).to(precise)

        # The light began where the charge is, and as long before as it took to spread.
        place, moment = segments.mean(points, light).split([3, 1], 1)
        spread = segments.mean(length(points[:, :3] - segments.spread(place), 0.01), light)
        center = torch.cat([place, moment - spread * (1 - speed.clamp(max=1))], 1)
        sizes = torch.cat([segments.sum(cells).log1p() - 5, spread.float().log1p(), speed.float()], 1)
        place = place.float()
        summary = self.summary(torch.cat([average, 2 * sizes, depth_waves(place[:, 2:]), place / 3], 1)).float()
        return torch.cat([points, (log_charge / 1.5).to(precise)], 1), prior, average, sizes, center, velocity, summary

    def forward(self, tokens: Tensor, coordinates: Tensor, cells: Tensor, segments: Segments) -> Encoding:
        """`coordinates` are (M, 4) metres, and `cells` are those of `PointTransformer.arrange`.

        A token whose cell is empty counts for nothing.
        """
        points, prior, average, sizes, *start = self.line_fit(tokens, coordinates, cells, segments)
        guesses = [Guess(*start)]
        for layer in self.steps:
            guess, pulls = layer(tokens, points, prior, guesses[-1], segments)
            guesses.append(guess)
        if self.added:
            # All that the added layers and the heads get of the hits is weighted by this, and they can only lower it.
            prior = 2 * prior * (2 * pulls[:, :1]).sigmoid()
            average = segments.mean(tokens.float(), prior)
            sizes = torch.cat([segments.sum(cells * prior).log1p() - 5, segments.mean(cells.log1p()[:, :2], prior)], 1)
        for layer in self.added:
            guesses.append(layer(tokens, points, prior, guesses[-1], segments)[0])
        return self.summarize(guesses, average, sizes)

    def summarize(self, guesses: list[Guess], average: Tensor, sizes: Tensor) -> Encoding:
        centers, axes = (torch.stack([guess[part] for guess in guesses], 1).float() for part in (0, 1))
        headings = axes / length(axes, 1e-3)
        center, heading, strength = centers[:, -1], headings[:, -1], length(axes[:, -1], 0.01).log()
        features = torch.cat([average, guesses[-1].summary, signed_log(center / 2), heading, strength, sizes], 1)
        center = torch.cat([center[:, :3], center[:, 3:] / GROUP_SPEED_M_PER_NS], 1) * UNIT_M
        return Encoding(features, heading, center, torch.cat([centers, headings], 2))
