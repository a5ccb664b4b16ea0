"""The table of formats. A file is read as the first one that recognises it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.readers import detx, graphnet, hdf5, icecube_hdf5, kaggle, km3net, km3pipe, nested
from neptune.readers.grouping import Scan
from neptune.readers.hit_columns import KNOWN_COLUMNS, holds_hits
from neptune.readers.hit_table import HitTable, hit_table_ids, read_hit_table
from neptune.readers.runs import run_columns
from neptune.readers.source import Input, NotEventsError
from neptune.readers.tables import (
    PARQUET_MAGIC,
    TableFile,
    is_i3,
    listed,
    open_parquet,
    open_table,
    plain_schema,
    spelled,
)

HEAD_BYTES = 4096
_COMPRESSED = (".gz", ".bz2", ".zst")
ColumnMap = Mapping[str, str]


@dataclass(frozen=True)
class Format:
    description: str
    """For messages. It is empty for a format that is recognised only to be refused."""
    _: KW_ONLY
    suffixes: tuple[str, ...]
    """What is looked at within a folder. A file that is named is read whatever its suffix."""
    recognises: Callable[[Path, bytes], bool]
    """From the file's name and first bytes."""
    open: Callable[[Path, ColumnMap], Input | Path]
    """Gives the file's events, or the folder that holds them."""


def add(new: Format) -> None:
    _FORMATS[:] = [new, *(old for old in _FORMATS if old.description != new.description)]


def described() -> str:
    return "; ".join(entry.description for entry in _FORMATS if entry.description)


def has_known_suffix(path: Path) -> bool:
    return any(path.name.lower().endswith(entry.suffixes) for entry in _FORMATS)


def open_file(path: Path, head: bytes, mapping: ColumnMap) -> Input | Path:
    for entry in _FORMATS:
        if entry.recognises(path, head):
            return entry.open(path, mapping)
    raise NeptuneError(_unknown(path))


def _unknown(path: Path) -> str:
    return (
        f"{path} is in no format that neptune knows. It reads {described()}. Export the hits as UTF-8 text with a "
        "header row, name their columns with --columns, or load a reader of your own with --plugin."
    )


def graphnet_input(name: str, kind: str, tables: Callable[[], graphnet.Tables]) -> Input:
    return Input(
        name,
        kind,
        lambda job: graphnet.read_graphnet(tables(), job),
        ids=lambda job: graphnet.graphnet_ids(tables(), job),
    )


def _hit_table(path: Path, scan: Scan, names: list[str], mapping: ColumnMap) -> Input:
    table = HitTable.open(scan, names, mapping, str(path))
    is_kaggle = kaggle.is_batch(names)
    read = partial(kaggle.read_kaggle, path, table) if is_kaggle else partial(read_hit_table, table)
    return Input(str(path), "Kaggle" if is_kaggle else "hit table", read, ids=partial(hit_table_ids, table))


def _open_sqlite(path: Path, mapping: ColumnMap) -> Input:
    from neptune.readers.sqlite import SqliteTables

    tables = SqliteTables(path)
    series, labels = graphnet.sort_tables(tables, mapping)
    names = list(tables.columns[series[0]])
    if len(series) == 1 and not labels and ("event_no" not in names or run_columns(names, mapping, "event_no")):
        return _hit_table(path, partial(tables.scan, series[0]), names, mapping)
    return graphnet_input(str(path), "GraphNeT SQLite", lambda: tables)


def _open_root(path: Path, mapping: ColumnMap) -> Input:
    with km3net.event_tree(path):
        read, ids = partial(km3net.read_km3net, path), partial(km3net.km3net_ids, path)
        return Input(str(path), "KM3NeT offline ROOT", read, ids=ids)


