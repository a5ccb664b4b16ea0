"""Reading predictions, and bringing another program's names, units and statuses to ours."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.evaluation.truth import Truth
from neptune.events.columns import ANGLE_LABELS, VERTEX_LABELS
from neptune.events.events import common_schema, conformed
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.identity import CHECKSUM
from neptune.events.predictions import OK, SOURCE_PREFIX
from neptune.events.table_files import read_table_file
from neptune.readers.hit_table import as_table
from neptune.readers.tables import first_bytes, is_filler, listed, numbers, open_table, spelled

ANSWERED = (OK, "poor_fit")
"""The statuses of rows whose values are scored."""
RADIUS = "angular_error_68"
_ENDINGS = re.compile(r"\.(parquet|pq|csv|tsv|txt|db|sqlite3?|h5|hdf5?)(\.gz)?$", re.IGNORECASE)
_IDS = ("event_id", "event_no")
_NUMBERS = ("score", "energy", RADIUS, *DIRECTION_LABELS, *ANGLE_LABELS, *VERTEX_LABELS)
_KNOWN = (*_IDS, "status", *_NUMBERS)
_SUCCESS = pa.array([OK, "success", "good", "converged", "true", ""])
_NAME = re.compile(r"(?P<label>.+?)(?P<ending>_sigma|_lower|_upper|_score(_.+)?)?")
_UNIT = re.compile(rf"(?P<name>zenith|azimuth|\w*{RADIUS})_?[\[(]?(?P<unit>deg|degrees?|°|rad|radians?)[\])]?")
_FIT_LABEL = re.compile(rf"fit_(?P<name>.+)_(?P<column>dir_[xyz]|vertex_[xyzt]|energy|{RADIUS})")
_PREDICTED = "_pred"
_ROOM_RAD = 0.5
"""How far a regression may overshoot an angle's range. Beyond it, a value is a mark for "no answer"."""


def files_of(path: str | Path) -> list[Path]:
    """The file, or the tables in the folder."""
    if not (path := Path(path)).is_dir():
        return [path]
    if files := sorted(file for file in path.iterdir() if _ENDINGS.search(file.name) and file.name[0] not in "._"):
        return files
    raise NeptuneError(f"{path} holds no Parquet, CSV, SQLite or HDF5 file. Give the predictions' file or folder.")


def read_predictions(path: str | Path) -> pa.Table:
    """A file, or all the files of a folder as one table."""
    return joined([_read_file(file) for file in files_of(path)])


def _read_file(path: Path) -> pa.Table:
    first_bytes(path)
    table = read_table_file(path)
    return open_table(path, _KNOWN).read() if table is None else table


def joined(tables: list[pa.Table]) -> pa.Table:
    """The rows of all, also where a part's column is missing or holds no value."""
    if len(tables) == 1:
        return tables[0]
    schema = common_schema([table.schema for table in tables])
    return pa.concat_tables([conformed(table, schema) for table in tables])


def methods_in(paths: list[str]) -> dict[str, str]:
    """Each method's name and path. A folder holds one method in parts, unless its files answer the same events."""
    found = []
    for path in paths:
        files = files_of(path)
        parts = (
            [standard_predictions(read_predictions(file), (), str(file)) for file in files] if len(files) > 1 else []
        )
        found += [str(file) for file in files] if _overlap(parts) else [path]
    return dict(zip(method_names(found), found, strict=True))


def _overlap(tables: list[pa.Table]) -> bool:
    tables = [table for table in tables if "event_id" in table.column_names]
    if not all(CHECKSUM in table.column_names for table in tables):
        tables = [table.select(["event_id"]) for table in tables]
    keys = [row_keys(table).unique() for table in tables]
    return bool(keys) and len(pa.chunked_array(keys).unique()) < sum(map(len, keys))


def row_keys(table: pa.Table) -> pa.ChunkedArray:
    """Text that names each row's event in any company: its id in its own file, and its checksum if there is one."""
    own = [
        table[name].cast(pa.string()) for name in (f"{SOURCE_PREFIX}event_id", "event_id") if name in table.column_names
    ]
    if CHECKSUM not in table.column_names:
        return pc.coalesce(*own)
    return pc.binary_join_element_wise(pc.coalesce(*own), table[CHECKSUM].cast(pa.string()), "/")


def fits_in_labels(truth: Truth) -> dict[str, pa.Table]:
    """By name, the predictions that other groups' fits left in the labels `fit_NAME_*`."""
    columns: dict[str, dict[str, pa.ChunkedArray]] = defaultdict(dict)
    for label in truth.label_names:
        if (match := _FIT_LABEL.fullmatch(label)) and truth.knows(label):
            columns[match["name"]][match["column"]] = truth.column(label)
    return {name: pa.table({"event_id": truth.event_id} | fit) for name, fit in columns.items()}


