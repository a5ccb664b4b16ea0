"""Kinds of optical module, and the built-in arrays of them, from published layouts and spacings."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import icecube
from neptune.events.detector import ICECUBE, ICECUBE_SITE, ICECUBE_UPGRADE, Detector, Site
from neptune.events.frames import ICECUBE_DEPTH_M, unit_vector
from neptune.events.ragged import offsets_from_counts, rows_of

BUILTIN_NAMES = ("icecube", "upgrade", "gen2", "arca", "orca")
ARCA_SITE = Site(latitude_deg=36.2922, longitude_deg=15.9756, north_deg=89.423)
ORCA_SITE = Site(latitude_deg=42.8059, longitude_deg=6.0282, north_deg=87.98)
ARCA_SEABED_M, ORCA_SEABED_M = 3500.0, 2437.0
_FIRST_HQE_STRING = 81


@dataclass(frozen=True)
class ModuleLayout:
    """Where the PMTs of one kind of module sit."""

    directions: np.ndarray
    """(PMTs, 3) the outward axes, in the order of the PMTs' numbers."""
    offset_m: float
    """How far each PMT lies from the module's centre, along its axis."""


def _rings(*rings: tuple[float, int, float]) -> np.ndarray:
    """(PMTs, 3) axes, from rings of (zenith of the axis, number of PMTs, first azimuth) in degrees."""
    angles = [(zenith, first + 360 * pmt / count) for zenith, count, first in rings for pmt in range(count)]
    return unit_vector(*np.radians(angles).T).round(12) + 0.0


_KM3NET_RINGS = (56.3, 6, 30), (72.8, 6, 0), (107.2, 6, 30), (123.7, 6, 0), (148.2, 6, 30), (180, 1, 0)
_KM3NET_CHANNELS = (
    8, 9, 7, 5, 0, 4, 6, 10, 11, 1, 2, 3, 15, 12, 16, 27, 30, 23, 21, 13, 17, 20, 28, 29, 19, 14, 18, 26, 24, 25, 22,
)  # fmt: skip
MODULE_LAYOUTS = {
    "dom": ModuleLayout(_rings((180, 1, 0)), 0.0),
    "dom-hqe": ModuleLayout(_rings((180, 1, 0)), 0.0),
    "mdom": ModuleLayout(_rings((33, 4, 0), (72, 8, 22.5), (108, 8, 22.5), (147, 4, 0)), 0.17),
    "degg": ModuleLayout(_rings((180, 1, 0), (0, 1, 0)), 0.2),
    "gen2": ModuleLayout(_rings((36, 4, 45), (62, 4, 0), (118, 4, 0), (144, 4, 45)), 0.15),
    "km3net": ModuleLayout(_rings(*_KM3NET_RINGS)[np.argsort(_KM3NET_CHANNELS)], 0.2),
}


def with_modules(centres: Detector, kinds: str | np.ndarray) -> Detector:
    """Put a whole module, with all its PMTs, on each row of `centres`. The origin stays.

    Args:
        centres: One row for each module.
        kinds: A key of `MODULE_LAYOUTS`, or one for each row.
    """
    kinds = np.broadcast_to(np.asarray(kinds, dtype=np.str_), len(centres))
    names, index = np.unique(kinds, return_inverse=True)
    layouts = [MODULE_LAYOUTS[name] for name in names]
    sizes = np.array([len(layout.directions) for layout in layouts])
    rows = np.repeat(np.arange(len(centres)), sizes[index])
    first_axis = offsets_from_counts(sizes)[index]
    axis = rows_of(first_axis, sizes[index])
    directions = np.concatenate([layout.directions for layout in layouts])[axis]
    offset_m = np.array([layout.offset_m for layout in layouts])[index[rows]]
    pmt = axis - first_axis[rows]
    return replace(
        centres,
        positions=(centres.positions[rows] + offset_m[:, None] * directions).round(4),
        string=centres.string[rows],
        module=centres.module[rows],
        pmt=pmt,
        family=ICECUBE_UPGRADE if centres.family == ICECUBE and pmt.any() else centres.family,
        directions=directions,
        kind=kinds[rows],
        dead=None if centres.dead is None else centres.dead[rows],
    )


