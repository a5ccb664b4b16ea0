"""A detector's modules as cells of three boxes: the hexagonal main array, and upper and lower DeepCore.

A string of the main array stands at axial coordinates (a, b). The two axes are 60 degrees apart, so its six
neighbours lie at (±1, 0), (0, ±1) and ±(1, -1). Levels count from the top.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.detector import ICECUBE, Detector, builtin_icecube

SIXTH_TURN = np.exp(1j * np.pi / 3)
MIN_STRINGS = 7
MAX_CELLS = 1_000_000
TYPICAL_OFFSET, LARGEST_OFFSET = 0.1, 0.35
"""How far strings may stand from their grid points, in grid spacings. IceCube's figures are 0.01 and 0.25."""
LARGEST_SHIFT = 2.0
"""How far a whole string may hang above or below its levels, in levels. IceCube's figure is 1.4."""


def _tree(points: Any) -> Any:
    from scipy.spatial import KDTree  # Here, so that loading a transformer does not wait for it.

    return KDTree(points)


def hexagon(size: int, orientation: int = 0) -> np.ndarray:
    """(K, 2) axial offsets of a hexagonal kernel, as in Figure 7 of arXiv:2101.11589.

    An aligned hexagon has `size` strings along an edge. A turned one adds six corners from the next ring, each
    `orientation` steps past a corner of that ring.
    """
    span = range(1 - size, size)
    offsets = [(a, b) for a in span for b in span if abs(a + b) < size]
    a, b = size - orientation, orientation
    for _ in range(6 if orientation else 0):
        offsets.append((a, b))
        a, b = -b, a + b
    return np.array(sorted(offsets))


