"""A user's reader for a format of their own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.readers import formats
from neptune.readers.hit_table import as_table, memory_hits, read_hit_table
from neptune.readers.source import Batch, Input, Job
from neptune.readers.truth import index_truth, rows_for

ReadFile = Callable[[Path], Iterable[Any]]


def register_reader(suffix: str, read: ReadFile) -> None:
    """Let every command, and `read_events`, read the files whose names end in `suffix`.

    Args:
        suffix: Such as ".evt". It goes before neptune's own formats, and folders are searched for it.
        read: Called with a file's path. It yields pieces of whole events, so that a large file need not fit into
            memory. A piece is a table of hits, or a pair of that and a table of labels with one row per event. Both
            have `event_id`, and may be anything that `read_events` takes as a table in memory.
    """
    if not suffix.startswith(".") or not callable(read):
        raise NeptuneError('Call register_reader with an ending and a function, as in register_reader(".evt", read).')
    name = f"{suffix} files"
    formats.add(
        formats.Format(
            name,
            suffixes=(suffix.lower(),),
            recognises=lambda path, head: path.name.lower().endswith(suffix.lower()),
            open=lambda path, mapping: Input(str(path), name, partial(_batches, read, path)),
        )
    )


def _batches(read: ReadFile, path: Path, job: Job) -> Iterator[Batch]:
    job.refuse_truth_name()
    source, mapping = str(path), job.options.column_map()
    for piece in _pieces(read, path):
        hits, labels = piece if isinstance(piece, tuple) else (piece, None)
        truth = None if labels is None else index_truth(as_table(labels, f"The labels of {source}"), mapping, source)
        # As the one input of a job of its own, the piece keeps the events that only its labels list.
        own_job = replace(job, truth=truth, is_single=True, cache={})
        for batch in read_hit_table(memory_hits(hits, mapping, source), own_job):
            if truth is not None:
                assert batch.ids is not None
                rows = rows_for(truth, batch, batch.ids, source, own_job).drop_columns("event_id")
                batch.truth |= dict(zip(rows.column_names, rows.columns, strict=True))
            yield batch


def _pieces(read: ReadFile, path: Path) -> Iterator[Any]:
    try:
        pieces = read(path)
        is_one = isinstance(pieces, tuple | dict | np.ndarray) or hasattr(pieces, "columns")
        yield from [pieces] if is_one else pieces
    except NeptuneError:
        raise
    except (ValueError, LookupError, EOFError) as error:
        raise NeptuneError(
            f"{path} could not be read by {getattr(read, '__name__', 'its reader')} ({type(error).__name__}: {error}). "
            "Check the file, or mend the reader."
        ) from error