def triangular_grid(count: int, spacing_m: float) -> np.ndarray:
    """(count, 2) the points of a triangular grid that lie nearest to its centre."""
    reach = max(int(count**0.5) + 1, 8)
    column, row = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    grid = spacing_m * np.column_stack([column + row / 2, row * np.sqrt(3) / 2])
    return grid[np.argsort(column**2 + column * row + row**2, kind="stable")[:count]]


def sunflower(count: int, spacing_m: float) -> np.ndarray:
    """(count, 2) points on a spiral that lines none of them up, as dense as a triangular grid of that spacing."""
    seed = np.arange(count)
    radius = spacing_m * np.sqrt((seed + 0.5) * np.sqrt(3) / (2 * np.pi))
    turn = seed * np.pi * (3 - np.sqrt(5))
    return radius[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])


def string_rows(strings: np.ndarray, heights: np.ndarray, first_string: int = 1) -> tuple[np.ndarray, ...]:
    """The positions, string numbers and module numbers of equal strings at (N, 2) places."""
    string, module = np.divmod(np.arange(len(strings) * len(heights)), len(heights))
    return np.column_stack([strings[string], heights[module]]).round(2), string + first_string, module + 1


def _icecube_rows() -> tuple[np.ndarray, ...]:
    positions = icecube.module_positions()
    string, module = np.divmod(np.arange(len(positions)), icecube.MODULES_PER_STRING)
    return positions, string + 1, module + 1, np.where(string + 1 >= _FIRST_HQE_STRING, "dom-hqe", "dom")


def _upgrade_rows() -> tuple[np.ndarray, ...]:
    """Seven strings of 97 modules 3 m apart, of which three in five are mDOMs."""
    rows = string_rows(icecube.UPGRADE_STRINGS, ICECUBE_DEPTH_M - 2150 - 3.0 * np.arange(97), first_string=87)
    return *rows, np.where(rows[2] % 5 % 2 == 0, "mdom", "degg")


def _gen2_rows() -> tuple[np.ndarray, ...]:
    """120 strings 240 m apart around IceCube, with 80 modules 17 m apart from a depth of 1350 m."""
    places = sunflower(200, 240.0)
    gap_m = np.linalg.norm(places[:, None] - icecube.string_positions(), axis=-1).min(axis=1)
    rows = string_rows(places[gap_m > 150][:120], ICECUBE_DEPTH_M - 1350 - 17.0 * np.arange(80), first_string=1001)
    return *rows, np.full(len(rows[0]), "gen2")


def _south_pole(name: str, *parts: tuple[np.ndarray, ...]) -> Detector:
    positions, string, module, kinds = map(np.concatenate, zip(*parts, strict=True))
    centres = Detector.from_sensors(
        name, positions, string, module, icecube_origin=np.zeros(3), depth_m=ICECUBE_DEPTH_M, site=ICECUBE_SITE
    )
    return with_modules(centres, kinds)


def _km3net_block(name: str, spacing_m: float, heights_m: np.ndarray, seabed_m: float, site: Site) -> Detector:
    """115 strings of 18 modules, with z = 0 at the surface."""
    rows = string_rows(triangular_grid(115, spacing_m), heights_m - seabed_m)
    centres = Detector.from_sensors(name, *rows, medium="water", site=site)
    return with_modules(replace(centres, depth_m=float(-centres.origin[2])), "km3net")


@cache
def builtin_detector(name: str) -> Detector:
    """One of `BUILTIN_NAMES`. Their strings stand on regular patterns, so they are like the real ones, not the same."""
    match name:
        case "icecube":
            return _south_pole("built-in IceCube", _icecube_rows())
        case "upgrade":
            return _south_pole("built-in IceCube Upgrade", _icecube_rows(), _upgrade_rows())
        case "gen2":
            return replace(_south_pole("built-in IceCube-Gen2", _icecube_rows(), _gen2_rows()), family=None)
        case "arca":
            return _km3net_block("built-in ARCA", 90.0, 80.0 + 36.0 * np.arange(18), ARCA_SEABED_M, ARCA_SITE)
        case "orca":
            return _km3net_block("built-in ORCA", 20.0, 30.0 + 9.0 * np.arange(18), ORCA_SEABED_M, ORCA_SITE)
    raise NeptuneError(f"There is no built-in geometry {name!r}. Use one of: {', '.join(BUILTIN_NAMES)}.")
