"""torch.compile for parts of a network."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from neptune.ops.segments import Segments


def _free_first_axes(value: Any) -> None:
    """With `dynamic=True`, the channels and every constant would be free too, which makes slower kernels."""
    if isinstance(value, Tensor):
        torch._dynamo.maybe_mark_dynamic(value, 0)
    elif isinstance(value, Segments):
        _free_first_axes(vars(value))
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            _free_first_axes(part)


def compile_for_training(module: nn.Module, *methods: str) -> None:
    """Compile methods for batches of any size. Validation stays eager: it would never earn a graph of its own back."""

    def switched(eager: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(eager)

        def call(*arguments: Any) -> Any:
            if not module.training:
                return eager(*arguments)
            _free_first_axes(arguments)
            return compiled(*arguments)

        return call

    for name in methods:
        setattr(module, name, switched(getattr(module, name)))
