"""The yield tables of one medium, and their folder on disk."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.optics.cone import CONE_SHAPE, MAX_CONE_FACTOR
from neptune.optics.directions import (
    COLOUR_EDGES,
    LEAN_QUANTUM,
    MAX_LEAN,
    Directions,
    cumulative_shares,
    histogram_shape,
    root_shares,
)
from neptune.optics.splines import AMPLITUDE_RANK, DELAY_RANK, ISOTROPIC, R_CELLS, TIME_KNOTS, ZENITH_CELLS, Table
from neptune.optics.tilt import FLAT, HEXAGON, LINE, NO_TILT, Tilt, moved_tilt

FORMAT_VERSION = 3
MARKER = "tables.json"
SHIPPED = Path(__file__).parent / "shipped"
QUANTUM = 1 / 128
"""Site coefficients are stored as multiples of this, and the patterns have a mean square of 1."""
_SCALARS = ("z_first", "z_step", "group_index", "lead_time", "efficiency")


class BareTables(NamedTuple):
    """For a module that accepts all the light that strikes it, and so the start for a module of any kind."""

    shower: Table
    muon: Table
    shower_directions: Directions
    muon_directions: Directions
    cone: np.ndarray
    """As `cone_factors` gives them. They serve the standard module too."""


@dataclass(frozen=True, kw_only=True, eq=False)
class YieldTables:
    """What `neptune.optics.yields` evaluates."""

    name: str
    """The medium's."""
    density: float
    shower: Table
    """With `muon`, for the medium's standard module."""
    muon: Table
    tilt: Tilt
    provenance: dict[str, Any]
    bare: BareTables | None = None
    """Formats 1 and 2 have none."""

    @property
    def medium(self) -> str:
        return "ice" if self.density < 1 else "water"

    @property
    def z_range(self) -> tuple[float, float]:
        """The heights of modules that are covered: all of them, in a medium without layers."""
        table, steps = self.shower, len(self.shower.peaks) - 3
        return (table.z_first, table.z_first + steps * table.z_step) if steps else (-math.inf, math.inf)

    def check_covers(self, module_z: np.ndarray, origin_z: float = 0.0) -> None:
        """Refuse modules beyond the tables. Their heights count from an origin at `origin_z` among the layers."""
        (low, high), lowest, highest = self.z_range, np.min(module_z) + origin_z, np.max(module_z) + origin_z
        if lowest < low or highest > high:
            raise NeptuneError(
                f"The tables of {self.name} cover modules from z = {low:g} to {high:g} m, where z = "
                f"{ICECUBE_DEPTH_M:g} m - depth, but the detector's lie from {lowest:.0f} to {highest:.0f} m. Make "
                "others with 'neptune tabulate --z_min --z_max', or check the detector's depth."
            )

    def _each(self, change: Callable[[Table], Table]) -> "YieldTables":
        bare = self.bare and self.bare._replace(shower=change(self.bare.shower), muon=change(self.bare.muon))
        return replace(self, shower=change(self.shower), muon=change(self.muon), bare=bare)

    def with_efficiency(self, factor: float) -> "YieldTables":
        """These tables with all yields multiplied by a factor."""
        return self._each(lambda table: table._replace(efficiency=table.efficiency * factor))

    def with_corrections(self, *, birefringence: bool, tilt: bool) -> "YieldTables":
        """These tables without the corrections that are False. Birefringence includes anisotropic absorption."""
        tables = self if birefringence else self._each(lambda table: table._replace(anisotropy=ISOTROPIC))
        return replace(tables, tilt=self.tilt if tilt else NO_TILT)

    def seen_from(self, origin_z: float) -> "YieldTables":
        """These tables with heights that count from `origin_z`."""
        tables = self._each(lambda table: table._replace(z_first=table.z_first - origin_z))
        return replace(tables, tilt=moved_tilt(self.tilt, origin_z, 1.0))


