"""Flat tables in CSV and Parquet, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv
import pyarrow.parquet as pq

from neptune.errors import NeptuneError

PARQUET_MAGIC = b"PAR1"
BATCH_ROWS = 250_000
_DELIMITERS = ",;\t| "
_HEAD_BYTES = 1 << 18
_MAX_TITLE_LINES = 100
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan")


def first_bytes(path: Path, count: int = 16) -> bytes:
    """The start of a file that exists and is not empty."""
    if not path.is_file():
        raise NeptuneError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    with path.open("rb") as file:
        start = file.read(count)
    if not start:
        raise NeptuneError(f"{path} is empty. Copy or write it again, or leave it out.")
    return start


def is_i3(path: Path, head: bytes) -> bool:
    """Whether a file is IceTray's, and perhaps compressed."""
    return head.startswith(b"[i3]") or re.search(r"\.i3(\.\w+)?$", path.name) is not None


@contextmanager
def reading(path: Path | str, *errors: type[Exception]) -> Iterator[None]:
    """Turn the errors with which a library meets a damaged file into a message."""
    try:
        yield
    except (NeptuneError, PermissionError):
        raise
    except (OSError, pa.ArrowInvalid, UnicodeError, *errors) as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise NeptuneError(f"{path} is cut off or damaged ({cause}). Copy or write it again.") from None


def open_parquet(path: Path) -> pq.ParquetFile:
    """Open a file so that it streams, however large its row groups are."""
    with reading(path):
        return pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)


