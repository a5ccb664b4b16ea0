"""From files, folders and globs to inputs, each with the reader that its content calls for."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from neptune.errors import NeptuneError
from neptune.events import EventStore
from neptune.progress import note
from neptune.readers import formats, graphnet
from neptune.readers.options import ReadOptions
from neptune.readers.source import Input, NotEventsError
from neptune.readers.tables import PARQUET_MAGIC, first_bytes, open_table


def _natural(name: object) -> list[str | int]:
    """Sorts batch_2 before batch_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def find_inputs(patterns: Sequence[str | Path], options: ReadOptions) -> list[Input | EventStore]:
    """Everything that the patterns name, once each, in order."""
    finder = _Finder(options)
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
        raise NeptuneError(f"{names} holds no events that neptune can read. It reads stores, {formats.described()}.")
    stores = [item for item in inputs if isinstance(item, EventStore)]
    if stores and (
        options.angles != "auto" or options.times != "auto" or options.columns or options.pulses or options.units
    ):
        note(f"{stores[0].name} is a store. --angles, --columns, --pulses, --times and --units act on original files.")
    return inputs


class _Finder:
    def __init__(self, options: ReadOptions) -> None:
        self._mapping = options.column_map()
        named = [Path(name).absolute() for name in (options.geometry, options.truth, options.select) if name]
        self._side_files = {path for path in named if os.path.isfile(path)}  # noqa: PTH113  (a cut may be too long)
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
        return [formats.graphnet_input(name, "GraphNeT Parquet", lambda: graphnet.ParquetTables(name, paths))]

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
            elif formats.has_known_suffix(path) and not path.name.endswith("_LI_output.h5"):  # Prometheus's injection.
                try:
                    inputs += self.file(path, in_folder=True)
                except NotEventsError as error:
                    note(f"Skipped: {error}")
        return inputs

    def file(self, path: Path, in_folder: bool = False) -> Sequence[Input | EventStore]:
        if not self._is_new(path.resolve()):
            return []
        head = first_bytes(path, formats.HEAD_BYTES)
        if head.startswith(PARQUET_MAGIC):
            if EventStore.is_store(path.parent):
                raise NeptuneError(f"{path} is one part of a store. Give its folder, {path.parent}, instead.")
            if path.parent.name in path.stem and "event_no" in open_table(path, ()).names:
                folder = path.absolute().parent.parent
                for part, paths in self._parts(folder).items():
                    if path.absolute() in paths.values():
                        return self._graphnet_part(folder, part)
        found = formats.open_file(path, head, self._mapping)
        if isinstance(found, Input):
            return [found]
        if in_folder:
            return []
        if not found.is_dir():
            raise NeptuneError(f"{path} is Kaggle's meta table. Give the batch files as DATA, and it as --truth.")
        return self.within(found)
