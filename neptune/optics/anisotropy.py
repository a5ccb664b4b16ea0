"""What birefringence and anisotropic absorption change in a table that was made in isotropic ice.

Each of three channels is a polynomial in five cosines, whose coefficients are a spline over the source's height and √r:

    u, w   of the line of sight and of the source's direction to the flow of the ice
    h, v   of the same two to the vertical
    c      between the two

The flow is an axis, so every term is even in u and w together.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from neptune.optics.compiling import inlined
from neptune.optics.splines import ANISOTROPY_TERMS, ROOT_R_STEP, Table, Weights, basis, stack_floats
from neptune.optics.transport import Vector, dot, moved

GAIN, LATENESS, SPREAD = np.arange(3)
"""Added to log(yield); to log(delay + offset); and to that for each unit of the quantile's logit.

They are NumPy's integers because numba would compile a function anew for each of Python's.
"""


@inlined
def cosines(flow_x: float, flow_y: float, sight: Any, direction: Any) -> tuple[Any, Any, Any, Any, Any]:
    """u, w, h, v and c. In Python, the vectors may also be (3, N) arrays."""
    u, w = flow_x * sight[0] + flow_y * sight[1], flow_x * direction[0] + flow_y * direction[1]
    return u, w, sight[2], direction[2], dot(sight, direction)


@inlined
def terms(u: Any, w: Any, h: Any, v: Any, c: Any) -> tuple[Any, ...]:
    """The `ANISOTROPY_TERMS` monomials. The first six are all that an isotropic source needs."""
    uu, uw = u * u, u * w
    isotropic = (u * 0 + 1.0, uu, uu * uu, h, h * h, uu * h)
    return (*isotropic, c, c * uu, uw, uw * uu, w * w, uw * c, c * c, v, uw * uw, uu * c * c)


@inlined
def _partials(a: Any, u: float, w: float, h: float, c: float) -> tuple[float, float, float, float, float]:
    """The derivatives by u, w, h, v and c of the sum of `terms` with the coefficients `a`."""
    uu, uw = u * u, u * w
    by_uu = a[1] + 2.0 * a[2] * uu + a[5] * h + a[7] * c + a[9] * uw + a[15] * c * c
    by_uw = a[8] + a[9] * uu + a[11] * c + 2.0 * a[14] * uw
    by_c = a[6] + a[7] * uu + a[11] * uw + 2.0 * c * (a[12] + a[15] * uu)
    return (
        2.0 * u * by_uu + w * by_uw,
        u * by_uw + 2.0 * a[10] * w,
        a[3] + 2.0 * a[4] * h + a[5] * uu,
        a[13] + 0.0,
        by_c,
    )


@inlined
def _locate(table: Table, z: float, r: float, sight: Vector) -> Any:
    shape = table.anisotropy.shape
    height = basis((z - r * sight[2] - table.z_first) / table.z_step, shape[0])
    return height, basis(math.sqrt(r) / ROOT_R_STEP, shape[1])


@register_jitable
def _polynomial(
    values: np.ndarray, channel: np.integer, row: Any, column: Any, by_z: Weights, by_r: Weights, monomials: Any, a: Any
) -> float:
    """Interpolate the coefficients into `a`, and return the sum."""
    for term in range(ANISOTROPY_TERMS):
        a[term] = 0
    for i in range(3):
        for j in range(3):
            weight = by_z[i] * by_r[j]
            for term in range(ANISOTROPY_TERMS):
                a[term] += weight * values[row + np.uint64(i), column + np.uint64(j), np.uint64(channel), term]
    total = 0.0
    for term in range(ANISOTROPY_TERMS):
        total += a[term] * monomials[term]
    return total


@register_jitable
def correction(table: Table, channel: np.integer, z: float, r: float, sight: Vector, direction: Vector) -> float:
    """One channel's value. The table must have a correction."""
    (row, by_z, _), (column, by_r, _) = _locate(table, z, r, sight)
    monomials = terms(*cosines(table.flow_x, table.flow_y, sight, direction))
    return _polynomial(table.anisotropy, channel, row, column, by_z, by_r, monomials, stack_floats())  # type: ignore[call-arg]


@register_jitable
def correction_gradient(
    table: Table, channel: np.integer, z: float, r: float, sight: Vector, direction: Vector
) -> tuple[float, tuple[float, Vector, Vector]]:
    """`correction`, and its derivatives by z, by the vector r × sight, and by the direction, normal to it."""
    (row, by_z, z_slopes), (column, by_r, r_slopes) = _locate(table, z, r, sight)
    u, w, h, v, c = cosines(table.flow_x, table.flow_y, sight, direction)
    values, monomials, r = table.anisotropy, terms(u, w, h, v, c), max(r, 1e-6)
    a: Any = stack_floats()  # type: ignore[call-arg]
    d_z = _polynomial(values, channel, row, column, z_slopes, by_r, monomials, a) / table.z_step
    d_r = _polynomial(values, channel, row, column, by_z, r_slopes, monomials, a) * 0.5 / (ROOT_R_STEP * math.sqrt(r))
    value = _polynomial(values, channel, row, column, by_z, by_r, monomials, a)
    d_u, d_w, d_h, d_v, d_c = _partials(a, u, w, h, c)
    by_sight = moved((d_u * table.flow_x, d_u * table.flow_y, d_h), direction, d_c)
    by_offset = moved(moved((0.0, 0.0, -d_z), by_sight, 1.0 / r), sight, d_r - dot(by_sight, sight) / r)
    by_direction = moved((d_w * table.flow_x, d_w * table.flow_y, d_v), sight, d_c)
    return value, (d_z, by_offset, moved(by_direction, direction, -dot(by_direction, direction)))
