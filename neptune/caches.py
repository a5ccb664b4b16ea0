"""Where neptune keeps what it can make again: caches, and temporary folders that do not outlive their process."""

import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from neptune.errors import NeptuneError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_chosen: ContextVar[Path | None] = ContextVar("cache", default=None)


@contextmanager
def caches_in(folder: str | Path) -> Iterator[None]:
    """Keep the events' cache in `folder` within the block, for stores that nothing will read again."""
    token = _chosen.set(Path(folder).absolute())
    try:
        yield
    finally:
        _chosen.reset(token)


def events_cache() -> Path:
    """Where stores are unpacked. On clusters, Hugging Face's variables usually name a disk with room for that."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    if folder := os.environ.get("HF_DATASETS_CACHE") or os.environ.get("HF_HOME"):
        return _writable(Path(folder) / "neptune-events")
    return cache_folder("events")


def cache_folder(name: str) -> Path:
    """An existing folder in the user's cache, or in the temporary folder if that cannot be written."""
    return _writable(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "neptune" / name)


def _writable(folder: Path) -> Path:
    with suppress(OSError, RuntimeError):  # The latter is for a user without a home.
        folder = folder.expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    private = Path(tempfile.gettempdir()) / f"neptune-cache-{os.getuid()}"
    private.mkdir(mode=0o700, exist_ok=True)
    # Compiled kernels are loaded from here, so it must not be a folder that somebody else has prepared.
    if private.lstat().st_uid != os.getuid():
        raise NeptuneError(f"{folder} cannot be written, and {private} is another user's. Set XDG_CACHE_HOME.")
    (private / folder.name).mkdir(exist_ok=True)
    return private / folder.name


def find_kernel_cache() -> None:
    """Give numba a place for compiled kernels if the install is read-only. With none, importing a kernel fails."""
    if "NUMBA_CACHE_DIR" not in os.environ and not os.access(Path(__file__).parent, os.W_OK):
        os.environ["NUMBA_CACHE_DIR"] = str(cache_folder("kernels"))
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()


class Scratch:
    """A temporary folder that goes with this object. If its process is killed, the next `Scratch` removes it."""

    def __init__(self) -> None:
        from filelock import FileLock, Timeout

        root, prefix = Path(tempfile.gettempdir()), f"neptune-scratch-{os.getuid()}-"
        for path in root.glob(f"{prefix}*.lock"):
            with suppress(Timeout, OSError):
                (lock := FileLock(path, blocking=False)).acquire()
                _remove(path.with_suffix(""), lock, os.getpid())
        self.path = root / f"{prefix}{uuid.uuid4().hex}"
        (lock := FileLock(self.path.with_suffix(".lock"), thread_local=False)).acquire()
        self.cleanup = weakref.finalize(self, _remove, self.path, lock, os.getpid())
        self.path.mkdir(mode=0o700)

    def __getstate__(self) -> dict[str, Path]:
        """A copy in another process knows the folder, and leaves its removal to this one."""
        return {"path": self.path}


def _remove(folder: Path, lock: "BaseFileLock", owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
