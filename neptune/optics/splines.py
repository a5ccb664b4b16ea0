"""The form of a yield table, and its tensor-product B-splines.

A source and a module are placed by five coordinates:

    z        the module's height among the layers
    r        their distance, which for a track is that of closest approach
    zenith   the angle of the line of sight, from source to module, to the vertical
    opening  the angle of the source's direction to the line of sight; for a track, always a right angle
    azimuth  of that direction about the line of sight, 0 where it points most nearly up; mirrored beyond 0 and π

A table is a short sum of products: a spline over the *site* (z, √r, zenith) times a spline over the *pattern* (opening,
azimuth). All are quadratic on even nodes, with one more coefficient beyond each end.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from neptune.optics.compiling import inlined
from neptune.optics.transport import Vector, dot

ROOT_R_STEP = 0.8
R_CELLS = 28
MAX_DISTANCE_M = (ROOT_R_STEP * R_CELLS) ** 2
MIN_DISTANCE_M = 0.3
"""Closer sources count as this far: a module is not a point."""
ZENITH_CELLS = 36
AMPLITUDE_RANK = 8
DELAY_RANK = 16
TIME_KNOTS = 16
ANISOTROPY_TERMS = 16
LOGIT_STEP = 0.8
"""The knots are coefficients of the spline log(delay + `DELAY_OFFSET_NS`) over the logit of the quantile."""
DELAY_OFFSET_NS = 2.0
MAX_DELAY_NS = 10_000.0
ISOTROPIC = np.zeros((0, R_CELLS + 3, 3, ANISOTROPY_TERMS), np.float32)

Weights = tuple[np.float32, np.float32, np.float32]
Stencil = tuple[Weights, Weights, Weights, Weights, Weights]
Corner = tuple[np.uint64, np.uint64, np.uint64, np.uint64, np.uint64]


class Table(NamedTuple):
    """The light of a point-like shower, or of an endless track. Arrays are float32 spline coefficients."""

    amplitude_sites: np.ndarray
    """(z, r, zenith, `AMPLITUDE_RANK`); with the patterns, log(yield × r²), or log(yield × r) for a track."""
    amplitude_patterns: np.ndarray
    """(1, opening, azimuth, `AMPLITUDE_RANK`)"""
    delay_sites: np.ndarray
    """(z, r, zenith, `DELAY_RANK`)"""
    delay_patterns: np.ndarray
    """(`TIME_KNOTS`, opening, azimuth, `DELAY_RANK`)"""
    peaks: np.ndarray
    """(z, r) the highest amplitude coefficient over the three angles."""
    is_track: bool
    z_first: float
    z_step: float
    group_index: float
    """That of the fastest light, so that delays are not negative."""
    lead_time: float
    """Nanoseconds by which light reaches a module's surface before its centre, on average."""
    efficiency: float = 1.0
    """A factor on all yields."""
    max_distance: float = MAX_DISTANCE_M
    """The yield is zero from here on."""
    anisotropy: np.ndarray = ISOTROPIC
    """(source's z, r, channel, `ANISOTROPY_TERMS`) as `neptune.optics.anisotropy` reads them, or no rows."""
    flow_x: float = 1.0
    """With `flow_y`, the unit vector along the flow of the ice."""
    flow_y: float = 0.0


@inlined
def arccos(cosine: float) -> float:
    """To 3e-8, by Abramowitz and Stegun's 4.4.46. The library's would take most of a table look-up."""
    x = min(abs(cosine), 1.0)
    square = x * x
    low = 1.5707963050 - 0.2145988016 * x + square * (0.0889789874 - 0.0501743046 * x)
    high = 0.0308918810 - 0.0170881256 * x + square * (0.0066700901 - 0.0012624911 * x)
    return math.pi / 2 - math.copysign(math.pi / 2 - math.sqrt(1.0 - x) * (low + square * square * high), cosine)


