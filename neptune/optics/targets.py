"""Find the modules that a photon strikes, without looking at every module at every step.

A map seen from above gives the distance to the nearest module. A photon may go that far unchecked.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from neptune.optics.compiling import inlined
from neptune.optics.transport import Vector, dot

_MAX_CELLS_PER_SIDE = 512


class Targets(NamedTuple):
    """Modules on a square grid of cells in x and y."""

    positions: np.ndarray
    """(M, 3)"""
    radius: float
    """The oversized radius."""
    oversize: float
    corner: tuple[float, float]
    cell: float
    """A cell's side in metres."""
    clearance: np.ndarray
    """(X, Y) metres from anywhere in a cell to the nearest module's surface, at least."""
    starts: np.ndarray
    """(X Y + 1,) each cell's part of `nearby`."""
    nearby: np.ndarray
    """The modules whose surface is within `cell` of a cell, from the bottom up."""


def map_targets(positions: np.ndarray, module_radius: float, oversize: float) -> Targets:
    radius = module_radius * oversize
    low, high = positions[:, :2].min(axis=0), positions[:, :2].max(axis=0)
    cell = max(3.0, radius, float((high - low).max()) / _MAX_CELLS_PER_SIDE)
    corner = low - 16 * cell
    shape = ((high - corner) / cell).astype(int) + 17
    centres = corner + cell * (np.indices(shape).reshape(2, -1).T + 0.5)
    margin = radius + cell / math.sqrt(2)
    clearance = KDTree(np.unique(positions[:, :2], axis=0)).query(centres)[0] - margin
    close = np.flatnonzero(clearance < cell)
    upwards = np.argsort(positions[:, 2], kind="stable")
    lists = KDTree(positions[upwards, :2]).query_ball_point(centres[close], margin + cell, return_sorted=True)
    counts = np.zeros(len(centres) + 1, np.int32)
    counts[close + 1] = [len(modules) for modules in lists]
    return Targets(
        positions=positions,
        radius=radius,
        oversize=oversize,
        corner=(float(corner[0]), float(corner[1])),
        cell=cell,
        clearance=clearance.reshape(shape).astype(np.float32),
        starts=np.cumsum(counts, dtype=np.int32),
        nearby=upwards[np.concatenate(lists).astype(int)].astype(np.int32),
    )


@inlined
def _entry_distance(targets: Targets, module: int, start: Vector, direction: Vector) -> float:
    """How far along the ray the module's surface lies, or -1 for a miss.

    An oversized module is widened across the ray only, so that arrival times stay right.
    """
    positions = targets.positions
    offset = (positions[module, 0] - start[0], positions[module, 1] - start[1], positions[module, 2] - start[2])
    along = dot(offset, direction)
    inside = targets.radius * targets.radius - (dot(offset, offset) - along * along)
    return along - math.sqrt(inside) / targets.oversize if inside > 0 else -1.0


@inlined
def next_strike(targets: Targets, start: Vector, direction: Vector, checked: float, length: float) -> tuple[int, float]:
    """The first module struck between `checked` and `length` metres along a ray, and the distance to it.

    Without one: -1, and how much further than `length` the photon may go, in any direction, before the next check.
    """
    columns, rows = targets.clearance.shape
    while True:
        i = int((start[0] + checked * direction[0] - targets.corner[0]) * (1.0 / targets.cell))
        j = int((start[1] + checked * direction[1] - targets.corner[1]) * (1.0 / targets.cell))
        i, j = min(max(i, 0), columns - 1), min(max(j, 0), rows - 1)
        clearance = targets.clearance[i, j]
        if clearance >= targets.cell:
            checked += clearance
            if checked >= length:
                return -1, checked - length
            continue

        z, reach = start[2] + checked * direction[2], targets.cell + targets.radius
        first, end = targets.starts[i * rows + j], targets.starts[i * rows + j + 1]
        beyond = end
        while first < beyond:
            middle = (first + beyond) // 2
            if targets.positions[targets.nearby[middle], 2] < z - reach:
                first = middle + 1
            else:
                beyond = middle
        struck, nearest = -1, min(checked + targets.cell, length)
        while first < end and targets.positions[targets.nearby[first], 2] <= z + reach:
            distance = _entry_distance(targets, targets.nearby[first], start, direction)
            if checked <= distance < nearest:
                struck, nearest = targets.nearby[first], distance
            first += 1
        if struck >= 0:
            return struck, nearest
        if nearest >= length:
            return -1, 0.0
        checked = nearest
