"""The physics of one photon: emission, flight through layers, and scattering.

Everything here compiles for the CPU and for CUDA, so it allocates nothing. Vectors are tuples. Random numbers come
from a counter (SplitMix64): a photon's fate depends on the seed and its own number, not on the thread that follows it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from neptune.optics.compiling import inlined
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.medium import SCATTERING_ANGLES, Anisotropy, Medium, birefringent_kicks
from neptune.optics.tilt import Tilt

Vector = tuple[float, float, float]
Bits = np.uint64

_AZIMUTHS, _NORMALS, _KICK_ROWS = 1024, 4096, 1024
_GOLDEN, _MIX_1, _MIX_2 = Bits(0x9E3779B97F4A7C15), Bits(0xBF58476D1CE4E5B9), Bits(0x94D049BB133111EB)
_SPREAD_RATE, _SPREAD_POWER = 2.61, 0.39
_SPREAD_TOTAL = 1 - math.exp(-_SPREAD_RATE * 2**_SPREAD_POWER)


class Optics(NamedTuple):
    """A medium as the kernels read it: W wavelengths, L layers, and random variates worked out in advance."""

    layers: np.ndarray
    """(W, L, 4) mean free path, scatters per metre, absorption per metre and strength of birefringence."""
    edges: np.ndarray
    """(L + 1,) heights of the layers' boundaries; the outer two are far away."""
    z_bottom: float
    layers_per_m: float
    longest_absorption: float
    """The longest absorption length anywhere, in metres."""
    slowness: np.ndarray
    """(W,) ns/m."""
    cone_cosine: np.ndarray
    """(W,)"""
    deflections: np.ndarray
    """(A, 2) cosine and sine of equally likely scattering angles."""
    azimuths: np.ndarray
    """(A, 2) cosine and sine."""
    normals: np.ndarray
    acceptance: np.ndarray
    """Relative to its peak."""
    tilt: Tilt
    anisotropic: bool
    flow: tuple[float, float]
    stretch: Vector
    kicks: np.ndarray
    """(K, 3) `birefringent_kicks`, in even steps of the cosine."""


def kernel_optics(medium: Medium) -> Optics:
    """Lay a medium out for the kernels."""
    count = medium.scattering.shape[1]
    anisotropy = medium.anisotropy or Anisotropy(0.0, np.ones(3), np.zeros(12), np.zeros(count))
    cosines = medium.scattering_cosines
    rate = medium.scattering / (1 - cosines.mean())
    edges = medium.z_bottom + medium.layer_thickness * np.arange(count + 1.0)
    edges[[0, -1]] = -1e30, 1e30
    azimuth = 2 * np.pi * (np.arange(_AZIMUTHS) + 0.5) / _AZIMUTHS
    normals = ndtri((np.arange(_NORMALS) + 0.5) / _NORMALS)
    along, across, vertical = anisotropy.stretch.tolist()
    return Optics(
        layers=np.stack(np.broadcast_arrays(1 / rate, rate, medium.absorption, anisotropy.strength), axis=-1).copy(),
        edges=edges,
        z_bottom=medium.z_bottom,
        layers_per_m=1 / medium.layer_thickness,
        longest_absorption=float(1 / medium.absorption.min()),
        slowness=medium.group_index / LIGHT_SPEED,
        cone_cosine=1 / medium.phase_index,
        deflections=np.column_stack([cosines, np.sqrt(1 - cosines**2)]),
        azimuths=np.column_stack([np.cos(azimuth), np.sin(azimuth)]),
        normals=normals / normals.std(),
        acceptance=medium.acceptance / medium.acceptance.max(),
        tilt=medium.tilt,
        anisotropic=medium.anisotropy is not None,
        flow=(math.cos(anisotropy.flow_azimuth), math.sin(anisotropy.flow_azimuth)),
        stretch=(along, across, vertical),
        kicks=birefringent_kicks(anisotropy.birefringence, (np.arange(_KICK_ROWS) + 0.5) / _KICK_ROWS),
    )


