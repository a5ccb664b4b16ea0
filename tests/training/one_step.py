"""Save one step's gradients and a finished model: python one_step.py DATA OUT_FOLDER PROCESSES"""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import save_file

from neptune.errors import StoppedEarly
from neptune.training.finetuning import FinetuneOptions, finetune, finetuner


def one_step(data, folder, processes, micro_batch_tokens=None):
    settings = {"task": "cascade", "preset": "tiny", "clip": 1e9, "micro_batch_tokens": micro_batch_tokens}
    settings |= {"unlabeled": data, "unlabeled_weight": 1, "backbone": {"fit_steps": 2}}
    trainer = finetuner(FinetuneOptions(data=[data], out=folder / "model", batch_events=11, **settings))
    assert trainer.processes.count == processes
    step = next(trainer.steps())
    trainer.updater.gather(step, trainer.loader.step_batches(step))
    if trainer.processes.rank == 0:
        gradients = {name: weight.grad / 11 for name, weight in trainer.objective.named_parameters()}
        save_file(gradients, folder / "gradients.safetensors")
    # With one event in a step, the second process has none.
    # Its output lies elsewhere, as on a node with a disk of its own, and it resumes all the same.
    own = folder / ("model" if trainer.processes.rank == 0 else "elsewhere/model")
    options = FinetuneOptions(data=[data], out=own, batch_events=1, steps=3, **settings)
    with pytest.raises(StoppedEarly):
        finetune(replace(options, max_minutes=0))
    finetune(options)
    assert not (folder / "elsewhere").exists()


if __name__ == "__main__":
    one_step(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
