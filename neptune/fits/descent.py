"""The minimiser: steps by Fisher's information, corrected by the last few changes of the gradient as in L-BFGS.

It lives in compiled code, so that threads can fit events side by side.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from neptune.fits.hypothesis import SIZE, take_step
from neptune.fits.likelihood import Array, Readings, Response, Room, evaluate
from neptune.optics.compiling import kernel

REACH = np.array([60.0, 60.0, 60.0, 250.0, 1.0, 1.5, 40.0, 0.7, 0.7])
"""The longest step in each parameter."""
_MEMORY, _BACKTRACKS = 4, 5
_STEP, _TRIAL, _SHARES, _FACTOR, _SUMS, _MOVES, _CHANGES, _ROWS = np.cumsum(
    [0, 1, 1, 1, SIZE, SIZE + 1, _MEMORY, _MEMORY]
)
"""Where each thing begins among the rows of the notes."""


def empty_notes() -> np.ndarray:
    """What `descend` writes to."""
    return np.zeros((_ROWS, 16))


@register_jitable
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(SIZE):
        total += a[i] * b[i]
    return total


@register_jitable
def _solve(information: np.ndarray, free: np.ndarray, factor: np.ndarray, x: np.ndarray) -> None:
    """Divide `x` by the information of the free parameters, by Cholesky's method. `REACH` keeps it definite."""
    for i in range(SIZE):
        for j in range(i + 1):
            entry = information[i, j] if free[i] and free[j] else 0.0
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(max(entry, 0.0) + REACH[i] ** -2) if i == j else entry / factor[j, j]
        for j in range(i):
            x[i] -= factor[i, j] * x[j]
        x[i] /= factor[i, i]
    for i in range(SIZE - 1, -1, -1):
        for j in range(i + 1, SIZE):
            x[i] -= factor[j, i] * x[j]
        x[i] /= factor[i, i]


@register_jitable
def _propose(sums: np.ndarray, free: np.ndarray, notes: np.ndarray, remembered: int) -> None:
    step, oldest = notes[_STEP], max(remembered - _MEMORY, 0)
    for i in range(SIZE):
        step[i] = -sums[SIZE, i] if free[i] else 0.0
    for age in range(remembered - 1, oldest - 1, -1):
        move, change = notes[_MOVES + age % _MEMORY], notes[_CHANGES + age % _MEMORY]
        share = notes[_SHARES, age % _MEMORY] = _dot(move, step) / _dot(move, change)
        for i in range(SIZE):
            step[i] -= share * change[i]
    _solve(sums, free, notes[_FACTOR:_SUMS], step)
    for age in range(oldest, remembered):
        move, change = notes[_MOVES + age % _MEMORY], notes[_CHANGES + age % _MEMORY]
        share = notes[_SHARES, age % _MEMORY] - _dot(change, step) / _dot(move, change)
        for i in range(SIZE):
            step[i] += share * move[i]


@kernel
def descend(
    array: Array,
    readings: Readings,
    response: Response,
    source: np.ndarray,
    free: np.ndarray,
    steps: int,
    tolerance: float,
    room: Room,
    notes: np.ndarray,
    sums: np.ndarray,
) -> tuple[float, bool]:
    """Move `source` downhill, and leave `evaluate`'s `sums` there.

    Returns the cost of the lit modules, and whether no more than `tolerance` was left to gain within `steps`.
    """
    step, trial, trial_sums = notes[_STEP], notes[_TRIAL], notes[_SUMS:_MOVES]
    lit, dark = evaluate(array, readings, response, source, room, sums)
    remembered: Any = np.int64(0)  # A plain 0 would compile `_propose` twice.
    for _ in range(steps):
        _propose(sums, free, notes, remembered)
        if -0.5 * _dot(step, sums[SIZE]) < tolerance:
            return lit, True
        scale, accepted = 1.0, False
        for i in range(SIZE):
            scale = min(scale, REACH[i] / (abs(step[i]) + 1e-300))
        for _ in range(_BACKTRACKS):
            for i in range(SIZE):
                step[i] *= scale
            take_step(source, step, trial)
            trial_lit, trial_dark = evaluate(array, readings, response, trial, room, trial_sums)
            rise, promised = trial_lit + trial_dark - lit - dark, -_dot(step, sums[SIZE])
            if rise < -1e-3 * promised:
                lit, dark, accepted = trial_lit, trial_dark, True
                break
            scale = min(max(0.5 * promised / (rise + promised), 0.1), 0.5)  # The lowest point of a parabola.
        if not accepted:
            if remembered == 0:
                return lit, True  # At a kink, or at the limit of single precision.
            remembered = 0
            continue

        if _dot(step, trial_sums[SIZE]) > 0.99 * _dot(step, sums[SIZE]):
            for i in range(SIZE):
                notes[_MOVES + remembered % _MEMORY, i] = step[i]
                notes[_CHANGES + remembered % _MEMORY, i] = trial_sums[SIZE, i] - sums[SIZE, i] if free[i] else 0.0
            remembered += 1
        for i in range(len(source)):
            source[i] = trial[i]
        for i in range(SIZE + 1):
            for j in range(SIZE):
                sums[i, j] = trial_sums[i, j]
    return lit, False
