"""Follow photons backwards from a module, and tally where they go.

Light paths can be reversed. A photon that leaves the module, and passes a point in some direction, measures what a
source at that point would send the module by shining the other way. So every metre of every path counts, for all
source positions and directions at once. Weighted by where it left, it serves both *collectors*: the medium's standard
module, and a *bare* one that accepts all light from all sides.

Absorption lowers a photon's weight. Photons that get far are split and dim ones play Russian roulette, which spends
about as much work on each distance.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neptune.optics.compiling import inlined, kernel
from neptune.optics.cone import CONE_SHAPE, score_cone
from neptune.optics.directions import cell, distance_cell
from neptune.optics.directions_fit import (
    DirectionTally,
    empty_direction_tally,
    empty_histogram,
    murkiness_at,
    score_direction,
)
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.medium import ARRIVAL_COSINES, WAVELENGTHS, Medium
from neptune.optics.splines import (
    DELAY_OFFSET_NS,
    MAX_DELAY_NS,
    MAX_DISTANCE_M,
    R_CELLS,
    ZENITH_CELLS,
    sight_angles,
    split_length,
)
from neptune.optics.transport import (
    Bits,
    Optics,
    Vector,
    absorption_stretch,
    dot,
    draw,
    emitted,
    flight,
    fraction,
    layer_at,
    moved,
    photon_state,
    refracted,
    scattered,
    turned,
    uniform,
)

TIME_CELLS = 56
LOG_DELAY_STEP = math.log(1 + MAX_DELAY_NS / DELAY_OFFSET_NS) / TIME_CELLS
PHOTON_OPENING_CELLS = 20
"""Even in the square root of the angle, which resolves light that has hardly scattered."""
SHOWER_AZIMUTH_CELLS = 6
MUON_AZIMUTH_CELLS = 12
MUON_LIGHT_FACTOR = 1.3
"""Sets the share of the muon table's light that lies on the cone. It is that of about 200 GeV."""

_SPLIT_RANGE_M = 320.0
_MAX_SHIELDING = 12.0
_STACK_SIZE = 256
_LEAN_SHARE = 0.2
"""Scoring a direction costs more than all the rest, and the lean is smooth."""
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


class Tally(NamedTuple):
    """Weighted metres of path. The last axis is the collector, which keeps both scores of a point side by side."""

    paths: np.ndarray
    """(r, zenith, opening, azimuth, time, 2). For showers the two middle angles are the photon's, else the track's."""
    moments: np.ndarray
    """(r, zenith, 2, 2) the sums of the scores and of their squares."""

    def of(self, collector: int) -> "Tally":
        """Without the last axis."""
        return Tally(np.ascontiguousarray(self.paths[..., collector]), self.moments[..., collector])


class Record(NamedTuple):
    """What the photons of one height have scored. Each pair is for showers and muons."""

    tallies: tuple[Tally, Tally]
    directions: tuple[DirectionTally, DirectionTally]
    cone: np.ndarray
    """As `score_cone` takes it."""
    direction_share: float
    """Only this share of the points is scored in `directions` and `cone`."""
    weights: np.ndarray
    """(`ARRIVAL_COSINES`, 2) for the standard and the bare collector."""


def _empty_tally(openings: int, azimuths: int) -> Tally:
    sites = (R_CELLS, ZENITH_CELLS)
    return Tally(np.zeros((*sites, openings, azimuths, TIME_CELLS, 2), np.float32), np.zeros((*sites, 2, 2)))


def attenuation_lengths(medium: Medium) -> np.ndarray:
    """(L,) metres over which the most penetrating light dims by a factor e, far from its source."""
    return ((medium.absorption * (medium.absorption + 3 * medium.scattering)) ** -0.5).max(axis=0)


@inlined
def _score(
    tally: Tally, r: float, sight: Vector, direction: Vector, delay: float, weights: tuple[float, float]
) -> None:
    zenith, opening, azimuth = sight_angles(sight, direction)
    shape = tally.paths.shape
    i, j = distance_cell(r), cell(zenith / math.pi, ZENITH_CELLS)
    k, m = cell(math.sqrt(opening / math.pi), shape[2]), cell(azimuth / math.pi, shape[3])
    n = cell(math.log(1.0 + max(delay, 0.0) / DELAY_OFFSET_NS) / (LOG_DELAY_STEP * TIME_CELLS), TIME_CELLS)
    for collector in range(2):
        tally.paths[i, j, k, m, n, collector] += weights[collector]
        tally.moments[i, j, 0, collector] += weights[collector]
        tally.moments[i, j, 1, collector] += weights[collector] * weights[collector]


