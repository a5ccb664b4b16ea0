"""Parquet with one row per event and structs of lists: Prometheus's output, and GraphNeT's older layout."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from neptune.errors import NeptuneError
from neptune.events.events import MAX_HITS_PER_EVENT, check_hit_limit
from neptune.events.ragged import offsets_from_counts, owners
from neptune.readers import prometheus
from neptune.readers.graphnet import USUAL_SERIES, add_labels, choose_truth
from neptune.readers.grouping import BATCH_HITS, EVENT_COST
from neptune.readers.hit_columns import ID_COLUMNS, HitColumns, holds_hits
from neptune.readers.source import Batch, Columns, Job, NotEventsError, joined_series
from neptune.readers.tables import event_ids, listed, open_parquet, plain_schema, plain_table, reading


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def sort_structs(schema: pa.Schema, mapping: Mapping[str, str]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The list fields of each pulse series, and the fields of each other struct.

    A series is a struct of lists or a list of structs. Lists at the top level count as one with an empty name.
    """
    series, labels = {}, {}
    for field in schema:
        if pa.types.is_struct(field.type):
            lists = [child.name for child in field.type if is_list(child.type)]
            if holds_hits(lists, mapping):
                series[field.name] = lists
            else:
                labels[field.name] = field.type.names
        elif is_list(field.type) and holds_hits(names := getattr(field.type.value_type, "names", []), mapping):
            series[field.name] = names
    if holds_hits(lists := [field.name for field in schema if is_list(field.type)], mapping):
        series[""] = lists
    return series, labels


def check_nested(path: Path, schema: pa.Schema, mapping: Mapping[str, str]) -> None:
    series, labels = sort_structs(schema, mapping)
    if not series and "mc_truth" not in labels:
        raise NotEventsError(
            f"{path} has no lists of hits, with a time and a position (found: {listed(schema.names)}). "
            "If it has other names for these, give them with --columns, as in --columns t=NAME."
        )


def read_nested(path: Path, job: Job) -> Iterator[Batch]:
    source, mapping = str(path), job.options.column_map()
    with open_parquet(path) as file, reading(path):
        schema = plain_schema(file)
        series, structs = sort_structs(schema, mapping)
        truth_name = choose_truth(source, structs, job)
        structs = dict(sorted(structs.items(), key=lambda item: item[0] != truth_name))
        wanted = [*structs, *(field.name for field in schema if not pa.types.is_nested(field.type))]
        # Prometheus writes no hit column if no event made light.
        names = job.choose_pulses(source, series, USUAL_SERIES) if series else []
        chosen = {name: HitColumns.find(series[name], mapping, source, skip=()) for name in names}
        for name, columns in chosen.items():
            if name and not _can_prune(file, name):
                wanted.append(name)
            else:
                fields = schema.field(name).type.names if name else ()
                read = [*columns.names, *(field for field in ID_COLUMNS if field in fields)]
                wanted += [f"{name}.{field}" if name else field for field in read]

        first = names[0] if names else ""
        for table in _pieces(file, wanted, first, chosen.get(first)):
            ids, truth = _ids_and_labels(table, structs, truth_name, first, source)
            parts = []
            for name, columns in chosen.items():
                counts, hits = _flat_hits(table, name, columns)
                parts.append(columns.batch(ids, counts, columns.arrays(hits), truth))
            no_hits = Batch(ids=ids, counts=np.zeros(len(table), dtype=np.int64), hits={"t": np.zeros(0)}, truth=truth)
            batch = joined_series(parts or [no_hits])
            if "mc_truth" in structs and "event_no" not in structs["mc_truth"]:
                prometheus.complete(batch, schema.metadata, source, job)
            yield batch


def _can_prune(file: pq.ParquetFile, series: str) -> bool:
    """Whether single fields can be read. Arrow refuses that within an extension type."""
    return pa.types.is_struct(file.schema_arrow.field(series).type)


