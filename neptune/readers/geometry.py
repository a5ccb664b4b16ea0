"""Geometries: Prometheus .geo, KM3NeT .detx and .datx, tables of sensors in CSV or Parquet, and the built-in ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.arrays import BUILTIN_NAMES, builtin_detector
from neptune.events.detector import MAX_SENSORS, Detector, check_sensor_limit
from neptune.events.icecube import MODULES_PER_STRING, vertical_gaps
from neptune.readers import detx
from neptune.readers.layout import (
    LARGEST_ARRAY_M,
    SMALLEST_ARRAY_M,
    find_rows,
    modules_from_positions,
    on_icecube_strings,
    rank_in_group,
    strings_from_positions,
)
from neptune.readers.sensor_details import (
    DETAIL_COLUMNS,
    KIND_COLUMNS,
    PMT_DIRECTION,
    details_from_columns,
    with_known_kinds,
)
from neptune.readers.surroundings import in_medium, with_km3net_site
from neptune.readers.tables import (
    PARQUET_MAGIC,
    first_bytes,
    integers,
    is_i3,
    is_numeric,
    listed,
    numbers,
    open_table,
)

SENSOR_COLUMNS = {
    "x": ("dom_x", "sensor_pos_x", "x", "pos_x", "position__x"),
    "y": ("dom_y", "sensor_pos_y", "y", "pos_y", "position__y"),
    "z": ("dom_z", "sensor_pos_z", "z", "pos_z", "position__z"),
    "string": ("string", "string_id", "sensor_string_id", "du_id", "du", "index__string"),
    "module": ("module", "dom_number", "om", "module_id", "floor", "dom_id", "dom", "index__om"),
    "pmt": ("pmt", "pmt_number", "channel_id", "index__pmt"),
    "sensor_id": ("sensor_id",),
}
"""What the formats call the columns that describe a sensor, in order of preference."""
_ICECUBE_MODULES = 5160
_ICETOP_ABOVE_M = 1900.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """A detector, with what else its file says about each sensor."""

    detector: Detector
    sensor_id: np.ndarray | None = None
    """(S,) the file's detector-wide ids. Without them, a hit's sensor_id counts rows from 0."""
    has_medium: bool = False
    """The file or the user said what the medium is."""
    is_builtin: bool = False
    """Its strings stand on a regular pattern, and so only near the real ones."""
    numbered: bool = True
    """False if the string and module numbers were inferred."""
    det_id: int | None = None
    """KM3NeT's number for the detector. This and the fields below come only from a .detx or .datx."""
    dom_id: np.ndarray | None = None
    time_offsets: np.ndarray | None = None


def read_geometry(path: str | Path, medium: str | None = None) -> Detector:
    """The detector in a .geo, .detx, .datx, CSV or Parquet file, or a built-in one.

    `medium` replaces the file's. A table is in ice, unless its layout shows that it is in the sea.
    """
    return open_geometry(Path(path), medium).detector


def open_geometry(path: Path, medium: str | None = None) -> Geometry:
    if not path.is_file():
        if (name := str(path).lower()) in BUILTIN_NAMES:
            return Geometry(detector=in_medium(builtin_detector(name), medium), has_medium=True, is_builtin=True)
        raise NeptuneError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}. "
            f"Give a geometry file, or one of the built-in geometries {listed(BUILTIN_NAMES)}."
        )
    head = first_bytes(path, 1 << 16)
    if not head.startswith(PARQUET_MAGIC):
        if is_i3(path, head):
            raise NeptuneError(
                f"{path} is an .i3 file, which only IceCube's IceTray can read. Give GraphNeT's geometry table or "
                "Prometheus's icecube.geo, or write the modules of this one as a table of string, om, x, y and z."
            )
        if detx.is_binary(head) or path.suffix == ".datx":
            return _km3net_geometry(path, detx.read_binary(path), medium)
        if re.search(rb"(?i)###\s*Modules\s*###", head) or path.suffix == ".geo":
            return _read_geo(path, medium)
        if re.search(rb"(?im)^\s*-?\d+\s+v\d\s*$", head) or path.suffix == ".detx":
            return _km3net_geometry(path, detx.read_text(path), medium)
    return _read_sensor_table(path, medium)


def _detector(path: Path, positions: np.ndarray, ids: np.ndarray, medium: str | None, **details: Any) -> Detector:
    """A detector from (S, 3) positions and (S, 3) string, module and PMT numbers."""
    if not len(positions):
        raise NeptuneError(f"{path} lists no sensors. Give a geometry file that does.")
    if (is_repeat := find_rows(list(ids.T), list(ids.T)) != np.arange(len(ids))).any():
        string, module, pmt = ids[is_repeat.argmax()]
        raise NeptuneError(
            f"{path} lists string {string}, module {module}, PMT {pmt} more than once. "
            "Remove the repeats, or number the PMTs of a module in a column 'pmt'."
        )
    detector = with_known_kinds(Detector.from_sensors(path.name, positions, *ids.T, medium=medium or "ice", **details))
    _check_size(detector, path)
    return with_km3net_site(in_medium(detector, medium))


def _check_size(detector: Detector, path: Path) -> None:
    size = float(np.ptp(detector.positions, axis=0).max())
    is_tiny = size < SMALLEST_ARRAY_M and len(np.unique(detector.positions, axis=0)) > 4
    is_tiny &= detector.num_modules > 2 or (detector.directions is None and len(detector) > 40)
    if is_tiny or (size > LARGEST_ARRAY_M and np.median(np.r_[vertical_gaps(detector.positions), 0]) > 200):
        raise NeptuneError(
            f"{path} describes a detector that is {size:,.3g} across, so its unit is not the metre but perhaps "
            f"{'km' if is_tiny else 'cm or mm'}. Give its positions in metres."
        )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from ((number, text) for number, line in enumerate(file, 1) if (text := line.strip()))


