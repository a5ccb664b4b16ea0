"""Stores as the inputs of a conversion, and among the files that they were converted from."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from neptune.errors import NeptuneError
from neptune.events import Detector, EventStore
from neptune.progress import note
from neptune.readers.geometry import Geometry
from neptune.readers.source import Batch, Input, Job

_END_BYTES = 1 << 16


def store_inputs(stores: Sequence[EventStore]) -> list[Input]:
    """Stores to be joined in a copy, or to be given a geometry."""
    for store in stores:
        first, other = stores[0].detector, store.detector
        in_other_media = first.complete and other.complete and first.medium != other.medium
        if in_other_media or first.alignment != other.alignment:
            raise NeptuneError(
                f"{stores[0].name} and {store.name} differ in their {'medium' if in_other_media else 'alignment'}, "
                "so they cannot be read as one. Give each on its own."
            )
    return [_as_input(store, _without_revived(store.detector, stores)) for store in stores]


def _without_revived(detector: Detector, stores: Sequence[EventStore]) -> Detector:
    """In a joined store, only a sensor that is dead in all of its parts is dead."""
    if detector.dead is None:
        return detector
    masks = [store.detector.dead for store in stores if store.detector.dead is not None]
    if len(masks) < len(stores) or any(mask.shape != detector.dead.shape for mask in masks):
        return replace(detector, dead=None)
    return replace(detector, dead=np.all(masks, axis=0))


def _as_input(store: EventStore, detector: Detector) -> Input:
    geometry = Geometry(detector=detector, has_medium=True) if detector.complete else None
    conversion = store.provenance
    while isinstance(conversion.get("input"), dict):  # Noise and shifts keep the detector of their input.
        conversion = conversion["input"]
    numbers = conversion.get("own_sensor_numbers", ("string", "module", "pmt"))
    was_given = (conversion.get("options") or {}).get("medium")
    is_assumed = detector.medium == "ice" and not (detector.complete or detector.family or was_given)

    def read(job: Job) -> Iterator[Batch]:
        for events in store.chunks():
            hits = {"t": events.time, "charge": events.charge, "x": events.x, "y": events.y, "z": events.z}
            hits |= {name: getattr(detector, name)[events.sensor] for name in numbers or ()}
            yield Batch(
                ids=events.event_id,
                counts=events.num_hits,
                hits=hits,
                extras=dict(events.extras),
                truth={name: events.labels[name] for name in events.labels.column_names},
                is_standard=True,
                medium=None if is_assumed else detector.medium,
                icecube_origin_z=None if detector.family is None else detector.origin[2],
                geometry=geometry,
            )

    def ids(job: Job) -> Iterator[np.ndarray]:
        yield store.labels(())["event_id"].to_numpy()

    return Input(store.name, "store", read, store.provenance, ids=ids)


def file_mark(name: str) -> str:
    """Tells an input from others under any name, by the size and both ends of its file, or of its several files."""
    paths = [Path(name)] if Path(name).is_file() else sorted(map(Path, glob.glob(name)))  # noqa: PTH207
    mark = xxh3_64(b"" if paths else name.encode())
    for path in paths:
        with path.open("rb") as file:
            size = path.stat().st_size
            mark.update(f"{size}".encode() + file.read(_END_BYTES))
            file.seek(max(size - _END_BYTES, 0))
            mark.update(file.read())
    return mark.hexdigest()


def without_conversions(inputs: list[Input | EventStore], named: Sequence[str | Path]) -> list[Input | EventStore]:
    """Pass over a store that a folder or glob turned up beside the very files that it was converted from."""
    files = [item.name for item in inputs if isinstance(item, Input)]
    given = {Path(name).expanduser() for name in named}
    stores = [item for item in inputs if isinstance(item, EventStore) and item.path not in given]
    if not files or not stores:
        return inputs
    marks, copies = set(map(file_mark, files)), []
    for store in stores:
        if not any(is_here := _sources_among(store, files, marks)):
            continue
        if not all(is_here):
            raise NeptuneError(
                f"{store.name} was converted from some of the files that are read with it, so their events would "
                "count twice. Give either the store or the files."
            )
        note(f"Skipped: {store.name} was converted from files that are read here.")
        copies.append(store)
    return [item for item in inputs if item not in copies]


def _sources_among(store: EventStore, files: Sequence[str], marks: set[str]) -> list[bool]:
    """For each file that the store was converted from, whether it is one of `files`."""
    if (recorded := store.provenance.get("file_marks")) is not None:
        return [mark in marks for mark in recorded]
    # Format 1 has only the paths as they were typed, which may have moved since.
    paths = {Path(name).absolute() for name in files}
    ends = {path.parts[-2:] for path in paths}
    sources = [Path(str(name)) for name in store.provenance.get("files") or ()]
    return [path.parts[-2:] in ends or store.path.absolute().parent / path.name in paths for path in sources]
