"""Loader processes, which prepare batches ahead of a GPU."""

import gc
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import torch
from torch.utils.data import DataLoader, Dataset

from neptune.cores import available_cores
from neptune.errors import NeptuneError
from neptune.stopping import SIGNALS

_MOST_WORKERS = 14


def default_workers(device: torch.device) -> int:
    """On a CPU they would only take cores from the network. The processes of one node share its cores."""
    cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(max(cores - 2, 1), _MOST_WORKERS)


class _Work(Dataset):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __getitem__(self, item: Any) -> Any:
        try:
            return self.work(item)
        except NeptuneError as error:
            return error  # Raised here, it would reach the user inside a traceback.


def _start_worker(_: int) -> None:
    gc.freeze()  # Collecting the parent's CUDA objects would call a driver that does not survive a fork.
    pa.set_cpu_count(1)
    # Signals reach the whole group of processes, and the main one decides when to stop.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    threading.Thread(target=_end_when_told, daemon=True).start()


def _end_when_told() -> None:
    while signal.sigwaitinfo(SIGNALS).si_pid != os.getppid():
        pass
    os._exit(0)


def in_order[T, U](work: Callable[[T], U], items: Iterable[T], workers: int, device: torch.device) -> Iterator[U]:
    """`map(work, items)`, done ahead by processes, with the results in pinned memory for a GPU."""
    if not workers:
        yield from map(work, items)
        return
    loader = DataLoader(
        _Work(work),
        sampler=items,
        batch_size=None,
        collate_fn=lambda result: result,
        num_workers=workers,
        worker_init_fn=_start_worker,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
        # A forked worker starts at once, has the user's plugins, and needs no `__main__` guard in their script.
        multiprocessing_context="fork",
    )
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads, none of which the workers use.
        results = iter(loader)
    for result in results:
        if isinstance(result, NeptuneError):
            raise result
        yield result