def _pieces(file: pq.ParquetFile, wanted: list[str], series: str, columns: HitColumns | None) -> Iterator[pa.Table]:
    paths = [file.schema.column(index).path for index in range(len(file.schema))]
    time_leaf = None
    if columns is not None:
        start, time = f"{series}." if series else "", f".{columns.roles['t']}."
        time_leaf = next(i for i, path in enumerate(paths) if path.startswith(start) and time in f".{path}.")
    first_row = 0
    for group in range(file.num_row_groups):
        metadata = file.metadata.row_group(group)
        if not metadata.num_rows:
            continue
        hits = 0 if time_leaf is None else metadata.column(time_leaf).num_values
        rows = max(1, BATCH_HITS * metadata.num_rows // (hits + EVENT_COST * metadata.num_rows))
        if columns is not None and time_leaf is not None and hits >= MAX_HITS_PER_EVENT:
            # One column shows whether an event is too large, and how many rows fit where the large ones crowd.
            check_hit_limit(
                np.array([hits // metadata.num_rows]), np.array([f"{first_row} or a later one"]), columns.source
            )
            leaf = paths[time_leaf] if not series or _can_prune(file, series) else series
            times = file.iter_batches(rows, [group], [leaf])
            counts = np.concatenate([_counts(plain_table(part), series, columns.roles["t"]) for part in times])
            check_hit_limit(counts, first_row + np.arange(len(counts)), columns.source)
            while rows > 1 and np.add.reduceat(counts, np.arange(0, len(counts), rows)).max() > 4 * BATCH_HITS:
                rows //= 2
        yield from map(plain_table, file.iter_batches(rows, [group], wanted))
        first_row += metadata.num_rows


def _fields(column: pa.ChunkedArray) -> Columns:
    return dict(zip(column.type.names, column.flatten(), strict=True))


def _lists(table: pa.Table, series: str, name: str) -> pa.ChunkedArray:
    """The lists whose lengths are those of a field of a series."""
    if not series:
        return table[name]
    return table[series] if is_list(table[series].type) else pc.struct_field(table[series], [name])


def _counts(table: pa.Table, series: str, name: str) -> np.ndarray:
    return pc.list_value_length(_lists(table, series, name)).fill_null(0).to_numpy().astype(np.int64)


def _flat_hits(table: pa.Table, series: str, columns: HitColumns) -> tuple[np.ndarray, pa.Table]:
    counts = _counts(table, series, columns.roles["t"])
    flat = {}
    for name in columns.names:
        values = pc.list_flatten(_lists(table, series, name))
        if np.array_equal(_counts(table, series, name), counts):
            flat[name] = pc.struct_field(values, [name]) if pa.types.is_struct(values.type) else values
        elif name in columns.others:
            flat[name] = pa.nulls(counts.sum(), pa.string())  # Not a column of the hits, and so left out.
        else:
            raise NeptuneError(
                f"{columns.source}: the lists {name} and {columns.roles['t']} differ in length within an event. "
                "Write one entry per hit in each."
            )
    hits = pa.table(flat)
    if "sensor_id" in columns.roles and len(hits):
        # Before 2023, Prometheus wrote one hit of -1 for a particle without light.
        is_filler = pc.and_(*(pc.equal(hits[columns.roles[role]], -1) for role in ("sensor_id", "t"))).fill_null(False)
        if pc.any(is_filler).as_py():
            fillers = np.bincount(owners(offsets_from_counts(counts))[is_filler.to_numpy()], minlength=len(counts))
            return counts - fillers, hits.filter(pc.invert(is_filler))
    return counts, hits


def _ids_and_labels(
    table: pa.Table, structs: Mapping[str, list[str]], truth_name: str | None, series: str, source: str
) -> tuple[np.ndarray | None, Columns]:
    groups = {name: _fields(table[name]) for name in structs}
    groups[""] = {field.name: table[field.name] for field in table.schema if not pa.types.is_nested(field.type)}
    places = list(groups.values())
    if series and pa.types.is_struct(table[series].type):
        places.append({name: column for name, column in _fields(table[series]).items() if not is_list(column.type)})
    candidates = [group.pop(name) for name in ID_COLUMNS[:2] for group in places if name in group]
    ids = next((column for column in candidates if not column.null_count), None)
    truth: Columns = {}
    for name, group in groups.items():
        add_labels(truth, name or "file", group, is_truth=name in (truth_name, ""))
    return None if ids is None else event_ids(pa.table({"event_id": ids}), "event_id", source), truth
