"""The IceCube layout from published figures, and recognising a table of positions as IceCube's.

78 strings stand on a triangular grid of 125 m, with 60 modules 17 m apart. The 8 DeepCore strings have 10 modules
above the dust layer and 50 below it.
"""

from functools import reduce

import numpy as np

from neptune.events.frames import ICECUBE_DEPTH_M

MODULES_PER_STRING = 60
MAIN_STRINGS = 78
MODULE_SPACING_M = 17.02
_STRINGS_PER_ROW = (6, 7, 8, 9, 10, 10, 9, 8, 7, 4)
_GRID_AZIMUTH_DEG = 9.0
_STRING_TOLERANCE_M = 35.0
"""Real holes were drilled up to 30 m from the grid."""
_Z_RANGE_M = (-700.0, 600.0)
"""The Upgrade's strings reach further up and down than the others."""
_DEEPCORE_RADIUS_M = 110.0
_DEEPCORE_SPACING_M = 7.01
_DEEPCORE_Z_M = (-515.0, -145.0)
"""Of the modules below the dust layer."""
UPGRADE_STRINGS = np.array(
    [(27.0, -31.2), (62.6, -35.2), (89.3, -59.0), (57.3, -83.7), (47.3, -57.0), (18.3, -51.1), (14.3, -80.6)]
)
"""(7, 2) the planned places of strings 87 to 93. No older string is within 15 m of one."""


def _towards(azimuth_deg: float) -> np.ndarray:
    return np.array([np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg))])


def string_positions() -> np.ndarray:
    """(86, 2) x and y in metres, in the order of IceCube's string numbers."""
    central = np.array([46.0, -35.0])  # String 36, the sixth of the fifth row.
    along, across = 125 * _towards(_GRID_AZIMUTH_DEG), 125 * _towards(_GRID_AZIMUTH_DEG + 120)
    main = [
        central + (max(row - 4, 0) + column - 5) * along + (row - 4) * across
        for row, count in enumerate(_STRINGS_PER_ROW)
        for column in range(count)
    ]
    infill = [central + 42 * _towards(_GRID_AZIMUTH_DEG + turn) for turn in (-120, -60)]
    ring = [central + 72 * _towards(_GRID_AZIMUTH_DEG + turn) for turn in (90, 30, -30, -90, -150, 150)]
    return np.array(main + infill + ring)


def module_positions() -> np.ndarray:
    """(5160, 3) positions in IceCube coordinates, string by string from the top."""
    main_z = 501.0 - MODULE_SPACING_M * np.arange(MODULES_PER_STRING)
    deepcore_z = np.concatenate([189.0 - 10 * np.arange(10), -159.0 - 7 * np.arange(50)])
    strings = string_positions()
    z = np.concatenate([main_z if index < MAIN_STRINGS else deepcore_z for index in range(len(strings))])
    return np.column_stack([np.repeat(strings, MODULES_PER_STRING, axis=0), z]).round(2)


def distance_to_strings(positions: np.ndarray, strings: np.ndarray) -> np.ndarray:
    """(S,) how far each sensor is from the nearest of the (N, 2) strings, seen from above."""
    x, y = np.ascontiguousarray(positions[:, :2].T)
    return np.sqrt(reduce(np.minimum, ((x - east) ** 2 + (y - north) ** 2 for east, north in strings)))


def vertical_gaps(positions: np.ndarray) -> np.ndarray:
    """The distances between sensors that lie one above the other, without those within a module."""
    x, y = positions[:, :2].round().T
    order = np.lexsort((positions[:, 2], y, x))
    gaps = np.diff(positions[order, 2])[(np.diff(x[order]) == 0) & (np.diff(y[order]) == 0)]
    return gaps[gaps > 1]


def _has_spacing(positions: np.ndarray, spacing_m: float, least_gaps: int) -> bool:
    steps = vertical_gaps(positions) / spacing_m
    return len(steps) >= least_gaps and bool(np.mean(np.abs(steps - steps.round()) < 0.1) >= 0.8)


def icecube_origin(positions: np.ndarray) -> np.ndarray | None:
    """The origin of IceCube in the frame of these (S, 3) sensors, or None if they are not IceCube's.

    A subset of the real or built-in modules is recognised, also DeepCore or the Upgrade alone, in IceCube's frame and
    in Prometheus's.
    """
    if not len(positions):
        return None
    origin = np.array([0.0, 0.0, -ICECUBE_DEPTH_M if positions[0, 2] < -ICECUBE_DEPTH_M / 2 else 0.0])
    z = positions[:, 2] - origin[2]
    if not (_Z_RANGE_M[0] < z.min() and z.max() < _Z_RANGE_M[1]):
        return None
    east, north = positions[:: len(positions) // 100_000 + 1, :2].round().T
    places = np.unique(east + 1j * north)
    places = np.column_stack([places.real, places.imag])[:: len(places) // 2000 + 1]
    strings = string_positions()
    if np.mean(distance_to_strings(places, strings) < _STRING_TOLERANCE_M) < 0.9:
        return None

    # DeepCore is so dense that any small detector near (0, 0) lies on its strings, so the spacing has to agree too.
    is_outer = distance_to_strings(positions, strings[35:36]) > _DEEPCORE_RADIUS_M
    if is_outer.any() and len(vertical_gaps(positions[is_outer])):
        return origin if _has_spacing(positions[is_outer], MODULE_SPACING_M, 1) else None
    is_deep = (distance_to_strings(positions, strings[MAIN_STRINGS:]) < 20) & (z < _DEEPCORE_Z_M[1])
    is_deep &= ~on_upgrade_strings(positions)
    is_deepcore = _has_spacing(positions[is_deep], _DEEPCORE_SPACING_M, 5) and z[is_deep].min() > _DEEPCORE_Z_M[0]
    is_upgrade = np.count_nonzero(distance_to_strings(UPGRADE_STRINGS, places) < 1.5) >= 3
    return origin if is_deepcore or is_upgrade else None


def enclosed_origin(positions: np.ndarray) -> np.ndarray | None:
    """The origin of IceCube, if most of it lies within this larger array, as it does in IceCube-Gen2."""
    if len(positions) < MAIN_STRINGS * MODULES_PER_STRING or np.ptp(positions[:, 0]) < 1500:
        return None
    near = positions[distance_to_strings(positions, string_positions()[35:36]) < 700]
    near = near[distance_to_strings(near, string_positions()) < _STRING_TOLERANCE_M]
    places = np.unique(near[:, :2] // 10 * 10 + 5, axis=0)
    if not len(places) or np.mean(distance_to_strings(string_positions(), places) < _STRING_TOLERANCE_M) < 0.9:
        return None
    origin_z = -ICECUBE_DEPTH_M if np.median(near[:, 2]) < -ICECUBE_DEPTH_M / 2 else 0.0
    return icecube_origin(near[np.abs(near[:, 2] - origin_z) < 520])


def on_upgrade_strings(positions: np.ndarray) -> np.ndarray:
    """(S,) which of IceCube's sensors belong to the Upgrade."""
    return distance_to_strings(positions, UPGRADE_STRINGS) < 8


def has_upgrade(positions: np.ndarray) -> bool:
    """Whether some of IceCube's sensors are on the Upgrade's strings, or closer together than any older ones."""
    return bool(on_upgrade_strings(positions).any() or np.count_nonzero(vertical_gaps(positions) < 5) > 2)
