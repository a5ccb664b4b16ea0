"""One Parquet file of a store, and the checksums that cover its every byte."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64, xxh3_64_hexdigest

from neptune.errors import NeptuneError

_FILE_NAMES = "source_file"
"""The one label that changes when an input is renamed."""


@dataclass(frozen=True)
class Checksums:
    """XXH3 hashes. Hits and labels have their own, so that reading labels need not touch the hits."""

    footer: str
    hits: list[str]
    """One for each row group, as for `labels`."""
    labels: list[str]
    content: str
    """Of all columns but the names of the files that the events came from."""

    @classmethod
    def of(cls, path: Path) -> "Checksums":
        content, parts = xxh3_64(), []
        with path.open("rb") as file:
            metadata = pq.read_metadata(path)
            for group in range(metadata.num_row_groups):
                parts.append({is_hits: xxh3_64() for is_hits in (True, False)})
                for is_hits, part in parts[-1].items():
                    for name, chunk in _column_chunks(file, metadata.row_group(group), is_hits):
                        part.update(chunk)
                        if name != _FILE_NAMES:
                            content.update(name.encode() + xxh3_64(chunk).digest())
            hits, labels = ([part[is_hits].hexdigest() for part in parts] for is_hits in (True, False))
            return cls(_footer_checksum(file), hits, labels, content.hexdigest())


def _column_chunks(file: BinaryIO, group: pq.RowGroupMetaData, lists: bool) -> Iterator[tuple[str, bytes]]:
    """The names and stored bytes of either the columns that hold lists, or of the others."""
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema.endswith(".list.element") == lists:
            file.seek(column.dictionary_page_offset if column.has_dictionary_page else column.data_page_offset)
            yield column.path_in_schema, file.read(column.total_compressed_size)


def _footer_checksum(file: BinaryIO) -> str:
    """Of Parquet's opening mark and its footer, whose length stands before the closing mark."""
    size = file.seek(0, 2)
    file.seek(0)
    mark = file.read(4)
    file.seek(max(size - 8, 0))
    length = int.from_bytes(file.read(4), "little") + 8
    if length > size:
        raise ValueError("it is cut off")
    file.seek(size - length)
    return xxh3_64_hexdigest(mark + file.read())


@dataclass(frozen=True, eq=False)
class Shard:
    path: Path
    events: int
    recorded: Checksums | None
    """Format 1 has none."""

    @cached_property
    def checksums(self) -> Checksums:
        with self._reading():
            return self.recorded or Checksums.of(self.path)

    @cached_property
    def schema(self) -> pa.Schema:
        with self._opened() as (_, parquet):
            return parquet.schema_arrow

    @cached_property
    def _sound_labels(self) -> set[int]:
        """The row groups whose labels were checked. They are often read one label at a time."""
        return set()

    def tables(self, columns: list[str] | None, rows_between: Callable[[int, int], np.ndarray]) -> Iterator[pa.Table]:
        """The wanted rows of each row group that has any, checked, in those of `columns` that this shard has."""
        with_hits = columns is None
        if columns is not None:
            columns = [name for name in columns if self.schema.get_field_index(name) >= 0]
            with_hits = any(pa.types.is_list(self.schema.field(name).type) for name in columns)
        with self._opened() as (file, parquet):
            start = 0
            for group in range(parquet.num_row_groups):
                metadata = parquet.metadata.row_group(group)
                if len(rows := rows_between(start, start + metadata.num_rows)):
                    if self.recorded and with_hits:
                        _verify(file, metadata, True, self.recorded.hits[group])
                    if self.recorded and (with_hits or group not in self._sound_labels):
                        _verify(file, metadata, False, self.recorded.labels[group])
                        self._sound_labels.add(group)
                    table = parquet.read_row_group(group, columns)
                    yield table if len(rows) == metadata.num_rows else table.take(rows)
                start += metadata.num_rows

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, pq.ParquetFile]]:
        with self._reading(), self.path.open("rb") as file:
            if self.recorded and _footer_checksum(file) != self.recorded.footer:
                raise ValueError("its footer differs from what was written")
            with pq.ParquetFile(self.path, pre_buffer=False) as parquet:
                if parquet.metadata.num_rows != self.events:
                    raise ValueError("it has another number of events than was written")
                yield file, parquet

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, IndexError, pa.ArrowNotImplementedError) as error:
            raise damaged(self.path.parent, f"{self.path.name}: {error}") from None


def _verify(file: BinaryIO, group: pq.RowGroupMetaData, lists: bool, expected: str) -> None:
    found = xxh3_64()
    for _, chunk in _column_chunks(file, group, lists):
        found.update(chunk)
    if found.hexdigest() != expected:
        raise ValueError(f"the checksum of its {'hits' if lists else 'labels'} differs from what was written")


def damaged(folder: Path, cause: object) -> NeptuneError:
    return NeptuneError(f"{folder} is not a whole event store ({cause}). Copy it again, or write it anew.")


def shard_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Positions repeat, so a dictionary shrinks them; on times it would be built and thrown away.
    repeating = [f"{name}.list.element" for name in ("x", "y", "z", "sensor")]
    repeating += [field.name for field in schema if pa.types.is_string(field.type)]
    return pq.ParquetWriter(path, schema, compression="snappy", use_dictionary=repeating, write_statistics=False)
