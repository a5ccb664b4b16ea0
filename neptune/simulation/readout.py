"""The electronics: photoelectrons become pulses with a charge, or hits with a time over threshold."""

import math
from collections.abc import Iterable

import numba
import numpy as np

from neptune.events import Detector
from neptune.optics.emitters import Light
from neptune.shifts import pmts
from neptune.shifts.modules import modules_of
from neptune.simulation.config import SimulationConfig

_PULSE_WIDTH_NS = 5.0
_MAX_FRESH_ROWS = 1_000_000
_WINDOW_GROWTH = 0.1
"""A pulse spans at least this share of the time since its sensor's first light, so the late glow stays small."""

type Hits = dict[str, np.ndarray]
"""The hits of one event: `sensor`, `time` and `charge`, and any extras."""


def collect(batches: Iterable[Light]) -> Light:
    """Join an event's light. A very bright event is thinned on the way, far more finely than pulses are merged."""
    held, fresh = [Light(np.empty(0, np.int32), np.empty(0), np.empty(0))], 0
    for batch in batches:
        held.append(batch)
        fresh += len(batch.time)
        if fresh > _MAX_FRESH_ROWS:
            sensor, time, count = map(np.concatenate, zip(*held, strict=True))
            rows, count, _ = _merge(_order(sensor, time), sensor, time, count, 0.25, _WINDOW_GROWTH / 10)
            held, fresh = [Light(sensor[rows], time[rows], count.copy())], 0
    return Light(*map(np.concatenate, zip(*held, strict=True)))


def reads_tot(config: SimulationConfig, detector: Detector) -> bool:
    if config.readout is not None or config.shapes_pulses:
        return config.readout == "tot"
    modules = modules_of(detector)
    return bool(((modules.kind == "km3net") & (modules.count > 1)).all())


def arrival_times(light: Light, detector: Detector, config: SimulationConfig, rng: np.random.Generator) -> np.ndarray:
    """When the photoelectrons leave their PMTs."""
    time = light.time + config.jitter_ns * rng.standard_normal(len(light.time))
    if config.has_stray_pulses:
        chance = rng.random(len(time))
        rows = np.flatnonzero(chance < max(pmts.LATE_SHARE.values()))
        is_small = modules_of(detector).is_small[light.sensor[rows]]
        for size, own in (("small", rows[is_small]), ("large", rows[~is_small])):
            late = own[chance[own] < pmts.LATE_SHARE[size]]
            time[late] += pmts.drawn(pmts.late_quantiles(size), chance[late] / pmts.LATE_SHARE[size])
    return time


def read_pulses(light: Light, config: SimulationConfig, rng: np.random.Generator) -> Hits:
    """Merge photoelectrons into pulses, and smear and saturate the charges. They come by sensor and then by time."""
    sensor, time, count = light
    growth = _WINDOW_GROWTH if config.merge_ns else 0.0
    rows, charge, width_ns = _merge(_order(sensor, time), sensor, time, count, float(config.merge_ns), growth)
    if config.charge_spread:
        # A sum of n single-photoelectron charges, each gamma-distributed with a mean of 1.
        charge = rng.standard_gamma(charge / config.charge_spread**2) * config.charge_spread**2
    if config.saturation_pe_per_ns:
        most = config.saturation_pe_per_ns * np.maximum(width_ns, _PULSE_WIDTH_NS)
        charge = charge / np.sqrt(1 + (charge / most) ** 2)
    return {"sensor": sensor[rows], "time": time[rows], "charge": charge}


def read_tot(light: Light, rng: np.random.Generator) -> Hits:
    """Hits as KM3NeT records them: each with a charge of 1, and with the time for which it stays above threshold."""
    sensor, time, count = light
    rows, count, _ = _merge(_order(sensor, time), sensor, time, count, pmts.RISE_NS, 0.0)
    first, width_ns = _join(sensor[rows], time[rows], count, int(rng.integers(2**32)))
    rows = rows[first]
    return {
        "sensor": sensor[rows],
        "time": time[rows],
        "charge": np.ones(len(rows)),
        "tot": pmts.saturated_tot(width_ns),
    }


@numba.njit(cache=True, nogil=True)
def _join(sensor: np.ndarray, time: np.ndarray, count: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's first pulse and its whole width. Pulses come by sensor and time. Those that overlap are joined."""
    np.random.seed(seed)
    first, width_ns = np.empty(len(time), np.int64), np.empty(len(time))
    hits, current, start_ns, end_ns = 0, -1, 0.0, 0.0
    for row in range(len(time)):
        own_ns = pmts.draw_width(count[row])
        if own_ns == 0:
            continue
        if sensor[row] != current or time[row] > end_ns:
            first[hits], current, start_ns, end_ns = row, sensor[row], time[row], time[row]
            hits += 1
        end_ns = max(end_ns, time[row] + own_ns)
        width_ns[hits - 1] = end_ns - start_ns
    return first[:hits], width_ns[:hits]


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
