"""The likelihoods of cascades and of tracks, with their gradients. Axes: M modules, L of them lit, K bins.

A *cost* is -ln L. For cascades it is counted from the likelihood of a model that expects just what was seen.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from neptune.fits.arrivals import BY_LOG_ENERGY, BY_TIME, TABLE_SIZE, Arrivals, Timing, arrived, empty_arrivals, place
from neptune.fits.hypothesis import (
    ACROSS,
    BALANCE,
    DIRECTION,
    LOG_ENERGY,
    POSITION,
    SEPARATION,
    SIZE,
    TIME,
    TURN,
    vector_at,
)
from neptune.optics.compiling import inlined, kernel
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.splines import Table
from neptune.optics.tilt import Tilt, layer_shift
from neptune.optics.transport import Vector, cross, moved
from neptune.optics.yields import mean_yield, mean_yield_gradient

_PROBE_M = 0.01
_FAINTEST_PE = 1e-9


class Array(NamedTuple):
    """The modules in their medium."""

    table: Table
    """For the medium's standard module."""
    bare: Table
    """For modules that look all around."""
    tilt: Tilt
    modules: np.ndarray
    """(M, 6) x, y, z, the shift of the layers there, a factor on the light, and 1 where its table is `bare`."""


class Readings(NamedTuple):
    """What the modules saw. For a track, a lit module has one bin, with its first time and all its charge."""

    lit: np.ndarray
    """(L,) rows of the modules."""
    bounds: np.ndarray
    """(L + 1,) each one's bins."""
    times: np.ndarray
    """(K,) where each bin ends and the module's next begins."""
    charges: np.ndarray
    """(K,) negative in bins that are left out."""
    dark: np.ndarray
    """The rows of the live modules without a hit."""
    start: float
    duration: float
    noise_per_ns: float


class Response(NamedTuple):
    timing: Timing
    shape: float
    """Of the gamma distribution of each expectation: 1 / (model error)²."""
    charge_power: float
    """A track's first hit counts as the first of this power of the charge."""


class Room(NamedTuple):
    """What one thread writes to. The source is one or two *points*."""

    arrivals: Arrivals
    points: np.ndarray
    """(2, 6) x, y, z, t, energy and the shift of the layers."""
    chains: np.ndarray
    """(2, `SIZE`, `TABLE_SIZE`) from the gradients by a point to those by the hypothesis."""
    rows: np.ndarray
    """(3, `TABLE_SIZE`)"""
    expected: np.ndarray
    """(bins of a module, `SIZE` + 1) the gradient of the expected charge, then its value."""
    sample: np.ndarray
    """(M, 2) the rows of the dark modules that stand for all of them, and their weights. A weight of 0 ends them."""


def empty_room(modules: int, bins: int) -> Room:
    shapes = ((2, 6), (2, SIZE, TABLE_SIZE), (3, TABLE_SIZE), (bins + 1, SIZE + 1), (modules + 1, 2))
    return Room(empty_arrivals(), *map(np.zeros, shapes))


@register_jitable
def _shift_at(tilt: Tilt, point: Vector) -> float:
    return layer_shift(tilt, point[0], point[1], point[2])


@register_jitable
def _lay_out(array: Array, source: np.ndarray, room: Room) -> int:
    """Fill the room's points and chains, and give their number."""
    direction, across, length = vector_at(source, DIRECTION), vector_at(source, ACROSS), source[SEPARATION]
    axes, count = (across, cross(direction, across)), 1 if length == 0 else 2
    first_share = 1.0 / (1.0 + math.exp(-source[BALANCE])) if count == 2 else 1.0
    for point in range(count):
        share, lever = (first_share, first_share - 1.0) if point == 0 else (1.0 - first_share, first_share)
        along, row, chain = lever * length, room.points[point], room.chains[point]
        position = moved(vector_at(source, POSITION), direction, along)
        row[0], row[1], row[2] = position
        row[3], row[4] = source[TIME] + along / LIGHT_SPEED, share * math.exp(source[LOG_ENERGY])
        row[5] = _shift_at(array.tilt, position)
        for i in range(SIZE):
            for j in range(TABLE_SIZE):
                chain[i, j] = 0.0
        for axis in range(3):
            chain[axis, 1 + axis] = -1.0
            if not array.table.is_track:
                probe = moved(position, (1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)), _PROBE_M)
                chain[axis, 0] = (row[5] - _shift_at(array.tilt, probe)) / (2 * _PROBE_M)
        chain[TIME, BY_TIME] = chain[LOG_ENERGY, BY_LOG_ENERGY] = 1.0
        for j in range(TABLE_SIZE):
            forward = chain[TIME, j] / LIGHT_SPEED
            for axis in range(3):
                forward += direction[axis] * chain[axis, j]
                for turn in range(2):
                    chain[TURN + turn, j] += axes[turn][axis] * (along * chain[axis, j] + (j == 4 + axis))
            chain[SEPARATION, j] = lever * forward
            chain[BALANCE, j] = length * first_share * (1.0 - first_share) * forward - lever * chain[LOG_ENERGY, j]
    return count


