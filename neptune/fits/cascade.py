"""The fits of one cascade and of two: their seeds, their search and their results."""

import math

import numpy as np
from scipy.special import expit, gammaln, xlogy

from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.fits.binning import BIN_NS, bin_pulses
from neptune.fits.hypothesis import (
    BALANCE,
    LOG_ENERGY,
    POSITION,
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
from neptune.fits.model import LightModel, Minimum, Stage, Surface, gamma_shape, lowest
from neptune.fits.observation import VERTEX, Observation, Pulses, is_known
from neptune.optics.emitters import ICE_DENSITY, LIGHT_SPEED, electromagnetic_profile

ONE, TWO = free(BALANCE, SEPARATION), free()
_BEFORE_NS, _AFTER_NS = 1500.0, 5500.0
"""The window about the seed's time."""
_CORE_M, _CORE_NS = 300.0, 1500.0
_STARTS = 6
_ROUGH = Stage(jitter_ns=25.0, stray_share=0.05, stray_ns=200.0, model_error=0.5, steps=12, tolerance=1.0, grain_pe=1.0)
_CLOSER = Stage(jitter_ns=8.0, stray_share=0.01, stray_ns=100.0, model_error=0.3, steps=20, tolerance=0.3, grain_pe=0.5)
_FINAL = Stage(jitter_ns=0.0, stray_share=5e-4, stray_ns=50.0, steps=100, tolerance=0.005, grain_pe=0.1)
_SHOWER_M, _BLUR_NS = 4.0, 3.5
"""Twice the spread of a shower's light along its axis, and the jitter that this amounts to."""
_ANGLE_FACTOR, _ENERGY_FACTOR, _VERTEX_FACTOR = 1.28, 1.1, 1.65
"""On Fisher's errors, which know neither the spread of charges nor false minima. From photon-engine showers."""
_ANGLE_FLOOR_DEG, _ENERGY_FLOOR, _DEPTH_SPREAD_M = 1.5, 0.01, 0.45
_RESOLVED_M, _RESOLVED_GAIN = 10.0, 10.0
"""Two cascades this far apart, and this much likelier than one, are two showers and not the length of one."""

SINGLE_COLUMNS = (
    "angular_error_68",
    *(name + end for name in (*VERTEX, "vertex_t", "deposited_energy") for end in ("", "_sigma")),
    *("fit_log_likelihood", "fit_reduced_likelihood", "fit_modules", "fit_noise_hz"),
)
DOUBLE_COLUMNS = (*SINGLE_COLUMNS, "score", "fit_separation", "fit_energy_1", "fit_energy_2")


def _centre(pulses: Pulses, weights: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return weights @ positions[pulses.module] / weights.sum()


def _start_time(firsts: Pulses, positions: np.ndarray, vertex: np.ndarray) -> float:
    """When light from the vertex must have left to make the earlier of the first hits."""
    left = firsts.time - np.linalg.norm(positions[firsts.module] - vertex, axis=1) / GROUP_SPEED_M_PER_NS
    order = np.argsort(left)
    weights = np.cumsum(firsts.charge[order])
    return float(left[order[np.searchsorted(weights, 0.3 * weights[-1])]])


class CascadeFit:
    """One event's search. Its window and bins depend on the hits alone, so all its costs can be compared."""

    free = ONE

    def __init__(self, model: LightModel, seen: Observation) -> None:
        self.model, self.seen, config, positions = model, seen, model.config, model.positions
        pulses = seen.pulses
        near = np.linalg.norm(positions[pulses.module] - seen.line.position, axis=1) < _CORE_M
        self._core = seen.around_line(np.where(near, _CORE_NS, 0.0)).firsts()
        self._vertex = _centre(self._core, self._core.charge**1.5, positions)
        self._time = _start_time(self._core, positions, self._vertex)

        begin, end = self._time - _BEFORE_NS, self._time + _AFTER_NS
        pulses = pulses.where((pulses.time > begin + BIN_NS) & (pulses.time < end))
        self._firsts, most = pulses.firsts(), config.saturation_pe_per_ns / 4 or math.inf
        bins = bin_pulses(pulses.offsets(), pulses.time, pulses.charge, end, float(config.merge_ns), most)
        noise = seen.noise_per_ns(config.noise_hz, np.linalg.norm(positions - self._vertex, axis=1))
        lit = self._firsts.module
        self.surface = Surface(model.showers, Readings(lit, *bins, seen.dark(lit), begin, end - begin, noise))
        self.final = _FINAL._replace(jitter_ns=math.hypot(config.jitter_ns, _BLUR_NS), model_error=config.model_error)

    def _seed(self, vertex: np.ndarray, time: float, direction: np.ndarray) -> np.ndarray:
        return self.surface.scaled_to(hypothesis(vertex, time, direction), self._core.module, self._core.charge)

    def single(self) -> Minimum:
        given, surface = self.seen.start, self.surface
        is_aimed = is_known(given.direction)
        count = self.model.config.starts or (1 if is_aimed else _STARTS)
        directions = spread_directions(given.direction if is_aimed else self.seen.line.direction, count)
        seeds = [self._seed(self._vertex, self._time, directions[0])]
        if is_known(given.position):
            time = _start_time(self._core, self.model.positions, given.position)
            seeds.append(self._seed(given.position, given.time if is_known(given.time) else time, directions[0]))
        rough = lowest([surface.minimum(seed, ONE, _ROUGH) for seed in seeds]).source
        closer = lowest([surface.minimum(aimed(rough, direction), ONE, _CLOSER) for direction in directions])
        return surface.minimum(closer.source, ONE, self.final)

    def double(self, single: Minimum) -> tuple[Minimum, float]:
        """The better of two cascades and the one that seeds them, and its gain in ln L over any single shower.

        Two points fit a bright shower better than one, merely by its length. So the gain is counted from the likelier
        of a point and of two equal halves at a shower's length.
        """
        source, surface = single.source, self.surface
        stretched = surface.minimum(_split(source, _SHOWER_M, 0.0, 0.0), ONE, self.final)
        short = surface.minimum(stretched.source, TWO, self.final)
        seeds = [_split(source, 25.0, 0.0, 0.0), _split(source, 50.0, 2.0, 1.0), _split(source, 50.0, -2.0, 1.0)]
        rough = [surface.minimum(seed, TWO, _ROUGH).source for seed in self._seeds_from_excess(source)]
        closer = lowest([surface.minimum(seed, TWO, _CLOSER) for seed in seeds + rough])
        candidates = [short, surface.minimum(closer.source, TWO, self.final)]
        best = lowest([single, *(minimum for minimum in candidates if minimum.converged)])
        return best, max(min(single.cost, stretched.cost) - best.cost, 0.0)

    def _seeds_from_excess(self, source: np.ndarray) -> list[np.ndarray]:
        """A second cascade amid the light that one leaves unexplained, after the first or before it."""
        firsts = self._firsts
        excess = np.maximum(firsts.charge - 2 * self.surface.charges(source, firsts.module) - 4, 0)
        if not excess.any():
            return []
        offset = _centre(firsts, excess**1.5, self.model.positions) - position_of(source)
        length = float(np.linalg.norm(offset))
        balance = math.log(firsts.charge.sum() / excess.sum())
        return [_split(aimed(source, sign * offset), length, sign * balance, 1.0) for sign in (1, -1) if length > 20]

    def results(self, best: Minimum, gain: float = 0.0) -> dict[str, float]:
        """`DOUBLE_COLUMNS`, relative to the origin and to the first hit."""
        source, readings = best.source, self.surface.readings
        energy, length = math.exp(source[LOG_ENERGY]), abs(source[SEPARATION])
        share = float(expit(source[BALANCE] * np.sign(source[SEPARATION]))) if length else 1.0
        parameters = TWO if length else ONE
        resolved = length > _RESOLVED_M and gain > _RESOLVED_GAIN
        shape, scale = electromagnetic_profile(energy * share if resolved else energy)
        # A point stands for the mean depth of a shower's light, and the vertex lies that far before it.
        back = shape * scale * ICE_DENSITY / self.model.tables.density + resolved * (1 - share) * length
        axis = np.append(direction_of(source), 1 / LIGHT_SPEED)
        sigma = np.sqrt(np.abs(np.diag(best.covariance(parameters))))
        names = (*VERTEX, "vertex_t")
        results = dict(zip(names, source[: TIME + 1] - back * axis, strict=True))
        spreads = np.hypot(_VERTEX_FACTOR * sigma[: TIME + 1], _DEPTH_SPREAD_M * axis)
        results |= {f"{name}_sigma": spread for name, spread in zip(names, spreads, strict=True)}

        charges = readings.charges[readings.charges > 0]
        cost = best.cost + _perfect_cost(charges, gamma_shape(self.final.model_error))
        cost += readings.noise_per_ns * readings.duration * len(readings.dark)
        return results | {
            "angular_error_68": best.angular_error(parameters, _ANGLE_FACTOR, _ANGLE_FLOOR_DEG),
            "deposited_energy": energy,
            "deposited_energy_sigma": energy * math.hypot(_ENERGY_FACTOR * sigma[LOG_ENERGY], _ENERGY_FLOOR),
            "fit_log_likelihood": -cost,
            "fit_reduced_likelihood": cost / max(len(charges) - int(parameters.sum()), 1),
            "fit_modules": len(readings.lit),
            "fit_noise_hz": 1e9 * readings.noise_per_ns,
            "score": gain,
            "fit_separation": length,
            "fit_energy_1": share * energy,
            "fit_energy_2": (1 - share) * energy,
        }


def _split(source: np.ndarray, length: float, balance: float, anchoring: float) -> np.ndarray:
    """Two cascades about one. With an `anchoring` of 1 the brighter stays in place, and with 0 their centre does."""
    out, share = source.copy(), float(expit(balance))
    along = anchoring * length * (1 - share if balance >= 0 else -share)
    out[POSITION:TIME] += along * direction_of(source)
    out[TIME] += along / LIGHT_SPEED
    out[BALANCE], out[SEPARATION] = balance, length
    return out


def _perfect_cost(charges: np.ndarray, shape: float) -> float:
    """-ln L where every bin expects what it saw."""
    log_poisson = xlogy(charges, charges) - charges - gammaln(charges + 1)
    # The effective likelihood is wider, by Stirling's series for its ratio of gamma functions.
    return float((0.5 * np.log1p(charges / shape) + (1 / shape - 1 / (shape + charges)) / 12 - log_poisson).sum())