@inlined
def draw(state: Bits) -> tuple[Bits, Bits]:
    """The next state, and 64 random bits."""
    state = state + _GOLDEN
    bits = (state ^ (state >> Bits(30))) * _MIX_1
    bits = (bits ^ (bits >> Bits(27))) * _MIX_2
    return state, bits ^ (bits >> Bits(31))


@inlined
def photon_state(key: Bits, number: int) -> Bits:
    """Where the random numbers of one photon start."""
    return draw(key + Bits(number) * _GOLDEN)[1]


@inlined
def pick(bits: Bits, skip: int, count: int) -> Bits:
    """An index below `count`, a power of two, from the bits above the lowest `skip`."""
    return (bits >> Bits(skip)) & Bits(count - 1)


@inlined
def fraction(bits: Bits) -> float:
    """A number strictly between 0 and 1, from the upper 32 bits."""
    return (np.int64(bits >> Bits(32)) + 0.5) * 2.0**-32


@inlined
def uniform(state: Bits) -> tuple[Bits, float]:
    state, bits = draw(state)
    return state, fraction(bits)


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def moved(start: Vector, direction: Vector, length: float) -> Vector:
    return start[0] + length * direction[0], start[1] + length * direction[1], start[2] + length * direction[2]


@inlined
def turned(optics: Optics, direction: Vector, cosine: float, sine: float, bits: Bits) -> Vector:
    """Turn by an angle, towards an azimuth taken from the lowest 10 bits."""
    x, y, z = direction
    azimuth = pick(bits, 0, _AZIMUTHS)
    a, b = sine * optics.azimuths[azimuth, 0], sine * optics.azimuths[azimuth, 1]
    # The reflection that swaps the direction with the further pole needs no square root and has no singular case.
    lateral = a * x + b * y
    along = cosine - lateral / (1.0 + abs(z))
    return a + along * x, b + along * y, cosine * z - math.copysign(1.0, z) * lateral


@inlined
def scattered(optics: Optics, direction: Vector, bits: Bits) -> Vector:
    """The direction after a scatter, from the lowest 22 bits."""
    angle = pick(bits, 10, SCATTERING_ANGLES)
    return turned(optics, direction, optics.deflections[angle, 0], optics.deflections[angle, 1], bits)


@inlined
def shower_particle_cosine(quantile: float) -> float:
    """The cosine of a shower particle's angle to the axis, at a quantile of its distribution."""
    return 1.0 - (-math.log(1.0 - quantile * _SPREAD_TOTAL) / _SPREAD_RATE) ** (1 / _SPREAD_POWER)


@inlined
def emitted(optics: Optics, wavelength: int, axis: Vector, cone_share: float, state: Bits) -> tuple[Bits, Vector]:
    """A Cherenkov photon's direction. All but `cone_share` of them come from shower particles about the axis."""
    state, bits = draw(state)
    if fraction(bits) > cone_share:
        state, spread_bits = draw(state)
        cosine = shower_particle_cosine(fraction(spread_bits))
        axis = turned(optics, axis, cosine, math.sqrt(max(1.0 - cosine * cosine, 0.0)), spread_bits)
    cosine = optics.cone_cosine[wavelength]
    return state, turned(optics, axis, cosine, math.sqrt(1.0 - cosine * cosine), bits)


@inlined
def gamma_variate(optics: Optics, shape: float, state: Bits) -> tuple[Bits, float]:
    """Marsaglia and Tsang's method, for shapes of at least 1."""
    d = shape - 1 / 3
    while True:
        state, bits = draw(state)
        x = optics.normals[pick(bits, 0, _NORMALS)]
        root = 1.0 + x / math.sqrt(9.0 * d)
        cube = root * root * root
        if root > 0 and math.log(fraction(bits)) < 0.5 * x * x + d * (1.0 - cube + math.log(cube)):
            return state, d * cube


