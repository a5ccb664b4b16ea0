"""Save one step's gradients and a finished model: python one_step.py DATA OUT_FOLDER PROCESSES"""

import sys
from pathlib import Path

from safetensors.torch import save_file

from neptune.training.finetuning import FinetuneOptions, finetune, finetuner
from neptune.training.schedule import plan_steps


def one_step(data, folder, processes, micro_batch_tokens=None):
    settings = {"task": "cascade", "preset": "tiny", "clip": 1e9, "micro_batch_tokens": micro_batch_tokens}
    # Each round of an untrained fit magnifies rounding, and five would make it nearly 1% of the gradient.
    settings |= {"unlabeled": data, "unlabeled_weight": 1, "backbone": {"fit_steps": 1}}
    trainer = finetuner(FinetuneOptions(data=[data], out=folder / "model", batch_events=11, **settings))
    assert trainer.accelerator.num_processes == processes
    step = next(plan_steps(trainer.data, trainer.options, trainer.stages, trainer.state.position))
    trainer.gradients(step, trainer.step_batches(step))
    if trainer.accelerator.is_main_process:
        gradients = {name: weight.grad for name, weight in trainer.objective.named_parameters()}
        save_file(gradients, folder / "gradients.safetensors")
    # With one event in a step, the second process has none.
    finetune(FinetuneOptions(data=[data], out=folder / "model", batch_events=1, steps=3, **settings))


if __name__ == "__main__":
    one_step(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
