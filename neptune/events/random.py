"""Random numbers that depend on the event, not on its batch, its shard or the process that holds it."""

import numba
import numpy as np
from numba import uint64

from neptune.events.ragged import offsets_from_counts
from neptune.events.splitmix import splitmix64

_mix = numba.njit(nogil=True, inline="always")(splitmix64)
_FEISTEL_ROUNDS = 8


@numba.njit(cache=True, nogil=True, inline="always")
def uniform_at(key: np.uint64, counter: int) -> float:
    """A number in (0, 1), for kernels that hold one of `EventRandom.keys()`."""
    return ((_mix(key, counter) >> uint64(12)) + 0.5) * 2.0**-52


@numba.njit(cache=True, nogil=True)
def _derived(keys: np.ndarray, counter: int) -> np.ndarray:
    derived = np.empty_like(keys)
    for event in range(len(keys)):
        derived[event] = _mix(keys[event], counter)
    return derived


@numba.njit(cache=True, nogil=True)
def _uniform(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    values = np.empty(offsets[-1])
    for event in range(len(keys)):
        for row in range(offsets[event], offsets[event + 1]):
            values[row] = uniform_at(keys[event], row - offsets[event])
    return values


@numba.njit(cache=True, nogil=True)
def _arrivals(keys: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.zeros(len(keys), dtype=np.int64)
    shares = []
    for event in range(len(keys)):
        elapsed = -np.log(uniform_at(keys[event], 0))
        while elapsed < expected[event]:
            shares.append(elapsed / expected[event])
            counts[event] += 1
            elapsed -= np.log(uniform_at(keys[event], counts[event]))
    return counts, np.array(shares)


@numba.njit(cache=True, nogil=True)
def _permuted(places: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    # A Feistel network permutes the numbers of 2 * half bits. Applied again to what falls outside, it permutes fewer.
    half = 2
    while 1 << 2 * half < size:
        half += 1
    mask = (1 << half) - 1
    result = np.empty_like(places)
    for row, value in enumerate(places):
        while True:
            left, right = value >> half, value & mask
            for key in keys:
                left, right = right, left ^ (np.int64(_mix(key, right)) & mask)
            value = left << half | right
            if value < size:
                break
        result[row] = value
    return result


def permutation_at(places: np.ndarray, size: int, *seed: int) -> np.ndarray:
    """What a random permutation of range(size) holds at `places`, without making the rest of it."""
    if len(places) and not 0 <= places.min() <= places.max() < size:
        raise IndexError(f"A permutation of {size} has no places from {places.min()} to {places.max()}.")
    keys = np.random.SeedSequence(seed).generate_state(_FEISTEL_ROUNDS, np.uint64)
    return _permuted(places.astype(np.int64), int(size), keys)


class EventRandom:
    """One random stream for each of B events. Every call gives new numbers."""

    def __init__(self, identities: np.ndarray, *seed: int) -> None:
        """`identities` are (B,) integers, such as event ids. `seed` is one or more non-negative integers."""
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._keys = _derived(np.asarray(identities).astype(np.uint64) ^ salt, 0)
        self._calls = 0

    def keys(self) -> np.ndarray:
        """(B,) uint64 fresh keys for `uniform_at`."""
        self._calls += 1
        return _derived(self._keys, self._calls)

    def uniform(self, offsets: np.ndarray | None = None) -> np.ndarray:
        """Numbers in (0, 1): one for each event, or one for each row of a ragged array with these offsets."""
        return _uniform(self.keys(), np.arange(len(self._keys) + 1) if offsets is None else offsets)

    def arrivals(self, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Poisson process on (0, 1) with (B,) mean counts: its offsets, and each event's ascending points."""
        counts, shares = _arrivals(self.keys(), np.asarray(expected, dtype=np.float64))
        return offsets_from_counts(counts), shares
