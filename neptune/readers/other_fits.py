"""The fits that other groups left in a file, as the labels fit_NAME_dir_x, fit_NAME_energy and so on."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from neptune.events.frames import DIRECTION_LABELS, unit_vector
from neptune.readers.tables import is_numeric, numbers

FIT_NAME = re.compile(
    r"(?i)fit|reco|spline|mpe|retro|pod|pede|pegleg|dnn|dynedge|generator|jgandalf|jmuon|jshower|aashower|dusj"
)
"""What the name of a reconstruction contains. `muon_zenith` or `cascade_zenith` is truth."""
_SPELLINGS = {
    "zenith": ("zenith", "dir__zenith"),
    "azimuth": ("azimuth", "dir__azimuth"),
    "energy": ("energy", "e"),
    **{name: (name,) for name in DIRECTION_LABELS},
    **{axis: (axis,) for axis in "xyz"},
    **{f"vertex_{axis}": (f"vertex_{axis}", f"position_{axis}", f"pos_{axis}", f"pos__{axis}") for axis in "xyz"},
    "vertex_t": ("vertex_t", "time", "t"),
}
_QUANTITY = {spelling: quantity for quantity, spellings in _SPELLINGS.items() for spelling in spellings}
_ANY = "|".join(sorted(_QUANTITY, key=len, reverse=True))
_NOT_A_VALUE = re.compile(r"sigma|err|unc|kappa|true|truth|seed")


@lru_cache(maxsize=16)
def _find(names: tuple[str, ...]) -> dict[str, dict[str, str]]:
    """For each fit, the column of each of its quantities. They are called NAME_zenith, or zenith_NAME."""
    fits: dict[str, dict[str, str]] = {}
    for column in names:
        text = column.lower()
        match = re.fullmatch(rf"(?P<what>{_ANY})_(?P<name>.+)", text)
        match = match or re.fullmatch(rf"(?P<name>.+?)_(?P<what>{_ANY})", text)
        if match and FIT_NAME.search(match["name"]) and not _NOT_A_VALUE.search(match["name"]):
            fits.setdefault(match["name"].removeprefix("fit_"), {}).setdefault(_QUANTITY[match["what"]], column)
    return {name: found for name, found in fits.items() if f"fit_{name}_dir_x" not in names}


def fit_labels(
    table: pa.Table, to_travel: Sequence[int], units: Mapping[str, float], source: str
) -> dict[str, np.ndarray]:
    """The labels of each fit that has a direction, with NaN where it failed.

    Args:
        to_travel: The signs that turn the unit vector of the table's angles into the direction of travel.
    """
    labels: dict[str, np.ndarray] = {}
    for name, found in _find(tuple(table.column_names)).items():
        values = {
            key: numbers(table, column, source) for key, column in found.items() if is_numeric(table[column].type)
        }
        if (direction := _direction(values, to_travel, units)) is None:
            continue
        fit = dict(zip(DIRECTION_LABELS, direction.T, strict=True))
        if "energy" in values:
            fit["energy"] = np.where(values["energy"] > 0, values["energy"] * units.get("energy", 1), np.nan)
        if "zenith" in values:  # x, y and z are then no direction, but a point.
            values = {f"vertex_{axis}": values[axis] for axis in "xyz" if axis in values} | values
        for key in ("vertex_x", "vertex_y", "vertex_z", "vertex_t") if "vertex_x" in values else ():
            if key in values:
                fit[key] = values[key] * units.get("t" if key == "vertex_t" else "position", 1)
        has_failed = np.isnan(direction[:, 0])
        labels |= {f"fit_{name}_{key}": np.where(has_failed, np.nan, column) for key, column in fit.items()}
    return labels


def _direction(
    values: dict[str, np.ndarray], to_travel: Sequence[int], units: Mapping[str, float]
) -> np.ndarray | None:
    """(B, 3), or None where the columns hold no direction that can be trusted."""
    axes = next((names for names in (DIRECTION_LABELS, tuple("xyz")) if values.keys() >= set(names)), None)
    if axes != DIRECTION_LABELS and "zenith" in values and "azimuth" in values:
        zenith, azimuth = (values[name] * units.get(name, 1) for name in ("zenith", "azimuth"))
        is_valid = (zenith >= 0) & (zenith <= np.pi + 1e-4) & (np.abs(azimuth) <= 3 * np.pi)
        if np.count_nonzero(~is_valid & (zenith > 0) & (zenith <= 180)) > np.count_nonzero(is_valid):
            return None  # Degrees, beside a truth in radians.
        return np.where(is_valid[:, None], unit_vector(zenith, azimuth) * to_travel, np.nan)
    if axes is None:
        return None
    vector = np.column_stack([values[name] for name in axes])
    length = np.linalg.norm(vector, axis=1, keepdims=True)
    is_unit = np.abs(length - 1) < 0.01
    if axes != DIRECTION_LABELS and not is_unit.any():
        return None
    return vector / np.where(is_unit, length, np.nan)