@inlined
def _sight(array: Array, module: int, point: np.ndarray) -> tuple[float, Vector]:
    """The z and the offset that the table takes."""
    row = array.modules[module]
    # No point stands for all of a track, so its layers are those at the module.
    shift = row[3] if array.table.is_track else (row[3] + point[5]) / 2
    return row[2] - shift, (row[0] - point[0], row[1] - point[1], row[2] - point[2])


@inlined
def _table_of(array: Array, module: int) -> Table:
    return array.bare if array.modules[module, 5] else array.table


@register_jitable
def _light(array: Array, module: int, point: np.ndarray, direction: Vector, by_log: np.ndarray) -> float:
    """A point's photoelectrons at a module. `by_log` gets the gradient of their logarithm."""
    z, (dx, dy, dz) = _sight(array, module, point)
    by_log[BY_TIME], by_log[BY_LOG_ENERGY] = 0.0, 1.0
    strength, (px, py, pz) = point[4] * array.modules[module, 4], direction
    return strength * mean_yield_gradient(_table_of(array, module), z, dx, dy, dz, px, py, pz, by_log)


@inlined
def _add_chained(chain: np.ndarray, by_point: np.ndarray, factor: float, out: np.ndarray) -> None:
    for i in range(SIZE):
        total = 0.0
        for j in range(TABLE_SIZE):
            total += chain[i, j] * by_point[j]
        out[i] += factor * total


@inlined
def _add_square(row: np.ndarray, factor: float, sums: np.ndarray) -> None:
    for i in range(SIZE):
        scaled = factor * row[i]
        for j in range(SIZE):
            sums[i, j] += scaled * row[j]


@kernel
def fill_charges(array: Array, source: np.ndarray, modules: np.ndarray, room: Room, out: np.ndarray) -> None:
    """The source's photoelectrons at these modules."""
    points, (px, py, pz) = _lay_out(array, source, room), vector_at(source, DIRECTION)
    for index in range(len(modules)):
        out[index], table, gain = 0.0, _table_of(array, modules[index]), array.modules[modules[index], 4]
        for point in range(points):
            z, (dx, dy, dz) = _sight(array, modules[index], room.points[point])
            out[index] += gain * room.points[point, 4] * mean_yield(table, z, dx, dy, dz, px, py, pz)


@register_jitable
def _expect(
    array: Array, readings: Readings, timing: Timing, index: int, points: int, direction: Vector, room: Room
) -> None:
    """Fill `room.expected` for the bins of one lit module."""
    module, first, expected = readings.lit[index], readings.bounds[index], room.expected
    bins, by_log, before, change = readings.bounds[index + 1] - first, room.rows[0], room.rows[1], room.rows[2]
    begin, table = readings.start, _table_of(array, module)
    for k in range(bins):
        for i in range(SIZE):
            expected[k, i] = 0.0
        expected[k, SIZE], begin = (
            readings.noise_per_ns * (readings.times[first + k] - begin),
            readings.times[first + k],
        )
    for point in range(points):
        light = _light(array, module, room.points[point], direction, by_log)
        if light < _FAINTEST_PE:
            continue
        z, offset = _sight(array, module, room.points[point])
        earliest, so_far = room.points[point, 3] + place(room.arrivals, table, z, offset, direction), 0.0
        for j in range(TABLE_SIZE):
            before[j] = 0.0
        for k in range(bins):
            share = arrived(room.arrivals, timing, readings.times[first + k] - earliest)[0]
            for j in range(TABLE_SIZE):
                now = room.arrivals.gradients[0, j] + share * by_log[j]
                change[j], before[j] = now - before[j], now
            _add_chained(room.chains[point], change, light, expected[k])
            expected[k, SIZE] += light * max(share - so_far, 0.0)
            so_far = share


@kernel
def fill_binned(
    array: Array, readings: Readings, timing: Timing, source: np.ndarray, room: Room, out: np.ndarray
) -> None:
    """(K,) the expected charges, with noise. A module's first bin holds all the source's light before its end."""
    points = _lay_out(array, source, room)
    for index in range(len(readings.lit)):
        _expect(array, readings, timing, index, points, vector_at(source, DIRECTION), room)
        for k in range(readings.bounds[index + 1] - readings.bounds[index]):
            out[readings.bounds[index] + k] = room.expected[k, SIZE]


