"""When a source's light arrives at one module, as the detector measures it: with jitter, and with a little stray light.

The table's distribution is read at fixed delays, two jitters apart near zero and ever further later on, and a cubic
B-spline through those values does the convolution. It is smooth in every parameter however sharp the direct light is,
and all the times of one module share its nodes.

Gradients have `TABLE_SIZE` entries: those of `neptune.optics.yields`, then the source's time, then its log(energy).
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from neptune.optics.compiling import inlined
from neptune.optics.splines import TIME_KNOTS, Table
from neptune.optics.transport import Vector
from neptune.optics.yields import GRADIENT_SIZE, delay_cdf_gradient, fill_delays_gradient

TABLE_SIZE = GRADIENT_SIZE + 2
BY_TIME, BY_LOG_ENERGY = GRADIENT_SIZE, GRADIENT_SIZE + 1
_NODES, _ZERO_NODE, _GROWTH = 56, 7.5, 0.2
_NODE_DELAYS = np.sinh(_GROWTH * (np.arange(_NODES) - _ZERO_NODE)) / _GROWTH


class Timing(NamedTuple):
    jitter_ns: float
    stray_share: float
    """Of the light, spread with heavy tails about the earliest time. It keeps one early hit from ruling a fit."""
    stray_ns: float


class Arrivals(NamedTuple):
    """Room for one module's distribution."""

    knots: np.ndarray
    jacobian: np.ndarray
    nodes: np.ndarray
    """(`_NODES`, 8) the gradient of the distribution at each node, then its value, or -1 until that is needed."""
    gradients: np.ndarray
    """(2, `TABLE_SIZE`) of the results of `arrived`."""


def empty_arrivals() -> Arrivals:
    shapes = ((TIME_KNOTS,), (TIME_KNOTS + 1, GRADIENT_SIZE), (_NODES, GRADIENT_SIZE + 1), (2, TABLE_SIZE))
    return Arrivals(*(np.zeros(shape) for shape in shapes))


@inlined
def place(room: Arrivals, table: Table, z: float, offset: Vector, direction: Vector) -> float:
    """Turn to another module or source, and give the time that the fastest light takes."""
    for node in range(_NODES):
        room.nodes[node, GRADIENT_SIZE] = -1.0
    (dx, dy, dz), (px, py, pz) = offset, direction
    return fill_delays_gradient(table, z, dx, dy, dz, px, py, pz, room.knots, room.jacobian)


@register_jitable
def arrived(room: Arrivals, timing: Timing, delay: float) -> tuple[float, float]:
    """The share of the light that has come by this delay, and its density. Their gradients go into `room`."""
    nodes, gradients, spacing = room.nodes, room.gradients, 2.0 * timing.jitter_ns
    scaled = _GROWTH * delay / spacing
    root = math.sqrt(1.0 + scaled * scaled)
    position = math.copysign(math.log(abs(scaled) + root), scaled) / _GROWTH + _ZERO_NODE
    position = min(position, _NODES - 3.0) if position > 1.0 else 1.0
    first, rate = int(position) - 1, 1.0 / (spacing * root)
    f = position - first - 1
    g = 1.0 - f
    values = (g * g * g / 6, 2 / 3 - f * f * (1 - f / 2), 2 / 3 - g * g * (1 - g / 2), f * f * f / 6)
    slopes, bends = (-g * g / 2, f * (1.5 * f - 2), g * (2 - 1.5 * g), f * f / 2), (g, 3 * f - 2, 3 * g - 2, f)

    for i in range(GRADIENT_SIZE):
        gradients[0, i] = gradients[1, i] = 0.0
    kept, share, density, slope = 1.0 - timing.stray_share, 0.0, 0.0, 0.0
    for k in range(4):
        node = nodes[np.uint64(first + k)]
        if node[GRADIENT_SIZE] < 0:
            at = spacing * _NODE_DELAYS[first + k]
            node[GRADIENT_SIZE] = delay_cdf_gradient(room.knots, room.jacobian, at, node)
        to_share, to_density = kept * values[k], kept * slopes[k] * rate
        share += to_share * node[GRADIENT_SIZE]
        density += to_density * node[GRADIENT_SIZE]
        slope += kept * bends[k] * rate * rate * node[GRADIENT_SIZE]
        for i in range(GRADIENT_SIZE):
            gradients[0, i] += to_share * node[i]
            gradients[1, i] += to_density * node[i]
    slope -= density * _GROWTH * scaled * rate / root

    inverse = 1.0 / math.sqrt(delay * delay + timing.stray_ns**2)  # Student's t with two degrees of freedom.
    stray = 0.5 * timing.stray_share * timing.stray_ns**2 * inverse**3
    share += 0.5 * timing.stray_share * (1.0 + delay * inverse)
    density, slope = density + stray, slope - 3.0 * stray * delay * inverse**2
    for i in range(GRADIENT_SIZE):
        gradients[0, i] -= density * room.jacobian[TIME_KNOTS, i]
        gradients[1, i] -= slope * room.jacobian[TIME_KNOTS, i]
    gradients[0, BY_TIME], gradients[1, BY_TIME] = -density, -slope
    return share, density
