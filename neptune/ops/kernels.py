"""Running numba kernels as steps of a torch network, with their gradients, on as many threads as torch uses.

A kernel works on a run of whole events. Each has a plain twin in torch, which runs on a GPU and is what is exported.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_ROWS_PER_THREAD = 512
_wanted = ContextVar("kernels", default=True)

Arrays = tuple[np.ndarray, ...]


def kernels_wanted() -> bool:
    return _wanted.get()


@contextmanager
def use_kernels(wanted: bool) -> Iterator[None]:
    """The plain twins are half as fast, but need no compiling, which takes seconds on first use."""
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    # Plain threads: numba's own pools abort after a fork, or when two threads enter at once.
    return ThreadPoolExecutor(threads)


def over_events(function: Callable[..., Any], offsets: np.ndarray, *arguments: Any) -> list[Any]:
    """Call `function(first, last, offsets, *arguments)` on runs of events that together are all of them."""
    threads = min(torch.get_num_threads(), int(offsets[-1]) // _ROWS_PER_THREAD)
    if threads < 2:
        return [function(0, len(offsets) - 1, offsets, *arguments)]
    cuts = np.unique(np.searchsorted(offsets, np.linspace(0, offsets[-1], threads + 1))).tolist()
    pool = _pool(torch.get_num_threads())
    others = [pool.submit(function, *run, offsets, *arguments) for run in pairwise(cuts[1:])]
    return [function(cuts[0], cuts[1], offsets, *arguments), *(other.result() for other in others)]


class Kernel(NamedTuple):
    forward: Callable[..., Arrays]
    """(offsets, *inputs) to outputs."""
    backward: Callable[..., Sequence[np.ndarray | None]]
    """(offsets, inputs, outputs, the outputs' gradients) to the inputs' gradients."""
    kept: int = 0
    """How many of the last outputs serve `backward` alone."""

    def __call__(self, offsets: np.ndarray, *inputs: Tensor | float | None) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            return _Step.apply(self, offsets, *inputs)
        return self.tensors(self.forward(offsets, *_arrays(inputs)))

    def tensors(self, outputs: Arrays) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, outputs[: len(outputs) - self.kept]))


def _arrays(values: Sequence[Tensor | float | None]) -> tuple[Any, ...]:
    """Contiguous, so that each kernel compiles once. Gradients must be switched off."""
    return tuple([value.contiguous().numpy() if isinstance(value, Tensor) else value for value in values])


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kernel: Kernel, offsets: np.ndarray, *inputs: Tensor | float | None
    ) -> tuple[Tensor, ...]:
        context.inputs = _arrays(inputs)
        context.kernel, context.offsets, context.outputs = kernel, offsets, kernel.forward(offsets, *context.inputs)
        return kernel.tensors(context.outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        results = context.kernel.backward(context.offsets, context.inputs, context.outputs, _arrays(gradients))
        return None, None, *(None if result is None else torch.from_numpy(result) for result in results)