def _open_hdf5(path: Path, mapping: ColumnMap) -> Input:
    with hdf5.open_hdf5(path) as file:
        written, series = icecube_hdf5.frame_tables(file)
        if series:
            read, ids = partial(icecube_hdf5.read_icecube_hdf5, path), partial(icecube_hdf5.icecube_ids, path)
            return Input(str(path), "IceCube HDF5", read, ids=ids)
        if written:
            raise NotEventsError(
                f"{path} has no pulse series of IceCube's table writer (found: {listed(written)}). "
                "Add the key of a pulse series when you write it, or export the hits as a table."
            )
        if km3pipe.is_km3pipe(file):
            return Input(str(path), "km3pipe HDF5", partial(km3pipe.read_km3pipe, path))
        tables = {name: hdf5.column_names(file[name]) for name in ("/", *file) if file.get(name) is not None}
        found = [name for name, columns in tables.items() if holds_hits(columns, mapping) and "mc_" not in name]
        if len(found) != 1:
            raise NotEventsError(
                f"{path} is HDF5 with {'several tables' if found else 'no table'} of hits (found: {listed(list(file))}"
                "). It must come from IceCube's table writer or km3pipe, or hold one table with event_id, x, y, z, t."
            )
    return _hit_table(path, partial(hdf5.scan, path, found[0]), tables[found[0]], mapping)


def _open_parquet(path: Path, mapping: ColumnMap) -> Input | Path:
    with open_parquet(path) as file:
        schema = plain_schema(file)
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    if len(flat) == len(schema) or holds_hits(flat, mapping):
        return _open_flat(path, mapping)
    nested.check_nested(path, schema, mapping)
    kind = "Prometheus Parquet" if "mc_truth" in schema.names else "nested Parquet"
    return Input(str(path), kind, partial(nested.read_nested, path))


def _open_flat(path: Path, mapping: ColumnMap) -> Input | Path:
    known = KNOWN_COLUMNS | {spelled(name) for name in mapping.values()}
    file: TableFile = open_table(path, known)
    if kaggle.is_meta(file.names):
        return kaggle.batch_folder(path)
    if file.dialect is not None and len(known.intersection(map(spelled, file.names))) < 2:
        raise NotEventsError(f"{_unknown(path)} Its first fields are: {', '.join(file.names[:12])[:200]!r}.")
    return _hit_table(path, file.batches, list(file.names), mapping)


def _refuse_i3(path: Path, mapping: ColumnMap) -> Input:
    raise NotEventsError(
        f"{path} is an .i3 file, which only IceCube's IceTray can read. With IceTray, write its pulses and truth to "
        "HDF5 (I3HDFWriter), or convert it to SQLite or Parquet with GraphNeT. neptune reads all three."
    )


def _refuse_geometry(path: Path, mapping: ColumnMap) -> Input:
    raise NotEventsError(f"{path} describes a detector, and holds no events. Pass it as --geometry.")


def _starts(magic: bytes) -> Callable[[Path, bytes], bool]:
    return lambda path, head: head.startswith(magic)


_FORMATS = [
    Format(
        "GraphNeT SQLite",
        suffixes=(".db", ".sqlite", ".sqlite3"),
        recognises=_starts(b"SQLite format 3"),
        open=_open_sqlite,
    ),
    Format("KM3NeT offline ROOT", suffixes=(".root",), recognises=_starts(b"root\0"), open=_open_root),
    Format(
        "HDF5 of IceCube's table writer or of km3pipe",
        suffixes=(".h5", ".hdf", ".hdf5", ".hd5"),
        recognises=_starts(b"\x89HDF"),
        open=_open_hdf5,
    ),
    Format(
        "Parquet of Prometheus, GraphNeT or Kaggle",
        suffixes=(".parquet", ".pq"),
        recognises=_starts(PARQUET_MAGIC),
        open=_open_parquet,
    ),
    Format("", suffixes=tuple(f".i3{end}" for end in ("", *_COMPRESSED)), recognises=is_i3, open=_refuse_i3),
    Format(
        "",
        suffixes=(),
        recognises=lambda path, head: path.suffix in (".datx", ".detx", ".geo") or detx.is_binary(head),
        open=_refuse_geometry,
    ),
    Format(
        "hit tables with the columns event_id, x, y, z and t",
        suffixes=tuple(start + end for start in (".csv", ".tsv") for end in ("", *_COMPRESSED)),
        recognises=lambda path, head: b"\0" not in head or path.suffix in _COMPRESSED,
        open=_open_flat,
    ),
]