@inlined
def sight_angles(sight: Vector, direction: Vector) -> tuple[float, float, float]:
    """Zenith, opening and azimuth, from the unit vectors of the line of sight and of a direction."""
    cosine = dot(sight, direction)
    sines = math.sqrt(max((1.0 - sight[2] * sight[2]) * (1.0 - cosine * cosine), 1e-24))
    return arccos(sight[2]), arccos(cosine), arccos((direction[2] - sight[2] * cosine) / sines)


@inlined
def split_length(vector: Vector) -> tuple[float, Vector]:
    """Length and direction. That of the zero vector is horizontal."""
    length = math.sqrt(dot(vector, vector))
    if length < 1e-9:
        return length, (1.0, 0.0, 0.0)
    scale = 1.0 / length
    return length, (vector[0] * scale, vector[1] * scale, vector[2] * scale)


@inlined
def basis(position: float, size: int) -> tuple[np.uint64, Weights, Weights]:
    """The first of the three coefficients that count at `position` (in nodes), their weights and those of the slope.

    Beyond its nodes a spline is constant.
    """
    inside = min(position, size - 3.0) if position > 0 else 0.0
    node = int(inside + 0.5)
    f, live = inside - node, 1.0 if inside == position else 0.0
    weights = np.float32(0.5 * (0.5 - f) ** 2), np.float32(0.75 - f * f), np.float32(0.5 * (0.5 + f) ** 2)
    slopes = np.float32(live * (f - 0.5)), np.float32(live * -2.0 * f), np.float32(live * (f + 0.5))
    return np.uint64(node), weights, slopes


@inlined
def locate(table: Table, z: float, r: float, sight: Vector, direction: Vector) -> tuple[Corner, Stencil, Stencil]:
    """`basis` along each of the five coordinates."""
    zenith, opening, azimuth = sight_angles(sight, direction)
    sites, patterns = table.amplitude_sites.shape, table.amplitude_patterns.shape
    a = basis((z - table.z_first) / table.z_step, sites[0])
    b = basis(math.sqrt(r) / ROOT_R_STEP, sites[1])
    c = basis(zenith * (sites[2] - 3) / math.pi, sites[2])
    d = basis(opening * (patterns[1] - 3) / math.pi, patterns[1])
    e = basis(azimuth * (patterns[2] - 3) / math.pi, patterns[2])
    return (a[0], b[0], c[0], d[0], e[0]), (a[1], b[1], c[1], d[1], e[1]), (a[2], b[2], c[2], d[2], e[2])


_R_AXIS, _OPENING_AXIS = np.int64(1), np.int64(3)
_FIRST, _NEXT, _LAST = np.uint64(0), np.uint64(1), np.uint64(2)


@inlined
def _line(values: np.ndarray, i: np.uint64, j: np.uint64, k: np.uint64, term: int, w: Weights) -> np.float32:
    return w[0] * values[i, j, k, term] + w[1] * values[i, j, k + _NEXT, term] + w[2] * values[i, j, k + _LAST, term]


@inlined
def _plane(
    values: np.ndarray, i: np.uint64, j: np.uint64, k: np.uint64, term: int, v: Weights, w: Weights
) -> np.float32:
    return (
        v[0] * _line(values, i, j, k, term, w)
        + v[1] * _line(values, i, j + _NEXT, k, term, w)
        + v[2] * _line(values, i, j + _LAST, k, term, w)
    )


@inlined
def _site(sites: np.ndarray, at: Corner, w: Stencil, term: int) -> np.float32:
    # Written out, so that the loop over terms is the innermost one and becomes vector instructions.
    return (
        w[0][0] * _plane(sites, at[0], at[1], at[2], term, w[1], w[2])
        + w[0][1] * _plane(sites, at[0] + _NEXT, at[1], at[2], term, w[1], w[2])
        + w[0][2] * _plane(sites, at[0] + _LAST, at[1], at[2], term, w[1], w[2])
    )


@inlined
def _mix(w: Weights, a: np.float32, b: np.float32, c: np.float32) -> np.float32:
    return w[0] * a + w[1] * b + w[2] * c


