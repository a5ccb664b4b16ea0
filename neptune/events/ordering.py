"""The one order of hits within an event: by time, then position, then charge."""

import numba
import numpy as np

from neptune.events.ragged import owners

_COMPILED_TIES = 4
"""Further keys are rarely needed, and each length of tuple would be compiled anew."""
_plain_hits_left = 300_000
"""The first hits of a process are sorted by `lexsort`, to the same order, sooner than the kernels compile."""


def hit_order(offsets: np.ndarray, time: np.ndarray, ties: tuple[np.ndarray, ...]) -> np.ndarray:
    """(N,) rows that sort each event by finite `time`, and then by each of `ties`.

    The first four of `ties` are finite and share one dtype. NumPy's vectorised sort of integers, which hold the
    event, a rounded time and the row, does most of the work. Only hits that round alike are then compared exactly.
    """
    global _plain_hits_left
    _plain_hits_left -= len(time) + 1000
    if _plain_hits_left > 0:
        return np.lexsort((*ties[::-1], time, owners(offsets)))
    row_bits = max(len(time) - 1, 1).bit_length()
    keys = _rounded_keys(offsets, time, row_bits)
    if (keys[1:] < keys[:-1]).any():
        keys.sort()
    order, is_tied = _settle(keys, row_bits, time, ties[:_COMPILED_TIES])
    if len(ties) > _COMPILED_TIES and is_tied.any():
        places = np.flatnonzero(is_tied | np.append(is_tied[1:], False))
        rows = order[places]
        further = [key[rows] for key in ties[_COMPILED_TIES:]]
        order[places] = rows[np.lexsort((*further[::-1], np.cumsum(~is_tied[places])))]
    return order


@numba.njit(cache=True, nogil=True)
def _rounded_keys(offsets: np.ndarray, time: np.ndarray, row_bits: int) -> np.ndarray:
    """Each event gets a range of keys in proportion to its hits, over which its times are spread."""
    keys = np.empty(len(time), dtype=np.int64)
    time_bits = min(63 - 2 * row_bits, 24)
    for event in range(len(offsets) - 1):
        start, stop = offsets[event], offsets[event + 1]
        first, last = np.inf, -np.inf
        for row in range(start, stop):
            first, last = min(first, time[row]), max(last, time[row])
        top = ((stop - start) << time_bits) - 1
        scale = top / (last - first) if 1e-200 < last - first < np.inf else 0.0
        for row in range(start, stop):
            rounded = min(np.int64((time[row] - first) * scale), top) if scale else 0
            keys[row] = ((start << time_bits) + rounded) << row_bits | row
    return keys


@numba.njit(cache=True, nogil=True)
def _compare(a: int, b: int, time: np.ndarray, ties: tuple[np.ndarray, ...]) -> int:
    if time[a] != time[b]:
        return -1 if time[a] < time[b] else 1
    for key in ties:
        if key[a] != key[b]:
            return -1 if key[a] < key[b] else 1
    return 0


@numba.njit(cache=True, nogil=True)
def _settle(
    keys: np.ndarray, row_bits: int, time: np.ndarray, ties: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Merge-sort each run of equal keys. Returns the rows, and which of them equal the one before."""
    order = keys & ((1 << row_bits) - 1)
    spare = np.empty_like(order)
    is_tied = np.zeros(len(keys), dtype=np.bool_)
    start = 0
    for stop in range(1, len(keys) + 1):
        if stop < len(keys) and keys[stop] >> row_bits == keys[start] >> row_bits:
            continue
        width = 1
        while width < stop - start:
            for low in range(start, stop - width, 2 * width):
                left, middle, right, end = low, low + width, low + width, min(low + 2 * width, stop)
                for place in range(low, end):
                    if left == middle or (right < end and _compare(order[right], order[left], time, ties) < 0):
                        spare[place], right = order[right], right + 1
                    else:
                        spare[place], left = order[left], left + 1
                for place in range(low, end):
                    order[place] = spare[place]
            width *= 2
        for place in range(start + 1, stop):
            is_tied[place] = _compare(order[place - 1], order[place], time, ties) == 0
        start = stop
    return order, is_tied
