"""An output must stay apart from its inputs, however either is spelled or linked."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

from neptune.errors import NeptuneError

_PATH_OPTIONS = {"data", "files", "first", "second", "predictions", "muons", "unlabeled", "particles", "exclude"}
_PATH_OPTIONS |= {"model", "pretrained", "checkpoints", "tables", "ice", "start", "alignment"}
_FILE_OR_NAME_OPTIONS = {"geometry", "truth", "select"}
_BUILT_IN_MEDIA = ("ice", "water")

Identity = tuple[int, int]
"""A file's device and inode, which all its names share."""


def input_paths(options: object, name: str = "") -> Iterator[str | Path]:
    """What a command's options may read: each `Path` but `out`, and the text of the options that name inputs."""
    if is_dataclass(options):
        options = {field.name: getattr(options, field.name) for field in fields(options)}
    if isinstance(options, Mapping):
        for key in options.keys() - {"out", "columns"}:
            yield from input_paths(options[key], key)
    elif isinstance(options, list | tuple):
        for item in options:
            yield from input_paths(item, name)
    elif isinstance(options, Path):
        yield options
    elif isinstance(options, str):
        is_file = name in _FILE_OR_NAME_OPTIONS and os.path.isfile(options)  # noqa: PTH113 - a cut may be too long.
        if is_file or (name in _PATH_OPTIONS and not (name == "ice" and options in _BUILT_IN_MEDIA)):
            yield options


def check_apart(out: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that is, holds or lies inside any of these files, folders and globs."""
    own, around = _identity(out), _lineage(out)
    for given in inputs:
        pattern = Path(os.path.expanduser(given))  # noqa: PTH111 - it leaves an unknown ~user as it is.
        is_glob = _identity(pattern) is None
        matches = map(Path, glob.iglob(str(pattern), recursive=True)) if is_glob else [pattern]  # noqa: PTH207
        for match in matches:
            for path in _reached(match, set()):
                if (identity := _identity(path)) is None:
                    continue
                if identity == own:
                    raise _overlap(out, "is", path)
                if identity in around:
                    raise _overlap(out, "lies inside", path)
                if own is not None and (path is match or path.is_symlink()) and own in _lineage(path):
                    raise _overlap(out, "holds", path)
        # The same command would take its own output as an input the next time.
        if is_glob and pattern.name and set("*?[") & set(str(pattern)):
            places = (out.absolute(), *out.absolute().parents)
            if any(place.match(str(pattern.absolute())) for place in places):
                raise _overlap(out, "would become part of", pattern)


def _overlap(out: Path, relation: str, path: Path) -> NeptuneError:
    return NeptuneError(
        f"The output {out} {relation} the input {path}, and inputs are never changed. Choose an --out apart from it."
    )


def _identity(path: Path) -> Identity | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _lineage(path: Path) -> set[Identity | None]:
    """The folders that hold the name `path`, and those that hold the file which it leads to."""
    folder = Path(os.path.realpath(path.parent if path.is_symlink() else path))
    return set(map(_identity, {folder, *folder.parents, *Path(os.path.realpath(path)).parents}))


def _reached(path: Path, seen: set[Identity | None]) -> Iterator[Path]:
    """The path and all that reading it can reach. Readers pass over hidden entries."""
    yield path
    if path.is_dir() and (identity := _identity(path)) not in seen and os.access(path, os.R_OK | os.X_OK):
        seen.add(identity)
        for entry in path.iterdir():
            if not entry.name.startswith("."):
                yield from _reached(entry, seen)
