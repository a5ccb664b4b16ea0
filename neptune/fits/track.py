"""The fit of an endless track to the first hit of each module: its seeds, its search and its results."""

import numpy as np

from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.fits.hypothesis import (
    BALANCE,
    LOG_ENERGY,
    SEPARATION,
    TIME,
    aimed,
    direction_of,
    free,
    hypothesis,
    position_of,
    spread_directions,
)
from neptune.fits.likelihood import Readings
from neptune.fits.model import LightModel, Minimum, Stage, Surface, lowest
from neptune.fits.observation import LINE_POINT, Observation, Pulses, is_known
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.splines import split_length

TRACK = free(LOG_ENERGY, BALANCE, SEPARATION)
TRACK_COLUMNS = (
    "angular_error_68",
    *(*LINE_POINT, "fit_t", "fit_log_likelihood", "fit_reduced_likelihood", "fit_modules", "fit_noise_hz"),
)
_SLACK_NS = 1000.0
"""A hit is used if light could link it with the line fit's centre, give or take this."""
_WINDOW_NS = 4000.0
_STARTS = 6
_ROUGH_MODULES, _FINAL_MODULES = 40, 200
"""The brightest and nearest so many are used."""
_ROUGH = Stage(jitter_ns=30.0, stray_share=0.1, stray_ns=200.0, steps=12, tolerance=0.3, charge_power=0.3)
_CLOSER = Stage(jitter_ns=14.0, stray_share=0.05, stray_ns=100.0, steps=15, tolerance=0.1, charge_power=0.6)
_SHARP = Stage(jitter_ns=5.0, stray_share=0.02, stray_ns=40.0, steps=15, tolerance=0.1, charge_power=0.8)
_FINAL = Stage(jitter_ns=0.0, stray_share=5e-4, stray_ns=50.0, steps=200, tolerance=0.01, charge_power=0.8)
_HOP_M, _HOP_RADIANS = 20.0, 0.07
_ERROR_FACTOR, _ANGLE_FLOOR_DEG = 0.76, 0.1
"""The information from a few hits overstates the error. From simulated muons."""
_DIMMEST = 1.3
"""The light factor of a muon without large losses."""


class TrackFit:
    """One event's search."""

    free = TRACK

    def __init__(self, model: LightModel, seen: Observation) -> None:
        self.model, self.seen, line, pulses = model, seen, seen.line, seen.pulses
        offsets = model.positions - line.position
        squares = np.einsum("mx,mx->m", offsets, offsets)
        flight_ns = np.sqrt(squares[pulses.module]) / GROUP_SPEED_M_PER_NS
        self._firsts = seen.around_line(flight_ns + _SLACK_NS).firsts()
        beside = squares - (offsets @ line.direction) ** 2 if is_known(line.direction) else squares
        self._noise = seen.noise_per_ns(model.config.noise_hz, beside)
        # Among modules of one or two photoelectrons, those near the line are the least likely to be noise.
        merit = np.maximum(self._firsts.charge, 1.5) / (100**2 + np.abs(beside[self._firsts.module]))
        self._order = np.argsort(-merit, kind="stable")
        # This only weighs light against noise, so a crude guess will do.
        self._light_factor = _DIMMEST * max(np.median(self._firsts.charge[self._order[:_ROUGH_MODULES]]), 1.0) ** 2
        self.surface = self._surface(_FINAL_MODULES)
        self.final = _FINAL._replace(jitter_ns=model.config.jitter_ns)

    def _surface(self, modules: int) -> Surface:
        lit, times, charges = self._firsts.where(self._order[:modules])
        readings = Readings(lit, np.arange(len(lit) + 1), times, charges, np.arange(0), 0.0, _WINDOW_NS, self._noise)
        return Surface(self.model.tracks, readings)

    def _seed(self, firsts: Pulses, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The track through `point` whose cone makes the earlier of the first hits."""
        offsets = self.model.positions[firsts.module] - point
        along, slope = offsets @ direction, (self.model.tables.muon.group_index**2 - 1) ** 0.5
        beside = np.linalg.norm(offsets - along[:, None] * direction, axis=1)
        passed = np.sort(firsts.time - (along + slope * beside) / LIGHT_SPEED)
        return hypothesis(point, passed[len(passed) // 3], direction, self._light_factor)

    def single(self) -> Minimum:
        given, line, rough = self.seen.start, self.seen.line, self._surface(_ROUGH_MODULES)
        is_aimed, best = is_known(given.direction), self._firsts.where(self._order[:_ROUGH_MODULES])
        count = self.model.config.starts or (1 if is_aimed else _STARTS)
        directions = spread_directions(given.direction if is_aimed else line.direction, count)
        if len(self._order) > 2 * _ROUGH_MODULES and not self.model.config.starts:
            directions = directions[: _STARTS // 2]  # With so many hits, the line fit does not point backwards.
        seeds = [self._seed(best, line.position, direction) for direction in directions]
        if is_known(given.position):
            ahead = (line.position - given.position) @ directions[0]
            seeds.append(self._seed(best, given.position + ahead * directions[0], directions[0]))
        found = sorted((rough.minimum(seed, TRACK, _ROUGH) for seed in seeds), key=lambda minimum: minimum.cost)
        closer = lowest([rough.minimum(minimum.source, TRACK, _CLOSER) for minimum in found[:2]])
        sharp = rough.minimum(closer.source, TRACK, _SHARP)
        # One string cannot tell on which side a track passed, so false minima lie to the left and right.
        for metres, radians in ((_HOP_M, 0), (-_HOP_M, 0), (0, _HOP_RADIANS), (0, -_HOP_RADIANS)):
            x, y, _ = direction = direction_of(sharp.source)
            left = np.array(split_length((-y, x, 0.0))[1])
            seed = aimed(sharp.source, direction + radians * left)
            position_of(seed)[:] += metres * left
            sharp = lowest([sharp, rough.minimum(seed, TRACK, _SHARP)])
        return self.surface.minimum(sharp.source, TRACK, self.final)

    def results(self, best: Minimum) -> dict[str, float]:
        """`TRACK_COLUMNS`, relative to the origin and to the first hit."""
        modules = len(self.surface.readings.lit)
        point = dict(zip(LINE_POINT, position_of(best.source), strict=True))
        return point | {
            "fit_t": best.source[TIME],
            "angular_error_68": best.angular_error(TRACK, _ERROR_FACTOR, _ANGLE_FLOOR_DEG),
            "fit_log_likelihood": -best.cost,
            "fit_reduced_likelihood": best.cost / max(modules - 5, 1),
            "fit_modules": modules,
            "fit_noise_hz": 1e9 * self._noise,
        }