def kernel_offsets(size: int, orientation: int, length: int) -> np.ndarray:
    """(K, 3) steps in a, b and level from a cell to those that its kernel covers."""
    return np.array([(a, b, z - length // 2) for a, b in hexagon(size, orientation) for z in range(length)])


@dataclass(frozen=True, kw_only=True, eq=False)
class HexGrid:
    """Where each module of one detector goes. Build one with `from_detector`. Axes: M modules."""

    name: str
    shapes: dict[str, tuple[int, int, int]]
    """"main" is (a, b, levels); "upper" and "lower", where the detector has them, are (strings, 1, modules)."""
    positions: np.ndarray
    """(M, 3) metres from the detector's origin."""
    string: np.ndarray
    """(M,) strings counted from 0."""
    cell: np.ndarray
    """(M,) each module's own cell, counted through the flattened boxes one after the other."""
    nearest_main: np.ndarray
    """(M, 3) a, b and level of the module's cell in the main array, or for DeepCore of the nearest one."""
    spacing_m: float
    level_m: float

    @classmethod
    def from_detector(cls, detector: Detector) -> "HexGrid":
        """Fit the grid to the positions. Strings whose modules are spaced unlike most are taken as DeepCore."""
        if detector.family == ICECUBE and detector.num_modules < builtin_icecube().num_modules:
            # Other events will light the modules that this table lacks.
            detector = builtin_icecube()
        positions, string = _modules(detector)
        members = _members(string, positions)
        gaps = np.array([np.median(-np.diff(positions[rows, 2])) if len(rows) > 1 else 0.0 for rows in members])
        if np.count_nonzero(gaps) < MIN_STRINGS:
            raise _no_grid(detector.name, f"it has fewer than {MIN_STRINGS} vertical strings of several modules")
        level_m = float(np.quantile(gaps[gaps > 0], 0.5, method="lower"))
        # A table that was collected from hits skips modules, so multiples of the usual gap count as the usual gap.
        multiple = gaps / level_m
        is_main = (np.abs(multiple - multiple.round()) < 0.15) & ((multiple > 0.5) | (gaps == 0))
        xy = np.array([positions[rows, :2].mean(axis=0) for rows in members])
        sites, spacing_m = _fit_lattice(detector.name, xy[is_main] @ [1, 1j])

        top = np.median([positions[rows[0], 2] for rows in members])
        level = np.round((top - positions[:, 2]) / level_m).astype(np.int64)
        main_strings = [rows for rows, main in zip(members, is_main, strict=True) if main]
        for rows in main_strings:
            steps = np.maximum(np.round(-np.diff(positions[rows, 2]) / level_m), 1).cumsum()
            # A string that hangs a little high or low still starts at the top level.
            level[rows] = np.append(0, steps) + (level[rows[0]] if abs(level[rows[0]]) >= LARGEST_SHIFT else 0)
        in_main = is_main[string]
        level = np.clip(level, level[in_main].min(), level[in_main].max()) - level[in_main].min()
        nearest_main = np.column_stack([sites[_tree(xy[is_main]).query(xy)[1]][string], level])
        a, b, levels = (int(extent) + 1 for extent in nearest_main.max(axis=0))
        if a * b * levels > MAX_CELLS:
            raise _no_grid(detector.name, f"it would need {a * b * levels:,} cells, and the limit is {MAX_CELLS:,}")

        shapes = {"main": (a, b, levels)}
        cell = np.ravel_multi_index(tuple(nearest_main.T), shapes["main"])
        for name, part in _deepcore_parts(np.flatnonzero(~in_main), positions[:, 2], level_m).items():
            strings = _members(string[part], positions[part])
            length, first = max(map(len, strings)), sum(map(prod, shapes.values()))
            shapes[name] = (len(strings), 1, length)
            for index, rows in enumerate(strings):
                cell[part[rows]] = first + index * length + np.arange(len(rows))
        return cls(
            name=detector.name,
            shapes=shapes,
            positions=positions,
            string=string,
            cell=cell,
            nearest_main=nearest_main,
            spacing_m=spacing_m,
            level_m=level_m,
        )

    @property
    def num_cells(self) -> int:
        return sum(map(prod, self.shapes.values()))

    def match(self, detector: Detector) -> np.ndarray:
        """(modules,) for each module of any table of this telescope, its row here, or -1 if it has none."""
        positions, string = _modules(detector)
        ours = _members(self.string, self.positions)
        strings = _tree([self.positions[rows, :2].mean(axis=0) for rows in ours])
        matched = np.full(len(positions), -1)
        for rows in _members(string, positions):
            distance, nearest = strings.query(positions[rows, :2].mean(axis=0))
            if distance <= LARGEST_OFFSET * self.spacing_m:
                found = _match_heights(positions[rows, 2], self.positions[ours[nearest], 2], self.level_m)
                matched[rows] = np.where(found < 0, -1, ours[nearest][found])
        return matched


def _no_grid(name: str, cause: str) -> NeptuneError:
    return NeptuneError(
        f"The detector {name!r} fits no hexagonal grid: {cause}. "
        "Use a transformer preset such as --preset small, which takes any geometry."
    )


def _modules(detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """(M, 3) positions from the origin, and (M,) strings counted from 0."""
    string = np.empty(detector.num_modules, dtype=np.int64)
    string[detector.module_index] = np.unique(detector.string, return_inverse=True)[1]
    return detector.module_positions - detector.origin, string


def _members(string: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    """The rows of each string, from the top down."""
    order = np.lexsort((-positions[:, 2], string))
    return np.split(order, np.flatnonzero(np.diff(string[order])) + 1) if len(order) else []


def _fit_lattice(name: str, points: np.ndarray) -> tuple[np.ndarray, float]:
    """(S, 2) axial coordinates from 0 up, and the spacing, of strings at the complex `points`."""
    if len(points) < MIN_STRINGS:
        raise _no_grid(name, f"fewer than {MIN_STRINGS} of its strings share one spacing of modules")
    xy = np.column_stack([points.real, points.imag])
    distance, neighbor = _tree(xy).query(xy, k=MIN_STRINGS)
    spacing = np.median(distance[:, 1])
    if not distance[:, 1].all():
        raise _no_grid(name, "two of its strings stand in one place")
    bonds = (points[neighbor] - points[:, None])[:, 1:][distance[:, 1:] < 1.3 * spacing]
    step = np.median(np.abs(bonds)) * np.exp(1j * np.angle(np.sum((bonds / np.abs(bonds)) ** 6)) / 6)

    # Small errors in the step add up with distance, so the fit grows outwards. The best of several starts wins,
    # because any one string may be displaced.
    starts = points[np.argsort(np.abs(points - points.mean()))[:MIN_STRINGS]]
    sites, offsets, step = min((_grow(points, start, step) for start in starts), key=lambda fit: fit[1].mean())
    if np.median(offsets) > TYPICAL_OFFSET or offsets.max() > LARGEST_OFFSET:
        raise _no_grid(
            name,
            f"its strings stand typically {np.median(offsets):.0%} and up to {offsets.max():.0%} of a spacing from "
            f"the best one, and the limits are {TYPICAL_OFFSET:.0%} and {LARGEST_OFFSET:.0%}",
        )
    if len(np.unique(sites, axis=0)) < len(sites):
        raise _no_grid(name, "two of its strings share a grid point")
    a, b = sites.T
    turns = [np.column_stack(axes) for axes in ((a, b), (a + b, -a), (b, -a - b))]
    tightest = min(turns, key=lambda turn: np.prod(np.ptp(turn, axis=0) + 1))
    return tightest - tightest.min(axis=0), float(abs(step))


def _grow(points: np.ndarray, origin: complex, step: complex) -> tuple[np.ndarray, np.ndarray, complex]:
    """Each point's (S, 2) site and its (S,) distance from it in spacings, and the fitted step."""
    order = np.argsort(np.abs(points - origin))
    for count in np.geomspace(MIN_STRINGS, len(points), 6).round().astype(int):
        scaled = (points - origin) / step
        b = np.round(scaled.imag / SIXTH_TURN.imag)
        a = np.round(scaled.real - b * SIXTH_TURN.real)
        ideal, near = a + b * SIXTH_TURN, order[:count]
        if np.ptp(a[near]) or np.ptp(b[near]):
            origin, step = np.linalg.lstsq(np.column_stack([np.ones(count), ideal[near]]), points[near])[0]
    return np.column_stack([a, b]).astype(np.int64), np.abs((points - origin) / step - ideal), step


def _deepcore_parts(rows: np.ndarray, z: np.ndarray, level_m: float) -> dict[str, np.ndarray]:
    """Split the modules off the main array where they leave a wide gap in depth, as DeepCore does in the dust."""
    if not len(rows):
        return {}
    heights = np.sort(z[rows])
    gaps = np.diff(heights)
    if gaps.max(initial=0) < 5 * level_m:
        return {"lower": rows}
    above = z[rows] > heights[gaps.argmax()]
    return {"upper": rows[above], "lower": rows[~above]}


def _match_heights(theirs: np.ndarray, ours: np.ndarray, level_m: float) -> np.ndarray:
    """For each of their heights on a string, the index of ours, or -1, after the vertical shift that fits best."""
    shifts = np.append(0.0, ours - np.quantile(theirs, 0.5, method="lower"))
    shifts = shifts[np.abs(shifts) < LARGEST_SHIFT * level_m]
    misses, nearest = _tree(ours[:, None]).query((theirs + shifts[:, None])[..., None])
    # Where part of a string fits at several shifts, the smallest is taken.
    best = np.argmin(np.minimum(misses, level_m).sum(axis=1) + 0.1 * np.abs(shifts))
    return np.where(misses[best] < 0.75 * level_m, nearest[best], -1)