def method_names(paths: list[str]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [Path(_ENDINGS.sub("", path)).absolute().parts for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        names = ["/".join(part[-length:]) for part in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{path} ({number})" for number, path in enumerate(paths, 1)]


def standard_predictions(predictions: Any, labels: Collection[str], source: str) -> pa.Table:
    """The table, frame or dict of arrays with our names, angles in radians, and a `status` in lower case.

    Args:
        labels: The data's labels, whose spelling the columns take.
    """
    table = predictions if isinstance(predictions, pa.Table) else as_table(predictions, source)
    table, units = _renamed(table, labels, source)
    for name in table.column_names:
        # One cell with a unit makes text of a CSV column, which would then go unscored.
        is_answer = name.removeprefix("muon_") in _NUMBERS or re.search(r"_(sigma|lower|upper|score(_.+)?)$", name)
        if is_answer and not (pa.types.is_floating(table[name].type) or pa.types.is_nested(table[name].type)):
            table = _with(table, name, pa.array(numbers(table, name, source)))
    table = _with(table, "status", _statuses(table, source))
    return _in_radians(table, units, source)


def _with(table: pa.Table, name: str, values: pa.Array | np.ndarray) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | {name: values})


def _renamed(table: pa.Table, labels: Collection[str], source: str) -> tuple[pa.Table, dict[str, bool]]:
    """Also gives, for each column whose name states a unit, whether that is degrees."""
    spelling = {spelled(label): label for label in labels} | {name: name for name in _KNOWN}
    exact = set(labels)
    # GraphNeT writes its answers as NAME_pred, beside copies of the true NAME.
    marked = any(spelled(name).endswith(_PREDICTED) and name not in exact for name in table.column_names)
    names, columns, units = [], [], {}
    for given, column in zip(table.column_names, table.columns, strict=True):
        name = spelled(given)
        is_answer = name.endswith(_PREDICTED) or name not in spelling or name in (*_IDS, "status", RADIUS)
        if not name or is_filler(given) or (marked and not is_answer and not name.startswith(SOURCE_PREFIX)):
            continue
        name = name.removesuffix(_PREDICTED) if marked else name
        if unit := _UNIT.fullmatch(name):
            name, units[unit["name"]] = unit["name"], not unit["unit"].startswith("rad")
        parts = _NAME.fullmatch(name)
        assert parts is not None
        if given in exact and given not in spelling and given.lower() not in _KNOWN:
            name = given
        else:
            name = spelling.get(name) or spelling.get(parts["label"], parts["label"]) + (parts["ending"] or "")
        names.append(name)
        columns.append(column)
    if len(set(names)) < len(names):
        raise NeptuneError(f"{source} has two columns named {max(names, key=names.count)!r}. Rename or drop one.")
    if "event_id" not in names:
        names = ["event_id" if name in _IDS else name for name in names]
    table = pa.table(columns, names)
    return table.drop_columns([name for name in _IDS[1:] if name in names]), units


def _statuses(table: pa.Table, source: str) -> pa.Array:
    if "status" not in table.column_names:
        return pa.repeat(OK, len(table))
    given = table["status"].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    words = pc.utf8_lower(pc.utf8_trim(pc.utf8_normalize(given.dictionary, "NFKC"), " \t\r\n.!"))
    words = pc.if_else(pc.is_in(words, _SUCCESS), OK, words)
    has_values = any(
        pa.types.is_floating(column.type) and pc.any(pc.is_finite(column)).as_py()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name not in ("event_id", "status", "mjd") and not name.startswith(SOURCE_PREFIX)
    )
    if has_values and not set(ANSWERED) & set(words.to_pylist()):
        raise NeptuneError(
            f"{source} has answers, but its status is never 'ok' (found: {listed(words.to_pylist(), 5)}). Write 'ok' "
            "for the events that succeeded, or drop the column and leave the answers of the others empty."
        )
    return words.take(given.indices)


def _in_radians(table: pa.Table, units: dict[str, bool], source: str) -> pa.Table:
    answered = pc.is_in(table["status"], pa.array(ANSWERED)).to_numpy()
    angles = {name: numbers(table, name, source) for name in ANGLE_LABELS if name in table.column_names}
    guessed = {}
    for name, values in angles.items():
        limit = np.pi if name == "zenith" else 2 * np.pi
        sizes = np.abs(values[answered & (np.abs(values) <= np.degrees(limit))])
        guessed[name] = np.count_nonzero(sizes > limit + _ROOM_RAD) > len(sizes) / 4
    in_degrees = guessed | units
    if len({in_degrees[name] for name in angles}) > 1 and angles.keys() - units.keys():
        raise NeptuneError(
            f"{source}: only its {max(angles, key=in_degrees.__getitem__)} looks like degrees. Give both angles in one "
            "unit, or say each one's in its name, as in zenith_rad and azimuth_deg."
        )
    for name in table.column_names:
        value = re.sub(r"_(sigma|lower|upper)$", "", name)
        follows = name.endswith(RADIUS) and bool(angles) and all(in_degrees[angle] for angle in angles)
        if in_degrees.get(value, follows):
            table = _with(table, name, np.radians(numbers(table, name, source)))
    if "zenith" in angles:
        zenith = numbers(table, "zenith", source)
        table = _with(table, "zenith", np.where(np.abs(zenith - np.pi / 2) > np.pi / 2 + _ROOM_RAD, np.nan, zenith))
    return table
