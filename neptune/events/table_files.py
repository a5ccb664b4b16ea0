"""Tables as Parquet, CSV, SQLite or HDF5. A file is written as its name says, and read as its content does."""

import errno
import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.extras import require
from neptune.outputs import SIGNATURE, check_file, output_file
from neptune.outputs.authorship import PREDICTIONS_CSV

Write = Callable[[pa.Table], None]
SQLITE_TABLE = "predictions"
_SQLITE_LIST = "LIST TEXT"
_SQLITE_PIECE_ROWS = 50_000
_GUARDED_TEXT = r"^([=+\-@\t\r'\[])"
"""In CSV, text that starts so gets an apostrophe before it, lest it be taken for a formula or a list."""
_HDF5_NULL = np.iinfo(np.int64).min


def check_table(path: Path, overwrite: bool) -> None:
    """Refuse, before any long work, a table that could not be written."""
    if path.suffix.lower() not in _WRITERS:
        raise NeptuneError(f"The ending of {path} names no format of table. Use .parquet, .csv, .db or .h5.")
    if _WRITERS[path.suffix.lower()] is _hdf5_writer:
        require("h5py", "hdf5", "Writing HDF5")
    check_file(path, overwrite)


@contextmanager
def table_writer(path: Path, overwrite: bool = False) -> Iterator[Write]:
    """Yield a function that takes a table's pieces, at least one. The file appears when the block ends."""
    check_table(path, overwrite)
    with output_file(path, overwrite) as staged, ExitStack() as stack:
        append: Write | None = None

        def write(table: pa.Table) -> None:
            nonlocal append
            append = append or stack.enter_context(_WRITERS[path.suffix.lower()](staged, table.schema))
            append(table)

        yield write


