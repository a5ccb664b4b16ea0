"""From files, folders and globs to inputs, each with the reader that its content calls for."""

import glob
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import EventStore
from neptune.progress import note
from neptune.readers import graphnet, kaggle, nested
from neptune.readers.hit_columns import KNOWN_COLUMNS, holds_hits
from neptune.readers.hit_table import HitTable, read_hit_table
from neptune.readers.icecube_hdf5 import frame_tables, read_icecube_hdf5
from neptune.readers.km3net import event_tree, read_km3net
from neptune.readers.options import ReadOptions
from neptune.readers.source import Input, NotEventsError
from neptune.readers.tables import PARQUET_MAGIC, first_bytes, open_parquet, open_table, plain_schema, spelled

_SUFFIXES = re.compile(r"\.(parquet|pq|db|sqlite3?|root|h5|hdf5?|hd5|[ct]sv(\.gz|\.bz2|\.zst)?)$", re.IGNORECASE)
"""What is looked at within a folder. A file that is named is read whatever its suffix."""
_FORMATS = (
    "Prometheus and GraphNeT Parquet, GraphNeT SQLite, Kaggle batches, KM3NeT offline ROOT, IceCube table-writer "
    "HDF5, and hit tables in CSV or Parquet with the columns event_id, x, y, z and t"
)