def _read_geo(path: Path, medium: str | None) -> Geometry:
    if path.stat().st_size > MAX_SENSORS:
        check_sensor_limit(sum(line[0] in "+-.0123456789" for _, line in _lines(path)), path)
    lines = list(_lines(path))
    start = next((i + 1 for i, (_, line) in enumerate(lines) if re.match(r"(?i)###\s*Modules", line)), 0)
    for _, line in lines[:start]:
        if medium is None and line.lower().startswith("medium:"):
            medium = line.partition(":")[2].strip().lower()
    positions, ids = [], []
    for number, line in lines[start:]:
        if line.startswith("#"):
            continue
        try:
            x, y, z, string, module = map(float, line.split()[:5])
            ids.append((int(string), int(module), 0))
        except (ValueError, OverflowError):
            raise NeptuneError(
                f"{path}, line {number}: expected 'x y z string module', found {line[:80]!r}. "
                "Correct the line, or copy the file again if it is cut off."
            ) from None
        positions.append((x, y, z))
    detector = _detector(path, np.array(positions), np.array(ids), medium)
    return Geometry(detector=detector, has_medium=medium is not None)


def _km3net_geometry(path: Path, file: detx.DetectorFile, medium: str | None) -> Geometry:
    pmts = file.pmts
    # Design files leave the floors out, and the module's id then takes the floor's place.
    module = pmts["floor"] if (pmts["floor"] >= 0).all() else pmts["dom_id"]
    ids = np.column_stack([pmts["string"], module, pmts["channel"]])
    columns = dict(zip(PMT_DIRECTION, pmts["direction"].T, strict=True)) | {"dead": pmts["disabled"]}
    detector = _detector(path, pmts["position"], ids, medium or "water", **details_from_columns(columns))
    if file.zero_depth_m is not None:
        detector = replace(detector, depth_m=file.zero_depth_m - float(detector.origin[2]), site=file.site)
    return Geometry(
        detector=detector,
        sensor_id=pmts["pmt_id"],
        has_medium=True,
        det_id=file.det_id,
        dom_id=pmts["dom_id"],
        time_offsets=pmts["t0"],
    )


def _read_sensor_table(path: Path, medium: str | None) -> Geometry:
    file = open_table(path, DETAIL_COLUMNS.union(*SENSOR_COLUMNS.values()))
    found = {role: next((name for name in names if name in file.names), role) for role, names in SENSOR_COLUMNS.items()}
    file.require([found[axis] for axis in "xyz"], "A geometry is a .geo, a .detx, or a table with x, y and z.")
    if path.stat().st_size > MAX_SENSORS // 100:
        check_sensor_limit(file.count_rows(MAX_SENSORS), path)
    table: pa.Table = file.read([name for name in file.names if name in DETAIL_COLUMNS or name in found.values()])
    if "dom_type" in file.names and found["x"] == "dom_x":  # IceTop's tanks would shift IceCube's extent.
        table = table.filter(~(numbers(table, found["z"], path) > _ICETOP_ABOVE_M))
    positions = np.column_stack([numbers(table, found[axis], path) for axis in "xyz"])
    if not len(table) or not np.isfinite(positions).all():
        raise NeptuneError(f"{path} has no sensors, or sensors without a finite x, y and z. Fix or remove those rows.")
    ids = {
        role: integers(table, name, path) for role, name in found.items() if role not in "xyz" and name in file.names
    }

    sensor_id = ids.get("sensor_id", np.arange(len(table)))
    if len(np.unique(sensor_id)) < len(sensor_id):  # Prometheus counts its sensor_id within a string.
        ids.setdefault("module", ids.pop("sensor_id"))
        sensor_id = np.arange(len(table))
    numbered = "string" in ids and "module" in ids
    if "string" not in ids:
        is_kaggle = "sensor_id" in ids and np.array_equal(np.sort(sensor_id), np.arange(_ICECUBE_MODULES))
        ids["string"] = sensor_id // MODULES_PER_STRING + 1 if is_kaggle else strings_from_positions(positions)
    module = ids.get("module")
    if module is None:
        module, pmt = modules_from_positions(positions, ids["string"], sensor_id)
        ids.setdefault("pmt", pmt)
    keys = np.column_stack([ids["string"], module, ids.get("pmt", np.zeros_like(module))])

    columns = {
        name: numbers(table, name, path)
        if is_numeric(table[name].type) or name not in KIND_COLUMNS
        else np.array(table[name].cast(pa.string()).fill_null("").to_pylist(), dtype=str)
        for name in DETAIL_COLUMNS.intersection(file.names)
    }
    details = details_from_columns(columns)
    if "pmt" not in ids and "directions" in details:  # One row for each PMT.
        keys[:, 2] = rank_in_group(find_rows(list(keys.T), list(keys.T)), np.arange(len(keys))) - 1
    if found["x"] == "dom_x" and medium != "water" and on_icecube_strings(positions):
        details["icecube_origin"] = np.zeros(3)
    detector = _detector(path, positions, keys, medium, **details)
    return Geometry(detector=detector, sensor_id=ids.get("sensor_id"), numbered=numbered, has_medium=bool(medium))
