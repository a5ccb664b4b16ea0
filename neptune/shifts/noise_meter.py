"""The noise rate of the modules, from triggered events without labels.

Light comes in company and noise does not. So count the hits that lie far in space and time from every hit on another
module, and divide by the module time that lies equally far, measured with random probes. While modules are noisy
independently of each other, the ratio is their rate whatever "far" means (the Mecke formula), also if they fire in
bursts. The readout window need not be known: only the time between the other modules' first and last hits is used.
"""

import math

import numba
import numpy as np
from scipy.spatial import KDTree

from neptune.events import Detector, Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.ragged import owners

ISOLATION_M = 150.0
"""The distance beyond which the summary `isolated_hits` counts a hit."""
_TICK_NS = 50.0
_BITS = 21
"""Ticks and modules are each packed into this many bits. Hits after the first 0.1 s of an event are not used."""
_M_PER_TICK_BEFORE = GROUP_SPEED_M_PER_NS * _TICK_NS
_M_PER_TICK_AFTER = 0.05 * _TICK_NS
"""Scattered light lingers, so time since another hit counts for less distance than time until one."""
_LEVELS_M = np.append(0, ISOLATION_M * 1.2 ** np.arange(-16, 20))
_FURTHEST_M = float(_LEVELS_M[-1]) + 1
_QUIET_SHARE = 0.25
"""The rate is taken in the quietest quarter of the module time. Less would be purer, and less precise."""
_PROBES = 64
_LARGEST_BLOCK = 128


class NoiseMeter:
    """Takes events chunk by chunk, in constant memory."""

    def __init__(self, detector: Detector, seed: int = 0) -> None:
        self._detector = detector
        self._rng = np.random.default_rng(seed)
        positions = detector.module_positions
        spacing_m = np.median(KDTree(positions).query(positions, k=[2])[0]) if len(positions) > 1 else 0.0
        self._near_m = min(1.5 * float(spacing_m), ISOLATION_M / 2)
        # Over events, for each level: the sums of hits and of seconds, and of their products.
        self._sums = np.zeros((2, len(_LEVELS_M)))
        self._products = np.zeros((2, 2, len(_LEVELS_M)))

    def add(self, events: Events) -> np.ndarray:
        """Tally the events, and give their (B,) numbers of isolated hits."""
        return np.concatenate([self._add(part) for part in events.split(np.ones(len(events)), 10_000)])

    def _add(self, events: Events) -> np.ndarray:
        detector, size = self._detector, len(events)
        tick = events.t / _TICK_NS
        used = tick < 2**_BITS
        keys = (events.event_index[used] << _BITS | tick[used].astype(np.int64)) << _BITS
        cells, hits = np.unique(keys | detector.module_index[events.sensor[used]], return_counts=True)
        event, tick, module = cells >> 2 * _BITS, cells >> _BITS & 2**_BITS - 1, cells & 2**_BITS - 1
        offsets = np.searchsorted(event, np.arange(size + 1))
        ticks = np.zeros(size, np.int64)
        np.maximum.at(ticks, event, tick + 1)

        probe_event = owners(_PROBES * np.arange(size + 1))
        probe_tick = (self._rng.random(len(probe_event)) * ticks[probe_event]).astype(np.int64)
        probe_module = self._rng.integers(max(detector.num_modules, 1), size=len(probe_event))
        probe_row = np.searchsorted(cells, (probe_event << _BITS | probe_tick) << _BITS | probe_module)
        probe_seconds = ticks[probe_event] * (_TICK_NS * 1e-9 * detector.num_modules / _PROBES)

        table = np.stack([*(axis[module] for axis in detector.module_positions.T), tick, module], dtype=np.float64)
        known = (offsets, table, detector.module_positions, self._near_m)
        distance, enclosed = _nearest(*known, event, np.arange(len(cells)), tick, module)
        probe_distance, probe_enclosed = _nearest(*known, probe_event, probe_row, probe_tick, probe_module)
        tallies = np.stack(
            [
                _beyond_levels(event, distance, hits * enclosed, size),
                _beyond_levels(probe_event, probe_distance, probe_seconds * probe_enclosed, size),
            ]
        )
        self._sums += tallies.sum(axis=1)
        self._products += np.einsum("ael,bel->abl", tallies, tallies)
        return np.bincount(event, hits * (distance > ISOLATION_M), minlength=size)

    def rate_hz(self, dead_modules: int = 0) -> tuple[float, float]:
        """Hits a second on each live module, with the statistical error. NaN if the events span no time."""
        hits, seconds = self._sums
        if not seconds[0]:
            return math.nan, math.nan
        level = np.flatnonzero(seconds >= _QUIET_SHARE * seconds[0])[-1]
        rate = hits[level] / seconds[level]
        misfit = np.array([1, -rate])
        # Events are independent, and hits within one are not. A few events understate the scatter, hence the floor.
        variance = max(misfit @ self._products[:, :, level] @ misfit, hits[level], 1.0)
        live_seconds = seconds[level] * (1 - dead_modules / self._detector.num_modules)
        return float(hits[level] / live_seconds), float(math.sqrt(variance) / live_seconds)


