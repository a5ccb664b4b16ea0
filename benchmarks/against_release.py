"""`small` on one CPU core, beside an earlier neptune, through the interfaces that both have.

    python benchmarks/against_release.py OLD_CHECKOUT TRACKS    # a store that the old one has simulated

The two take turns, each in a process of its own, and each is credited with its best turn.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "neptune-small-direction"
HEADINGS = ["Training, tracks/s", "Prediction, tracks/s", "One event, ms", "First predict of 500 tracks, s"]
STEPS, BATCH = 200, 44


def timed(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(tracks, folder, seed):
    import numpy as np

    import neptune
    from neptune.evaluation.metrics import evaluate
    from neptune.training.finetuning import FinetuneOptions, finetune

    def train(steps):
        """Runs of two lengths differ by their steps alone."""
        settings = {
            "validation_events": 8,
            "calibration_events": 8,
            "batch_events": BATCH,
            "seed": seed,
            "overwrite": True,
        }
        return timed(
            lambda: finetune(FinetuneOptions(data=tracks, task="direction", out=folder, steps=steps, **settings))
        )

    train(5)
    training = (STEPS - 5) * BATCH / abs(train(5) - train(STEPS))
    test = neptune.read_events(tracks, split="test")
    error = evaluate(test, neptune.load_model(folder / "last").predict(test))["direction"].metrics["median_deg"].value
    events, model = neptune.read_events(tracks, select="event_id < 1500"), neptune.load_model(MODEL)
    model.predict(events[:50])
    one = np.median([timed(lambda event=event: model.predict(event)) for event in events[:100]])
    print(json.dumps([training, len(events) / timed(lambda: model.predict(events)), 1e3 * one, error]))


def turn(checkout, tracks, seed):
    environment = os.environ | {"PYTHONPATH": str(checkout), "CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder:
        run = {"check": True, "capture_output": True, "cwd": folder}
        one_core = environment | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
        command = [sys.executable, Path(__file__).resolve(), checkout, tracks, "--measure", str(seed)]
        figures = json.loads(subprocess.run(command, env=one_core, **run).stdout)
        neptune = [sys.executable, "-m", "neptune"]
        subprocess.run(
            [*neptune, "convert", tracks, "--select", "event_id < 500", "--out", "few"], env=environment, **run
        )
        start, new_install = time.perf_counter(), environment | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
        subprocess.run([*neptune, "predict", MODEL, "few", "--out", "few.parquet"], env=new_install, **run)
        return [*figures[:-1], time.perf_counter() - start, figures[-1]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure is not None:
        return measure(str(options.tracks), Path("model"), options.measure)
    checkouts = options.checkout.resolve(), Path(__file__).resolve().parents[1]
    turns = [
        [turn(checkout, options.tracks.resolve(), seed) for checkout in checkouts] for seed in range(options.turns)
    ]
    print("| | Before | Now | Gain |\n|---|---|---|---|")
    for row, heading in enumerate(HEADINGS):
        best = max if "/s" in heading else min
        old, new = (best(figures[side][row] for figures in turns) for side in (0, 1))
        print(f"| {heading} | {old:.4g} | {new:.4g} | {new / old if best is max else old / new:.2f}x |")
    errors = (", ".join(f"{figures[side][-1]:.2f}" for figures in turns) for side in (0, 1))
    print(f"| Median error after {STEPS * BATCH:,} events, for each seed, ° | {' | '.join(errors)} | |")


if __name__ == "__main__":
    main()
