"""From where the light of a yield table arrives at a module, and in which colours.

Light that is hardly late has hardly scattered, and comes straight from the source; late light comes from all sides. So
the distribution of directions is listed by the *lateness*, the delay for each metre of distance. Given that, it changes
little with the clarity of the medium, and one histogram serves all depths. What the layers still change is a *lean*:
a factor exp(lean · direction) that is listed for every site.

A direction of travel is given by its angle to the *straight* one, that of unscattered light, and by its azimuth about
that, which is 0 towards the source's own direction and mirrored there.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from neptune.optics.compiling import inlined
from neptune.optics.splines import MAX_DISTANCE_M, R_CELLS, ZENITH_CELLS, Table, arccos, split_length
from neptune.optics.transport import Bits, Vector, cross, dot, draw, fraction, moved, pick, uniform

REACH_CELLS, OPENING_CELLS, LATENESS_CELLS = 16, 12, 16
ANGLE_CELLS, AZIMUTH_CELLS = 16, 6
"""The angles are even in their square root, which resolves light that has hardly scattered."""
COLOUR_EDGES = np.array([0, 1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 60, 64])
"""Bands of the medium's wavelengths. They are narrow at the ends, where the kinds of module differ most."""
MAX_LEAN, LEAN_QUANTUM = 1.0, 1 / 32
_ROOT_LEVELS = 255
_LATENESS_STEP = 0.45
_CONE_COSINE = 0.75
"""Near the Cherenkov angle of both media. It only sets the frame of the histograms, so the format fixes it."""
_CONE_SINE = math.sqrt(1 - _CONE_COSINE**2)


class Directions(NamedTuple):
    """For one table, at its Z heights. Arrays are float32."""

    cumulative: np.ndarray
    """(reach, opening, lateness, angle × azimuth) the running share of the light. Tracks have one opening."""
    murkiness: np.ndarray
    """(Z,) the scattering around a module, relative to the usual. The *reach* is the distance times this."""
    lean: np.ndarray
    """(Z, r, zenith, 2) along the straight direction, and upwards across it."""
    colours: np.ndarray
    """(Z, r, band) the shares of the light."""


class View(NamedTuple):
    """One source as one module sees it."""

    straight: Vector
    forward: Vector
    """The part of the source's direction across `straight`, as a unit vector."""
    r: float
    reach: int
    opening: int
    lean: Vector


def histogram_shape(is_track: bool) -> tuple[int, int, int, int]:
    return REACH_CELLS, 1 if is_track else OPENING_CELLS, LATENESS_CELLS, ANGLE_CELLS * AZIMUTH_CELLS


def root_shares(shares: np.ndarray) -> np.ndarray:
    """The bytes in which a histogram is stored. Square roots spend them evenly on the noise."""
    return np.rint(_ROOT_LEVELS * np.sqrt(shares / shares.max(axis=-1, keepdims=True))).astype(np.uint8)


def cumulative_shares(roots: np.ndarray) -> np.ndarray:
    """`Directions.cumulative`, from `root_shares`."""
    sums = np.cumsum(roots.astype(float) ** 2, axis=-1)
    return (sums / sums[..., -1:]).astype(np.float32)


@inlined
def cell(share: float, cells: int) -> int:
    return min(max(int(share * cells), 0), cells - 1)


@inlined
def distance_cell(r: float) -> int:
    return cell(math.sqrt(r / MAX_DISTANCE_M), R_CELLS)


@inlined
def site_cell(r: float, sight: Vector) -> tuple[int, int]:
    return distance_cell(r), cell(arccos(sight[2]) / math.pi, ZENITH_CELLS)


@inlined
def reach_cell(reach: float) -> int:
    return cell(math.sqrt(reach / MAX_DISTANCE_M), REACH_CELLS)


