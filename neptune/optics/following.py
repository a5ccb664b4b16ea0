"""The loop that follows photons from their source to their end. The CPU and the GPU compile this same code."""

import math
from typing import Any, NamedTuple

import numpy as np

from neptune.optics.compiling import inlined
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.sensors import DEAD, Sensors, pmt_acceptance
from neptune.optics.targets import Targets, next_strike
from neptune.optics.tilt import layer_shift
from neptune.optics.transport import (
    Bits,
    Optics,
    Vector,
    absorption_stretch,
    draw,
    emitted,
    flight,
    fraction,
    gamma_variate,
    layer_at,
    moved,
    photon_state,
    pick,
    refracted,
    scattered,
    uniform,
)

SPECTRUM_SLOTS = 1024


class Detection(NamedTuple):
    """Where the modules are, and what they see."""

    targets: Targets
    sensors: Sensors
    """With colours that are scaled to the photons followed, so that a module's PMTs detect at most about all."""
    wavelengths: np.ndarray
    """(`SPECTRUM_SLOTS`,) equally likely ones. Those to which some module is very sensitive stand more often."""


class Sources(NamedTuple):
    """Showers and tracks alike: light starts at a depth of length × uniform + scale × gamma variate."""

    position: np.ndarray
    direction: np.ndarray
    time: np.ndarray
    length: np.ndarray
    profile_shape: np.ndarray
    profile_scale: np.ndarray
    cone_share: np.ndarray
    ends: np.ndarray
    """The running total of photons."""


class Batch(NamedTuple):
    key: Bits
    first: int
    end: int
    share_photons: int


@inlined
def _born(
    optics: Optics, wavelengths: np.ndarray, sources: Sources, key: Bits, number: int
) -> tuple[Bits, int, Vector, Vector, float, float]:
    """A photon's random state, wavelength, position, direction, time, and the absorption lengths it will live."""
    source, last = 0, len(sources.ends) - 1
    while source < last:
        middle = (source + last) // 2
        if sources.ends[middle] <= number:
            source = middle + 1
        else:
            last = middle
    state, bits = draw(photon_state(key, number))
    wavelength = wavelengths[pick(bits, 0, SPECTRUM_SLOTS)]
    state, along = uniform(state)
    depth = along * sources.length[source]
    if sources.profile_scale[source] > 0:
        state, variate = gamma_variate(optics, sources.profile_shape[source], state)
        depth += variate * sources.profile_scale[source]
    vertex = (sources.position[source, 0], sources.position[source, 1], sources.position[source, 2])
    axis = (sources.direction[source, 0], sources.direction[source, 1], sources.direction[source, 2])
    state, direction = emitted(optics, wavelength, axis, sources.cone_share[source], state)
    time = sources.time[source] + depth / LIGHT_SPEED
    return state, wavelength, moved(vertex, axis, depth), direction, time, -math.log(fraction(bits))


@inlined
def follow_share(
    optics: Optics, detection: Detection, sources: Sources, batch: Batch, share: int, rows: Any, times: Any
) -> int:
    """Follow one share's photons and count their hits. Those that do not fit in its row are counted but not written."""
    number = batch.first + share * batch.share_photons
    end = min(number + batch.share_photons, batch.end)
    targets, sensors, hits, layer = detection.targets, detection.sensors, 0, Bits(0)
    state, wavelength, position, direction = batch.key, 0, (0.0, 0.0, 0.0), (0.0, 0.0, 1.0)
    time = life = unchecked = 0.0
    # One loop for all photons, so that the threads of a GPU do not wait for each other's to end.
    while life > 0 or number < end:
        if life <= 0:
            state, wavelength, position, direction, time, life = _born(
                optics, detection.wavelengths, sources, batch.key, number
            )
            number, unchecked, layer = number + 1, 0.0, layer_at(optics, position[2])
        state, bits = draw(state)
        z = position[2] - layer_shift(optics.tilt, position[0], position[1], position[2])
        scatters = -math.log(fraction(bits))
        length, absorbed, strength, layer = flight(optics, wavelength, layer, z, direction[2], scatters, 1e30)
        stretch = absorption_stretch(optics, direction) if optics.anisotropic else 1.0

        unchecked -= length
        checked = 0.0
        while unchecked < 0:
            reach = min(length, life * stretch * optics.longest_absorption)
            module, distance = next_strike(targets, position, direction, checked, reach)
            if module < 0:
                unchecked = distance
                break
            if flight(optics, wavelength, layer, z, direction[2], scatters, distance)[1] >= life * stretch:
                break
            state, chance = uniform(state)
            type_ = sensors.type[module]
            for pmt in range(sensors.offsets[module], sensors.offsets[module + 1]):
                chance -= sensors.colour[type_, wavelength] * pmt_acceptance(sensors, type_, pmt, direction)
                if chance < 0:
                    chance += 1.0  # Going on keeps the mean right where the chances add up to a little over 1.
                    if sensors.row[pmt] != DEAD:
                        if hits < rows.shape[1]:
                            rows[share, hits] = sensors.row[pmt]
                            times[share, hits] = time + distance * optics.slowness[wavelength]
                        hits += 1
            if targets.oversize == 1:  # Only a module of true size casts a shadow.
                life = 0.0
                break
            checked = distance + 1e-6

        position = moved(position, direction, length)
        time += length * optics.slowness[wavelength]
        if optics.anisotropic:
            state, kick_bits = draw(state)
            position, direction = refracted(optics, position, direction, length, strength, kick_bits)
            absorbed /= stretch
        life -= absorbed
        direction = scattered(optics, direction, bits)
    return hits