@inlined
def beside_track(
    optics: Optics, fastest: float, wavelength: int, offset: Vector, emission: Vector, time: float, state: Bits
) -> tuple[Bits, float, Vector, Vector, float]:
    """Draw a track that could have sent this photon. Give the distance, line of sight, direction and delay."""
    state, axis = emitted(optics, wavelength, emission, 1 / MUON_LIGHT_FACTOR, state)
    along = dot(offset, axis)
    closest, sight = split_length(moved(offset, axis, -along))
    return state, closest, sight, axis, time - along / LIGHT_SPEED - closest * math.sqrt(fastest**2 - LIGHT_SPEED**-2)


@inlined
def _tally(
    record: Record,
    optics: Optics,
    fastest: float,
    wavelength: int,
    launch: Vector,
    position: Vector,
    direction: Vector,
    time: float,
    weight: float,
    state: Bits,
) -> Bits:
    offset, emission = moved((0.0, 0.0, 0.0), position, -1.0), moved((0.0, 0.0, 0.0), direction, -1.0)
    travel = moved((0.0, 0.0, 0.0), launch, -1.0)
    row = cell((travel[2] + 1.0) / 2, len(record.weights))
    weights = weight * record.weights[row, 0], weight * record.weights[row, 1]
    state, closest, aside, track, track_delay = beside_track(optics, fastest, wavelength, offset, emission, time, state)
    state, chance = uniform(state)
    r, sight = split_length(offset)
    delay, showers = time - r * fastest, record.directions[0]
    if closest < MAX_DISTANCE_M:
        _score(record.tallies[1], closest, aside, track, track_delay, weights)
        if chance < record.direction_share:
            score_direction(record.directions[1], closest, aside, track, track_delay, wavelength, travel, weights[1])
    if r < MAX_DISTANCE_M:
        _score(record.tallies[0], r, sight, emission, delay, weights)
        if chance < record.direction_share:
            state, axis = emitted(optics, wavelength, emission, 0.0, state)  # A shower that could have sent it.
            score_direction(showers, r, sight, axis, delay, wavelength, travel, weights[1])
            score_cone(record.cone, r, showers.murkiness, (dot(sight, axis), dot(sight, track)), delay, weights[1])
    return state


class Plan(NamedTuple):
    """Where photons start, and how they are spent. Weights are kept near exp(-r / `split_length_m`), or near
    exp(-`shielding`) at that height if it is less."""

    z: float
    launch_cosines: np.ndarray
    fastest: float
    """The least slowness."""
    sparseness: float
    """Scales the stretches of path that are each scored once."""
    split_length_m: float
    shielding: np.ndarray
    stack: np.ndarray


