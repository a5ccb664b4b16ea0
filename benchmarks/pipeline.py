"""What reading a store and building batches cost beside the network, and how long one event takes.

python benchmarks/pipeline.py TRACKS    # a store from `neptune simulate --kind track`
"""

import argparse
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from neptune.cli import run_command
from neptune.events import EventStore, write_store
from neptune.models.checkpoint import save_model
from neptune.models.model import as_tensors, autocast
from neptune.models.onnx_export import export_onnx
from neptune.models.onnx_runtime import OnnxModel
from neptune.training.finetuning import FinetuneOptions, finetuner
from neptune.training.schedule import plan_steps


def seconds(work):
    """Wall time on a GPU. On one CPU core, CPU time, which other jobs do not disturb."""
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = clock()
    work()
    wait()
    return clock() - start


def training(trainer, count):
    steps = list(islice(plan_steps(trainer.data, trainer.options, trainer.stages, trainer.state.position), count))

    def train(loaded):
        for step, batches in loaded:
            trainer.apply(step, trainer.gradients(step, batches)[0])

    ready = list(trainer.loaded(steps))
    train(ready if torch.cuda.is_available() else ready[:2])  # A GPU compiles a kernel for each size of event.
    building = seconds(lambda: [trainer.step_batches(step) for step in steps])
    in_memory, from_store = seconds(lambda: train(ready)), seconds(lambda: train(trainer.loaded(steps)))
    print(
        f"  training: {sum(len(step.draw) for step in steps) / from_store:,.0f} events/s from the store, "
        f"{in_memory / from_store:.0%} of the rate in memory; building batches is {building / from_store:.1%} of a step"
    )


def prediction(model, events, name, folder, repeats):
    write_store(folder / "events", [replace(events, event_id=np.arange(len(events)))], {}, overwrite=True)
    ready = [as_tensors(model.backbone.inputs(batch), model.device) for _, batch in model.batches(events)]
    arguments = [str(folder / "model"), str(folder / "events"), "--out", str(folder / "out.parquet"), "--overwrite"]
    model.predict(events[:20])

    def network():
        with torch.no_grad(), autocast(model.device, "auto"):
            for batch in ready:
                model(batch)

    turns = [(seconds(network), seconds(lambda: run_command("predict", arguments))) for _ in range(repeats)]
    in_memory, from_store = np.median(turns, axis=0)
    print(
        f"  predict, {name}: {len(events) / from_store:,.0f} events/s from file to file, "
        f"{in_memory / from_store:.0%} of the rate in memory"
    )


def latency(model, samples, folder):
    export_onnx(model, folder / "model.onnx", overwrite=True)
    for runtime, runner in {"torch": model, "ONNX": OnnxModel(folder / "model.onnx", threads=1)}.items():
        medians = {
            name: np.median([seconds(lambda e=event, r=runner: r.predict(e)) for event in events[:60]])
            for name, events in samples.items()
        }
        print(f"  one event, {runtime}: " + ", ".join(f"{name} {1e3 * s:.1f} ms" for name, s in medians.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("--presets", nargs="+", default=["tiny", "small"])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--events", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=3, help="turns of each side of `predict`; the median counts")
    parts = ["training", "predict", "latency"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    torch.set_num_threads(1)
    events = EventStore.open(options.tracks).select(np.s_[: 2 * options.events]).read()
    samples = {"all tracks": events[: options.events], "dim": events[events.num_hits <= 256][: options.events]}
    for preset in options.presets:
        print(preset)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            settings = {"data": [str(options.tracks)], "task": "direction", "preset": preset}
            trainer = finetuner(FinetuneOptions(out=folder / "model", **settings))
            if "training" in options.parts:
                training(trainer, options.steps * (10 if preset == "tiny" else 1))
            model = trainer.objective.model.eval()
            save_model(model, folder / "model")
            for title, sample in samples.items() if "predict" in options.parts else ():
                prediction(model, sample, title, folder, options.repeats)
            if "latency" in options.parts:
                latency(model, {"dim": samples["dim"], "bright": events[events.num_hits > 2000]}, folder)


if __name__ == "__main__":
    main()
