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
_PIECE_BYTES = 1 << 17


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
                    for column in _columns(metadata.row_group(group), is_hits):
                        _hash_column(file, column, part, own := xxh3_64())
                        if column.path_in_schema != _FILE_NAMES:
                            content.update(column.path_in_schema.encode() + own.digest())
            hits, labels = ([part[is_hits].hexdigest() for part in parts] for is_hits in (True, False))
            return cls(_footer_checksum(file), hits, labels, content.hexdigest())


def _columns(group: pq.RowGroupMetaData, lists: bool) -> list[pq.ColumnChunkMetaData]:
    """Either the columns that hold lists, or the others."""
    columns = map(group.column, range(group.num_columns))
    return [column for column in columns if column.path_in_schema.endswith(".list.element") == lists]


def _hash_column(file: BinaryIO, column: pq.ColumnChunkMetaData, *hashes: xxh3_64) -> None:
    """Feed the column's stored bytes to each hash, in pieces that stay in the processor's cache."""
    file.seek(column.dictionary_page_offset if column.has_dictionary_page else column.data_page_offset)
    for left in range(column.total_compressed_size, 0, -_PIECE_BYTES):
        piece = file.read(min(left, _PIECE_BYTES))
        for digest in hashes:
            digest.update(piece)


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
    for column in _columns(group, lists):
        _hash_column(file, column, found)
    if found.hexdigest() != expected:
        raise ValueError(f"the checksum of its {'hits' if lists else 'labels'} differs from what was written")


def damaged(folder: Path, cause: object) -> NeptuneError:
    return NeptuneError(f"{folder} is not a whole event store ({cause}). Copy it again, or write it anew.")


def shard_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Positions repeat, so a dictionary shrinks them; on times it would be built and thrown away.
    repeating = [f"{name}.list.element" for name in ("x", "y", "z", "sensor")]
    repeating += [field.name for field in schema if pa.types.is_string(field.type)]
    return pq.ParquetWriter(path, schema, compression="snappy", use_dictionary=repeating, write_statistics=False)
