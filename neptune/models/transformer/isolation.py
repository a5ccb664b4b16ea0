"""Leaving out the most isolated points. Farthest point sampling would spend its tokens on noise first."""

import numba
import numpy as np

from neptune.events.ragged import owners

_NEAR_M = 100.0
_FAR_M = 6 * _NEAR_M
"""Points that lie further apart in time than light takes for this do not count as neighbours."""
_DENSE = 0.15
"""A point with this density around it always stays. One other point gives it from 125 m away, in space and time."""
_ISOLATED_KEPT = 12
"""So many other points stay too, because a dim track's stray hits are its lever arm."""
_FEWEST_KEPT = 40


@numba.njit(cache=True, nogil=True, fastmath=True)
def _densities(offsets: np.ndarray, points: np.ndarray, densities: np.ndarray) -> None:
    """Fill in the sum of 1 / (1 + (4D distance / 100 m)²)² over points elsewhere, or anything from `_DENSE` up."""
    for event in range(len(offsets) - 1):
        start, stop = offsets[event], offsets[event + 1]
        for point in range(start, stop):
            total = 0.0 if stop - start > _FEWEST_KEPT else _DENSE
            for way in range(-1, 2, 2):
                other = point + way
                while total < _DENSE and start <= other < stop and abs(points[other, 3] - points[point, 3]) < _FAR_M:
                    x, y = points[other, 0] - points[point, 0], points[other, 1] - points[point, 1]
                    z, path = points[other, 2] - points[point, 2], points[other, 3] - points[point, 3]
                    apart = x * x + y * y + z * z
                    spread = 1 + (apart + path * path) / (_NEAR_M * _NEAR_M)
                    total += (apart > 1) / (spread * spread)
                    other += way
            densities[point] = total


def not_isolated(offsets: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """(P,) which points stay, of (P, 4) points in metres that are in time order within each event."""
    densities, kept = np.empty(len(coordinates)), np.ones(len(coordinates), dtype=bool)
    _densities(offsets, coordinates, densities)
    isolated = np.flatnonzero(densities < _DENSE)
    if len(isolated) > _ISOLATED_KEPT:
        bounds = np.searchsorted(isolated, offsets)
        event = owners(bounds)
        surplus = np.minimum(np.diff(bounds) - _ISOLATED_KEPT, np.diff(offsets) - _FEWEST_KEPT)
        thinnest_first = isolated[np.lexsort((densities[isolated], event))]
        kept[thinnest_first[np.arange(len(isolated)) - bounds[event] < surplus[event]]] = False
    return kept