@inlined
def _plane_slopes(
    values: np.ndarray, i: np.uint64, j: np.uint64, k: np.uint64, term: int, w: Any, slopes: Any, axis: np.int64
) -> Weights:
    """`_plane` over the coordinates `axis` and the next, and its slopes along both."""
    across, along = w[axis + 1], slopes[axis + 1]
    a, b = _line(values, i, j, k, term, across), _line(values, i, j + _NEXT, k, term, across)
    c = _line(values, i, j + _LAST, k, term, across)
    return _mix(w[axis], a, b, c), _mix(slopes[axis], a, b, c), _plane(values, i, j, k, term, w[axis], along)


@inlined
def _site_slopes(sites: np.ndarray, at: Corner, w: Stencil, slopes: Stencil, term: int) -> tuple[np.float32, ...]:
    a = _plane_slopes(sites, at[0], at[1], at[2], term, w, slopes, _R_AXIS)
    b = _plane_slopes(sites, at[0] + _NEXT, at[1], at[2], term, w, slopes, _R_AXIS)
    c = _plane_slopes(sites, at[0] + _LAST, at[1], at[2], term, w, slopes, _R_AXIS)
    value, by_z = _mix(w[0], a[0], b[0], c[0]), _mix(slopes[0], a[0], b[0], c[0])
    return value, by_z, _mix(w[0], a[1], b[1], c[1]), _mix(w[0], a[2], b[2], c[2])


@register_jitable
def log_amplitude(table: Table, at: Corner, w: Stencil) -> float:
    patterns, total = table.amplitude_patterns, np.float32(0)
    for term in range(AMPLITUDE_RANK):
        total += _site(table.amplitude_sites, at, w, term) * _plane(patterns, _FIRST, at[3], at[4], term, w[3], w[4])
    return float(total)


@intrinsic
def stack_floats(_: Any) -> Any:
    """Room for the terms of one sum. Numba has no arrays on the stack, and one from the heap costs too much."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(
            builder, context.get_data_type(numba.float32), size=max(4 * DELAY_RANK, ANISOTROPY_TERMS)
        )

    return numba.types.CPointer(numba.float32)(), generate


@register_jitable
def delay_knots(table: Table, at: Corner, w: Stencil, knots: np.ndarray) -> None:
    """Fill `knots` from the delay spline."""
    sites: Any = stack_floats()  # type: ignore[call-arg]
    for term in range(DELAY_RANK):
        sites[term] = _site(table.delay_sites, at, w, term)
    for knot in range(TIME_KNOTS):
        total = np.float32(0)
        for term in range(DELAY_RANK):
            total += sites[term] * _plane(table.delay_patterns, knot, at[3], at[4], term, w[3], w[4])
        knots[knot] = total


@inlined
def fill_slopes(
    sites: np.ndarray, patterns: np.ndarray, rank: int, at: Corner, w: Stencil, slopes: Stencil, out: np.ndarray
) -> None:
    """`out` (channel, 6 or more) gets a spline's slopes along the five coordinates, then its value."""
    site: Any = stack_floats()  # type: ignore[call-arg]
    for term in range(rank):
        site[term], site[rank + term], site[2 * rank + term], site[3 * rank + term] = _site_slopes(
            sites, at, w, slopes, term
        )
    for channel in range(len(patterns)):
        value = by_z = by_r = by_zenith = by_opening = by_azimuth = np.float32(0)
        for term in range(rank):
            pattern = _plane_slopes(patterns, np.uint64(channel), at[3], at[4], term, w, slopes, _OPENING_AXIS)
            value += site[term] * pattern[0]
            by_z += site[rank + term] * pattern[0]
            by_r += site[2 * rank + term] * pattern[0]
            by_zenith += site[3 * rank + term] * pattern[0]
            by_opening += site[term] * pattern[1]
            by_azimuth += site[term] * pattern[2]
        row = out[channel]
        row[0], row[1], row[2], row[3], row[4], row[5] = by_z, by_r, by_zenith, by_opening, by_azimuth, value
