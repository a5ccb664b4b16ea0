"""One event's likelihood over the sky, with all but the direction fitted anew at every point."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import angle_between, arrival_angles, travel_direction
from neptune.fits.cascade import CascadeFit
from neptune.fits.config import DEFAULTS, LikelihoodConfig
from neptune.fits.hypothesis import TURN, aimed, direction_of
from neptune.fits.model import LightModel, Minimum, lowest
from neptune.fits.observation import MIN_MODULES, observe
from neptune.fits.track import TrackFit

_PATCH_ERRORS, _MAX_PATCH_RADIANS = 3.5, 1.2


@dataclass(frozen=True, kw_only=True, eq=False)
class SkyScan:
    """Angles are those of arrival, in radians. Both maps hold 2 ln(L_best / L)."""

    best: np.ndarray
    """(3,) direction of travel."""
    zenith: np.ndarray
    azimuth: np.ndarray
    sky: np.ndarray
    """(zenith, azimuth)"""
    offsets: np.ndarray
    """Angles from the best direction, towards larger zenith or azimuth, on a map that keeps distances from it."""
    patch: np.ndarray
    """(offset in zenith, offset in azimuth)"""

    def on_patch(self, direction: np.ndarray) -> np.ndarray:
        """A direction's offsets in zenith and azimuth."""
        sideways = _axes(self.best) @ direction
        return sideways / max(float(np.linalg.norm(sideways)), 1e-12) * angle_between(self.best, direction)


def _axes(direction: np.ndarray) -> np.ndarray:
    """(2, 3) how a direction of travel turns as its zenith and its azimuth grow."""
    zenith, azimuth = arrival_angles(direction)
    return travel_direction(np.array([zenith + np.pi / 2, np.pi / 2]), np.array([azimuth, azimuth + np.pi / 2]))


def _profile(fit: CascadeFit | TrackFit, best: Minimum, directions: np.ndarray) -> list[Minimum]:
    """Work outwards from the best fit. Each of (N, 3) directions starts from the best of its nearest finished ones."""
    fixed_direction, done = fit.free & (np.arange(len(fit.free)) < TURN), [best]
    order = np.argsort(-directions @ direction_of(best.source), kind="stable")
    known = np.vstack([direction_of(best.source), directions[order]])
    for direction in known[1:]:
        nearest = np.argsort(-known[: len(done)] @ direction)[:4]
        seed = aimed(lowest([done[index] for index in nearest]).source, direction)
        done.append(fit.surface.minimum(seed, fixed_direction, fit.final._replace(tolerance=0.01)))
    return [done[1 + place] for place in np.argsort(order)]


def scan_sky(
    event: Events,
    method: Literal["cascade", "track"] = "cascade",
    config: LikelihoodConfig = DEFAULTS,
    points: int = 21,
) -> SkyScan:
    """Scan the first of the events, on the whole sky and on a patch about the best fit, each `points` high."""
    if not 5 <= points <= 201:
        raise NeptuneError(f"--points must lie between 5 and 201, got {points}.")
    model = LightModel(event.detector, config)
    seen = next(observe(event[0], model, pa.table({}), method))
    if seen is None:
        raise NeptuneError(f"Event {event.event_id[0]} lit fewer than {MIN_MODULES} modules. Choose another.")
    fit = TrackFit(model, seen) if method == "track" else CascadeFit(model, seen)
    best = fit.single()
    zenith, azimuth = np.linspace(0, np.pi, points), np.linspace(0, 2 * np.pi, 2 * points - 1)
    sky = _profile(fit, best, travel_direction(*np.meshgrid(zenith, azimuth, indexing="ij")).reshape(-1, 3))
    best = lowest([best, fit.surface.minimum(lowest(sky).source, fit.free, fit.final)])

    centre = direction_of(best.source)
    offsets = np.linspace(-1, 1, points) * min(_PATCH_ERRORS * best.angular_error(fit.free, 1, 0), _MAX_PATCH_RADIANS)
    steps = np.stack(np.meshgrid(offsets, offsets, indexing="ij"), axis=-1).reshape(-1, 2)
    angle = np.linalg.norm(steps, axis=1, keepdims=True)
    patch = _profile(fit, best, np.cos(angle) * centre + np.sinc(angle / np.pi) * steps @ _axes(centre))
    least = lowest([best, *sky, *patch]).cost
    sky_map, patch_map = (2 * (np.array([m.cost for m in found]).reshape(points, -1) - least) for found in (sky, patch))
    return SkyScan(best=centre, zenith=zenith, azimuth=azimuth, sky=sky_map, offsets=offsets, patch=patch_map)
