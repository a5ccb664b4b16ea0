"""The accuracy of the line fit and of `compare`, and the time and memory of evaluate, fit, inspect and compare."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from processes import measure

from neptune.evaluation.comparison import SUMMARIES, compare
from neptune.evaluation.dead_modules import find_dead_modules
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.noise_rate import estimate_noise_rate
from neptune.events import Events, write_store
from neptune.fits.linefit import LineFitConfig, line_fit
from neptune.shifts.hits import edit_hits
from neptune.shifts.noise import add_noise
from neptune.simulation import SimulationConfig, simulate

STEPS = ("isolation_m", "isolation_ns", "causality_ns", "delay_ns", "huber_m", "outlier_m")


def simulated(kind, count, seed):
    return Events.concatenate(list(simulate(SimulationConfig(kind=kind, events=count, seed=seed, workers=1))))


def line_fit_accuracy(count):
    tracks = simulated("track", count, seed=11)
    line_fit(tracks[:1])
    print("| Noise [Hz] | Median error [°] | Without rejection [°] | Events/s |\n|---|---|---|---|")
    for rate_hz in (0, 100, 600):
        events = add_noise(tracks, rate_hz)
        start = time.process_time()
        table = line_fit(events)
        speed = count / (time.process_time() - start)
        plain = line_fit(events, LineFitConfig(**dict.fromkeys(STEPS, np.inf)))
        errors = [evaluate(events, rows)["direction"].metrics["median_deg"] for rows in (table, plain)]
        print(f"| {rate_hz} | {errors[0]} | {errors[1]} | {speed:,.0f} |")


def compare_accuracy(count):
    print("| Events | Second sample | AUC | Its noise rate [Hz] | Its dead modules |\n|---|---|---|---|---|")
    for kind in ("track", "cascade"):
        first, second = (simulated(kind, count, seed) for seed in (11, 12))
        killed = np.random.default_rng(0).choice(second.detector.num_modules, 100, replace=False)
        holed = edit_hits(second, t=np.where(np.isin(second.sensor, killed), np.nan, second.t))
        for name, events in {"another seed": second, "100 Hz": add_noise(second, 100)}.items():
            comparison = compare(first, events)
            sample = comparison.samples[1].survey
            print(f"| {kind} | {name} | {comparison.tests[SUMMARIES].auc} | {sample.noise_hz} | {sample.dead} |")
        for name, rate_hz, window in (("100 Hz, paper's window", 100, "paper"), ("600 Hz", 600, "readout")):
            print(f"| {kind} | {name} | | {estimate_noise_rate(add_noise(second, rate_hz, window=window))} | |")
        dead = find_dead_modules(holed)
        print(f"| {kind} | 100 modules off | | | {dead}, {np.count_nonzero(~np.isin(dead.rows, killed))} wrongly |")


def cost(count):
    """Each command in its own process, on dim tracks that repeat with new ids."""
    tracks = simulated("track", 1000, seed=11)
    tracks = tracks[tracks.num_hits <= 100]
    tracks = tracks[np.arange(min(count, 20_000)) % len(tracks)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chunks = (
            replace(tracks, event_id=start + np.arange(len(tracks)))[: count - start]
            for start in range(0, count, len(tracks))
        )
        store = write_store(folder / "events", chunks, {})
        guess = store.labels(["energy"])["energy"].to_numpy() * np.random.default_rng(0).lognormal(0, 0.3, count)
        columns = {"energy": guess, "energy_lower": guess / np.exp(0.3), "energy_upper": guess * np.exp(0.3)}
        pq.write_table(pa.table({"event_id": np.arange(count)} | columns), folder / "energy.parquet")
        for command in (
            "fit events --method linefit --out line.parquet",
            "evaluate events line.parquet energy.parquet --out evaluated",
            "inspect events --out inspected",
            "compare events events --out compared",
        ):
            usage = measure("-m", "neptune", *command.split(), cwd=folder)
            print(f"| {count:,} | {command.split()[0]} | {usage.cpu_s:.1f} | {usage.peak_mb:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("linefit", "compare", "cost"))
    parser.add_argument("--events", type=int, nargs="+", help="sample sizes")
    options = parser.parse_args()
    if options.part == "cost":
        print("| Events | Command | CPU time [s] | Peak memory [MB] |\n|---|---|---|---|")
    run = {"linefit": line_fit_accuracy, "compare": compare_accuracy, "cost": cost}[options.part]
    for count in options.events or ([1000, 1_000_000] if options.part == "cost" else [2000]):
        run(count)


if __name__ == "__main__":
    main()
