"""What a file says about a sensor beyond its place: where it faces, its kind of module, and whether it is dead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from neptune.events.arrays import MODULE_LAYOUTS
from neptune.events.detector import Detector

PMT_DIRECTION = ("pmt_dir_x", "pmt_dir_y", "pmt_dir_z")
KIND_COLUMNS = ("kind", "module_kind", "module_type", "dom_type")
_DIRECTIONS = (PMT_DIRECTION, ("dir_x", "dir_y", "dir_z"))
_DEAD_COLUMNS = ("dead", "is_dead")
DETAIL_COLUMNS = frozenset(["rde", *KIND_COLUMNS, *_DEAD_COLUMNS]).union(*_DIRECTIONS)

_ICECUBE_TYPES = {20: "dom", 110: "dom", 120: "degg", 130: "mdom"}
"""IceCube's codes for its modules, which GraphNeT calls dom_type."""
_HIGH_EFFICIENCY = 1.2
"""`rde` is 1 for IceCube's standard modules and 1.35 for the others."""
_TILT = 0.1
"""How far the height of a PMT's axis may be off the design."""


def details_from_columns(columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The optional fields of a `Detector`, from those (S,) columns of `DETAIL_COLUMNS` that a file has."""
    details: dict[str, Any] = {}
    if names := next((names for names in _DIRECTIONS if set(names) <= columns.keys()), None):
        axes = np.column_stack([columns[name] for name in names]).astype(np.float64)
        axes[(axes == -1).all(axis=1)] = np.nan  # GraphNeT's filler.
        with np.errstate(invalid="ignore"):
            details["directions"] = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    if name := next((name for name in KIND_COLUMNS if name in columns), None):
        values, index = np.unique(columns[name], return_inverse=True)
        details["kind"] = np.array([_kind_name(value, name) for value in values.tolist()], dtype=str)[index]
    if "rde" in columns and (is_high := columns["rde"] > _HIGH_EFFICIENCY).any():
        kind = details.get("kind", np.full(len(is_high), "dom"))
        details["kind"] = np.where(is_high & (kind == "dom"), "dom-hqe", kind)
    dead = [columns[name] > 0 for name in _DEAD_COLUMNS if name in columns]
    if (is_dead := np.any(dead + ([columns["rde"] == 0] if "rde" in columns else []), axis=0)).any():
        details["dead"] = is_dead
    return details


def _kind_name(value: str | float, column: str) -> str:
    """Our own kinds may be spelt in any way, such as mDOM or D-Egg. Other names stay as they are."""
    if isinstance(value, str):
        ours = {name.replace("-", ""): name for name in MODULE_LAYOUTS}
        return ours.get("".join(filter(str.isalnum, value.lower())), value.strip())
    if not value >= 0:
        return ""
    return _ICECUBE_TYPES.get(int(value), f"{value:g}") if column == "dom_type" else f"{value:g}"


def with_known_kinds(detector: Detector) -> Detector:
    """Name the modules of unknown kind whose PMTs have the number and the directions of a known design."""
    kind = np.full(len(detector), "") if detector.kind is None else detector.kind
    if not detector.pmt.any() or (kind != "").all():
        return detector
    sensors, bounds = detector.sensors_by_module
    heights = np.full(len(detector), np.nan) if detector.directions is None else detector.directions[:, 2]
    for name, layout in MODULE_LAYOUTS.items():
        if (count := len(layout.directions)) > 1:
            rows = sensors[bounds[:-1][np.diff(bounds) == count, None] + np.arange(count)]
            error = np.abs(np.sort(heights[rows], axis=1) - np.sort(layout.directions[:, 2])).max(axis=1)
            # KM3NeT's modules lean, and their number of PMTs is telling by itself.
            rows = rows[(error < _TILT) | (name == "km3net")]
            kind = np.where(np.isin(np.arange(len(kind)), rows) & (kind == ""), name, kind)
    return replace(detector, kind=kind) if (kind != "").any() else detector
