"""Noise that comes in clusters, and the one sampler that draws every steady background.

A `Pattern` lists many example clusters, hit by hit. The sampler proposes hits at the background's whole rate, takes
each for a random row of the list, and keeps it only if it is the first of its cluster within the window. The rest of
the cluster then follows. That is exact even for clusters that began long before the window, and costs only its hits.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numba
import numpy as np

from neptune.events.ragged import offsets_from_counts, owners
from neptune.events.random import EventRandom, uniform_at
from neptune.shifts.hits import NewHits
from neptune.shifts.windows import Windows

_CLUSTERS = 20_000
_COINCIDENCES = 60_000
_PAIR_WEIGHT = (1.3911, -0.68884, 2.4347, 0.0)
"""The logarithm of how often one decay lights two PMTs, as a polynomial in the cosine between their axes (k40gen)."""
_COINCIDENCE_SPREAD_NS = math.hypot(0.5, 1.9)
"""Of the light, and of the PMT's transit time."""


class Pattern(NamedTuple):
    """R hits, cluster after cluster, each in time order."""

    gap_ns: np.ndarray
    """(R + 1,) the time since the hit before. It is infinite where a cluster starts, and at the end."""
    pmt: np.ndarray
    """(R,) the PMT within the module, or -1 for a cluster that stays on any one."""


class Source(NamedTuple):
    """One background on M modules."""

    pattern: Pattern
    rate_hz: float
    """Hits a second on each module."""
    first: np.ndarray
    """(M,) as in `Modules`."""
    pmts: np.ndarray
    """(M,) how many each module has."""


def _pattern(sizes: np.ndarray, gap_ns: np.ndarray, pmt: np.ndarray | None = None) -> Pattern:
    gap_ns = np.append(gap_ns, np.inf)
    gap_ns[offsets_from_counts(sizes)] = np.inf
    return Pattern(gap_ns, np.full(sizes.sum(), -1) if pmt is None else pmt)


SINGLES = _pattern(np.ones(1, np.int64), np.zeros(1))


@lru_cache(maxsize=8)
def bursts(followers: float, delay_ns: float) -> Pattern:
    """A hit, and a geometric number of others after exponential delays."""
    rng = np.random.default_rng(0)
    sizes = rng.geometric(1 / (1 + followers), _CLUSTERS)
    offsets = offsets_from_counts(sizes)
    # Of n exponential delays, the first comes n times as soon as one, and the others then start afresh.
    to_come = offsets[1:][owners(offsets)] - np.arange(offsets[-1])
    return _pattern(sizes, rng.exponential(delay_ns, offsets[-1]) / to_come)


@cache
def scintillation(followers: float, log_mean: float, log_spread: float) -> Pattern:
    """IceCube's Vuvuzela: a decay in the glass, and a Poisson number of hits at log-normal gaps, shortest first."""
    rng = np.random.default_rng(0)
    sizes = 1 + rng.poisson(followers, _CLUSTERS)
    offsets = offsets_from_counts(sizes)
    gap_ns = 10 ** rng.normal(log_mean, log_spread, offsets[-1])
    gap_ns[offsets[:-1]] = 0
    return _pattern(sizes, gap_ns[np.lexsort((gap_ns, owners(offsets)))])


def coincidences(directions: np.ndarray, rates_hz: tuple[float, ...]) -> Pattern:
    """Decays that light 2, 3, ... of a module's PMTs at the given rates. PMTs that face alike are favoured."""
    cosines = (directions @ directions.T).round(2) + 0.0
    return _coincidences(cosines.tobytes(), len(directions), rates_hz)