def plan_walk(medium: Medium, optics: Optics, z: float, launch_cosines: np.ndarray, sparseness: float = 1.0) -> Plan:
    # Splitting faster than the clearest ice within reach absorbs would let the photons multiply without end.
    low, high = medium.layer_at(z + np.array([-250.0, 250.0]))
    lengths = attenuation_lengths(medium)
    if medium.anisotropy is not None:
        lengths = lengths * medium.anisotropy.stretch.max() ** 0.5
    heights = np.linspace(-MAX_DISTANCE_M, MAX_DISTANCE_M, 501)
    depth = np.cumsum((heights[1] - heights[0]) / lengths[medium.layer_at(z + heights)])
    shielding = np.minimum(np.abs(depth - depth[len(depth) // 2]), _MAX_SHIELDING)
    length, stack = float(lengths[low : high + 1].max()), np.empty((_STACK_SIZE, 10))
    return Plan(float(z), launch_cosines, optics.slowness.min(), sparseness, length, shielding, stack)


@inlined
def walk(score: Callable[..., Bits], record: Any, optics: Optics, plan: Plan, key: Bits, steps: int) -> int:
    """Launch photons in flat ice until `steps` flights are used up, and return their number.

    `score` takes the arguments of `_tally`, with `record` first. Positions are from the launch.
    """
    launch_cosines, shielding, stack = plan.launch_cosines, plan.shielding, plan.stack
    photons = 0
    while steps > 0:
        # Even sequences of wavelength and direction take most of the noise out of the direct light.
        wavelength = photons % WAVELENGTHS
        cosine = launch_cosines[cell(photons * _GOLDEN_SECTION % 1.0, len(launch_cosines))]
        state, bits = draw(photon_state(key, photons))
        launch = direction = turned(optics, (0.0, 0.0, 1.0), cosine, math.sqrt(1.0 - cosine * cosine), bits)
        position = (0.0, 0.0, 0.0)
        path = log_weight = leftover = r = 0.0
        photons, waiting = photons + 1, 0
        while True:
            # The path is cut into stretches, and each is scored at one random point.
            stretch = plan.sparseness * min(0.2 + 0.2 * r, 14.0)
            state, share = uniform(state)
            ahead, leftover = leftover + share * stretch, (1.0 - share) * stretch
            path += ahead
            while True:
                state, bits = draw(state)
                scatters = -math.log(fraction(bits))
                z = plan.z + position[2]
                length, absorbed, strength, _ = flight(
                    optics, wavelength, layer_at(optics, z), z, direction[2], scatters, ahead
                )
                position = moved(position, direction, length)
                if optics.anisotropic:
                    absorbed /= absorption_stretch(optics, direction)
                    state, kick_bits = draw(state)
                    position, direction = refracted(optics, position, direction, length, strength, kick_bits)
                log_weight, ahead, steps = log_weight - absorbed, ahead - length, steps - 1
                if ahead < 1e-9:
                    break
                direction = scattered(optics, direction, bits)

            time, weight = path * optics.slowness[wavelength], stretch * math.exp(log_weight)
            state = score(record, optics, plan.fastest, wavelength, launch, position, direction, time, weight, state)

            r = math.sqrt(dot(position, position))
            rise = (position[2] + MAX_DISTANCE_M) / (2 * MAX_DISTANCE_M)
            surplus = log_weight + max(
                min(r, _SPLIT_RANGE_M) / plan.split_length_m, shielding[cell(rise, len(shielding))]
            )
            while surplus > 0.7 and waiting < len(stack):
                log_weight, surplus = log_weight - math.log(2.0), surplus - math.log(2.0)
                for i, value in enumerate((*position, *direction, path, log_weight, leftover, r)):
                    stack[waiting, i] = value
                waiting += 1
            if surplus < -0.7 or r > 2 * MAX_DISTANCE_M:
                state, chance = uniform(state)
                if chance < math.exp(surplus) and r <= 2 * MAX_DISTANCE_M:
                    log_weight -= surplus
                    continue
                if waiting == 0:
                    break
                waiting -= 1
                twin = stack[waiting]
                position, direction = (twin[0], twin[1], twin[2]), (twin[3], twin[4], twin[5])
                path, log_weight, leftover, r = twin[6], twin[7], twin[8], twin[9]
    return photons


@kernel
def _trace(optics: Optics, plan: Plan, key: Bits, steps: int, record: Record) -> int:
    return walk(_tally, record, optics, plan, key, steps)


def trace(
    medium: Medium,
    optics: Optics,
    module_z: float,
    steps: int,
    histograms: list[np.ndarray] | None,
    rng: np.random.Generator,
) -> Record:
    """The tallies' paths are in photoelectrons × m³ × sr per metre of a lone particle's track.

    `optics` is that of the medium, which must be flat and isotropic. `histograms` are the pilots' of directions,
    or None for a pilot.
    """
    density = (medium.acceptance / medium.acceptance.mean() + 1) / 2  # Halfway between the two collectors.
    cumulative = np.concatenate([[0], np.cumsum(density)])
    quantiles = (np.arange(1 << 15) + 0.5) / (1 << 15) * cumulative[-1]
    launch_cosines = -np.interp(quantiles, cumulative, np.linspace(-1, 1, len(ARRIVAL_COSINES) + 1))
    murkiness = float(murkiness_at(medium, np.array(module_z)))
    share, histograms = (_LEAN_SHARE, histograms) if histograms else (1.0, [*map(empty_histogram, (False, True))])
    showers, muons = (empty_direction_tally(murkiness, histogram) for histogram in histograms)
    tallies = _empty_tally(PHOTON_OPENING_CELLS, SHOWER_AZIMUTH_CELLS), _empty_tally(1, MUON_AZIMUTH_CELLS)
    cone, weights = np.zeros((3, *CONE_SHAPE)), np.column_stack([medium.acceptance / density, 1 / density])
    record = Record(tallies, (showers, muons), cone, share, weights)
    plan = plan_walk(medium, optics, module_z, launch_cosines)
    photons = _trace(optics, plan, rng.integers(2**64, dtype=Bits), steps, record)
    for tally in tallies:
        tally.paths[:] *= medium.photons_per_m * 4 * np.pi * np.pi * medium.module_radius**2 / photons
    return record