def _beyond_levels(event: np.ndarray, distance: np.ndarray, amount: np.ndarray, size: int) -> np.ndarray:
    """(B, levels) each event's total `amount` at or beyond each distance."""
    level = np.searchsorted(_LEVELS_M, distance, "right") - 1
    totals = np.bincount(event * len(_LEVELS_M) + level, amount, size * len(_LEVELS_M)).reshape(size, len(_LEVELS_M))
    return totals[:, ::-1].cumsum(axis=1)[:, ::-1]


@numba.njit(cache=True, nogil=True)
def _least_square(cells: np.ndarray, first: int, last: int, query: tuple[float, ...], least: float) -> float:
    """The least of `least` and the squared distances of `query` from those of cells [first, last) on other modules."""
    x, y, z, now, own = query
    # The bits of positive floats sort as they do, and only a minimum of integers is compiled to SIMD.
    bits = np.float64(least).view(np.int64)
    for row in range(np.uint64(first), np.uint64(last)):
        ahead = cells[3, row] - now
        lag = max(ahead * _M_PER_TICK_BEFORE, -ahead * _M_PER_TICK_AFTER)
        dx, dy, dz = cells[0, row] - x, cells[1, row] - y, cells[2, row] - z
        squared = least if cells[4, row] == own else lag * lag + dx * dx + dy * dy + dz * dz
        bits = min(bits, np.float64(squared).view(np.int64))
    return np.int64(bits).view(np.float64)


@numba.njit(cache=True, nogil=True)
def _nearest(
    offsets: np.ndarray,
    cells: np.ndarray,
    positions: np.ndarray,
    near_m: float,
    query_event: np.ndarray,
    query_row: np.ndarray,
    query_tick: np.ndarray,
    query_module: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's distance to the nearest cell on another module, and whether such cells come before and after it.

    `cells` has the rows x, y, z, tick and module, and is sorted by event, tick and module. `query_row` is where the
    query falls in it, and the search spreads from there in growing blocks. Distances under `near_m` are 0: in bright
    events the next cell is that near, which ends the search at once.
    """
    tick, module = cells[3], cells[4]
    distance = np.empty(len(query_row))
    enclosed = np.zeros(len(query_row), np.bool_)
    event = start = stop = first_other = last_other = -1
    for query in range(len(query_row)):
        if query_event[query] != event:
            event = query_event[query]
            start, stop = offsets[event], offsets[event + 1]
            # The first cell on another module than the first one's, and likewise the last.
            first_other, last_other = start, stop - 1
            while first_other < stop and module[first_other] == module[start]:
                first_other += 1
            while last_other >= start and module[last_other] == module[stop - 1]:
                last_other -= 1
        own, now = query_module[query], query_tick[query]
        if start < stop:
            first = first_other if module[start] == own else start
            last = last_other if module[stop - 1] == own else stop - 1
            enclosed[query] = first <= last and tick[first] < now < tick[last]

        place = (positions[own, 0], positions[own, 1], positions[own, 2], float(now), float(own))
        best, block = _FURTHEST_M**2, 4
        before = after = query_row[query]
        while best >= near_m**2:
            lag = ((now - tick[before - 1]) * _M_PER_TICK_AFTER) ** 2 if before > start else np.inf
            lead = ((tick[after] - now) * _M_PER_TICK_BEFORE) ** 2 if after < stop else np.inf
            if min(lag, lead) >= best:
                break
            if lag < lead or (lag == lead and query_row[query] - before <= after - query_row[query]):
                first, last = max(before - block, start), before
                before = first
            else:
                first, last = after, min(after + block, stop)
                after = last
            best, block = _least_square(cells, first, last, place, best), min(4 * block, _LARGEST_BLOCK)
        distance[query] = math.sqrt(best) if best >= near_m**2 else 0.0
    return distance, enclosed
