"""Memory and time against the number of events, and one event of a million hits.

The many events have 10 hits each and the network is a minimal one, so that what grows with the data is not hidden
behind the network. Training takes a fixed 100 steps: its time is that of opening the store and checking its labels.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from processes import measure

from neptune.events import Events, write_store
from neptune.events.detector import builtin_icecube

MINIMAL = "--preset tiny " + " ".join(
    f"--backbone.{setting}"
    for setting in ["depth=1", "width=8", "heads=1", "feed_forward=8", "fit_steps=0", "neighbors=1"]
)


def random_events(first_id, counts):
    rng = np.random.default_rng(first_id)
    hits, detector = sum(counts), builtin_icecube()
    labels = dict(zip(("dir_x", "dir_y", "dir_z"), rng.normal(size=(3, len(counts))), strict=True))
    sensor, time = rng.integers(len(detector), size=hits), rng.uniform(0, 3000, hits)
    ids = first_id + np.arange(len(counts))
    return Events.from_hits(detector, np.cumsum([0, *counts]), sensor, time, event_id=ids, labels=labels)


def report(title, chunks, training, predict):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_DATASETS_CACHE"] = str(Path(folder) / "cache")
        write_store(Path(folder) / "events", chunks, {})
        lines = (
            f"finetune --data events --task direction {training} --out model",
            "predict model events --out p.parquet",
        )
        usages = [measure("-m", "neptune", *line.split(), cwd=folder) for line in lines[: 1 + predict]]
    print(f"| {title} | " + " | ".join(f"{use.cpu_s:.0f} | {use.private_mb:.0f}" for use in usages) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--presets", nargs="*", default=["small", "paper"], help="for the events of a million hits")
    parser.add_argument("--predict", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    print("| Input | `finetune`: CPU s | MB | `predict`: CPU s | MB |\n|---|---|---|---|---|")
    for events in options.events:
        chunks = (random_events(start, [10] * min(50_000, events - start)) for start in range(0, events, 50_000))
        report(f"{events:,} events", chunks, f"{MINIMAL} --steps 100", options.predict)
    for preset in options.presets:
        chunks = [random_events(0, [1_000_000] * 3 + [10] * 7)]
        report(f"3 events of a million hits, `{preset}`", chunks, f"--preset {preset} --epochs 1", options.predict)


if __name__ == "__main__":
    main()
