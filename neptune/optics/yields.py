"""Expected light and its arrival times, from a yield table. Every function can be called from Python and from numba.

Common arguments:
    z: The module's height, less the mean `layer_shift` of module and source.
    dx, dy, dz: The module's position minus the source's. For a track, the source is any point on it.
    px, py, pz: The source's unit vector of travel.
    knots: (`TIME_KNOTS`,) float64, which describe the delays at one module.

A photoelectron arrives at the source's time, plus the earliest time that `fill_delays` returns, plus a delay.
Gradients are by (z, dx, dy, dz, px, py, pz); the part by direction is normal to it.
"""

import math

import numpy as np
from numba.extending import register_jitable

from neptune.optics.anisotropy import GAIN, LATENESS, SPREAD, correction, correction_gradient
from neptune.optics.compiling import inlined, kernel
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.splines import (
    AMPLITUDE_RANK,
    DELAY_OFFSET_NS,
    DELAY_RANK,
    LOGIT_STEP,
    MAX_DELAY_NS,
    MIN_DISTANCE_M,
    ROOT_R_STEP,
    TIME_KNOTS,
    Table,
    basis,
    delay_knots,
    fill_slopes,
    locate,
    log_amplitude,
    split_length,
)
from neptune.optics.transport import Vector, cross, dot, moved

GRADIENT_SIZE = 7
_MIN_KNOT_STEP = 0.01
_MIDDLE_KNOT = (TIME_KNOTS - 1) / 2
_ZERO = (0.0, 0.0, 0.0)
_Gradient = tuple[float, float, float, float, float, float, float]


@inlined
def _sight(table: Table, offset: Vector, direction: Vector) -> tuple[float, Vector, float]:
    """Distance, line of sight, and for a track how far ahead the closest approach lies."""
    ahead = dot(offset, direction) if table.is_track else 0.0
    r, sight = split_length(moved(offset, direction, -ahead))
    return r, sight, ahead


@inlined
def _falloff(table: Table, r: float) -> float:
    r = max(r, MIN_DISTANCE_M)
    return table.efficiency / (r if table.is_track else r * r)


@inlined
def _time_per_distance(table: Table) -> float:
    index = table.group_index
    return (math.sqrt(index * index - 1.0) if table.is_track else index) / LIGHT_SPEED


@inlined
def _earliest(table: Table, r: float, ahead: float) -> float:
    return ahead / LIGHT_SPEED + r * _time_per_distance(table) - table.lead_time


@kernel
def mean_yield(table: Table, z: float, dx: float, dy: float, dz: float, px: float, py: float, pz: float) -> float:
    """Photoelectrons per GeV of a point-like shower, or per unit light factor of an endless track."""
    r, sight, _ = _sight(table, (dx, dy, dz), (px, py, pz))
    if r >= table.max_distance:
        return 0.0
    corner, weights, _ = locate(table, z, r, sight, (px, py, pz))
    gain = correction(table, GAIN, z, r, sight, (px, py, pz)) if len(table.anisotropy) else 0.0
    return math.exp(log_amplitude(table, corner, weights) + gain) * _falloff(table, r)


@kernel
def yield_bound(table: Table, z: float, distance: float) -> float:
    """At least `mean_yield` at this distance, whatever the directions, and several times cheaper."""
    if distance >= table.max_distance:
        return 0.0
    row, by_z, _ = basis((z - table.z_first) / table.z_step, table.peaks.shape[0])
    column, by_r, _ = basis(math.sqrt(distance) / ROOT_R_STEP, table.peaks.shape[1])
    peak = 1e-4  # Room for rounding.
    for i in range(3):
        for j in range(3):
            peak += by_z[i] * by_r[j] * table.peaks[row + np.uint64(i), column + np.uint64(j)]
    return math.exp(peak) * _falloff(table, distance)


@kernel
def fill_delays(
    table: Table, z: float, dx: float, dy: float, dz: float, px: float, py: float, pz: float, knots: np.ndarray
) -> float:
    """Fill `knots`, and return the time that the fastest light takes."""
    r, sight, ahead = _sight(table, (dx, dy, dz), (px, py, pz))
    corner, weights, _ = locate(table, z, r, sight, (px, py, pz))
    delay_knots(table, corner, weights, knots)
    if len(table.anisotropy):
        lateness = correction(table, LATENESS, z, r, sight, (px, py, pz))
        spread = correction(table, SPREAD, z, r, sight, (px, py, pz))
        for knot in range(TIME_KNOTS):
            knots[knot] += lateness + spread * LOGIT_STEP * (knot - _MIDDLE_KNOT)
    for knot in range(1, TIME_KNOTS):
        knots[knot] = max(knots[knot], knots[knot - 1] + _MIN_KNOT_STEP)
    return _earliest(table, r, ahead)


