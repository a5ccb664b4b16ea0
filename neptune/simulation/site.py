"""Where a simulation takes place: the detector, the volumes around it, and the matter it stands in."""

from dataclasses import replace

import numpy as np

from neptune.events import Detector
from neptune.events.arrays import BUILTIN_NAMES, builtin_detector
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.equipping import equip
from neptune.optics.sensors import origin_depth
from neptune.readers import read_geometry
from neptune.simulation.volumes import Volume

DEPOSIT_MARGIN_M = 50.0
"""Energy counts as deposited up to this far outside the outer modules."""
ENTRY_MARGIN_M = 200.0
"""A muon enters the detector this far outside them, as in IceCube's bundle labels."""
LIGHT_MARGIN_M = 300.0
"""Muons shine only within this distance of them."""
EARTH_RADIUS_M = 6_371_000.0


class Site:
    """Everything here is relative to the detector's origin."""

    def __init__(
        self, detector: Detector, density: float, injection_margin_m: float, depth_m: float | None = None
    ) -> None:
        self.origin = detector.origin
        self.density = density
        self.modules = detector.module_positions - detector.origin
        self.inner = Volume(self.modules)
        self.deposit = Volume(self.modules, DEPOSIT_MARGIN_M)
        self.entry = Volume(self.modules, ENTRY_MARGIN_M)
        self.light = Volume(self.modules, LIGHT_MARGIN_M)
        self.injection = Volume(self.modules, injection_margin_m)
        self.surface_z = depth_m or origin_depth(detector)

    def distance_from_surface(self, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """(N,) metres of matter that lie behind each point, along `direction`, in a round Earth."""
        radius = EARTH_RADIUS_M - np.maximum(self.surface_z - point[:, 2], 0)
        rise = radius * direction[:, 2]
        return rise + np.sqrt(rise**2 + EARTH_RADIUS_M**2 - radius**2)


def open_detector(geometry: str, medium: str | None, sensors: str | None = None) -> Detector:
    """A built-in detector by name, or the one in a file, with a row for each PMT.

    Args:
        medium: Replaces the file's.
        sensors: The kinds of module, as `equip` takes them.
    """
    detector = read_geometry(geometry, medium)
    if geometry in BUILTIN_NAMES and detector.medium == "ice" != builtin_detector(geometry).medium:
        detector = replace(detector, depth_m=ICECUBE_DEPTH_M)  # The ice is not as deep as the sea.
    return equip(detector, sensors)
