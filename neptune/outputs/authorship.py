"""Tell neptune's files from other people's, by their content."""

import json
import re
from contextlib import suppress
from pathlib import Path

from neptune import __version__

SIGNATURE = f"Written by neptune {__version__}"
"""An output holds this text in its metadata, or the JSON entry "written_by": "neptune VERSION"."""

_SIGNED = re.compile(rb"[Ww]ritten.by\W{1,4}neptune \d")
_END_BYTES = 1 << 22
"""So much of each end of a file is searched. ONNX has the signature before the detector's table, which is long."""
PREDICTIONS_CSV = re.compile(rb'"event_id","status",[^\n]*"source_checksum"')
"""CSV has no place for a signature, so it is known by its header."""
_SHARD_ENTRY = re.compile(rb'"file": "(part-\d+\.parquet)"')
_WITNESSES = {
    "model.safetensors": "config.json",
    "evaluation.json": "evaluation.html",
    "inspect.json": "inspect.html",
    "compare.json": "compare.html",
    "study.json": "study.html",
    "resolution.png": "default/config.json",
}
"""Files without a signature, and the file that is always written along with each."""
_UNSIGNED_SCAN = re.compile(rb'IHDR\0\0\x04L\0\0\x01\x86|\[ 0 0 792 280\.8 \]|width="792pt" height="280\.8pt"')
"""A picture of 11 by 3.9 inches, as PNG, PDF and SVG state it."""


def is_ours(path: Path) -> bool:
    """Whether neptune wrote this existing file, so that replacing it loses nothing of the user's."""
    if path.is_dir() or any(re.fullmatch(r"\..+\.unfinished", folder.name) for folder in path.absolute().parents):
        return True  # A folder that marks an output, and a hidden folder of unfinished work, are known by name.
    if not path.is_file():
        return False
    start, end = _ends(path)
    if start.startswith(b"SQLite format 3") and start.count(b"CREATE TABLE") > 1:
        return False  # The user has added tables.
    if not start or _SIGNED.search(start) or _SIGNED.search(end) or PREDICTIONS_CSV.match(start):
        return True
    if path.name in _WITNESSES and (witness := path.parent / _WITNESSES[path.name]).is_file():
        return bool(_SIGNED.search(b"".join(_ends(witness))))
    return _is_unsigned_output(path, start)


def _ends(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(len(start), path.stat().st_size - _END_BYTES))
        return start, file.read()


def _is_unsigned_output(path: Path, start: bytes) -> bool:
    """Yield tables, sky scans and predictions of format 1 have no signature, but each has a form of its own."""
    if path.name == "tables.json":
        return b'"group_index"' in start and b'"lead_time"' in start
    if path.suffix.lower() in (".png", ".pdf", ".svg"):
        return b"Matplotlib" in start and bool(_UNSIGNED_SCAN.search(start))
    if not start.startswith(b"PAR1"):
        return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return False
    return not schema.metadata and list(schema)[:2] == [pa.field("event_id", "int64"), pa.field("status", "string")]


def listed_files(folder: Path) -> list[Path]:
    """What an output in `folder` says is part of it: a store's shards, or the files of a set of stores."""
    files = _listed_shards(folder)
    with suppress(OSError, ValueError, KeyError):
        names = json.loads((folder / "_stores.json").read_bytes())["stores"]
        for store in (entry for entry in folder.iterdir() if entry.name in names and not entry.is_symlink()):
            files += [store / "_store.json", *_listed_shards(store)]
    return files


def _listed_shards(folder: Path) -> list[Path]:
    """The shards of the store in `folder`, if there is one. A damaged list still gives those that can be made out."""
    manifest = folder / "_store.json"
    names = _SHARD_ENTRY.findall(manifest.read_bytes()) if manifest.is_file() else []
    return [folder / name.decode() for name in names]


def is_shard(path: Path) -> bool:
    path = path.resolve()
    return path.name.startswith("part-") and path in _listed_shards(path.parent)
