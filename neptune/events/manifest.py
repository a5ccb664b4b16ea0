"""`_store.json`, which lists a store's shards and holds its detector and provenance."""

import json
import re
import weakref
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_128

from neptune import __version__
from neptune.errors import NeptuneError
from neptune.events.detector import Detector
from neptune.events.events import HIT_COLUMNS
from neptune.events.shards import Checksums, Shard, damaged

FORMAT_VERSION = 2
MANIFEST = "_store.json"
_SEAL = b', "checksum": "%s"}'
"""The manifest's last entry is the checksum of all the bytes before it."""
_detectors: "weakref.WeakValueDictionary[tuple[str, str], Detector]" = weakref.WeakValueDictionary()
"""Hundreds of stores of one detector share one table in memory."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    provenance: Mapping[str, Any]
    shards: tuple[Shard, ...]
    extras: tuple[str, ...]
    detector: Detector

    def write(self, folder: Path) -> None:
        entries = {
            "format_version": FORMAT_VERSION,
            "written_by": f"neptune {__version__}",
            "shards": [
                {"file": shard.path.name, "events": shard.events, "checksums": asdict(shard.checksums)}
                for shard in self.shards
            ],
            "extras": self.extras,
            "provenance": dict(self.provenance),
            "detector": self.detector.to_json(),
        }
        body = json.dumps(entries, default=str).encode().removesuffix(b"}")
        (folder / MANIFEST).write_bytes(body + _seal(body))

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Check the manifest, and that its shards are there and have the columns that it promises."""
        try:
            text = (folder / MANIFEST).read_bytes().rstrip()
            entries = json.loads(text)
            if (version := _entry(entries, "format_version", int)) > FORMAT_VERSION:
                raise NeptuneError(f"{folder} was written by a newer neptune. Upgrade neptune to read it.")
            is_sealed = version != 1 or "checksum" in entries
            if is_sealed and not text.endswith(_seal(text[: -len(_seal(b""))])):
                raise ValueError("its checksum differs from what was written")
            manifest = cls(
                provenance={} if entries.get("provenance") is None else _entry(entries, "provenance", dict),
                shards=tuple(_shard(folder, entry, is_sealed) for entry in _entry(entries, "shards", list)),
                extras=tuple(_entry(entries, "extras", list)),
                detector=_detector(_entry(entries, "detector", dict)),
            )
            manifest._check_shards()
        except NeptuneError:
            raise
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else error
            raise damaged(folder, f"{MANIFEST}: {cause}") from None
        return manifest

    def _check_shards(self) -> None:
        if not self.shards or len({shard.path for shard in self.shards}) < len(self.shards):
            raise ValueError("it lists no shard, or one twice")
        expected = {"event_id": pa.int64(), "time_offset": pa.float64(), "sensor": pa.int32()}
        per_hit = {*HIT_COLUMNS, *self.extras}
        for shard in self.shards:
            for name in (*expected, *per_hit):
                kind = shard.schema.field(name).type if name in shard.schema.names else pa.null()
                found = kind if name not in per_hit else kind.value_type if pa.types.is_list(kind) else None
                if found != expected.get(name, pa.float32()):
                    raise ValueError(f"{shard.path.name} has no column {name!r} of the right type")


def _seal(body: bytes) -> bytes:
    return _SEAL % xxh3_64_hexdigest(body).encode()


def _entry(entries: Any, name: str, kind: type) -> Any:
    if not isinstance(entries, dict) or not isinstance(entries[name], kind):
        raise ValueError(f"it has no {name!r} of the type {kind.__name__}")
    return entries[name]


def _shard(folder: Path, entry: Any, is_sealed: bool) -> Shard:
    if not re.fullmatch(r"part-\d+\.parquet", name := _entry(entry, "file", str)):
        raise ValueError(f"{name!r} is not the name of a shard")
    checksums = Checksums(**_entry(entry, "checksums", dict)) if is_sealed else None
    return Shard(folder.absolute() / name, _entry(entry, "events", int), checksums)


def _detector(entries: dict[str, Any]) -> Detector:
    _entry(entries, "complete", bool)
    try:
        detector = Detector.from_json(entries)
    except NeptuneError as error:
        raise ValueError(str(error)) from None  # The message must name the store.
    for name, value in vars(detector).items():
        shape = {"origin": (3,), "positions": (len(detector), 3), "directions": (len(detector), 3)}
        if isinstance(value, np.ndarray) and value.shape != shape.get(name, (len(detector),)):
            raise ValueError(f"its detector's {name!r} does not fit the number of sensors")
    if not np.isfinite(detector.origin).all():
        raise ValueError("its detector's origin is not finite")
    return _detectors.setdefault((detector.name, detector_fingerprint(detector)), detector)


def detector_fingerprint(detector: Detector) -> str:
    """A hash of all that is known of a detector but its name. Fields that are unknown do not enter it."""
    digest = xxh3_128()
    for name in (field.name for field in fields(detector) if field.name != "name"):
        if (value := getattr(detector, name)) is not None:
            digest.update(name.encode() + (value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()))
    return digest.hexdigest()
