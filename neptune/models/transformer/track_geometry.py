"""Where hits lie from a track or a shower, and the least-squares step that moves a track towards them.

Lengths are in units of `UNIT_M`, and times are the path of light in the medium. Axes: M hits, B events.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from neptune.events.frames import GROUP_SPEED_M_PER_NS, LIGHT_SPEED_M_PER_NS
from neptune.ops.segments import Segments

UNIT_M = 100.0
PARTICLE_PATH = LIGHT_SPEED_M_PER_NS / GROUP_SPEED_M_PER_NS
"""How far a particle travels while light in the medium travels one unit."""
SOFTENING = 0.05
"""Distances from a track or a shower never fall below this."""
DAMPING = (3.0, 3.0, 8.0, 8.0, 1.0)
"""Keeps the step short in whatever the hits leave open: two shifts, two turns and the time."""


def length(vectors: Tensor, softening: float) -> Tensor:
    return ((vectors * vectors).sum(-1, keepdim=True) + softening**2).sqrt()


def depth_waves(z: Tensor) -> Tensor:
    """(..., 1) to (..., 12), with which a network can tell the layers of the ice apart."""
    phases = z * (0.3 * 1.9 ** torch.arange(6, dtype=z.dtype, device=z.device))
    return torch.cat([phases.sin(), phases.cos()], -1)


class HitGeometry(NamedTuple):
    """Where hits lie from a track through a centre, and from a shower at that centre. Numbers are (..., 1)."""

    along: Tensor
    radius: Tensor
    sideways: Tensor
    """(..., 3) the unit vector away from the track."""
    track_delay: Tensor
    """Behind the track's direct light, as the particle's path."""
    distance: Tensor
    outward: Tensor
    """(..., 3) the unit vector away from the centre."""
    shower_delay: Tensor

    @classmethod
    def of(cls, points: Tensor, center: Tensor, heading: Tensor, cherenkov_delay: float) -> "HitGeometry":
        """From (..., 4) hits, and each one's (..., 4) centre and (..., 3) unit direction."""
        offset, time = (points - center).split([3, 1], -1)
        along = (offset * heading).sum(-1, keepdim=True)
        across = offset - along * heading
        radius, distance = length(across, SOFTENING), length(offset, SOFTENING)
        delay = time * PARTICLE_PATH - along - cherenkov_delay * radius
        return cls(along, radius, across / radius, delay, distance, offset / distance, time - distance)


class TrackStep(NamedTuple):
    move: Tensor
    """(B, 4) of the centre."""
    turn: Tensor
    """(B, 3) of the unit direction."""
    variance: Tensor
    """(B, 1) of the direction, if the weights were inverse variances."""


def _perpendiculars(heading: Tensor) -> Tensor:
    """(B, 6) two unit vectors, with no singular direction (Duff et al. 2017)."""
    x, y, z = heading.split(1, 1)
    sign = 1 - 2 * (z < 0).to(z.dtype)
    scale = -1 / (sign + z)
    mixed = x * y * scale
    return torch.cat([1 + sign * x * x * scale, sign * mixed, -sign * x, mixed, sign + y * y * scale, -y], 1)


def _solve(system: Tensor) -> Tensor:
    """(B, n, n + k) positive definite matrices beside their right-hand sides, to (B, n, k). ONNX has no solver."""
    for _ in range(5):
        pivot = system[:, :1, 1:] / system[:, :1, :1]
        system = torch.cat([system[:, 1:, 1:] - system[:, 1:, :1] * pivot, pivot], 1)
    return system


def track_step(
    hits: HitGeometry, heading: Tensor, misses: Tensor, weights: Tensor, cherenkov_delay: float, segments: Segments
) -> TrackStep:
    """A Gauss-Newton step on the track's five parameters.

    Args:
        heading: (B, 3).
        misses: (M, 2) by how much each hit's `track_delay` and `radius` should shrink.
        weights: (M, 2) of those two wishes.
    """
    # The step does not depend on which perpendiculars are used, so no gradient needs to pass through them.
    plane = _perpendiculars(heading.detach())
    side = (hits.sideways[:, None] * segments.spread(plane).unflatten(1, (2, 3))).sum(2)
    lever, one = hits.radius - cherenkov_delay * hits.along, torch.ones_like(hits.along)
    timing = torch.cat([-cherenkov_delay * side, side * lever, one, misses[:, :1]], 1)
    nearness = torch.cat([side, side * hits.along, 0 * one, misses[:, 1:]], 1)
    terms = (timing[:, :5] * weights[:, :1])[:, :, None] * timing[:, None]
    terms = terms + (nearness[:, :5] * weights[:, 1:])[:, :, None] * nearness[:, None]
    normal = segments.sum(terms.flatten(1)).unflatten(1, (5, 6)).double()
    identity = torch.eye(5, dtype=normal.dtype, device=normal.device)
    damping = torch.cat([identity[:, row : row + 1] * value for row, value in enumerate(DAMPING)], 1)
    turns = identity[:, 2:4].expand(normal.shape[0], -1, -1)
    solution = _solve(torch.cat([normal[:, :, :5] + damping, normal[:, :, 5:], turns], 2)).to(heading.dtype)
    plane = plane.unflatten(1, (2, 3))
    shift, turn = ((solution[:, rows, :1] * plane).sum(1) for rows in (slice(0, 2), slice(2, 4)))
    variance = (solution[:, 2, 1:2] + solution[:, 3, 2:]).clamp_min(1e-10)
    return TrackStep(torch.cat([shift, solution[:, 4, :1] / PARTICLE_PATH], 1), turn, variance)