def _natural(name: object) -> list[str | int]:
    """Sorts batch_2 before batch_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def find_inputs(
    patterns: Sequence[str | Path], options: ReadOptions, exclude: Path | None = None
) -> list[Input | EventStore]:
    """Everything that the patterns name, once each, in order. Folders and globs pass over `exclude`."""
    finder = _Finder(options, exclude)
    inputs: list[Input | EventStore] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural)  # noqa: PTH207
        if not matches:
            raise NeptuneError(
                f"{pattern} {'matches no file' if '*' in path.name else 'does not exist'}. Check the path."
            )
        for match in matches:
            if path.exists() or not finder.is_side_file(match):
                inputs += finder.within(match) if match.is_dir() else finder.file(match)
    if not inputs:
        names = ", ".join(map(str, patterns)) or "The list of inputs"
        raise NeptuneError(f"{names} holds no events that neptune can read. It reads stores, {_FORMATS}.")
    stores = [item for item in inputs if isinstance(item, EventStore)]
    if stores and (options.angles != "auto" or options.columns or options.pulses):
        note(f"{stores[0].name} is a store. --angles, --columns and --pulses only take effect on the original files.")
    return inputs


class _Finder:
    def __init__(self, options: ReadOptions, exclude: Path | None) -> None:
        self._mapping = options.column_map()
        self._side_files = {
            Path(name).absolute() for name in (options.geometry, options.truth, options.select, exclude) if name
        }
        self._seen: set[object] = set()
        self._layouts: dict[Path, dict[str, dict[str, Path]]] = {}

    def is_side_file(self, path: Path) -> bool:
        return path.absolute() in self._side_files

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _parts(self, folder: Path) -> dict[str, dict[str, Path]]:
        if folder not in self._layouts:
            self._layouts[folder] = graphnet.parquet_parts(folder)
        return self._layouts[folder]

    def _graphnet_part(self, folder: Path, part: str) -> list[Input]:
        if not self._is_new((folder.resolve(), part)):
            return []
        paths = self._parts(folder)[part]
        name = str(folder / "*" / (f"*_{part}.parquet" if part.isdigit() else f"{part}_*.parquet"))
        return [
            Input(
                name, "GraphNeT Parquet", lambda job: graphnet.read_graphnet(graphnet.ParquetTables(name, paths), job)
            )
        ]

    def within(self, folder: Path) -> list[Input | EventStore]:
        if EventStore.is_store(folder):
            return [EventStore.open(folder)] if self._is_new(folder.resolve()) else []
        if (
            any(folder.glob("part-00000.parquet"))
            and "time_offset" in open_table(folder / "part-00000.parquet", ()).names
        ):
            raise NeptuneError(f"{folder} is a store without its _store.json. Copy it again, or write it anew.")
        # GraphNeT leaves the unmerged files beside merged/, and Kaggle's test events are copies of training ones.
        is_kaggle = (folder / "train_meta.parquet").is_file()
        if (main := folder / ("train" if is_kaggle else "merged")).is_dir():
            note(f"{folder}: reading only {main.name}/.")
            return self.within(main)
        inputs: list[Input | EventStore] = []
        if parts := self._parts(folder):
            return [found for part in sorted(parts, key=_natural) for found in self._graphnet_part(folder, part)]
        for path in sorted(folder.iterdir(), key=_natural):
            if path.name.startswith((".", "_")) or self.is_side_file(path):
                continue
            if path.is_dir():
                inputs += self.within(path) if self._is_new(("folder", path.resolve())) else []
            elif _SUFFIXES.search(path.name) and not path.name.endswith("_LI_output.h5"):  # Prometheus's injection.
                try:
                    inputs += self.file(path, in_folder=True)
                except NotEventsError as error:
                    note(f"Skipped: {error}")
        return inputs

    def file(self, path: Path, in_folder: bool = False) -> Sequence[Input | EventStore]:
        if not self._is_new(path.resolve()):
            return []
        start, name = first_bytes(path), str(path)
        if start.startswith(b"SQLite format 3"):
            from neptune.readers.sqlite import SqliteTables

            graphnet.sort_tables(tables := SqliteTables(path), self._mapping)
            return [Input(name, "GraphNeT SQLite", partial(graphnet.read_graphnet, tables))]
        if start.startswith(b"root\0"):
            with event_tree(path):
                return [Input(name, "KM3NeT offline ROOT", partial(read_km3net, path))]
        if start.startswith(b"\x89HDF"):
            with frame_tables(path):
                return [Input(name, "IceCube HDF5", partial(read_icecube_hdf5, path))]
        if start.startswith(PARQUET_MAGIC):
            if EventStore.is_store(path.parent):
                raise NeptuneError(f"{path} is one part of a store. Give its folder, {path.parent}, instead.")
            with open_parquet(path) as file:
                schema = plain_schema(file)
            flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
            if len(flat) < len(schema) and not holds_hits(flat, self._mapping):
                nested.check_nested(path, schema, self._mapping)
                kind = "Prometheus Parquet" if "mc_truth" in schema.names else "nested Parquet"
                return [Input(name, kind, partial(nested.read_nested, path))]
            if "event_no" in schema.names and path.parent.name in path.stem:
                folder = path.absolute().parent.parent
                for part, paths in self._parts(folder).items():
                    if path.absolute() in paths.values():
                        return self._graphnet_part(folder, part)
        return self._flat_table(path, in_folder)

    def _flat_table(self, path: Path, in_folder: bool) -> Sequence[Input | EventStore]:
        known = KNOWN_COLUMNS | {spelled(name) for name in self._mapping.values()}
        unknown = NotEventsError(
            f"{path} is in no format that neptune knows. It reads {_FORMATS}, as UTF-8 text with a header row. "
            "Export the hits as such a table, or name its columns with --columns."
        )
        head = first_bytes(path, 4096)
        if b"\0" in head and not head.startswith(PARQUET_MAGIC) and path.suffix not in (".gz", ".bz2", ".zst"):
            raise NeptuneError(str(unknown))
        file = open_table(path, known)
        if kaggle.is_meta(file.names):
            if in_folder:
                return []
            if not (folder := kaggle.batch_folder(path)).is_dir() or folder == path:
                raise NeptuneError(f"{path} is Kaggle's meta table. Give the batch files as DATA, and it as --truth.")
            return self.within(folder)
        if file.dialect is not None and len(known.intersection(map(spelled, file.names))) < 2:
            raise NotEventsError(f"{unknown} Its first fields are: {', '.join(file.names[:12])[:200]!r}.")
        table = HitTable.open(file.batches, file.names, self._mapping, str(path))
        if kaggle.is_batch(file.names):
            return [Input(str(path), "Kaggle", partial(kaggle.read_kaggle, path, table))]
        return [Input(str(path), "hit table", partial(read_hit_table, table))]
