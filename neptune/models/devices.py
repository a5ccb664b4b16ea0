"""Where a network runs, and in which precision."""

from contextlib import AbstractContextManager
from typing import Any, Literal

import torch

from neptune.errors import NeptuneError
from neptune.progress import note

DeviceName = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "bf16"]


def _gpu_problem() -> str | None:
    """A card that is older than every one that torch was built for still counts as available."""
    major, minor = torch.cuda.get_device_capability()
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    if 10 * major + minor >= min(built_for, default=0):
        return None
    return f"This build of torch has no code for the {torch.cuda.get_device_name()}, which is too old"


def uses_gpu(name: DeviceName) -> bool:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return False
    problem = _gpu_problem() if torch.cuda.is_available() else "torch finds no GPU"
    if problem and name == "cuda":
        raise NeptuneError(f"{problem}. Install a build of torch for your GPU, or leave out --device.")
    if problem:
        note(f"{problem}, so the CPU is used.")
    return problem is None


def autocast(device: torch.device, precision: Precision, training: bool = False) -> AbstractContextManager[Any]:
    """auto is bf16 for training on a GPU that has it. Answers are float32: bf16 moves some by degrees."""
    if precision == "auto" and training and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    # A CUDA graph must hold the casts of the weights, so they may not come from a cache.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def in_float32(beside: torch.Tensor) -> AbstractContextManager[Any]:
    """For layers that give a position or an angle, which bf16 would round to metres and degrees."""
    return torch.autocast("cpu" if beside.is_cpu else "cuda", enabled=False)