def _packed(sites: np.ndarray, quantum: float = QUANTUM) -> np.ndarray:
    """(2, term, r, zenith, z) bytes that deflate well: the low and high ones of small steps along z."""
    steps = np.diff(np.rint(sites / quantum).astype(np.int16).transpose(3, 1, 2, 0), prepend=np.int16(0))
    folded = (steps << 1) ^ (steps >> 15)  # 0, -1, 1, -2 become 0, 1, 2, 3.
    return np.stack([folded & 255, folded >> 8]).astype(np.uint8)


def _unpacked(planes: np.ndarray, quantum: float = QUANTUM) -> np.ndarray:
    folded = planes[0] | planes[1].astype(np.uint16) << 8
    steps = (folded >> 1).astype(np.int16) ^ -(folded & 1).astype(np.int16)
    sites = np.cumsum(steps, axis=-1, dtype=np.int16).transpose(3, 1, 2, 0)
    return np.ascontiguousarray(sites).astype(np.float32) * np.float32(quantum)


def _save_table(path: Path, table: Table) -> None:
    np.savez_compressed(
        path,
        amplitude_sites=_packed(table.amplitude_sites),
        amplitude_patterns=table.amplitude_patterns,
        delay_sites=_packed(table.delay_sites),
        delay_patterns=table.delay_patterns,
        peaks=table.peaks,
        anisotropy=table.anisotropy,
        flow=[table.flow_x, table.flow_y],
    )


def _save_directions(path: Path, directions: Directions) -> None:
    np.savez_compressed(
        path,
        roots=root_shares(np.diff(directions.cumulative.astype(float), prepend=0)),
        murkiness=directions.murkiness,
        lean=_packed(directions.lean, LEAN_QUANTUM),
        colours=directions.colours.astype(np.float16),
    )


def save_tables(tables: YieldTables, folder: Path) -> None:
    """Write into an existing folder. The tables' site coefficients must already be multiples of `QUANTUM`."""
    assert tables.bare is not None
    for kind in ("shower", "muon"):
        _save_table(folder / f"{kind}.npz", getattr(tables, kind))
        _save_table(folder / f"bare_{kind}.npz", getattr(tables.bare, kind))
        _save_directions(folder / f"{kind}_directions.npz", getattr(tables.bare, f"{kind}_directions"))
    np.savez_compressed(folder / "cone.npz", factors=tables.bare.cone.astype(np.float16))
    np.savez_compressed(folder / "tilt.npz", **tables.tilt._asdict())
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": f"neptune {__version__}",
        "name": tables.name,
        "density": tables.density,
        **{key: getattr(tables.shower, key) for key in _SCALARS},
        "provenance": tables.provenance,
    }
    (folder / MARKER).write_text(json.dumps(header, indent=2) + "\n", encoding="utf-8")


def _read_table(path: Path, header: dict[str, Any], is_track: bool) -> Table:
    scalars: dict[str, Any] = {key: float(header[key]) for key in _SCALARS}
    with np.load(path) as arrays:
        table = Table(
            _unpacked(arrays["amplitude_sites"]),
            np.ascontiguousarray(arrays["amplitude_patterns"], np.float32),
            _unpacked(arrays["delay_sites"]),
            np.ascontiguousarray(arrays["delay_patterns"], np.float32),
            np.ascontiguousarray(arrays["peaks"], np.float32),
            is_track,
            **scalars,
        )
        if "anisotropy" in arrays:  # Version 1 has none.
            values, (flow_x, flow_y) = np.ascontiguousarray(arrays["anisotropy"], np.float32), arrays["flow"]
            table = table._replace(anisotropy=values, flow_x=float(flow_x), flow_y=float(flow_y))
    # The kernels check no index.
    sites, angles = (len(table.peaks), R_CELLS + 3, ZENITH_CELLS + 3), table.delay_patterns.shape[1:3]
    shapes = [
        (*sites, AMPLITUDE_RANK),
        (1, *angles, AMPLITUDE_RANK),
        (*sites, DELAY_RANK),
        (TIME_KNOTS, *angles, DELAY_RANK),
        sites[:2],
    ]
    correction_fits = table.anisotropy.shape in (ISOTROPIC.shape, (sites[0], *ISOTROPIC.shape[1:]))
    if [array.shape for array in table[:5]] != shapes or min(*sites, *angles) < 3 or not correction_fits:
        raise ValueError(f"the arrays of {path.name} have the wrong shapes")
    if not all(np.isfinite(part).all() for part in table) or min(table.z_step, table.group_index - 1) <= 0:
        raise ValueError(f"{path.name} or {MARKER} holds an impossible number")
    return table


