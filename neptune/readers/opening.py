"""The three ways in: convert to a store, open as a store, or read into memory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.caches import Scratch
from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore, write_store
from neptune.events.manifest import detector_fingerprint
from neptune.events.selection import Selection
from neptune.events.splits import SPLITS
from neptune.events.store import MANIFEST
from neptune.outputs import check_folder, claim, input_paths
from neptune.progress import note
from neptune.readers import kaggle
from neptune.readers.assembly import Conversion
from neptune.readers.discovery import find_inputs
from neptune.readers.geometry import Geometry, open_geometry
from neptune.readers.hit_columns import ID_COLUMNS, find_column
from neptune.readers.hit_table import as_table, id_column, memory_hits, read_hit_table
from neptune.readers.labels import KNOWN_LABELS
from neptune.readers.options import ReadOptions
from neptune.readers.source import Input, Job
from neptune.readers.stores import store_inputs, without_conversions
from neptune.readers.tables import PARQUET_MAGIC, event_ids, first_bytes, is_filler, open_table, spelled
from neptune.readers.truth import index_truth

Paths = str | Path | Sequence[str | Path]
_SOURCE_IDS = ("source_file", "source_event_id")


def convert(data: Paths, out: Path, options: ReadOptions | None = None, *, overwrite: bool = False) -> EventStore:
    """Stream files, folders, globs and stores into a new store."""
    options = options or ReadOptions()
    with claim(out, [*_as_list(data), *input_paths(options)]):
        check_folder(Path(out), overwrite, MANIFEST)
        selection = _selection(options)
        inputs = _inputs(data, options)
        return _write(_conversion(inputs, _job(options), selection), out, overwrite)


def open_data(data: Paths, options: ReadOptions | None = None) -> EventStore:
    """Open a store, or convert anything else into a temporary one, and apply the selection."""
    options = options or ReadOptions()
    selection = _selection(options)
    return _as_one_store(_inputs(data, options), options, selection, _name(data))


def open_by_detector(data: Paths, options: ReadOptions | None = None) -> list[EventStore]:
    """As `open_data`, but stores may differ in their detector, and are never copied just to be joined.

    Stores of one detector come as one, unless they share event ids.
    """
    options = options or ReadOptions()
    selection, inputs = _selection(options), _inputs(data, options)
    stores = [item for item in inputs if isinstance(item, EventStore) and item.detector.complete]
    if len(stores) < max(len(inputs), 2) or _is_file(options.truth):
        return [_as_one_store(inputs, options, selection, _name(data))]
    groups: dict[str, list[EventStore]] = {}
    for store in stores:
        groups.setdefault(detector_fingerprint(store.detector), []).append(store)
    opened = []
    for group in groups.values():
        joined = EventStore.joined(group, _name(data)) if len(group) > 1 else None
        opened += group if joined is None else [joined]
    selection.check_names(list(dict.fromkeys(name for store in opened for name in store.label_names)))
    opened = [_shard(_passing(store, selection), options) for store in opened]
    selection.report()
    return [store for store in opened if len(store)] or opened[:1]


def _as_one_store(
    inputs: Sequence[Input | EventStore], options: ReadOptions, selection: Selection, name: str
) -> EventStore:
    if (store := _as_they_are(inputs, options, name)) is not None:
        return _selected(store, selection, options)
    if options.shard is None and all(isinstance(item, EventStore) for item in inputs):
        # Selecting afterwards keeps `whole`, as it is for stores that need no copy.
        whole = _temporary(_conversion(inputs, _job(replace(options, select=None, split=None)), Selection()), name)
        return _selected(whole, selection, options)
    return _temporary(_conversion(inputs, _job(options), selection), name)


def _temporary(conversion: Conversion, name: str) -> EventStore:
    scratch = Scratch()
    try:
        return replace(_write(conversion, scratch.path / "store", False), name=name, scratch=scratch)
    except BaseException:
        scratch.cleanup()
        raise


def read_events(data: Any, *, geometry: Any = None, truth: Any = None, **options: Any) -> Events:
    """Read all events into memory.

    Args:
        data: A path, a glob or a list of them; or hits, one per row, as a pandas frame, an Arrow table, a dict of
            arrays, a structured array, or an array with the columns event_id, x, y, z, t and optionally charge.
        geometry: A geometry file or a `Detector`.
        truth: Labels by event id: a file, the name of a table within `data`, or a table in memory.
        options: The other fields of `ReadOptions`. `select` may also be a list of event ids.
    """
    if unknown := options.keys() - (known := [field.name for field in fields(ReadOptions)]):
        raise NeptuneError(f"read_events has no option {min(unknown)!r}. Choose from: {', '.join(known)}.")
    given = {"geometry": geometry, "truth": truth, "select": options.pop("select", None)}
    objects = {name: value for name, value in given.items() if not isinstance(value, str | PathLike | None)}
    paths: dict[str, Any] = {name: str(value) for name, value in given.items() if isinstance(value, str | PathLike)}
    settings = ReadOptions(**options, **paths)
    selection = _selection(settings, objects.get("select"))

    if isinstance(data, str | PathLike) or (isinstance(data, list | tuple) and all(map(_is_path, data))):
        inputs = _inputs(data, settings)
        if not objects.keys() - {"select"} and (store := _as_they_are(inputs, settings, str(data))) is not None:
            return _selected(store, selection, settings).read()
    else:
        inputs = [_memory_input(data, settings.column_map())]
    job = _job(settings)
    if isinstance(geometry, Detector):
        job.geometry = Geometry(detector=geometry, has_medium=True)
    if "truth" in objects:
        job.truth = index_truth(as_table(truth, "truth"), settings.column_map(), "truth")
    return _conversion(inputs, job, selection).run(lambda chunks: Events.concatenate(list(chunks)))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _is_file(text: str | None) -> bool:
    try:
        return text is not None and Path(text).is_file()
    except OSError:  # A cut may be too long for a name.
        return False


def _as_list(data: Any) -> list[str | Path]:
    return [data] if _is_path(data) else list(data)


def _name(data: Paths) -> str:
    return ", ".join(map(str, _as_list(data)))


def _inputs(data: Any, options: ReadOptions) -> list[Input | EventStore]:
    return without_conversions(find_inputs(_as_list(data), options), _as_list(data))


def _memory_input(data: Any, mapping: Mapping[str, str]) -> Input:
    name = "the table of hits"
    return Input(name, "hit table", partial(read_hit_table, memory_hits(data, mapping, name)))


def _conversion(inputs: Sequence[Input | EventStore], job: Job, selection: Selection) -> Conversion:
    stores = iter(store_inputs([item for item in inputs if isinstance(item, EventStore)]))
    sources = [next(stores) if isinstance(item, EventStore) else item for item in inputs]
    formats = {source.format for source in sources}
    if formats <= {"hit table", "store", "KM3NeT offline ROOT"}:
        job.refuse_truth_name()
    if job.options.pulses is not None and formats <= {"hit table", "Kaggle"}:
        job.say(sources[0].name, "has one series of hits, so --pulses has no effect on it.")
    return Conversion(sources, job, selection)


def _write(conversion: Conversion, out: Path, overwrite: bool) -> EventStore:
    return conversion.run(lambda chunks: write_store(out, chunks, conversion.provenance, overwrite=overwrite))


def _as_they_are(inputs: Sequence[Input | EventStore], options: ReadOptions, name: str) -> EventStore | None:
    """The inputs as one store, if they need no conversion."""
    stores = [item for item in inputs if isinstance(item, EventStore)]
    if len(stores) < len(inputs) or _is_file(options.truth):
        return None
    if not all(store.detector.complete for store in stores) and (options.geometry or options.medium):
        return None
    if len(stores) == 1:
        return stores[0]
    if (joined := EventStore.joined(stores, name)) is None:
        note(f"{name}: joining {len(stores)} stores in a temporary copy. 'neptune convert' would keep it.")
    return joined


def _selected(store: EventStore, selection: Selection, options: ReadOptions) -> EventStore:
    selection.check_names(store.label_names)
    store = _passing(store, selection)
    selection.report()
    return _shard(store, options)


def _passing(store: EventStore, selection: Selection) -> EventStore:
    if not selection:
        return store
    if (names := selection.labels_needed(store.label_names)) is not None:
        return store.select(selection.mask(store.labels(names)))
    return store.select(np.concatenate([selection.mask(events.label_table(), events) for events in store.chunks()]))


def _shard(store: EventStore, options: ReadOptions) -> EventStore:
    index, count = options.shard_of()
    return (
        store if count == 1 else store.select(np.arange(index * len(store) // count, (index + 1) * len(store) // count))
    )


def _job(options: ReadOptions) -> Job:
    options.check_choices()
    job = Job(options=options)
    if options.geometry is not None:
        job.geometry = open_geometry(Path(options.geometry), options.medium)
    if options.truth is not None and _is_file(options.truth):
        mapping = options.column_map()
        file = open_table(Path(options.truth), {*ID_COLUMNS, *KNOWN_LABELS, *map(spelled, mapping.values())})
        if not kaggle.is_meta(file.names):  # That one is too large to hold, and its reader searches it.
            job.truth = index_truth(file.read(), mapping, options.truth)
    return job


def _selection(options: ReadOptions, ids: Any = None) -> Selection:
    options.shard_of()
    if ids is not None:
        return Selection(ids=pa.table({"event_id": np.asarray(ids, dtype=np.int64)}), split=options.split)
    if options.select is not None and _is_file(options.select):
        return Selection(ids=_read_ids(Path(options.select)), split=options.split)
    if options.select is not None and re.search(r"\.(csv|txt|parquet)$", options.select):
        raise NeptuneError(f"{options.select} does not exist. Check the path given as --select.")
    if options.select in SPLITS and options.split is None:
        return Selection(split=options.select)
    return Selection(cut=options.select, split=options.split)


def _read_ids(path: Path) -> pa.Table:
    """Ids as bare numbers, or in a table. GraphNeT's event_no means the file's own ids."""
    if not first_bytes(path).startswith(PARQUET_MAGIC):
        words = re.findall(r"[^\s,;\[\]]+", re.sub(r"#.*", "", path.read_text(encoding="utf-8-sig", errors="replace")))
        if all(re.fullmatch(r"-?\d{1,18}", word) for word in words):
            return pa.table({"event_id": np.array(words, dtype=np.int64)})
    file = open_table(path, {*ID_COLUMNS, *_SOURCE_IDS})
    if all(name in file.names for name in _SOURCE_IDS):
        return file.read(_SOURCE_IDS)
    names = [name for name in file.names if not is_filler(name)]
    if not (name := find_column(names, "event_id", (*ID_COLUMNS, _SOURCE_IDS[1]), {})):
        name = names[0] if len(names) == 1 and file.dialect is None else id_column(names, {}, str(path))
    ids = event_ids(file.read([name]), name, path)
    return pa.table({"event_id" if name == "event_id" and ids.dtype == np.int64 else "source_event_id": ids})