def _storage(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _storage(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storage(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_storage(kind.value_type))
    return kind


def plain_schema(file: pq.ParquetFile) -> pa.Schema:
    """Without extension types. Awkward Array's wrap every column it wrote, but only once it has been imported."""
    schema = file.schema_arrow
    return pa.schema([(field.name, _storage(field.type)) for field in schema], schema.metadata)


def plain_table(batch: pa.RecordBatch) -> pa.Table:
    """In the types of `plain_schema`."""
    columns = [c if (kind := _storage(c.type)) == c.type else c.view(kind) for c in batch.columns]
    return pa.table(columns, batch.schema.names)


def listed(names: Collection[str], limit: int = 40) -> str:
    """Names for a message."""
    return (", ".join(list(names)[:limit]) or "none") + (", ..." if len(names) > limit else "")


@lru_cache(maxsize=4096)
def spelled(name: str) -> str:
    """A column's name without the case and spacing that people vary."""
    return re.sub(r"[\s-]+", "_", name.strip().lstrip("#").strip().lower())


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    skipped_lines: int
    decimal_comma: bool


@dataclass(frozen=True)
class TableFile:
    """A table on disk. Open one with `open_table`."""

    path: Path
    names: tuple[str, ...]
    dialect: _Dialect | None
    """None for Parquet."""

    def require(self, names: Sequence[str], fix: str = "Add or rename the column.") -> None:
        if missing := [name for name in names if name not in self.names]:
            raise NeptuneError(f"{self.path} has no column {listed(missing)} (found: {listed(self.names)}). {fix}")

    def batches(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, in at least one batch. In CSV, each batch gets the narrowest types that hold it."""
        for table in self._raw_batches(list(names or self.names)):
            yield self._typed(table)

    def read(self, names: Sequence[str] | None = None) -> pa.Table:
        return self._typed(pa.concat_tables(self._raw_batches(list(names or self.names))))

    def count_rows(self, enough: int) -> int:
        """The number of rows, or any number above `enough` if there are that many."""
        count = 0
        for table in self._raw_batches(list(self.names[:1])):
            if (count := count + len(table)) > enough:
                break
        return count

    def _typed(self, table: pa.Table) -> pa.Table:
        if self.dialect is None:
            return table
        return pa.table({name: _parse(table[name], self.dialect.decimal_comma) for name in table.column_names})

    def _raw_batches(self, names: list[str]) -> Iterator[pa.Table]:
        if self.dialect is not None:
            yield from self._text_batches(self.dialect, names)
            return
        with open_parquet(self.path) as file, reading(self.path):
            stored = [file.schema_arrow.names[self.names.index(name)] for name in names]
            if not file.metadata.num_rows:
                yield plain_schema(file).empty_table().select(stored).rename_columns(names)
            for batch in file.iter_batches(BATCH_ROWS, columns=stored):
                yield plain_table(batch).select(stored).rename_columns(names)

    def _text_batches(self, dialect: _Dialect, names: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema([(name, pa.string()) for name in self.names])
        try:
            with pa.input_stream(self.path) as stream:
                reader = pcsv.open_csv(
                    stream,
                    # The header is skipped as a row, so that a table without rows still parses.
                    pcsv.ReadOptions(
                        skip_rows=dialect.skipped_lines, column_names=self.names, block_size=1 << 22, use_threads=False
                    ),
                    pcsv.ParseOptions(
                        delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
                    ),
                    pcsv.ConvertOptions(column_types=schema),
                )
                for index, batch in enumerate(reader):
                    yield _without_blank_rows(pa.table(batch).slice(int(index == 0))).select(names)
        except (pa.ArrowInvalid, OSError) as error:
            raise NeptuneError(
                f"{self.path} is cut off or has a malformed row ({str(error)[:300]}). Save it as UTF-8 text in which "
                f"every row has the header's {len(self.names)} fields, separated by {dialect.delimiter!r}."
            ) from None


def open_table(path: Path, known: Collection[str]) -> TableFile:
    """Find a table's columns.

    Args:
        known: The lower-case names that the caller understands. They find the header of a CSV file, and columns that
            spell one of them in another case get that name. Other columns keep theirs.
    """
    dialect = None
    if first_bytes(path).startswith(PARQUET_MAGIC):
        with open_parquet(path) as file:
            header = file.schema_arrow.names
    else:
        header, dialect = _find_header(path, known)
        if not any(spelled(name) in known for name in header):
            header = list(dict.fromkeys(header))  # Not a header at all, which the caller will say.
        elif dialect.delimiter == " " and "" in header:
            raise NeptuneError(f"{path} aligns its columns with spaces. Separate them by one comma, tab or space.")
    return TableFile(path, column_names(header, known, str(path)), dialect)


def column_names(header: Sequence[str], known: Collection[str], source: str) -> tuple[str, ...]:
    """Distinct names for the columns, with those in `known` spelt as they are there."""
    names = [
        spelled(name) if spelled(name) in known and spelled(name) not in header else name.strip() or f"__{index}__"
        for index, name in enumerate(header)
    ]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise NeptuneError(f"{source} has several columns named {min(repeated)!r}. Rename or remove all but one.")
    return tuple(names)


def is_filler(name: str) -> bool:
    """Whether a column has no name of its own, as a saved pandas index has none."""
    return re.fullmatch(r"__.*__|Unnamed: \d+", name) is not None


def read_table(path: str | Path, required: Sequence[str], optional: Sequence[str] = ()) -> pa.Table:
    """A whole CSV or Parquet table that has the `required` columns. Take its numbers with `numbers`."""
    file = open_table(Path(path), {*required, *optional})
    file.require(required)
    return file.read()


def _find_header(path: Path, known: Collection[str]) -> tuple[list[str], _Dialect]:
    """The line and delimiter that give the most known names."""
    with reading(path), pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head:
        raise NeptuneError(f"{path} is neither Parquet nor UTF-8 text. Save the table as Parquet or as CSV in UTF-8.")
    lines = [line.rstrip("\n") for line in io.StringIO(head.decode("utf-8-sig", "replace"), newline=None)]
    candidates = [
        (next(csv.reader([line[:100_000]], delimiter=delimiter)), delimiter, number)
        for number, line in enumerate(lines[:_MAX_TITLE_LINES])
        for delimiter in _DELIMITERS
        if line.strip()
    ]
    if not candidates:
        raise NeptuneError(f"{path} is empty. Copy or write it again, or leave it out.")

    def merit(candidate: tuple[list[str], str, int]) -> tuple[bool, int, int, int]:
        fields, delimiter, number = candidate
        matches = len({spelled(field) for field in fields} & set(known))
        # A title can mention the columns, but the rows below it do not have its shape.
        below = next((line for line in lines[number + 1 :] if line.strip(_DELIMITERS)), None)
        fits = below is None or len(next(csv.reader([below[:100_000]], delimiter=delimiter))) == len(fields)
        return fits and matches > 1, matches, number if matches else -number, len(fields) * (delimiter != " ")

    header, delimiter, number = max(candidates, key=merit)
    body = "\n".join(lines[number + 1 :])
    # Where both marks occur, one groups thousands. The comma is then left alone, and refused with its value.
    has_point = re.search(r"(?m)(^|[;\t| \"])[-+]?\d*\.\d+([eE][-+]?\d+)?($|[;\t| \"])", body)
    return header, _Dialect(delimiter, number, decimal_comma=delimiter != "," and not has_point)


def _skip_if_blank(row: pcsv.InvalidRow) -> str:
    return "error" if row.text.strip(_DELIMITERS) and not row.text.startswith("#") else "skip"


def _without_blank_rows(table: pa.Table) -> pa.Table:
    filled = np.zeros(len(table), dtype=bool)
    for column in table.columns:
        filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if filled.all():
            return table
    return table.filter(filled)


def _parse(text: pa.ChunkedArray, decimal_comma: bool) -> pa.ChunkedArray:
    """Integers, floats or booleans if all the cells are; otherwise the text."""
    cells = pc.replace_substring(text, ",", ".") if decimal_comma else text
    if (values := _narrowest(cells)) is None:
        missing = pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(text)), pa.array(_MISSING))
        text, cells = (pc.if_else(missing, None, pc.utf8_trim_whitespace(column)) for column in (text, cells))
        values = _narrowest(pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), r"^\+", ""))
    return text if values is None else values


def _narrowest(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        try:
            cells[:100].cast(kind)  # A cast that fails is slow, so try a few cells first.
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def is_numeric(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(check(kind) for check in checks)


def numbers(table: pa.Table, name: str, source: str | Path, dtype: type = np.float64) -> np.ndarray:
    """A column as floats, with NaN where a cell is empty."""
    column = table[name]
    try:
        return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy()
    except pa.ArrowNotImplementedError:
        raise NeptuneError(f"{source}: the column {name!r} holds {column.type}. It must hold numbers.") from None
    except pa.ArrowInvalid:
        text = column.cast(pa.string()).drop_null()
    odd = text.filter(pc.invert(pc.match_substring_regex(text, r"^[-+]?\d*[.,]?\d+([eE][-+]?\d+)?$")))
    odd = odd or text.filter(pc.match_substring(text, ",")) or text
    raise NeptuneError(
        f"{source}: the column {name!r} holds {odd[0].as_py()[:60]!r}, which is not a plain number. Remove units and "
        "thousands separators, and use one decimal mark throughout: a point, if commas separate the fields."
    )


def integers(table: pa.Table, name: str, source: str | Path) -> np.ndarray:
    """A column of ids as int64. Floats are taken if they are whole."""
    column = table[name]
    if pa.types.is_integer(column.type) and not column.null_count:
        return column.to_numpy().astype(np.int64, copy=False)
    values = numbers(table, name, source)
    if not (whole := (values == np.rint(values)) & (np.abs(values) <= 2**53)).all():
        found = values[whole.argmin()]
        raise NeptuneError(
            f"{source}: the column {name!r} holds {'an empty cell' if np.isnan(found) else found}. "
            "Give every row a whole number there, and remove rows of units or totals."
        )
    return values.astype(np.int64)


def event_ids(table: pa.Table, name: str, source: str | Path) -> np.ndarray:
    """A column of event ids as int64 or, if it holds text or numbers beyond int64, as strings."""
    column = table[name]
    is_too_large = column.type == pa.uint64() and (pc.max(column).as_py() or 0) >= 2**63
    if (is_numeric(column.type) and not is_too_large) or column.null_count == len(column):
        return integers(table, name, source)
    if column.null_count or pa.types.is_nested(column.type):
        raise NeptuneError(f"{source}: the column {name!r} has empty cells or lists. Give every row one event id.")
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode()
    return np.array(encoded.dictionary.to_pylist(), dtype=str)[encoded.indices.to_numpy()]