@kernel
def delay_quantile(knots: np.ndarray, quantile: float) -> float:
    """The delay that a share of the light stays below; with a uniform number, a random delay. At most 10 µs."""
    quantile = min(max(quantile, 1e-12), 1 - 1e-12)
    position = math.log(quantile / (1.0 - quantile)) / LOGIT_STEP + _MIDDLE_KNOT
    knot = min(max(int(position + 0.5), 1), TIME_KNOTS - 2)
    offset = position - knot + 0.5
    inside = min(max(offset, 0.0), 1.0)
    before, after = knots[knot] - knots[knot - 1], knots[knot + 1] - knots[knot]
    log_delay = knots[knot] + (offset - 0.5) * before + (after - before) * inside * (offset - 0.5 * inside)
    return min(math.exp(log_delay) - DELAY_OFFSET_NS, MAX_DELAY_NS)


@inlined
def _invert(knots: np.ndarray, delay: float) -> tuple[float, float, int, float, float]:
    """The CDF; the spline's slope there; and its middle knot, offset in that piece, and the offset cut to the piece."""
    log_delay = math.log(delay + DELAY_OFFSET_NS)
    knot = 1
    while knot < TIME_KNOTS - 2 and 2.0 * log_delay > knots[knot] + knots[knot + 1]:
        knot += 1
    before, after = knots[knot] - knots[knot - 1], knots[knot + 1] - knots[knot]
    rise = log_delay - knots[knot] + 0.5 * before
    within = min(max(rise, 0.0), 0.5 * (before + after))
    slope = math.sqrt(before * before + 2.0 * (after - before) * within)
    inside = 2.0 * within / (before + slope)
    offset = inside + (rise - within) / slope
    logit = (knot - 0.5 + offset - _MIDDLE_KNOT) * LOGIT_STEP
    return 1.0 / (1.0 + math.exp(min(-logit, 600.0))), slope, knot, offset, inside


@kernel
def delay_cdf(knots: np.ndarray, delay: float) -> float:
    """The share of the light that has arrived by this delay."""
    return _invert(knots, delay)[0] if delay > -DELAY_OFFSET_NS else 0.0


@kernel
def delay_pdf(knots: np.ndarray, delay: float) -> float:
    """The density of delays, per ns. It is continuous, and holds no time jitter."""
    if delay <= -DELAY_OFFSET_NS:
        return 0.0
    cdf, slope, _, _, _ = _invert(knots, delay)
    return cdf * (1.0 - cdf) * LOGIT_STEP / (slope * (delay + DELAY_OFFSET_NS))


@inlined
def _chained(
    table: Table, parts: tuple[float, Vector, Vector], r: float, sight: Vector, ahead: float, direction: Vector
) -> _Gradient:
    """From the derivatives by z, by r × sight and by the direction."""
    by_z, by_offset, by_direction = parts
    if table.is_track:  # The point of closest approach slides as the module or the direction moves.
        along = dot(by_offset, direction)
        by_offset = moved(by_offset, direction, -along)
        by_direction = moved(moved(by_direction, by_offset, -ahead), sight, -along * r)
    return by_z, by_offset[0], by_offset[1], by_offset[2], by_direction[0], by_direction[1], by_direction[2]


@register_jitable
def _correction_gradient(
    table: Table, channel: np.integer, z: float, r: float, sight: Vector, ahead: float, direction: Vector
) -> tuple[float, _Gradient]:
    value, parts = correction_gradient(table, channel, z, r, sight, direction)
    return value, _chained(table, parts, r, sight, ahead, direction)


@register_jitable
def _coordinate_gradients(
    table: Table, r: float, sight: Vector, ahead: float, direction: Vector
) -> tuple[_Gradient, ...]:
    """The gradients of the distance in metres, and of the zenith, the opening and the azimuth in nodes."""
    cosine, r = dot(sight, direction), max(r, 1e-6)
    zenith_sine, up = split_length(moved((0.0, 0.0, 1.0), sight, -sight[2]))
    sine, forward = split_length(moved(direction, sight, -cosine))
    zenith_sine, sine = max(zenith_sine, 1e-4), max(sine, 1e-4)
    zenith = 0.0, moved(_ZERO, up, -(table.amplitude_sites.shape[2] - 3) / (math.pi * r)), _ZERO
    nodes = (table.amplitude_patterns.shape[1] - 3) / math.pi
    opening = 0.0, moved(_ZERO, forward, -nodes / r), moved(moved(_ZERO, forward, nodes * cosine), sight, -nodes * sine)
    beside_up = cross(sight, up)
    nodes = math.copysign((table.amplitude_patterns.shape[2] - 3) / math.pi, dot(forward, beside_up))
    turning = moved(_ZERO, cross(sight, forward), nodes / sine)
    azimuth = 0.0, moved(moved(_ZERO, turning, -cosine / r), beside_up, nodes * sight[2] / (zenith_sine * r)), turning
    return (
        _chained(table, (0.0, sight, _ZERO), r, sight, ahead, direction),
        _chained(table, zenith, r, sight, ahead, direction),
        _chained(table, opening, r, sight, ahead, direction),
        _chained(table, azimuth, r, sight, ahead, direction),
    )


