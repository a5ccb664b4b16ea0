"""CPU time of writing, streaming and randomly reading 8 million hits, and the memory of many small stores."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from neptune.events import Events, write_store
from neptune.events.detector import builtin_icecube
from neptune.events.mapped import MappedEvents
from neptune.events.shards import Checksums

EVENTS, BATCH, STORES = 40_000, 256, 500
LABELS = ("dir_x", "dir_y", "dir_z", "energy")
OPEN_ALL = """
import sys
from neptune.readers import open_data
open_data(sys.argv[1]).read()
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")), end="")
"""


def best_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main(folder):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(20, 380, EVENTS)])
    hits = (rng.integers(5160, size=offsets[-1]), 1e4 * rng.random(offsets[-1]), rng.random(offsets[-1]))
    events = Events.from_hits(builtin_icecube(), offsets, *hits, labels={name: rng.random(EVENTS) for name in LABELS})
    store = write_store(folder / "store", [events], {})
    for name, work in {
        "write": lambda: write_store(store.path, [events], {}, overwrite=True),
        "checksums alone": lambda: Checksums.of(store.shards[0]),
        "stream": lambda: sum(map(len, store.chunks())),
    }.items():
        print(f"{name}: {offsets[-1] / best_seconds(work) / 1e6:.0f} million hits a second")
    mapped = MappedEvents(store, LABELS, cache=folder / "cache")
    seconds = best_seconds(lambda: [mapped.take(rng.integers(EVENTS, size=BATCH)) for _ in range(20)])
    print(f"random batches of {BATCH}: {20 * BATCH / seconds:,.0f} events a second")
    for number in range(STORES):
        write_store(folder / f"many/{number}", [replace(events[:5], event_id=np.arange(5) + 5 * number)], {})
    print(f"peak memory with {STORES} stores of IceCube:", flush=True)
    subprocess.run([sys.executable, "-c", OPEN_ALL, folder / "many"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
