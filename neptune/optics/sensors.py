"""A detector's PMTs as the kernels read them, and where the detector lies in its medium.

Both engines use `pmt_acceptance`, and so can a likelihood: a PMT detects a photon that strikes its module with the
chance `pmt_acceptance` × `Sensors.colour`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from neptune.events import Detector
from neptune.events.arrays import builtin_detector
from neptune.events.frames import ICECUBE_DEPTH_M, unit_vector
from neptune.optics.compiling import inlined
from neptune.optics.equipping import known_directions, module_kinds
from neptune.optics.medium import ARRIVAL_COSINES, WAVELENGTHS
from neptune.optics.sensor_kinds import KINDS, SensorKind, colour_response
from neptune.optics.transport import Vector

DEAD = -1
_DOWN = (0.0, 0.0, -1.0)
_PLUMB = 0.99
_BINS = len(ARRIVAL_COSINES)
_PROBES = unit_vector(np.arccos(ARRIVAL_COSINES), np.pi * (3 - np.sqrt(5)) * np.arange(_BINS))


class Sensors(NamedTuple):
    """M modules of K types, with P PMTs in all.

    A *standard* type is one sensor with the medium's own acceptance, so its light can be read straight from a table.
    """

    offsets: np.ndarray
    """(M + 1,) each module's PMTs."""
    row: np.ndarray
    """(P,) int32 each PMT's row in the detector, or `DEAD`."""
    axis: np.ndarray
    """(P, 3) outwards."""
    type: np.ndarray
    """(M,)"""
    acceptance: np.ndarray
    """(K, `ARRIVAL_COSINES`) by the cosine between a PMT's axis and the direction towards the light."""
    colour: np.ndarray
    """(K, `WAVELENGTHS`) as `colour_response` gives it."""
    is_standard: np.ndarray
    """(K,)"""

    def totals(self, type_: int) -> np.ndarray:
        """The summed acceptance of the first module of a type, for light from many evenly spread directions."""
        module = np.argmax(self.type == type_)
        cosine = _PROBES @ self.axis[self.offsets[module] : self.offsets[module + 1]].T
        return np.interp(cosine, ARRIVAL_COSINES, self.acceptance[type_]).sum(axis=1)


@inlined
def pmt_acceptance(sensors: Sensors, type_: int, pmt: int, travel: Vector) -> float:
    """For a photon that travels along the unit vector `travel`."""
    axis = sensors.axis
    cosine = -(travel[0] * axis[pmt, 0] + travel[1] * axis[pmt, 1] + travel[2] * axis[pmt, 2])
    return sensors.acceptance[type_, min(max(int((cosine + 1.0) * (0.5 * _BINS)), 0), _BINS - 1)]


def standard_sensors(modules: int, acceptance: np.ndarray) -> Sensors:
    """That many of the medium's own modules, given `Medium.acceptance`."""
    return Sensors(
        offsets=np.arange(modules + 1),
        row=np.arange(modules, dtype=np.int32),
        axis=np.tile(_DOWN, (modules, 1)),
        type=np.zeros(modules, np.int64),
        acceptance=acceptance[None].copy(),
        colour=np.ones((1, WAVELENGTHS)),
        is_standard=np.ones(1, bool),
    )


def sensors_of(detector: Detector, acceptance: np.ndarray, kinds: Mapping[str, SensorKind] = KINDS) -> Sensors:
    """The PMTs of a detector that `equip` has passed, given `Medium.acceptance`."""
    order, offsets = detector.sensors_by_module
    names, axis = module_kinds(detector), known_directions(detector)[order]
    hangs = (np.diff(offsets) == 1) & ~(axis[offsets[:-1], 2] > -_PLUMB)
    standard = (names == "") | (hangs & np.isin(names, ["dom", "dom-hqe"]) & (detector.medium == "ice"))
    axis[offsets[:-1][standard]] = _DOWN
    keys = list(zip(names.tolist(), standard.tolist(), np.diff(offsets).tolist(), strict=True))
    types = {key: number for number, key in enumerate(sorted(set(keys)))}
    curves = [acceptance if plain else kinds[name].acceptance_at(ARRIVAL_COSINES) for name, plain, _ in types]
    colours = [colour_response(kinds[name], detector.medium) if name else np.ones(WAVELENGTHS) for name, _, _ in types]
    return Sensors(
        offsets=offsets.astype(np.int64),
        row=(order if detector.dead is None else np.where(detector.dead[order], DEAD, order)).astype(np.int32),
        axis=axis / np.linalg.norm(axis, axis=1, keepdims=True),
        type=np.array([types[key] for key in keys]),
        acceptance=np.array(curves),
        colour=np.array(colours),
        is_standard=np.array([plain for _, plain, _ in types]),
    )


def origin_depth(detector: Detector) -> float:
    """How far the origin lies below the surface: as stated, or else as in IceCube or ARCA."""
    if detector.depth_m is not None:
        return detector.depth_m
    return ICECUBE_DEPTH_M if detector.medium == "ice" else origin_depth(builtin_detector("arca"))


def origin_height(detector: Detector) -> float:
    """The origin's z among the layers of the ice, whose z = 0 is at IceCube's origin. Water has no layers."""
    return ICECUBE_DEPTH_M - origin_depth(detector) if detector.medium == "ice" else 0.0
