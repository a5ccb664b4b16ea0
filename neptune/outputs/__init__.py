"""The one owner of outputs. They spare their inputs and other people's files, have one writer, and appear whole."""

import errno
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from neptune.errors import NeptuneError
from neptune.outputs.authorship import SIGNATURE, is_ours, is_shard, listed_files
from neptune.outputs.overlap import check_apart, input_paths

__all__ = [
    "SIGNATURE",
    "NoRoomError",
    "check_apart",
    "check_file",
    "check_folder",
    "claim",
    "input_paths",
    "output_file",
    "output_folder",
]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_claimed: set[tuple[int, Path]] = set()
"""The outputs that this process holds, each with its thread."""


class NoRoomError(NeptuneError):
    """The disk is full, or the user's quota on it."""


@contextmanager
def claim(out: str | Path, inputs: Iterable[str | Path] = (), *, wait: bool = False) -> Iterator[None]:
    """Be the only writer of `out`, which may not be, hold or lie inside any of `inputs`. Claims may be nested.

    Args:
        inputs: Files, folders and globs. Those that do not exist are passed over.
        wait: Wait for another writer to finish, where by default it is an error.
    """
    check_apart(Path(out), inputs)
    path = Path(os.path.realpath(out))
    if (key := (threading.get_ident(), path)) in _claimed:
        yield
        return
    if not path.name:
        raise NeptuneError(f"{out} is the root folder. Choose another --out.")
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, [parent for parent in path.parents if not parent.exists()])
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = _workplace(path) / f".{path.name}.lock"
        try:
            stack.enter_context(FileLock(lock, blocking=wait))
        except Timeout:
            raise NeptuneError(f"Another command is writing {out}. Wait for it, or choose another --out.") from None
        stack.callback(lock.unlink, missing_ok=True)  # While it is held, so that nobody else can hold the old file.
        _claimed.add(key)
        stack.callback(_claimed.remove, key)
        _remove_abandoned(path)
        yield


def _workplace(path: Path) -> Path:
    """Where an output's lock and unfinished files go: beside it, unless it is a disk of its own or they cannot."""
    is_alone = path.is_dir() and (path.is_mount() or not os.access(path.parent, os.W_OK))
    return path if is_alone else path.parent


def _is_working_file(entry: Path, path: Path) -> bool:
    ending = entry.name.removeprefix(f".{path.name}.")
    return ending != entry.name and bool(re.fullmatch(r"lock|\w{8}\.partial", ending))


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _remove_abandoned(path: Path) -> None:
    """Remove what a writer that was killed left in `_staged`."""
    for entry in _workplace(path).iterdir():
        if _is_working_file(entry, path) and entry.is_dir():
            shutil.rmtree(entry, ignore_errors=True)


def check_file(path: Path, overwrite: bool) -> None:
    """Refuse to replace a file without permission, and always if neptune did not write it. Call it before long work."""
    if path.is_dir():
        raise NeptuneError(f"{path} is a folder. Give the name of a file to write.")
    if not path.exists():
        return
    if is_shard(path):
        raise NeptuneError(f"{path} is part of a store, so it will not be replaced. Choose another --out.")
    if not is_ours(path):
        raise _foreign(path)
    if not overwrite:
        raise NeptuneError(f"{path} already exists. Pass --overwrite to replace it, or choose another --out.")


def check_folder(path: Path, overwrite: bool, marker: str) -> None:
    """Refuse to replace a folder without permission, and always if it is not this kind of output.

    Args:
        marker: The name of a file that every finished output of this kind holds.
    """
    if not path.exists():
        return
    if not path.is_dir():
        raise NeptuneError(f"{path} is a file. Give the name of a folder to write.")
    if all(_is_working_file(entry, path.resolve()) for entry in path.iterdir()):
        return
    if not (path / marker).exists() or not is_ours(path / marker):
        raise NeptuneError(
            f"{path} holds other files than this command's output, so it will not be replaced. "
            "Choose a new or empty folder for --out."
        )
    if not overwrite:
        raise NeptuneError(f"{path} already holds a finished output. Pass --overwrite, or choose another --out.")


def _foreign(path: Path) -> NeptuneError:
    return NeptuneError(
        f"{path} already exists, and neptune did not write it, so it will not be replaced. "
        "Move it away, or choose another --out."
    )


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A path with the same name, on the same file system, in a hidden folder that is removed afterwards."""
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", suffix=".partial", dir=_workplace(path)) as folder:
            yield Path(folder) / path.name
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise NoRoomError(
            f"There is no room to write {path} ({os.strerror(error.errno)}). Free some space, and run this again."
        ) from error


@contextmanager
def output_file(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` if the block ends without an error.

    The file must hold `SIGNATURE` near its start or its end, or else a later run will not replace it.
    """
    with claim(path):
        check_file(path, overwrite)
        target = path.resolve()
        with _staged(target) as staged:
            staged = staged.with_name(path.name)  # Writers go by the ending, which a link's target may not share.
            yield staged
            check_file(path, overwrite)
            staged.replace(target)


@contextmanager
def output_folder(path: Path, overwrite: bool = False, *, marker: str) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `path` if the block ends without an error.

    The block must write `marker` (see `check_folder`), with `SIGNATURE` in it. Overwriting keeps what the user has put
    into the old folder: only the files that the new output also has, and an old store's shards, go.
    """
    with claim(path):
        check_folder(path, overwrite, marker)
        path = path.resolve()
        with _staged(path) as staged:
            staged.mkdir()
            yield staged
            if path.exists():
                check_folder(path, overwrite, marker)
                _merge(staged, path, marker)
            else:
                staged.rename(path)


def _merge(staged: Path, path: Path, marker: str) -> None:
    """The folder itself stays, as a shell may be in it. Its marker goes first and comes back last."""
    names = sorted((file.relative_to(staged) for file in staged.rglob("*") if file.is_file()), key=Path(marker).__eq__)
    folders = {path / name.parent for name in names}
    for folder in folders:
        if folder.is_file():
            raise _foreign(folder)
    listed = {file for folder in folders for file in listed_files(folder)}
    for name in names:
        if (path / name).is_dir() or (is_shard(staged / name) and (path / name).exists() and path / name not in listed):
            raise _foreign(path / name)
    # Deleting large files takes long, so the old ones are only moved while the folder is incomplete.
    bin_folder = Path(tempfile.mkdtemp(dir=staged.parent))
    for number, old in enumerate([*(path / name for name in reversed(names)), *listed]):
        if os.path.lexists(old):
            old.rename(bin_folder / str(number))
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).rename(path / name)
    for folder in {file.parent for file in listed} - folders - {path}:
        _remove_if_empty([folder])
