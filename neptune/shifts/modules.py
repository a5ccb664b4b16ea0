"""What backgrounds and readout need to know of a detector's modules. Axes: S sensors, M modules."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from neptune.events import Detector
from neptune.events.arrays import MODULE_LAYOUTS
from neptune.events.splitmix import splitmix64

MANY_PMTS = 8
"""A module with at least so many PMTs has small ones, and finds coincidences among them."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Modules:
    """Modules in the order of `Detector.module_index`."""

    sensors: np.ndarray
    """(S,) int32 by module and then by PMT number, with -1 in place of a dead one."""
    first: np.ndarray
    """(M,) where each module starts in `sensors`."""
    count: np.ndarray
    """(M,) its number of PMTs."""
    kind: np.ndarray
    """(M,) a key of `MODULE_LAYOUTS`. An unknown kind is taken for the known one that has about as many PMTs."""
    directions: np.ndarray
    """(S, 3) in the order of `sensors`. Zero where nothing is known."""
    is_small: np.ndarray
    """(S,) by row of the detector: whether the PMT is a small one."""
    names: dict[str, np.ndarray]
    """(S,) uint64 for each sensor's "string", "module" and "pmt". They agree between tables of one detector."""
    extent_m: float
    """The diagonal of the box around the array."""


_KNOWN: WeakKeyDictionary[Detector, Modules] = WeakKeyDictionary()


def modules_of(detector: Detector) -> Modules:
    if detector not in _KNOWN:
        _KNOWN[detector] = _describe(detector)
    return _KNOWN[detector]


def _describe(detector: Detector) -> Modules:
    order = np.lexsort((detector.pmt, detector.module_index))
    bounds = detector.sensors_by_module[1]
    first, count = bounds[:-1], np.diff(bounds)
    kind = np.select(
        [count == 1, count < MANY_PMTS, count <= 20, count <= 27], ["dom", "degg", "gen2", "mdom"], "km3net"
    )
    if detector.kind is not None:
        stated = detector.kind[order[first]]
        kind = np.where(np.isin(stated, list(MODULE_LAYOUTS)), stated, kind)

    directions = np.full((len(detector), 3), np.nan) if detector.directions is None else detector.directions[order]
    for name, layout in MODULE_LAYOUTS.items():
        rows = first[(kind == name) & (count == len(layout.directions)) & np.isnan(directions[first, 0])]
        directions[rows[:, None] + np.arange(len(layout.directions))] = layout.directions

    string = detector.string.astype(np.uint64)
    module = splitmix64(string, 0) + detector.module.astype(np.uint64)
    return Modules(
        sensors=(order if detector.dead is None else np.where(detector.dead[order], -1, order)).astype(np.int32),
        first=first,
        count=count,
        kind=kind,
        directions=np.nan_to_num(directions),
        is_small=np.isin(kind, ("km3net", "mdom", "gen2"))[detector.module_index],
        names={"string": string, "module": module, "pmt": splitmix64(module, 0) + detector.pmt.astype(np.uint64)},
        extent_m=float(np.linalg.norm(np.ptp(detector.positions, axis=0))) if len(detector) else 0.0,
    )