def _read_directions(path: Path, table: Table) -> Directions:
    with np.load(path) as arrays, np.errstate(invalid="ignore"):
        murkiness, colours = (np.ascontiguousarray(arrays[key], np.float32) for key in ("murkiness", "colours"))
        lean = _unpacked(arrays["lean"], LEAN_QUANTUM)
        directions = Directions(cumulative_shares(arrays["roots"]), murkiness, lean, colours)
    sites = (len(table.peaks) - 2, R_CELLS)
    shapes = [histogram_shape(table.is_track), sites[:1], (*sites, ZENITH_CELLS, 2), (*sites, len(COLOUR_EDGES) - 1)]
    if [array.shape for array in directions] != shapes:
        raise ValueError(f"the arrays of {path.name} have the wrong shapes")
    if not all(np.isfinite(array).all() for array in directions) or np.abs(lean).max() > MAX_LEAN:
        raise ValueError(f"{path.name} holds an impossible number")
    return directions


def _read_bare(folder: Path, header: dict[str, Any]) -> BareTables:
    shower, muon = (_read_table(folder / f"bare_{kind}.npz", header, kind == "muon") for kind in ("shower", "muon"))
    with np.load(folder / "cone.npz") as arrays:
        cone = np.ascontiguousarray(arrays["factors"], np.float32)
    if cone.shape != CONE_SHAPE or not ((cone > 0) & (cone <= MAX_CONE_FACTOR)).all():
        raise ValueError("cone.npz has the wrong shape, or holds an impossible number")
    return BareTables(
        shower,
        muon,
        _read_directions(folder / "shower_directions.npz", shower),
        _read_directions(folder / "muon_directions.npz", muon),
        cone,
    )


def _read_tilt(path: Path) -> Tilt:
    with np.load(path) as arrays:
        shifts, axes, nodes = (np.ascontiguousarray(arrays[key], np.float64) for key in ("shifts", "axes", "nodes"))
        tilt = Tilt(int(arrays["kind"]), shifts, float(arrays["z_first"]), float(arrays["z_step"]), axes, nodes)
    columns = {FLAT: 2, LINE: len(nodes), HEXAGON: np.prod(nodes[:2] + 1) if len(nodes) == 4 else 0}[tilt.kind]
    if shifts.ndim != 2 or min(shifts.shape) < 2 or len(shifts) != columns or axes.shape != (2, 3):
        raise ValueError(f"the arrays of {path.name} have the wrong shapes")
    return tilt


def _read_folder(folder: Path) -> YieldTables:
    if not (folder / MARKER).is_file():
        raise NeptuneError(
            f"{folder} holds no yield tables (there is no {MARKER}). Give ice, water, or a folder that "
            "'neptune tabulate' wrote."
        )
    try:
        header = json.loads((folder / MARKER).read_text(encoding="utf-8"))
        if header["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"their format is version {header['format_version']}, and not 1 to {FORMAT_VERSION}")
        return YieldTables(
            name=header["name"],
            density=float(header["density"]),
            shower=_read_table(folder / "shower.npz", header, is_track=False),
            muon=_read_table(folder / "muon.npz", header, is_track=True),
            tilt=_read_tilt(folder / "tilt.npz"),
            provenance=header["provenance"],
            bare=_read_bare(folder, header) if header["format_version"] >= 3 else None,
        )
    except (ValueError, LookupError, TypeError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise NeptuneError(
            f"The tables in {folder} cannot be read ({error}). Make them again with 'neptune tabulate'."
        ) from None


@cache
def _shipped(name: str) -> YieldTables:
    return _read_folder(SHIPPED / name)


def load_tables(source: str | Path) -> YieldTables:
    """The shipped tables of "ice" or "water", or those in a folder. A `Path` always means a folder."""
    return _shipped(source) if source in ("ice", "water") else _read_folder(Path(source))