@inlined
def _slopes_to_gradient(
    table: Table, chains: tuple[_Gradient, ...], r: float, by_metre: float, row: np.ndarray
) -> None:
    """Turn a row of `fill_slopes` into a gradient. `by_metre` is a further derivative by the distance."""
    by_metre += row[1] * 0.5 / (ROOT_R_STEP * math.sqrt(max(r, 1e-6)))
    row[0], by_zenith, by_opening, by_azimuth = row[0] / table.z_step, row[2], row[3], row[4]
    for i in range(1, GRADIENT_SIZE):
        row[i] = (
            by_metre * chains[0][i] + by_zenith * chains[1][i] + by_opening * chains[2][i] + by_azimuth * chains[3][i]
        )


@kernel
def mean_yield_gradient(
    table: Table, z: float, dx: float, dy: float, dz: float, px: float, py: float, pz: float, gradient: np.ndarray
) -> float:
    """Return `mean_yield`, and fill `gradient` (7,) with the gradient of its logarithm."""
    direction = (px, py, pz)
    r, sight, ahead = _sight(table, (dx, dy, dz), direction)
    if r >= table.max_distance:
        for i in range(GRADIENT_SIZE):
            gradient[i] = 0.0
        return 0.0
    corner, weights, slopes = locate(table, z, r, sight, direction)
    fill_slopes(
        table.amplitude_sites, table.amplitude_patterns, AMPLITUDE_RANK, corner, weights, slopes, gradient[None]
    )
    log_yield, by_metre = gradient[5], (-1.0 if table.is_track else -2.0) / r if r > MIN_DISTANCE_M else 0.0
    _slopes_to_gradient(table, _coordinate_gradients(table, r, sight, ahead, direction), r, by_metre, gradient)
    if len(table.anisotropy):
        gain, chain = _correction_gradient(table, GAIN, z, r, sight, ahead, direction)
        log_yield += gain
        for i in range(GRADIENT_SIZE):
            gradient[i] += chain[i]
    return math.exp(log_yield) * _falloff(table, r)


@kernel
def fill_delays_gradient(
    table: Table,
    z: float,
    dx: float,
    dy: float,
    dz: float,
    px: float,
    py: float,
    pz: float,
    knots: np.ndarray,
    jacobian: np.ndarray,
) -> float:
    """As `fill_delays`. `jacobian` (`TIME_KNOTS` + 1, 7) gets the gradients of the knots and of the earliest time."""
    direction = (px, py, pz)
    r, sight, ahead = _sight(table, (dx, dy, dz), direction)
    corner, weights, slopes = locate(table, z, r, sight, direction)
    fill_slopes(table.delay_sites, table.delay_patterns, DELAY_RANK, corner, weights, slopes, jacobian)
    chains = _coordinate_gradients(table, r, sight, ahead, direction)
    for knot in range(TIME_KNOTS):
        knots[knot] = jacobian[knot, 5]
        _slopes_to_gradient(table, chains, r, 0.0, jacobian[knot])
    if len(table.anisotropy):
        lateness, by_lateness = _correction_gradient(table, LATENESS, z, r, sight, ahead, direction)
        spread, by_spread = _correction_gradient(table, SPREAD, z, r, sight, ahead, direction)
        for knot in range(TIME_KNOTS):
            logit = LOGIT_STEP * (knot - _MIDDLE_KNOT)
            knots[knot] += lateness + spread * logit
            for i in range(GRADIENT_SIZE):
                jacobian[knot, i] += by_lateness[i] + by_spread[i] * logit
    for knot in range(1, TIME_KNOTS):
        if knots[knot] < knots[knot - 1] + _MIN_KNOT_STEP:
            knots[knot] = knots[knot - 1] + _MIN_KNOT_STEP
            for i in range(GRADIENT_SIZE):
                jacobian[knot, i] = jacobian[knot - 1, i]

    for i in range(GRADIENT_SIZE):
        jacobian[TIME_KNOTS, i] = chains[0][i] * _time_per_distance(table)
    if table.is_track:
        for i in range(3):
            jacobian[TIME_KNOTS, 1 + i] += direction[i] / LIGHT_SPEED
            jacobian[TIME_KNOTS, 4 + i] += r * sight[i] / LIGHT_SPEED
    return _earliest(table, r, ahead)


@kernel
def delay_cdf_gradient(knots: np.ndarray, jacobian: np.ndarray, delay: float, gradient: np.ndarray) -> float:
    """Return `delay_cdf`, and fill `gradient` (7,) with its gradient at that same delay."""
    if delay <= -DELAY_OFFSET_NS:
        for i in range(GRADIENT_SIZE):
            gradient[i] = 0.0
        return 0.0
    cdf, slope, knot, offset, inside = _invert(knots, delay)
    scale, bend = -cdf * (1.0 - cdf) * LOGIT_STEP / slope, inside * (offset - 0.5 * inside)
    for i in range(GRADIENT_SIZE):
        before, after = jacobian[knot, i] - jacobian[knot - 1, i], jacobian[knot + 1, i] - jacobian[knot, i]
        gradient[i] = scale * (jacobian[knot, i] + (offset - 0.5) * before + (after - before) * bend)
    return cdf