@lru_cache(maxsize=32)
def _coincidences(cosines: bytes, pmts: int, rates_hz: tuple[float, ...]) -> Pattern:
    rng = np.random.default_rng(0)
    weight = np.exp(np.polyval(_PAIR_WEIGHT, np.frombuffer(cosines).reshape(pmts, pmts))) * (1 - np.eye(pmts))
    counts = np.round(_COINCIDENCES * np.array(rates_hz) / sum(rates_hz)).astype(np.int64)
    lit, gaps = [], []
    for size, count in enumerate(counts.tolist(), 2):
        pairs = rng.choice(pmts * pmts, count, p=weight.ravel() / weight.sum())
        chosen = list(np.divmod(pairs, pmts))
        while len(chosen) < size:
            odds = np.prod([weight[pmt] for pmt in chosen], axis=0).cumsum(axis=1)
            chosen.append((odds > rng.random((count, 1)) * odds[:, -1:]).argmax(axis=1))
        lit.append(rng.permuted(np.column_stack(chosen), axis=1).ravel())
        times = np.sort(rng.normal(0, _COINCIDENCE_SPREAD_NS, (count, size)))
        gaps.append(np.diff(times, prepend=0).ravel())
    return _pattern(np.repeat(np.arange(len(counts)) + 2, counts), np.concatenate(gaps), np.concatenate(lit))


def pairs_of(pmts: np.ndarray, within_ns: float) -> Pattern:
    """Two hits on one of the (P, 2) pairs of PMTs, the second up to `within_ns` later."""
    pmts = np.tile(pmts, (_CLUSTERS // len(pmts) + 1, 1))
    return _pattern(np.full(len(pmts), 2), np.random.default_rng(0).uniform(0, within_ns, pmts.size), pmts.ravel())


def expected_hits(source: Source, scale: float | np.ndarray, windows: Windows) -> np.ndarray:
    """(B,) the mean number of hits, at `scale` times the source's rate."""
    return scale * source.rate_hz * 1e-9 * len(source.first) * windows.duration


def draw_clusters(
    source: Source, scale: float | np.ndarray, windows: Windows, sensors: np.ndarray, random: EventRandom
) -> NewHits:
    """Hits in the order in which their clusters start. `sensors` is that of `Modules`."""
    expected, keys = expected_hits(source, scale, windows), random.keys()
    room = int(1.2 * expected.sum()) + 1000
    while True:
        hits = NewHits(np.zeros(len(keys) + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32))
        if _fill(keys, expected, *windows, *source.pattern, source.first, source.pmts, sensors, *hits[:3]):
            return NewHits(hits.offsets, hits.sensor[: hits.offsets[-1]], hits.t[: hits.offsets[-1]])
        room *= 2


@numba.njit(cache=True, nogil=True)
def _fill(
    keys: np.ndarray,
    expected: np.ndarray,
    start: np.ndarray,
    duration: np.ndarray,
    gap_ns: np.ndarray,
    pmt: np.ndarray,
    first: np.ndarray,
    pmts: np.ndarray,
    sensors: np.ndarray,
    offsets: np.ndarray,
    out_sensor: np.ndarray,
    out_t: np.ndarray,
) -> bool:
    """Write the hits into the last three arguments. False if they do not fit."""
    filled = 0
    for event in range(len(keys)):
        key, draws = keys[event], 1
        elapsed = -math.log(uniform_at(key, 0))
        while elapsed < expected[event]:
            t = elapsed / expected[event] * duration[event]
            place = uniform_at(key, draws) * len(first)
            module = int(place)
            any_pmt = int((place - module) * pmts[module])
            row = int(uniform_at(key, draws + 1) * len(pmt))
            is_first_inside = gap_ns[row] > t
            while is_first_inside and t < duration[event]:
                if filled == len(out_t):
                    return False
                out_sensor[filled] = sensors[first[module] + (any_pmt if pmt[row] < 0 else pmt[row])]
                out_t[filled] = start[event] + t
                filled += out_sensor[filled] >= 0
                row += 1
                t += gap_ns[row]
            elapsed -= math.log(uniform_at(key, draws + 2))
            draws += 3
        offsets[event + 1] = filled
    return True