def read_table_file(path: str | Path) -> pa.Table | None:
    """The table in a file of SQLite, of HDF5, or of CSV as neptune writes it. None for any other file."""
    if not (path := Path(path)).is_file():
        return None
    with path.open("rb") as file:
        start = file.read(1 << 16)
    try:
        if start.startswith(b"SQLite format 3"):
            return _read_sqlite(path)
        if start.startswith(b"\x89HDF"):
            return _read_hdf5(path)
        return _read_csv(path) if PREDICTIONS_CSV.match(start) else None
    except (OSError, sqlite3.Error, pa.ArrowException) as error:
        raise NeptuneError(f"{path} cannot be read as a table ({error}). Copy it again, or write it anew.") from None


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_whole(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers stay. A list becomes text such as [1.5,2], and so does any other value."""
    if _is_list(column.type):
        return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")
    return column if _is_whole(column.type) or pa.types.is_floating(column.type) else column.cast(pa.string())


def _as_lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    inside = pc.utf8_trim(column, "[]")
    words = pc.if_else(pc.equal(inside, ""), pa.scalar([], pa.list_(pa.string())), pc.split_pattern(inside, ","))
    return words.cast(pa.list_(pa.float64()))


@contextmanager
def _parquet_writer(path: Path, schema: pa.Schema) -> Iterator[Write]:
    signed = schema.with_metadata((schema.metadata or {}) | {b"written_by": f"neptune {__version__}".encode()})
    with pq.ParquetWriter(path, signed) as writer:
        yield writer.write_table


@contextmanager
def _csv_writer(path: Path, schema: pa.Schema) -> Iterator[Write]:
    def guarded(text: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.replace_substring_regex(text, _GUARDED_TEXT, r"'\1") if pa.types.is_string(text.type) else text

    def cells(table: pa.Table) -> pa.Table:
        columns = [_as_text(column) if _is_list(column.type) else guarded(_as_text(column)) for column in table.columns]
        return pa.table(columns, names=guarded(pa.chunked_array([schema.names])).to_pylist())

    with pyarrow.csv.CSVWriter(str(path), cells(schema.empty_table()).schema) as writer:
        yield lambda table: writer.write_table(cells(table))


def _read_csv(path: Path) -> pa.Table | None:
    """None if the file has been edited out of its form, which leaves it to the reader of people's own tables."""
    options = pyarrow.csv.ConvertOptions(
        column_types={"event_id": pa.int64(), "status": pa.string(), "source_file": pa.string()},
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        table = pyarrow.csv.read_csv(path, None, pyarrow.csv.ParseOptions(newlines_in_values=True), options)
    except pa.ArrowInvalid:
        return None
    if table[0].null_count:
        return None

    def restored(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pa.types.is_string(column.type):
            return column.cast(pa.float64()) if pa.types.is_null(column.type) else column
        if pc.all(pc.starts_with(column, "[")).as_py():
            return _as_lists(column)
        return pc.replace_substring_regex(column, "^'", "", max_replacements=1)

    return pa.table(list(map(restored, table.columns)), names=[name.removeprefix("'") for name in table.column_names])


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sqlite_type(kind: pa.DataType) -> str:
    if _is_list(kind):
        return _SQLITE_LIST
    return "INTEGER" if _is_whole(kind) else "REAL" if pa.types.is_floating(kind) else "TEXT"


@contextmanager
def _sqlite_writer(path: Path, schema: pa.Schema) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        rows = zip(*(_as_text(column).to_pylist() for column in table.columns), strict=True)
        database.executemany(f"INSERT INTO {SQLITE_TABLE} VALUES ({', '.join('?' * len(schema))})", rows)

    columns = ", ".join(f"{_quoted(field.name)} {_sqlite_type(field.type)}" for field in schema)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")  # The file is thrown away unless it is finished.
            database.execute(f"CREATE TABLE {SQLITE_TABLE} (/* {SIGNATURE} */ {columns})")
            yield write
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            raise OSError(errno.ENOSPC, str(error)) from error
        raise NeptuneError(f"{path.name} cannot be written as SQLite ({error}). Use .parquet.") from None


def _read_sqlite(path: Path) -> pa.Table:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if SQLITE_TABLE not in names and len(names) != 1:
            raise NeptuneError(f"{path} has no table {SQLITE_TABLE!r} (found: {', '.join(names)}). Name one so.")
        name = SQLITE_TABLE if SQLITE_TABLE in names else names[0]
        types = dict(database.execute("SELECT name, type FROM pragma_table_info(?)", [name]))
        known = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string(), _SQLITE_LIST: pa.string()}
        pieces = [pa.schema({column: known.get(kind, pa.null()) for column, kind in types.items()}).empty_table()]
        cursor = database.execute(f"SELECT {', '.join(map(_quoted, types))} FROM {_quoted(name)}")
        while rows := cursor.fetchmany(_SQLITE_PIECE_ROWS):
            pieces.append(pa.table(list(map(pa.array, zip(*rows, strict=True))), names=list(types)))
    table = pa.concat_tables(pieces, promote_options="permissive")
    return pa.table({name: _as_lists(table[name]) if types[name] == _SQLITE_LIST else table[name] for name in types})


def _hdf5_values(column: pa.ChunkedArray, h5py: Any) -> np.ndarray:
    """HDF5 has no nulls, so they become NaN, the lowest integer, or an empty text or list."""
    if _is_list(column.type):
        lists = column.cast(pa.list_(column.type.value_type)).fill_null([]).to_numpy()
        return lists.view(h5py.vlen_dtype(column.type.value_type.to_pandas_dtype()))
    if _is_whole(column.type):
        return column.cast(pa.int64()).fill_null(_HDF5_NULL).to_numpy()
    if pa.types.is_floating(column.type):
        return column.to_numpy()
    return column.cast(pa.string()).fill_null("").to_numpy().view(h5py.string_dtype())


class _ForgivingFile(io.FileIO):
    """Keeps the error of a full disk for later, since HDF5 cannot close a file once a write to it has failed."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)

    def check(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def _hdf5_writer(path: Path, schema: pa.Schema) -> Iterator[Write]:
    h5py = require("h5py", "hdf5", "Writing HDF5")

    def write(table: pa.Table) -> None:
        for dataset, column in zip(datasets, table.columns, strict=True):
            dataset.resize((len(dataset) + len(table),))
            if len(table):
                dataset.write_direct(_hdf5_values(column, h5py), dest_sel=np.s_[-len(table) :])
            stream.check()

    with _ForgivingFile(path, "w+") as stream, h5py.File(stream, "w", track_order=True) as file:
        file.attrs["note"] = np.bytes_(SIGNATURE)
        kinds = [_hdf5_values(column, h5py).dtype for column in schema.empty_table().columns]
        datasets = [
            file.create_dataset(name.replace("/", "_"), (0,), kind, maxshape=(None,), chunks=(4096,))
            for name, kind in zip(schema.names, kinds, strict=True)
        ]
        yield write
    stream.check()


def _read_hdf5(path: Path) -> pa.Table:
    h5py = require("h5py", "hdf5", "Reading HDF5")

    def column(dataset: Any) -> pa.Array:
        if h5py.check_string_dtype(dataset.dtype):
            return pa.array(text := dataset.asstr()[:], pa.string(), mask=text == "")
        if (values := dataset[:]).dtype == object or values.ndim > 1:
            return pa.array(list(values))
        return pa.array(values, mask=values == _HDF5_NULL if values.dtype == np.int64 else None, from_pandas=True)

    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        if not isinstance(ids := file.get("event_id"), h5py.Dataset) or ids.ndim != 1:
            raise NeptuneError(f"{path} has no dataset 'event_id'. Give each column as a dataset at the file's top.")
        datasets = {name: item for name, item in file.items() if getattr(item, "shape", ())[:1] == ids.shape}
        return pa.table({name: column(dataset) for name, dataset in datasets.items()})


_WRITERS: dict[str, Callable[[Path, pa.Schema], AbstractContextManager[Write]]] = {
    **dict.fromkeys((".parquet", ".pq", ""), _parquet_writer),
    ".csv": _csv_writer,
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), _sqlite_writer),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".hd5"), _hdf5_writer),
}
