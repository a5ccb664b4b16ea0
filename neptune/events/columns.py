"""Numbers, points and directions from tables of labels or predictions."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.frames import DIRECTION_LABELS, travel_direction

ANGLE_LABELS = ("zenith", "azimuth")
VERTEX_LABELS = ("vertex_x", "vertex_y", "vertex_z")


def numeric_column(table: pa.Table, name: str, rows: int) -> np.ndarray:
    """(rows,) float64 values of a column: NaN where null, and everywhere if the column is absent."""
    if name not in table.column_names:
        return np.full(rows, np.nan)
    try:
        return table[name].cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise NeptuneError(f"The column {name!r} holds {table[name].type}, not numbers. Choose another.") from None


def vectors(table: pa.Table, names: Iterable[str]) -> np.ndarray:
    """(rows, names) float64 columns side by side, NaN where missing."""
    return np.column_stack([numeric_column(table, name, len(table)) for name in names])


def directions(table: pa.Table, prefix: str = "") -> np.ndarray:
    """(rows, 3) unit vectors of travel, from `dir_x/y/z` or else from `zenith` and `azimuth`. NaN where unknown.

    With a `prefix`, such as "muon_", only the vector counts: readers leave other particles' angles as they find them.
    """
    names = [prefix + name for name in DIRECTION_LABELS]
    with np.errstate(invalid="ignore"):
        if prefix or set(names) <= set(table.column_names):
            direction = vectors(table, names)
            return direction / np.linalg.norm(direction, axis=1, keepdims=True)
        return travel_direction(*vectors(table, ANGLE_LABELS).T)
