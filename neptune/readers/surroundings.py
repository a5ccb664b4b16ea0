"""What a detector's layout says about where it is: in ice or in water, and at which site."""

from dataclasses import replace

import numpy as np

from neptune.events.arrays import ARCA_SITE, ORCA_SITE
from neptune.events.detector import Detector
from neptune.events.icecube import vertical_gaps

_ICE_SHEET_M = 2850.0
"""The thickness of the ice at the South Pole."""
_KM3NET_FLOORS = 18
_KM3NET_SITES = (((34.0, 40.0), ARCA_SITE, 3450.0), ((8.0, 10.5), ORCA_SITE, 2440.0))
"""The spacing of the modules in metres, the site, and the depth of z = 0 in KM3NeT's own files."""


def in_medium(detector: Detector, medium: str | None) -> Detector:
    """The detector in that medium or, without one, in water if its layout shows that it is there."""
    medium = medium or ("water" if is_in_sea(detector) else detector.medium)
    if medium == detector.medium:
        return detector
    details = {name: getattr(detector, name) for name in ("directions", "kind", "dead", "complete", "alignment")}
    sensors = detector.positions, detector.string, detector.module, detector.pmt
    return with_km3net_site(Detector.from_sensors(detector.name, *sensors, medium=medium, **details))


def is_in_sea(detector: Detector) -> bool:
    """Whether it has KM3NeT's modules or strings, or lies deeper than any ice."""
    if detector.site is not None or not len(detector):
        return detector.medium == "water"
    if _has_km3net_modules(detector) or detector.positions[:, 2].min() < -_ICE_SHEET_M:
        return True
    sensors, bounds = detector.sensors_by_module
    floors = np.unique(detector.string[sensors[bounds[:-1]]], return_counts=True)[1]
    return len(floors) > 2 and np.median(floors) == floors.max() == _KM3NET_FLOORS and has_km3net_spacing(detector)


def has_km3net_spacing(detector: Detector) -> bool:
    return _km3net_site(detector) is not None


def with_km3net_site(detector: Detector) -> Detector:
    """KM3NeT's two sites differ in the spacing of their modules."""
    if detector.site is not None or detector.medium != "water" or not _has_km3net_modules(detector):
        return detector
    if (index := _km3net_site(detector)) is None:
        return detector
    _, site, zero_depth_m = _KM3NET_SITES[index]
    stands_on_zero = 0 < detector.positions[:, 2].min() < 800
    depth_m = zero_depth_m - float(detector.origin[2]) if stands_on_zero else detector.depth_m
    return replace(detector, site=site, depth_m=depth_m)


def _has_km3net_modules(detector: Detector) -> bool:
    return detector.kind is not None and bool(np.mean(detector.kind == "km3net") > 0.5)


def _km3net_site(detector: Detector) -> int | None:
    """The row of `_KM3NET_SITES` whose spacing neighbouring modules have."""
    sensors, bounds = detector.sensors_by_module
    # Strings lean, so their numbers stand in for x and y.
    upright = detector.module_positions * (0, 0, 1) + detector.string[sensors[bounds[:-1]], None] * (1, 0, 0)
    if len(gaps := vertical_gaps(upright)) < 5:
        return None
    gap = np.quantile(gaps, 0.25)  # Where only some modules are known, the other gaps are multiples.
    return next((index for index, ((low, high), *_) in enumerate(_KM3NET_SITES) if low < gap < high), None)
