"""Training and prediction from a store, beside the same work on batches that are already in memory.

python benchmarks/pipeline.py TRACKS    # a store from `neptune simulate --kind track`
"""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from neptune.cli import run_command
from neptune.events import EventStore
from neptune.models.checkpoint import save_model
from neptune.training.finetuning import FinetuneOptions, finetuner

ON_GPU = torch.cuda.is_available()


def seconds(work):
    """Wall time on a GPU. On one CPU core, CPU time, which other jobs disturb less."""
    clock = time.perf_counter if ON_GPU else time.process_time
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    wait()
    start = clock()
    work()
    wait()
    return clock() - start


def train(trainer, loaded):
    """Steps as the loop takes them, with its look at the figures every few. Returns the number of events."""
    events = 0
    for number, (step, batches) in enumerate(loaded, 1):
        outcome = trainer.updater(step, batches)
        events += len(step.draw)
        if number % trainer.options.log_steps == 0:
            outcome.figures.tolist()
    return events


def warm_up(trainer):
    """Compile, and record the usual shapes."""
    return seconds(lambda: train(trainer, trainer.loader.ahead(islice(trainer.steps(), 60 if ON_GPU else 2))))


def training(trainer, count):
    lead = 40 if ON_GPU else 0  # The loader processes start meanwhile, and what they have built ahead is used up.
    loaded, events = trainer.loader.ahead(islice(trainer.steps(), lead + count + 1)), []
    train(trainer, islice(loaded, lead))
    from_store = seconds(lambda: events.append(train(trainer, islice(loaded, count))))
    loaded.close()
    ready = list(trainer.loader.ahead(islice(trainer.steps(), min(count, 60))))
    in_memory = seconds(lambda: events.append(train(trainer, ready)))
    print(
        f"  training, {events[0] / count:,.0f} events a step: {events[0] / from_store:,.0f} events/s from the store, "
        f"{events[1] / in_memory:,.0f} in memory",
        flush=True,
    )


def prediction(model, store, folder):
    save_model(model.eval(), folder / "model", overwrite=True)
    sample = store.select(np.arange(min(len(store), 30_000))).read()
    job = model.job(sample).map(lambda batch: batch.to(model.device))
    model.start(job)
    in_memory = len(sample) / min(seconds(lambda: model.start(job)) for _ in range(2))
    arguments = [str(folder / "model"), str(store.path), "--out", str(folder / "out.parquet"), "--overwrite"]
    from_store = len(store) / min(seconds(lambda: run_command("predict", arguments)) for _ in range(2))
    print(
        f"  predict: {from_store:,.0f} events/s from file to file, {from_store / in_memory:.0%} of the "
        f"{in_memory:,.0f} in memory",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("--presets", nargs="+", default=["small", "medium"] if ON_GPU else ["tiny", "small"])
    parser.add_argument("--batch_tokens", type=int, nargs="+", default=[None], help="by default the preset's")
    parser.add_argument("--steps", type=int, default=200 if ON_GPU else 10)
    parser.add_argument("--parts", nargs="+", choices=["training", "predict"], default=["training", "predict"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    for preset in options.presets:
        print(preset)
        with tempfile.TemporaryDirectory() as name:
            for tokens in options.batch_tokens:
                settings = {"task": "direction", "preset": preset, "batch_tokens": tokens, "epochs": 1000}
                trainer = finetuner(FinetuneOptions(data=str(options.tracks), out=Path(name, "unwritten"), **settings))
                if "training" in options.parts:
                    print(f"  {warm_up(trainer):.0f} s to compile and warm up")
                    training(trainer, options.steps)
            if "predict" in options.parts:
                prediction(trainer.objective.model, EventStore.open(options.tracks), Path(name))


if __name__ == "__main__":
    main()
