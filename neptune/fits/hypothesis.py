"""A source of light as one vector of numbers, relative to the detector's origin and to the event's first hit.

Two cascades lie on one line, and `POSITION` and `TIME` are those of their centre of energy. So splitting a cascade
leaves its other parameters nearly as they were. A track passes `POSITION` at `TIME`, and its energy is a light factor.

Gradients and steps have `SIZE` entries: the first seven of the vector, then turns towards `ACROSS` and at right angles
to that. The direction thus has no pole.
"""

import math

import numpy as np

from neptune.optics.compiling import inlined
from neptune.optics.splines import split_length
from neptune.optics.transport import Vector, cross, dot, moved

POSITION, TIME, LOG_ENERGY, BALANCE, SEPARATION, DIRECTION, ACROSS = 0, 3, 4, 5, 6, 7, 10
"""`BALANCE` is the logarithm of the first cascade's energy over the second's."""
TURN, SIZE = 7, 9


def hypothesis(position: np.ndarray, time: float, direction: np.ndarray, energy: float = 1.0) -> np.ndarray:
    return aimed(np.array([*position, time, math.log(energy), *[0.0] * 8]), direction)


def aimed(source: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A copy with another direction."""
    unit = split_length(direction.tolist())[1]
    across = split_length(cross(unit, (0.0, 0.0, 1.0) if abs(unit[2]) < 0.7 else (1.0, 0.0, 0.0)))[1]
    return np.array([*source[:DIRECTION], *unit, *across])


def position_of(source: np.ndarray) -> np.ndarray:
    return source[POSITION:TIME]


def direction_of(source: np.ndarray) -> np.ndarray:
    return source[DIRECTION:ACROSS]


def spread_directions(first: np.ndarray, count: int) -> np.ndarray:
    """(count, 3) directions spread evenly over the sphere, from `first` to its opposite. A NaN is taken for down."""
    frame = hypothesis(np.zeros(3), 0.0, first if np.isfinite(first).all() else np.array([0.0, 0.0, -1.0]))
    axis, across = direction_of(frame), frame[ACROSS:]
    cosine, azimuth = np.linspace(1, -1, count)[:, None], np.pi * (3 - 5**0.5) * np.arange(count)[:, None]
    return cosine * axis + np.sqrt(1 - cosine**2) * (
        np.cos(azimuth) * across + np.sin(azimuth) * np.cross(axis, across)
    )


def free(*fixed: int) -> np.ndarray:
    """(`SIZE`,) which parameters may move."""
    return ~np.isin(np.arange(SIZE), fixed)


@inlined
def vector_at(values: np.ndarray, first: int) -> Vector:
    return values[first], values[first + 1], values[first + 2]


@inlined
def take_step(source: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    for i in range(TURN):
        out[i] = source[i] + step[i]
    direction, across = vector_at(source, DIRECTION), vector_at(source, ACROSS)
    turned = split_length(moved(moved(direction, across, step[TURN]), cross(direction, across), step[TURN + 1]))[1]
    across = split_length(moved(across, turned, -dot(across, turned)))[1]
    for i in range(3):
        out[DIRECTION + i], out[ACROSS + i] = turned[i], across[i]
