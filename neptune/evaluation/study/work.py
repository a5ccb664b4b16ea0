"""Pieces of work that are named by their settings, made when first needed, and then kept."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from neptune import __version__

WORK_FOLDER = "study-work"


def content_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder. Where it lies does not matter."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        status = file.stat()
        digest.update(str(file.relative_to(path)).encode())
        digest.update(_file_digest(file.resolve(), status.st_ino, status.st_size, status.st_ctime_ns))
    return digest.hexdigest()


@lru_cache(maxsize=1024)
def _file_digest(path: Path, *state: int) -> bytes:
    """A plan names the same tables hundreds of times. No program can keep the time of the last change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True)
class Work:
    path: Path
    make: Callable[[Path], object]
    """Writes the path, whole or not at all."""

    @classmethod
    def named(cls, out: Path, kind: str, settings: Any, make: Callable[[Path], object]) -> "Work":
        """`settings` are all that the result depends on: JSON values, other work, and files' content."""

        def spelled(value: object) -> str:
            if isinstance(value, Work):
                return value.path.name
            return content_digest(value) if isinstance(value, Path) and value.exists() else str(value)

        text = json.dumps([__version__, settings], sort_keys=True, default=spelled)
        return cls(out.resolve() / WORK_FOLDER / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}", make)

    def result(self) -> Path:
        if not self.path.exists():
            self.make(self.path)
        return self.path