@inlined
def layer_at(optics: Optics, z: float) -> Bits:
    return Bits(min(max(int((z - optics.z_bottom) * optics.layers_per_m), 0), optics.layers.shape[1] - 1))


@inlined
def flight(
    optics: Optics, wavelength: int, layer: Bits, z: float, rise: float, scatters: float, limit: float
) -> tuple[float, float, float, Bits]:
    """Fly from nominal height `z` through the layers, for `scatters` mean free paths or `limit` metres at most.

    `layer` is a guess at the first layer. It is nearly always right, so the processor need not wait for `z`.
    Returns the metres flown, the integrals along them of absorption and of birefringence strength, and the last layer.
    """
    layers, edges, row, one = optics.layers, optics.edges, Bits(wavelength), Bits(1)
    while z < edges[layer]:
        layer -= one
    while z > edges[layer + one]:
        layer += one
    flown = absorbed = strength = 0.0
    length = min(scatters * layers[row, layer, 0], limit)
    while abs(length * rise) > abs(edges[layer + Bits(rise > 0)] - z):
        edge = edges[layer + Bits(rise > 0)]
        part = abs((edge - z) / rise)
        flown += part
        scatters -= part * layers[row, layer, 1]
        absorbed += part * layers[row, layer, 2]
        strength += part * layers[row, layer, 3]
        z, layer = edge, layer + one if rise > 0 else layer - one
        length = min(scatters * layers[row, layer, 0], limit - flown)
    return flown + length, absorbed + length * layers[row, layer, 2], strength + length * layers[row, layer, 3], layer


@inlined
def absorption_stretch(optics: Optics, direction: Vector) -> float:
    """The factor on the absorption length in this direction."""
    along = optics.stretch[0] * (direction[0] * optics.flow[0] + direction[1] * optics.flow[1])
    across = optics.stretch[1] * (direction[1] * optics.flow[0] - direction[0] * optics.flow[1])
    vertical = optics.stretch[2] * direction[2]
    return math.sqrt(along * along + across * across + vertical * vertical)


@inlined
def _kicked(direction: Vector, u: Vector, v: Vector, kick_u: float, kick_v: float) -> Vector:
    h = 0.25 * (kick_u * kick_u + kick_v * kick_v)
    scale = 1.0 / (1.0 + h)
    return moved(moved(moved((0.0, 0.0, 0.0), direction, (1.0 - h) * scale), u, kick_u * scale), v, kick_v * scale)


@inlined
def refracted(
    optics: Optics, end: Vector, direction: Vector, length: float, strength: float, bits: Bits
) -> tuple[Vector, Vector]:
    """The end point and direction of a flight, once the ice's birefringent crystals have bent it."""
    x, y, z = direction
    along = x * optics.flow[0] + y * optics.flow[1]
    scale = math.copysign(1.0, along) / math.sqrt(max(1.0 - along * along, 1e-12))
    u = (scale * (optics.flow[0] - along * x), scale * (optics.flow[1] - along * y), -scale * along * z)
    v = (y * u[2] - z * u[1], z * u[0] - x * u[2], x * u[1] - y * u[0])
    row = Bits(min(int(abs(along) * _KICK_ROWS), _KICK_ROWS - 1))
    root = math.sqrt(strength)
    spread_u, spread_v = root * optics.kicks[row, 0], root * optics.kicks[row, 1]
    kick_u = strength * optics.kicks[row, 2] + spread_u * optics.normals[pick(bits, 0, _NORMALS)]
    kick_v = spread_v * optics.normals[pick(bits, 12, _NORMALS)]
    # The mean direction along a random walk is half of the last one, give or take a further spread.
    path_u = kick_u + spread_u * 3**-0.5 * optics.normals[pick(bits, 24, _NORMALS)]
    path_v = kick_v + spread_v * 3**-0.5 * optics.normals[pick(bits, 36, _NORMALS)]
    end = moved(moved(end, direction, -0.5 * length), _kicked(direction, u, v, path_u, path_v), 0.5 * length)
    return end, _kicked(direction, u, v, kick_u, kick_v)
