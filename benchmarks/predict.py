"""`neptune predict` from an event store to a Parquet file, for each network size.

The networks are untrained, which does not change their speed. Each gets as many events as fill --seconds. The times
include loading the checkpoint, reading, features, the network and writing, but not Python's imports.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from neptune.cli import main as neptune
from neptune.events import Events, write_store
from neptune.models.checkpoint import save_model
from neptune.models.model import Model
from neptune.models.presets import BACKBONES, PRESETS
from neptune.models.tasks import TASKS
from neptune.shifts.noise import add_noise
from neptune.simulation import SimulationConfig, simulate

ENERGIES_GEV = {"1-10 TeV": (1e3, 1e4), "0.1-1 PeV": (1e5, 1e6)}
DISTINCT_EVENTS = 200


def showers(low: float, high: float) -> Events:
    config = SimulationConfig(
        kind="cascade", events=DISTINCT_EVENTS, contained=True, min_energy=low, max_energy=high, seed=0
    )
    return add_noise(Events.concatenate(list(simulate(config))), 500)


def seconds_to_predict(model: Path, events: Events, count: int) -> tuple[float, float]:
    """Wall and CPU seconds for a file of `count` events."""
    data, out = model.with_name("events"), model.with_name("predictions.parquet")
    write_store(data, [replace(events[np.arange(count) % len(events)], event_id=np.arange(count))], {}, overwrite=True)
    wall, cpu = time.perf_counter(), time.process_time()
    neptune(["predict", str(model), str(data), "--out", str(out), "--device", "cpu", "--overwrite"])
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=list(PRESETS), default=list(PRESETS))
    parser.add_argument("--seconds", type=float, default=5.0, help="about how long one measurement takes")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    samples = {name: showers(*energies) for name, energies in ENERGIES_GEV.items()}
    detector = next(iter(samples.values())).detector
    headings = [f"{name} ({events.num_hits.mean():,.0f} hits), ms" for name, events in samples.items()]
    lines = [f"| Preset | Parameters | {' | '.join(headings)} |", "|---" * (2 + len(samples)) + "|"]
    with tempfile.TemporaryDirectory() as folder:
        for name in options.presets:
            preset, path = PRESETS[name], Path(folder) / name
            backbone = BACKBONES[preset.backbone](preset.config, detector)
            model = Model(backbone, detector, "cascade", TASKS["cascade"], preset.head)
            save_model(model, path)
            cells = []
            for events in samples.values():
                count, (wall, cpu) = 4, seconds_to_predict(path, events, 4)  # This one also compiles.
                while count == 4 or cpu < options.seconds / 2:
                    count = max(2 * count, int(count * options.seconds / cpu))
                    wall, cpu = seconds_to_predict(path, events, count)
                cells.append(f"{1e3 * wall / count:.3g} (CPU {1e3 * cpu / count:.3g})")
            lines.append(f"| {name} | {sum(weight.numel() for weight in model.parameters()):,} | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
