"""The model's frame: positions from the detector's origin, and times from a robust zero of the observed hits."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.frames import ICECUBE_DEPTH_M

EDGE_OFFSET_NS = 0.0137
"""Moves the edges of time bins off round numbers, where a clock's rounding would decide which side a hit is on."""
_BURST_NS = 1000 + EDGE_OFFSET_NS
_SWAY_M = 4.0
"""How far a module may lie from its place in the model's table: strings in the sea move."""
_GRID_ERROR_M = 40.0
"""The same for IceCube, whose real strings are off the built-in grid."""
_FAR_M = 100.0
"""No string of IceCube lies this far from every string in another table of it."""
ANY_DETECTOR = Detector(
    name="any detector",
    positions=np.zeros((0, 3)),
    origin=np.zeros(3),
    medium="ice",
    family="any",
    complete=True,
    **dict.fromkeys(("string", "module", "pmt"), np.zeros(0, np.int64)),  # type: ignore[arg-type]
)
"""The detector of a model that was trained on many. It takes each one's own origin and medium."""


def fixed_medium(detector: Detector) -> str | None:
    """The medium that a model of this detector assumes, or None if it takes that of the events."""
    return None if detector.family == ANY_DETECTOR.family else detector.medium


@numba.njit(cache=True, nogil=True)
def _find_zeros(offsets: np.ndarray, t: np.ndarray, charge: np.ndarray, zero: np.ndarray) -> None:
    for event in range(len(zero)):
        left = best_left = offsets[event]
        held = best = 0.0
        for right in range(left, offsets[event + 1]):
            held += charge[right]
            while t[right] - t[left] > _BURST_NS:
                held -= charge[left]
                left += 1
            if held > best * (1 + 1e-6):
                best, best_left = held, left
        row, held = best_left, float(charge[best_left])
        while held < 0.499999 * best:
            row += 1
            held += charge[row]
        zero[event] = t[row]


def time_zero(offsets: np.ndarray, t: np.ndarray, charge: np.ndarray) -> np.ndarray:
    """(B,) the time of the median photoelectron in each event's brightest microsecond. No event may be empty.

    In real data the first hit is usually noise, and in a dim event so is the median of all hits.
    """
    zero = np.empty(len(offsets) - 1)
    _find_zeros(offsets, t, charge, zero)
    return zero


def module_table(detector: Detector, origin: np.ndarray) -> Detector:
    """The detector as a checkpoint keeps it: one row per module, to the centimetre."""
    sensors, bounds = detector.sensors_by_module
    first = sensors[bounds[:-1]]
    return replace(
        detector,
        name=Path(detector.name).name,
        positions=detector.module_positions.round(2),
        string=detector.string[first],
        module=detector.module[first],
        pmt=np.zeros_like(first),
        origin=origin,
        directions=None,
        kind=None,
        dead=None,
    )


@lru_cache(maxsize=16)
def recentered(detector: Detector, origin: tuple[float, ...]) -> Detector:
    """The detector with `origin` moved to zero. Cached, so that what is derived from it is derived once."""
    return replace(detector, positions=detector.positions - origin, origin=np.zeros(3))


def to_model_frame(events: Events, origin: np.ndarray) -> Events:
    """Move non-empty events. `time_offset + t` is still the file's time; labels are left as they are."""
    zero = time_zero(events.offsets, events.t, events.charge)
    x, y, z = (
        np.subtract(column, shift, dtype=np.float64).astype(np.float32) if shift else column
        for column, shift in zip((events.x, events.y, events.z), origin, strict=True)
    )
    return replace(
        events,
        detector=recentered(events.detector, tuple(origin)),
        x=x,
        y=y,
        z=z,
        t=events.t - np.repeat(zero.astype(np.float32), events.num_hits),
        time_offset=events.time_offset + zero,
    )


def _share_near(points: np.ndarray, others: np.ndarray, reach_m: float) -> float:
    from scipy.spatial import KDTree

    return float(np.mean(KDTree(others).query(points, distance_upper_bound=reach_m)[0] < reach_m))


@lru_cache(maxsize=16)
def shared_origin(reference: Detector, other: Detector) -> np.ndarray | None:
    """The reference's origin in the other table's frame, or None if they are different detectors."""
    if not len(other) or reference.family == ANY_DETECTOR.family:
        return other.origin if other.complete or other.family or not len(other) else None
    known = reference.module_positions - reference.origin
    if reference.family and other.family:
        # A model of DeepCore alone is of IceCube's family, but has never seen the other strings.
        strings = (other.positions - other.origin)[np.unique(other.string, return_index=True)[1], :2]
        covered = not reference.complete or all(np.hypot(*(known[:, :2] - xy).T).min() < _FAR_M for xy in strings)
        return other.origin if reference.family == other.family and covered else None
    if reference.complete and other.complete and (reference.family or reference.medium != other.medium):
        return None
    if reference.family:
        # A few hits in a plain table are too little to recognise IceCube by, but enough to contradict it.
        origins, reach_m = [np.zeros(3), np.array([0, 0, -ICECUBE_DEPTH_M])], _GRID_ERROR_M
    else:
        # The bounding box of a table that was collected from hits depends on which modules were hit.
        origins, reach_m = [reference.origin] + [other.origin] * other.complete, _SWAY_M
    for origin in origins:
        seen = other.module_positions - origin
        seen_known, known_seen = _share_near(seen, known, reach_m), _share_near(known, seen, reach_m)
        if (
            max(seen_known, known_seen) >= 0.5
            and (seen_known >= (0.9 if other.complete or reference.family else 1) or not reference.complete)
            and (known_seen >= 0.9 or not other.complete)
        ):
            return origin
    return None


def _described(detector: Detector) -> str:
    return f"{detector.name} ({detector.num_modules:,} {'modules' if detector.complete else 'modules that were hit'})"


def require_origin(reference: Detector, other: Detector) -> np.ndarray:
    """As `shared_origin`, but a mismatch is an error."""
    origin = shared_origin(reference, other)
    if origin is None:
        raise NeptuneError(
            f"The events are from another detector than the model's: {_described(other)} against "
            f"{_described(reference)}. Finetune the model on simulation of your detector (neptune finetune "
            "--pretrained), or, if it is the same one, pass its geometry file as --geometry."
        )
    return origin