@inlined
def lateness_cell(r: float, delay: float) -> int:
    return cell(math.log(1.0 + max(delay, 0.0) / (0.3 + 0.04 * r)) / (_LATENESS_STEP * LATENESS_CELLS), LATENESS_CELLS)


@inlined
def straight_frame(is_track: bool, sight: Vector, direction: Vector) -> tuple[Vector, Vector, int]:
    """The straight direction, the forward one, and the cell of the opening."""
    straight = moved(moved((0.0, 0.0, 0.0), sight, _CONE_SINE), direction, _CONE_COSINE) if is_track else sight
    cosine = dot(straight, direction)
    sine, forward = split_length(moved(direction, straight, -cosine))
    if sine < 1e-6:  # Any azimuth will do.
        forward = split_length(cross(straight, (0.36, 0.48, 0.8)))[1]
    return straight, forward, 0 if is_track else cell(arccos(cosine) / math.pi, OPENING_CELLS)


@inlined
def upwards_across(straight: Vector) -> Vector:
    """The vertical's part across `straight`. It is no unit vector, so it fades smoothly at the poles."""
    return moved((0.0, 0.0, 1.0), straight, -straight[2])


@inlined
def direction_cell(straight: Vector, forward: Vector, travel: Vector) -> int:
    cosine = dot(travel, straight)
    azimuth = arccos(dot(travel, forward) / math.sqrt(max(1.0 - cosine * cosine, 1e-24)))
    ring = cell(math.sqrt(arccos(cosine) / math.pi), ANGLE_CELLS)
    return ring * AZIMUTH_CELLS + cell(azimuth / math.pi, AZIMUTH_CELLS)


@inlined
def height_row(table: Table, directions: Directions, z: float) -> int:
    return min(max(int((z - table.z_first) / table.z_step + 0.5), 0), len(directions.murkiness) - 1)


@register_jitable
def view_of(table: Table, directions: Directions, z: float, offset: Vector, direction: Vector) -> View:
    """The arguments are those of `neptune.optics.yields`."""
    r, sight = split_length(moved(offset, direction, -dot(offset, direction)) if table.is_track else offset)
    straight, forward, opening = straight_frame(table.is_track, sight, direction)
    row, (i, j) = height_row(table, directions, z), site_cell(r, sight)
    along, upwards = float(directions.lean[row, i, j, 0]), float(directions.lean[row, i, j, 1])
    lean = moved(moved((0.0, 0.0, 0.0), straight, along), upwards_across(straight), upwards)
    return View(straight, forward, r, reach_cell(r * directions.murkiness[row]), opening, lean)


@register_jitable
def draw_travel(directions: Directions, view: View, delay: float, quantile: float, state: Bits) -> tuple[Bits, Vector]:
    """A random direction of travel for light with this delay. Evenly spread quantiles give an even sample."""
    cumulative = directions.cumulative[view.reach, view.opening, lateness_cell(view.r, delay)]
    steepest = math.sqrt(dot(view.lean, view.lean))
    while True:
        low, high = 0, len(cumulative) - 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[middle] < quantile:
                low = middle + 1
            else:
                high = middle
        state, bits = draw(state)
        angle = math.pi * ((low // AZIMUTH_CELLS + (pick(bits, 0, 4096) + 0.5) / 4096) / ANGLE_CELLS) ** 2
        azimuth = math.pi * (low % AZIMUTH_CELLS + (pick(bits, 12, 4096) + 0.5) / 4096) / AZIMUTH_CELLS
        sine, side = math.sin(angle), 1.0 if pick(bits, 24, 2) else -1.0
        travel = moved(moved((0.0, 0.0, 0.0), view.straight, math.cos(angle)), view.forward, sine * math.cos(azimuth))
        travel = moved(travel, cross(view.straight, view.forward), side * sine * math.sin(azimuth))
        if steepest == 0 or fraction(bits) < math.exp(dot(view.lean, travel) - steepest):
            return state, travel
        state, quantile = uniform(state)
