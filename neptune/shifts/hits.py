"""Adding, removing and moving hits in one pass, while events stay in time order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numba
import numpy as np

from neptune.events import Events
from neptune.events.ragged import owners
from neptune.shifts.stray_columns import stray_columns


class NewHits(NamedTuple):
    """Hits to add, grouped by event, on the clock of `Events.t`. They merge fastest if they are in time order."""

    offsets: np.ndarray
    sensor: np.ndarray
    t: np.ndarray
    charge: np.ndarray | None = None
    """NaN, or None for all, stands for that of a single photoelectron."""
    extras: Mapping[str, np.ndarray] | None = None
    """Further columns. Those left out are filled in as for noise."""


def joined(parts: Sequence[NewHits]) -> NewHits:
    """One or more sets of hits for the same events, as one set in time order. Their extras are left out."""
    event = np.concatenate([owners(part.offsets) for part in parts])
    t = np.concatenate([part.t for part in parts], dtype=np.float32)
    order = np.argsort(event * (4.0 * float(np.abs(t).max(initial=1))) + t, kind="stable")
    offsets = np.sum([part.offsets for part in parts], axis=0)
    sensor, charge = np.concatenate([part.sensor for part in parts], dtype=np.int32), None
    if any(part.charge is not None for part in parts):
        charge = np.concatenate([np.full(len(p.t), np.nan) if p.charge is None else p.charge for p in parts])[order]
    return NewHits(offsets, sensor[order], t[order], charge)


@numba.njit(cache=True, nogil=True)
def _merge(
    offsets: np.ndarray, t: np.ndarray, new_offsets: np.ndarray, new_t: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Offsets, rows (new hits count on from N), their times, and the events still to be sorted. NaN drops a hit."""
    rows = np.empty(len(t) + len(new_t), dtype=np.uint32)
    times = np.empty(len(rows), dtype=np.float32)
    merged_offsets = np.zeros(len(offsets), dtype=np.int64)
    is_unsorted = np.zeros(len(offsets) - 1, dtype=np.bool_)
    one, end, total = np.uint64(1), np.uint64(0), np.uint64(len(t))
    for event in range(len(is_unsorted)):
        # Unsigned indices spare numba its check for negative ones.
        row, stop = np.uint64(offsets[event]), np.uint64(offsets[event + 1])
        new, new_stop = np.uint64(new_offsets[event]), np.uint64(new_offsets[event + 1])
        start, moves_left = end, 8 * np.int64(stop - row + new_stop - new)
        while row < stop or new < new_stop:
            if row == stop or (new < new_stop and (new_t[new] < t[row] or np.isnan(new_t[new]))):
                source, time = total + new, new_t[new]
                new += one
            else:
                source, time = row, t[row]
                row += one
            if np.isnan(time):
                continue
            # Small delays leave hits nearly in order, where insertion is fastest. Its budget keeps the cost linear.
            slot = end
            while moves_left >= 0 and slot > start and times[slot - one] > time:
                rows[slot], times[slot] = rows[slot - one], times[slot - one]
                slot -= one
                moves_left -= 1
            rows[slot], times[slot] = source, time
            end += one
        is_unsorted[event], merged_offsets[event + 1] = moves_left < 0, end
    return merged_offsets, rows[:end], times[:end], is_unsorted


@numba.njit(cache=True, nogil=True)
def _restart_clocks(offsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Count `times` from each event's first, in place, and return the (B,) times that were taken off."""
    first = np.zeros(len(offsets) - 1, dtype=np.float32)
    for event in range(len(first)):
        if offsets[event] < offsets[event + 1]:
            first[event] = zero = times[offsets[event]]
            for slot in range(np.uint64(offsets[event]), np.uint64(offsets[event + 1])):
                times[slot] -= zero
    return first


@numba.njit(cache=True, nogil=True)
def _take(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = np.empty(len(rows), dtype=column.dtype)
    for slot in range(len(rows)):
        values[slot] = column[rows[slot]]
    return values


def edit_hits(events: Events, *, t: np.ndarray | None = None, add: NewHits | None = None) -> Events:
    """Re-time, remove and add hits. Events that lose all of theirs stay, empty.

    Args:
        t: (N,) new values of `events.t`. NaN removes the hit.
    """
    if add is None:
        add = NewHits(np.zeros_like(events.offsets), np.zeros(0, np.int32), np.zeros(0))
    # One kind of array, so that the kernel compiles once.
    old_t, new_t = (np.require(times, np.float32, ["C", "W"]) for times in (events.t if t is None else t, add.t))
    offsets, rows, times, is_unsorted = _merge(events.offsets, old_t, add.offsets, new_t)
    for event in np.flatnonzero(is_unsorted).tolist():
        span = slice(offsets[event], offsets[event + 1])
        order = np.argsort(times[span])
        rows[span], times[span] = rows[span][order], times[span][order]
    first = _restart_clocks(offsets, times)

    def merged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return _take(np.concatenate([old, new], dtype=old.dtype, casting="unsafe"), rows)

    charge, extras = stray_columns(events, add.offsets, add.sensor, new_t, events.extras.keys() - (add.extras or {}))
    extras |= add.extras or {}
    x, y, z = events.detector.positions.take(add.sensor, axis=0).T
    return replace(
        events,
        offsets=offsets,
        x=merged(events.x, x),
        y=merged(events.y, y),
        z=merged(events.z, z),
        t=times,
        charge=merged(
            events.charge, charge if add.charge is None else np.where(np.isnan(add.charge), charge, add.charge)
        ),
        sensor=merged(events.sensor, add.sensor),
        time_offset=events.time_offset + first,
        extras={name: merged(old, extras[name]) for name, old in events.extras.items()},
    )
