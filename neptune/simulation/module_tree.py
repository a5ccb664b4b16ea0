"""Modules in nested boxes, so that a source of light can dismiss all the distant ones at once."""

import math
from typing import NamedTuple

import numpy as np

from neptune.optics.compiling import inlined
from neptune.optics.transport import Vector

_LEAF_MODULES = 12


class ModuleTree(NamedTuple):
    """N boxes. Each is followed by its two halves, if it has any."""

    spans: np.ndarray
    """(N, 3) the first module in the box, the end of its modules, and the next box that is not inside it."""
    corners: np.ndarray
    """(N, 2, 3) the lowest and the highest."""


def plant_tree(position: np.ndarray) -> tuple[ModuleTree, np.ndarray]:
    """The tree, and the order of the modules in which its spans count."""
    order, spans, corners = np.arange(len(position)), [], []

    def add(first: int, end: int) -> None:
        span, points = [first, end], position[order[first:end]]
        low, high = points.min(axis=0), points.max(axis=0)
        spans.append(span)
        corners.append((low, high))
        if end - first > _LEAF_MODULES:
            order[first:end] = order[first:end][np.argsort(points[:, (high - low).argmax()], kind="stable")]
            add(first, (first + end) // 2)
            add((first + end) // 2, end)
        span.append(len(spans))

    add(0, len(position))
    return ModuleTree(np.array(spans), np.array(corners)), order


@inlined
def box_distance(tree: ModuleTree, box: int, point: Vector) -> float:
    total = 0.0
    for axis in range(3):
        total += max(tree.corners[box, 0, axis] - point[axis], point[axis] - tree.corners[box, 1, axis], 0.0) ** 2
    return math.sqrt(total)
