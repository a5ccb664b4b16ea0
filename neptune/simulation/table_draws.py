"""The photoelectrons that one source gives one module: when they come, and in which PMT."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from neptune.optics.compiling import inlined
from neptune.optics.cone import cone_cell
from neptune.optics.directions import (
    LATENESS_CELLS,
    Directions,
    View,
    distance_cell,
    draw_travel,
    height_row,
    lateness_cell,
    view_of,
)
from neptune.optics.emitters import Light
from neptune.optics.sensors import DEAD, Sensors, pmt_acceptance
from neptune.optics.splines import Table
from neptune.optics.transport import Bits, Vector, dot
from neptune.optics.yields import delay_quantile, fill_delays, mean_yield

ROWS_PER_PMT = 1000
"""One point of light gives one PMT fewer rows than this, however bright it is."""
_BUNCH_SHARE, _SHARED_BUNCH_SHARE = 1 / 16, 1 / 8
"""In bright modules, a bunch holds this share of the photoelectrons before it or after it, whichever are fewer."""
_MAX_DIRECTIONS = 48
"""A bunch is shared among the PMTs by the mean acceptance for at most this many directions."""


class Modules(NamedTuple):
    """G modules of one type, and the table of one kind of source for them."""

    table: Table
    """For the best that any of them can do, in any colour and from any direction."""
    directions: Directions
    sensors: Sensors
    type: int
    members: np.ndarray
    """(G,) among the modules of `sensors`."""
    gain: np.ndarray
    """(G, r) the share of the table's light that is left by the module's response to its colours."""
    peak: float
    """The summed acceptance of the PMTs that the table stands for, or 0 if all its light is to be shared out."""
    cone: np.ndarray
    """For pieces of track, `cone_factors` as shares of the table's light, with each row's largest after it. For
    other sources it has no rows."""


class Room(NamedTuple):
    """What one thread writes to."""

    knots: np.ndarray
    shares: np.ndarray
    """One for each PMT of a module."""
    out: Light


@inlined
def _write(out: Light, filled: int, row: int, time: float, count: float) -> int:
    if row == DEAD:
        return filled
    out.sensor[filled], out.time[filled], out.photoelectrons[filled] = row, time, count
    return filled + 1


@register_jitable
def _fill_shares(modules: Modules, module: int, view: View, delay: float, samples: int, shares: np.ndarray) -> None:
    """Each PMT's part of the table's light at this delay, from that many random directions."""
    sensors = modules.sensors
    first, pmts = sensors.offsets[module], sensors.offsets[module + 1] - sensors.offsets[module]
    state, start = Bits(np.random.random() * 2.0**53), np.random.random()
    for pmt in range(pmts):
        shares[pmt] = 0.0
    for sample in range(samples):
        state, travel = draw_travel(modules.directions, view, delay, (sample + start) / samples, state)
        for pmt in range(pmts):
            shares[pmt] += pmt_acceptance(sensors, modules.type, first + pmt, travel)
    whole = samples * modules.peak
    if whole == 0:
        for pmt in range(pmts):
            whole += shares[pmt]
    for pmt in range(pmts):
        shares[pmt] /= max(whole, 1e-30)


@register_jitable
def shine_on(
    modules: Modules,
    member: int,
    z: float,
    offset: Vector,
    axis: Vector,
    time: float,
    strength: float,
    point: float,
    room: Room,
    filled: int,
) -> tuple[float, int]:
    """Write the points of a Poisson process of unit rate, from `point` up to the module's mean yield.

    Return how far the next point lies beyond that yield, and the rows now filled. The first and last photoelectrons
    come one by one, and those between in bunches, so the cost grows as the logarithm of the yield.
    """
    (dx, dy, dz), (px, py, pz), table, knots = offset, axis, modules.table, room.knots
    r = math.sqrt(max(dot(offset, offset) - (dot(offset, axis) ** 2 if table.is_track else 0.0), 1e-12))
    best, reach, opening = 1.0, 0, 0
    if len(modules.cone):
        murkiness = modules.directions.murkiness[height_row(table, modules.directions, z)]
        reach, opening = cone_cell(r * murkiness, dot(offset, axis) / r)
        best = modules.cone[reach, opening, LATENESS_CELLS]
    mean = strength * best * modules.gain[member, distance_cell(r)] * mean_yield(table, z, dx, dy, dz, px, py, pz)
    if point >= mean:
        return point - mean, filled
    earliest, sensors = time + fill_delays(table, z, dx, dy, dz, px, py, pz, knots), modules.sensors
    module, is_standard = modules.members[member], sensors.is_standard[modules.type]
    first, end = sensors.offsets[module], sensors.offsets[module + 1]
    view = View(axis, axis, r, 0, 0, axis) if is_standard else view_of(table, modules.directions, z, offset, axis)
    while point < mean:
        count = max(math.floor(min(point, mean - point) * (_BUNCH_SHARE if is_standard else _SHARED_BUNCH_SHARE)), 1)
        step = np.random.standard_exponential() if count == 1 else np.random.standard_gamma(float(count))
        middle = point + step * (count - 1) / (2 * count)
        delay = delay_quantile(knots, middle / mean)
        point += step
        if is_standard and not len(modules.cone):
            filled = _write(room.out, filled, sensors.row[first], earliest + delay, float(count))
            continue
        kept = modules.cone[reach, opening, lateness_cell(r, delay)] / best if len(modules.cone) else 1.0
        room.shares[0] = 1.0
        if not is_standard:
            _fill_shares(modules, module, view, delay, min(count, _MAX_DIRECTIONS), room.shares)
        if count == 1:
            chance = np.random.random()
            for pmt in range(first, end):
                chance -= kept * room.shares[pmt - first]
                if chance < 0:  # Going on keeps the mean right where the shares add up to a little over 1.
                    chance, filled = chance + 1.0, _write(room.out, filled, sensors.row[pmt], earliest + delay, 1.0)
            continue
        for pmt in range(first, end):
            seen = float(np.random.poisson(step * kept * room.shares[pmt - first]))
            if seen > 0:
                own = middle + step * (np.random.random() - 0.5) / math.sqrt(seen)
                filled = _write(room.out, filled, sensors.row[pmt], earliest + delay_quantile(knots, own / mean), seen)
    return point - mean, filled
