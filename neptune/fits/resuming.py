"""Keep each batch's predictions on disk, so that an interrupted run takes up where it stopped."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from neptune import __version__
from neptune.events import Events
from neptune.events.manifest import detector_fingerprint
from neptune.events.store import events_to_arrow
from neptune.outputs import output_file
from neptune.progress import note

Fit = Callable[[Events], pa.Table]


@contextmanager
def resumable(fit: Fit, out: Path, settings: str, inputs: list[Path]) -> Iterator[Fit]:
    """Yield `fit` with a memory, in a hidden folder beside `out` that goes when the block ends without an error.

    A batch is known by its events, the `settings` and the content of the files in `inputs`, so changing any of them
    never brings back a stale result.
    """
    folder = out.with_name(f".{out.name}.unfinished")
    job = hashlib.sha256(f"{__version__} {settings}".encode())
    for path in inputs:
        with path.open("rb") as file:
            job.update(hashlib.file_digest(file, "sha256").digest())
    resumed = False

    def remembering(events: Events) -> pa.Table:
        nonlocal resumed
        key = job.copy()
        key.update(detector_fingerprint(events.detector).encode())
        for batch in events_to_arrow(events).combine_chunks().to_batches():
            key.update(batch.serialize())
        path = folder / f"{key.hexdigest()[:32]}.parquet"
        if not path.exists():
            table = fit(events)
            with output_file(path, overwrite=True) as staged:
                pq.write_table(table, staged)
        elif not resumed:
            resumed = True
            note(f"Resuming from the batches in {folder}.")
        return pq.read_table(path)

    yield remembering
    shutil.rmtree(folder, ignore_errors=True)
