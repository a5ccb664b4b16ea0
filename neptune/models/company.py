"""Leaving out the loneliest points. Farthest point sampling would spend its tokens on noise first."""

import numba
import numpy as np

_NEAR_M = 100.0
_FAR_M = 6 * _NEAR_M
"""Points that lie further apart in time than light takes for this are no company."""
_ENOUGH = 0.15
"""A point with this much company always stays. One other point gives it from 125 m away, in space and time."""
_LONELY_KEPT = 12
"""So many other points stay too, because a dim track's stray hits are its lever arm."""
_FEWEST_KEPT = 40


@numba.njit(cache=True, nogil=True, fastmath=True)
def _company(coordinates: np.ndarray, point: int, limit: float) -> float:
    """The sum of 1 / (1 + (4D distance / 100 m)²)² over points elsewhere, or anything from `limit` up."""
    x, y, z, path = coordinates[point]
    total = 0.0
    for way in (-1, 1):
        other = point + way
        while total < limit and 0 <= other < len(coordinates) and abs(coordinates[other, 3] - path) < _FAR_M:
            apart = (coordinates[other, 0] - x) ** 2 + (coordinates[other, 1] - y) ** 2
            apart += (coordinates[other, 2] - z) ** 2
            total += (apart > 1) / (1 + (apart + (coordinates[other, 3] - path) ** 2) / _NEAR_M**2) ** 2
            other += way
    return total


@numba.njit(cache=True, nogil=True)
def accompanied(offsets: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """(P,) which points stay, of (P, 4) points in metres that are in time order within each event."""
    kept = np.ones(len(coordinates), dtype=np.bool_)
    for event in range(len(offsets) - 1):
        points = coordinates[offsets[event] : offsets[event + 1]]
        if len(points) <= _FEWEST_KEPT:
            continue
        company = np.empty(len(points))
        for point in range(len(points)):
            company[point] = _company(points, point, _ENOUGH)
        lonely = np.flatnonzero(company < _ENOUGH)
        surplus = min(len(lonely) - _LONELY_KEPT, len(points) - _FEWEST_KEPT)
        for place in np.argsort(company[lonely], kind="mergesort")[: max(surplus, 0)]:
            kept[offsets[event] + lonely[place]] = False
    return kept
