"""torch.compile for parts of a network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def compile_for_training(module: nn.Module, *methods: str) -> None:
    """Compile methods for batches of any size. Validation stays eager: it would never earn a graph of its own back."""

    def switched(eager: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(eager, dynamic=True)
        return lambda *arguments: (compiled if module.training else eager)(*arguments)

    for name in methods:
        setattr(module, name, switched(getattr(module, name)))
