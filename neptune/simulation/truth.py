"""The labels that are known only once an event's particles have been followed."""

import math

import numpy as np

from neptune.optics.emitters import LIGHT_SPEED
from neptune.simulation.config import DOUBLE_CASCADE_MIN_M
from neptune.simulation.emission import Fates
from neptune.simulation.particles import MUON, Particles
from neptune.simulation.site import Site

_POINT_LABELS = {point: tuple(f"{point}_pos_{axis}" for axis in "xyzt") for point in ("entry", "center")}
_MUON_DIRECTION = ("muon_dir_x", "muon_dir_y", "muon_dir_z")
_PARALLEL_COSINE = math.cos(math.radians(5))
"""Muons from different points that are further from parallel than this cannot share an air shower."""
_NO_MUON = dict.fromkeys(
    ("entry_energy", "Length", "LengthInDetector", *_POINT_LABELS["entry"], *_POINT_LABELS["center"]), math.nan
)


def _leading(fates: Fates) -> int | None:
    """The muon with the most energy at entry or, if none enters, the one that gets farthest."""
    if not fates.length.any():
        return None
    return int((fates.entry_energy if fates.entry_energy.any() else fates.length).argmax())


def muon_labels(particles: Particles, fates: Fates, origin: np.ndarray) -> dict[str, float]:
    """The leading muon's energy at entry and the geometry of its track, under IceCube's names."""
    if (muon := _leading(fates)) is None:
        return _NO_MUON | dict.fromkeys(_MUON_DIRECTION, math.nan)
    start, direction, length = particles.position[muon], particles.direction[muon], fates.length[muon]

    def point(name: str, distance: float) -> dict[str, float]:
        values = *(origin + start + distance * direction), particles.time[muon] + distance / LIGHT_SPEED
        return dict(zip(_POINT_LABELS[name], values, strict=True))

    labels = _NO_MUON | {"Length": length, "LengthInDetector": 0.0} | dict(zip(_MUON_DIRECTION, direction, strict=True))
    labels |= point("center", min(max(-start @ direction, 0.0), length))
    if fates.entry_energy[muon]:
        enter, leave = fates.crossing[muon]
        labels |= {"entry_energy": fates.entry_energy[muon], "LengthInDetector": min(leave, length) - enter}
        labels |= point("entry", enter)
    return labels


def bundle_labels(particles: Particles, fates: Fates) -> dict[str, float]:
    muon, total = _leading(fates), fates.entry_energy.sum()
    return {
        "muon_energy_first_mctree": math.nan if muon is None else particles.energy[muon],
        "bundle_energy_at_entry": total or math.nan,
        "num_muons_at_entry": int(np.count_nonzero(fates.entry_energy)),
        "leadingness": fates.entry_energy[muon] / total if total else math.nan,
    }


def topology(particles: Particles, fates: Fates, site: Site) -> str:
    """The class of an event whose light was seen. Muons count if they enter or, when none does, if they shine."""
    is_counted = fates.entry_energy > 0 if fates.entry_energy.any() else fates.is_shining
    if not is_counted.any():
        showers = particles.position[particles.kind != MUON]
        is_double = len(showers) > 1 and np.linalg.norm(showers - showers[0], axis=1).max() > DOUBLE_CASCADE_MIN_M
        return "double_cascade" if is_double else "cascade"
    start, direction = particles.position[is_counted], particles.direction[is_counted]
    if len(start) > 1 and (start != start[0]).any() and (direction @ direction[0]).min() < _PARALLEL_COSINE:
        return "coincident"
    if site.inner.contains(start).any():
        return "starting_track"
    return "track" if len(start) == 1 else "bundle"