@register_jitable
def _cascade_cost(
    array: Array, readings: Readings, response: Response, source: np.ndarray, room: Room, sums: np.ndarray
) -> float:
    points, direction, shape = _lay_out(array, source, room), vector_at(source, DIRECTION), response.shape
    cost = 0.0
    for index in range(len(readings.lit)):
        _expect(array, readings, response.timing, index, points, direction, room)
        for k in range(readings.bounds[index + 1] - readings.bounds[index]):
            seen, row = readings.charges[readings.bounds[index] + k], room.expected[k]
            if seen < 0:
                continue
            mean = row[SIZE] + 1e-12
            weight = shape / (mean * (shape + mean))
            cost -= (seen + shape) * math.log1p((seen - mean) / (mean + shape))
            for i in range(SIZE):
                sums[SIZE, i] += weight * (mean - seen) * row[i]
            if seen > 0:
                cost += seen * math.log(seen / mean)
                _add_square(row, weight * seen / mean, sums)
    return cost


@register_jitable
def _dark_cost(array: Array, shape: float, source: np.ndarray, room: Room, sums: np.ndarray) -> float:
    """Of the room's sample, with the points laid out. Light that comes after the window is not told apart."""
    cost, row, direction = 0.0, room.expected[0], vector_at(source, DIRECTION)
    for index in range(len(room.sample)):
        module, weight, mean = int(room.sample[index, 0]), room.sample[index, 1], 0.0
        if weight == 0:
            break
        for i in range(SIZE):
            row[i] = 0.0
        for point in range(1 if source[SEPARATION] == 0 else 2):
            light = _light(array, module, room.points[point], direction, room.rows[0])
            _add_chained(room.chains[point], room.rows[0], light, row)
            mean += light
        cost += weight * shape * math.log1p(mean / shape)
        for i in range(SIZE):
            sums[SIZE, i] += weight * shape / (shape + mean) * row[i]
    return cost


@register_jitable
def _track_cost(
    array: Array, readings: Readings, response: Response, source: np.ndarray, room: Room, sums: np.ndarray
) -> float:
    """Each module's first hit is the first of its n photoelectrons, or noise, in the ratio of what each expects."""
    _lay_out(array, source, room)
    point, direction, noise = room.points[0], vector_at(source, DIRECTION), readings.noise_per_ns * readings.duration
    by_log, by_point, row, gradients, cost = room.rows[0], room.rows[1], room.expected[0], room.arrivals.gradients, 0.0
    for index in range(len(readings.lit)):
        light = _light(array, readings.lit[index], point, direction, by_log)
        if light < _FAINTEST_PE:
            cost += math.log(readings.duration)
            continue
        z, offset = _sight(array, readings.lit[index], point)
        earliest = point[3] + place(room.arrivals, _table_of(array, readings.lit[index]), z, offset, direction)
        share, density = arrived(room.arrivals, response.timing, readings.times[index] - earliest)
        count, left = max(readings.charges[index], 1.0) ** response.charge_power, max(1.0 - share, 1e-12)
        signal = light * count * density * left ** (count - 1.0)
        purity = signal / (signal + readings.noise_per_ns)
        cost -= math.log((signal + readings.noise_per_ns) / (light + noise))
        for j in range(TABLE_SIZE):
            by_time = gradients[1, j] / density - (count - 1.0) * gradients[0, j] / left
            by_point[j] = (light / (light + noise) - purity) * by_log[j] - purity * by_time
        for i in range(SIZE):
            row[i] = 0.0
        _add_chained(room.chains[0], by_point, 1.0, row)
        for i in range(SIZE):
            sums[SIZE, i] += row[i]
        _add_square(row, 1.0, sums)
    return cost


@register_jitable
def evaluate(
    array: Array, readings: Readings, response: Response, source: np.ndarray, room: Room, sums: np.ndarray
) -> tuple[float, float]:
    """The costs of the lit modules and of the room's sample of dark ones.

    `sums` (`SIZE` + 1, `SIZE`) gets an estimate of Fisher's information from the hits, and below it the gradient.
    """
    for i in range(SIZE + 1):
        for j in range(SIZE):
            sums[i, j] = 0.0
    if array.table.is_track:
        return _track_cost(array, readings, response, source, room, sums), 0.0
    lit = _cascade_cost(array, readings, response, source, room, sums)
    return lit, _dark_cost(array, response.shape, source, room, sums)
