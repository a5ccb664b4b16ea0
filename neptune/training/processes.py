"""The processes of one training, as accelerate has started them."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import InitProcessGroupKwargs, broadcast_object_list, gather_object
from torch import Tensor

from neptune.errors import NeptuneError
from neptune.models.devices import uses_gpu
from neptune.progress import note
from neptune.training.config import TrainOptions

_PATIENCE = timedelta(hours=12)
"""How long processes wait for each other. One may be unpacking a large store."""
_REFUSED = {
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism config",
}


def _setting(name: str, default: str) -> str:
    return os.environ.get(name, default).lower()


def with_launcher_settings[Options: TrainOptions](options: Options) -> Options:
    """Honour what `accelerate launch` or `accelerate config` asks for, or refuse it."""
    for variable, name in _REFUSED.items():
        if _setting(variable, "false") in ("true", "1"):
            raise NeptuneError(
                f"accelerate is set to use {name}, but each of neptune's processes holds the whole model. "
                "Launch with --multi_gpu instead, or run `accelerate config` again."
            )
    if _setting("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "1") != "1":
        raise NeptuneError(
            "accelerate is set to accumulate gradients, which neptune does by itself. Set that to 1, and give "
            "--batch_tokens for a step and --micro_batch_tokens for what fits in memory."
        )
    changes: dict[str, Any] = {}
    # The launcher says "no" also when it was told nothing, so that leaves the choice to --precision.
    if (precision := _setting("ACCELERATE_MIXED_PRECISION", "no")) != "no":
        if precision != "bf16" or options.precision == "float32":
            raise NeptuneError(
                f"accelerate is set to the mixed precision {precision}, and --precision is {options.precision}. "
                "neptune trains in bf16 or float32: set accelerate's to no, and choose with --precision."
            )
        changes["precision"] = "bf16"
    if (compiler := _setting("ACCELERATE_DYNAMO_BACKEND", "no")) != "no":
        if compiler != "inductor":
            raise NeptuneError(f"accelerate is set to compile with {compiler}. Set it to inductor or to no.")
        changes["compile"] = True
    if _setting("ACCELERATE_USE_CPU", "false") in ("true", "1") and options.device == "auto":
        changes["device"] = "cpu"
    return replace(options, **changes)


class Processes:
    def __init__(self, options: TrainOptions) -> None:
        from accelerate.tracking import get_available_trackers

        installed = [str(tracker) for tracker in get_available_trackers()] if options.trackers else []
        if missing := [name for name in options.trackers if name not in installed]:
            raise NeptuneError(
                f"The tracker {missing[0]!r} is unknown to accelerate, or not installed: pip install it."
            )
        gpu = uses_gpu(options.device)
        # accelerate keeps its first choice for the life of the process, and needs ours only to connect several.
        alone = _setting("WORLD_SIZE", "1") == "1"
        self.accelerator = Accelerator(
            cpu=not (torch.cuda.is_available() if alone else gpu),
            mixed_precision="no",  # A step applies autocast itself, in the same way as prediction.
            log_with=options.trackers or None,
            project_dir=f"{options.out.resolve()}.trackers",
            kwargs_handlers=[InitProcessGroupKwargs(timeout=_PATIENCE)],
        )
        self.device = self.accelerator.device if gpu else torch.device("cpu")
        self.rank, self.count = self.accelerator.process_index, self.accelerator.num_processes

    def say(self, message: str) -> None:
        if self.rank == 0:
            note(message)

    def on_first[T](self, work: Callable[[], T]) -> T:
        """Only the first process touches the output, so the others need no share in its disk. All get the outcome."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except (NeptuneError, OSError) as error:
                outcome = [error]
        (result,) = broadcast_object_list(outcome)
        if isinstance(result, BaseException):
            raise result
        return result

    def gather[T](self, items: list[T]) -> list[T]:
        return gather_object(items) if self.count > 1 else items

    def add_up(self, values: Tensor) -> None:
        if self.count > 1:
            torch.distributed.all_reduce(values)
