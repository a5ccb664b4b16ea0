"""How far the ice's layers lie above their nominal height, from place to place."""

import math
from typing import NamedTuple

import numpy as np

from neptune.optics.compiling import inlined

FLAT, LINE, HEXAGON = 0, 1, 2


class Tilt(NamedTuple):
    """Layer shifts in C vertical columns, which stand along a line or on a triangular grid cut to a hexagon."""

    kind: int
    """`FLAT`, `LINE` or `HEXAGON`."""
    shifts: np.ndarray
    """(C, H) metres at evenly spaced true heights, rising. A hexagon's node (i, j) is column i + j (last i + 1)."""
    z_first: float
    z_step: float
    axes: np.ndarray
    """(2, 3) rows (a, b, c), each giving a coordinate a x + b y + c: metres along the line, or the grid's i and j."""
    nodes: np.ndarray
    """Line: the (C,) columns' coordinates, rising. Hexagon: the largest i, j, i - j and j - i."""


NO_TILT = Tilt(FLAT, np.zeros((2, 2)), 0.0, 1.0, np.zeros((2, 3)), np.zeros(4))


def line_tilt(z: np.ndarray, nodes: np.ndarray, shifts: np.ndarray) -> Tilt:
    """Tilt that changes towards the south-west only, as in the older IceCube models. `shifts` is (C, H)."""
    axes = np.array([[-math.sqrt(0.5), -math.sqrt(0.5), 0.0], [0.0, 0.0, 0.0]])
    return Tilt(LINE, np.ascontiguousarray(shifts), float(z[0]), float(np.diff(z).mean()), axes, nodes.astype(float))


def moved_tilt(tilt: Tilt, origin_z: float, stretch: float) -> Tilt:
    """The tilt with heights that count from `origin_z`, and then with all lengths multiplied by `stretch`."""
    z_first, axes = float(tilt.z_first - origin_z), tilt.axes / [stretch, stretch, 1]
    return Tilt(tilt.kind, tilt.shifts * stretch, z_first * stretch, tilt.z_step * stretch, axes, tilt.nodes)


@inlined
def _column_shift(tilt: Tilt, column: int, row: int, above: float) -> float:
    low = tilt.shifts[np.uint64(column), np.uint64(row)]
    return low + above * (tilt.shifts[np.uint64(column), np.uint64(row + 1)] - low)


@inlined
def layer_shift(tilt: Tilt, x: float, y: float, z: float) -> float:
    """The layer at (x, y, z) is the one listed at z minus this. Callable from Python and from numba.

    The shift is linear beyond the table in height and along a line. Outside a hexagon it is that of the edge, on the
    way to the centre.
    """
    if tilt.kind == FLAT:
        return 0.0
    height = (z - tilt.z_first) * (1.0 / tilt.z_step)
    row = min(max(int(height), 0), tilt.shifts.shape[1] - 2)
    above = height - row
    nodes = tilt.nodes
    p = tilt.axes[0, 0] * x + tilt.axes[0, 1] * y + tilt.axes[0, 2]
    if tilt.kind == LINE:
        i = 0
        while i < len(nodes) - 2 and p >= nodes[i + 1]:
            i += 1
        left = _column_shift(tilt, i, row, above)
        return left + (p - nodes[i]) / (nodes[i + 1] - nodes[i]) * (_column_shift(tilt, i + 1, row, above) - left)

    q = tilt.axes[1, 0] * x + tilt.axes[1, 1] * y + tilt.axes[1, 2]
    if max(max(-p, -q), max(max(p - nodes[0], q - nodes[1]), max(p - q - nodes[2], q - p - nodes[3]))) > 0:
        mid_p, mid_q = nodes[0] / 2, nodes[1] / 2
        p, q = p - mid_p, q - mid_q
        diagonal = max((p - q) / (nodes[2] - mid_p + mid_q), (q - p) / (nodes[3] + mid_p - mid_q))
        excess = max(max(abs(p) / mid_p, abs(q) / mid_q), diagonal)
        p, q = mid_p + p / excess, mid_q + q / excess
    width = int(nodes[0]) + 1
    i, j = min(int(p), width - 2), min(int(q), int(nodes[1]) - 1)
    p, q = p - i, q - j
    first = i + j * width
    side = first + (1 if p > q else width)
    return (
        (1.0 - max(p, q)) * _column_shift(tilt, first, row, above)
        + abs(p - q) * _column_shift(tilt, side, row, above)
        + min(p, q) * _column_shift(tilt, first + width + 1, row, above)
    )
