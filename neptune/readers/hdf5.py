"""Opening HDF5 files, and their tables: a dataset of records, or a group with one dataset for each column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.extras import require
from neptune.readers import tables
from neptune.readers.tables import reading


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    h5py = require("h5py", "hdf5", f"Reading {path}")
    with reading(path, RuntimeError):
        try:
            file = h5py.File(path, "r", locking=False)  # Locks fail on the disks of some clusters.
        except OSError as error:
            if "locking" not in str(error):
                raise
            file = h5py.File(path, "r")  # This process has it open already, and with a lock.
        with file:
            try:
                yield file
            except OSError as error:
                if "plugin" not in str(error) and "not registered" not in str(error):
                    raise
                raise NeptuneError(
                    f"{path} is compressed with a filter that h5py lacks, such as Blosc. Install hdf5plugin and pass "
                    "--plugin hdf5plugin, or rewrite the file with `ptrepack --complib zlib --complevel 5`."
                ) from None


def column_names(table: Any) -> list[str]:
    """The columns of single numbers."""
    if hasattr(table, "dtype"):
        return [name for name in table.dtype.names or () if table.dtype[name].kind in "biuf"]
    return [name for name, item in table.items() if getattr(item, "ndim", 0) == 1 and item.dtype.kind in "biuf"]


def read_rows(table: Any, names: Sequence[str], rows: slice = slice(None)) -> dict[str, np.ndarray]:
    if hasattr(table, "dtype"):
        records = table.fields(list(dict.fromkeys(names)))[rows]
        columns = {name: records[name] for name in names}
    else:
        columns = {name: table[name][rows] for name in names}
    return {name: np.ascontiguousarray(values, values.dtype.newbyteorder("=")) for name, values in columns.items()}


def pieces(table: Any, names: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    length = len(table) if hasattr(table, "dtype") else len(table[names[0]])
    for start in range(0, max(length, 1), tables.BATCH_ROWS):
        yield read_rows(table, names, slice(start, start + tables.BATCH_ROWS))


def scan(path: Path, table: str, names: Sequence[str]) -> Iterator[pa.Table]:
    """See `grouping.Scan`."""
    with open_hdf5(path) as file:
        yield from map(pa.table, pieces(file[table], names))
