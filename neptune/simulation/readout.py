"""The detector's response: photoelectrons become pulses, and enough modules make a trigger."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numba
import numpy as np

from neptune.events import Detector
from neptune.simulation.config import SimulationConfig

TRIGGER_WINDOW_NS = 5000.0
_PULSE_WIDTH_NS = 5.0
_MAX_FRESH_ROWS = 1_000_000
_WINDOW_GROWTH = 0.1
"""A pulse spans at least this share of the time since its sensor's first light, so the late glow stays small."""


class Light(NamedTuple):
    """The photoelectrons of one event, in any order. Where they crowd, a row stands for several."""

    module: np.ndarray
    """(H,) int32."""
    time: np.ndarray
    """(H,) float64 ns."""
    photoelectrons: np.ndarray
    """(H,) float64 whole numbers."""


class Pulses(NamedTuple):
    """The pulses of one event, by sensor and then by time."""

    sensor: np.ndarray
    time: np.ndarray
    charge: np.ndarray


def collect(batches: Iterable[Light]) -> Light:
    """Join an event's light. A very bright event is thinned on the way, far more finely than pulses are merged."""
    held, fresh = [Light(np.empty(0, np.int32), np.empty(0), np.empty(0))], 0
    for batch in batches:
        held.append(batch)
        fresh += len(batch.time)
        if fresh > _MAX_FRESH_ROWS:
            module, time, count = map(np.concatenate, zip(*held, strict=True))
            rows, count, _ = _merge(_order(module, time), module, time, count, 0.25, _WINDOW_GROWTH / 10)
            held, fresh = [Light(module[rows], time[rows], count.copy())], 0
    return Light(*map(np.concatenate, zip(*held, strict=True)))


def read_out(light: Light, detector: Detector, config: SimulationConfig, rng: np.random.Generator) -> Pulses:
    """Jitter the photoelectrons, merge them into pulses, and smear and saturate the charges."""
    sensor = light[0]
    time = light.time + config.jitter_ns * rng.standard_normal(len(sensor))
    growth = _WINDOW_GROWTH if config.merge_ns else 0.0
    rows, charge, width_ns = _merge(
        _order(sensor, time), sensor, time, light.photoelectrons, float(config.merge_ns), growth
    )

    if config.charge_spread:
        # A sum of n single-photoelectron charges, each gamma-distributed with a mean of 1.
        charge = rng.standard_gamma(charge / config.charge_spread**2) * config.charge_spread**2
    if config.saturation_pe_per_ns:
        most = config.saturation_pe_per_ns * np.maximum(width_ns, _PULSE_WIDTH_NS)
        charge = charge / np.sqrt(1 + (charge / most) ** 2)
    return Pulses(sensor[rows], time[rows], charge)


def _order(sensor: np.ndarray, time: np.ndarray) -> np.ndarray:
    elapsed = time - time.min(initial=math.inf)
    return np.argsort(sensor * (elapsed.max(initial=0) + 1) + elapsed)


@numba.njit(cache=True, nogil=True)
def _merge(
    order: np.ndarray, sensor: np.ndarray, time: np.ndarray, count: np.ndarray, merge_ns: float, growth: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pulse's first row, its photoelectrons and the width of its window."""
    rows, charge, width = np.empty(len(order), np.int64), np.empty(len(order)), np.empty(len(order))
    pulses, current, first_ns, end_ns = 0, -1, 0.0, 0.0
    for row in order:
        if sensor[row] != current:
            current, first_ns, end_ns = sensor[row], time[row], -math.inf
        if time[row] >= end_ns:
            rows[pulses], charge[pulses] = row, 0.0
            width[pulses] = max(merge_ns, growth * (time[row] - first_ns))
            end_ns = time[row] + width[pulses]
            pulses += 1
        charge[pulses - 1] += count[row]
    return rows[:pulses], charge[:pulses], width[:pulses]


def triggers(pulses: Pulses, detector: Detector, modules: int) -> bool:
    """Whether that many modules see their first light within one trigger window."""
    if len(pulses.time) < modules:
        return False
    first_ns = np.full(detector.num_modules, np.inf)
    np.minimum.at(first_ns, detector.module_index[pulses.sensor], pulses.time)
    first_ns = np.sort(first_ns[first_ns < np.inf])
    spans = first_ns[modules - 1 :] - first_ns[: max(len(first_ns) - modules + 1, 0)]
    return bool((spans <= TRIGGER_WINDOW_NS).any())
