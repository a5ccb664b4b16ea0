"""Operations within each event of a packed batch of tokens. Axes: M tokens, B events, C channels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neptune.events.ragged import owners
from neptune.ops.attention import PlainAttention, dense_attention, fused_attention
from neptune.ops.kernels import kernels_wanted


class Segments:
    """Which tokens belong together. In this base class all do, which needs no index and is what is exported."""

    kernel_offsets: np.ndarray | None = None
    """The events' boundaries, where layers should run their numba kernels."""

    def attend(self, qkv: Tensor) -> Tensor:
        """Self-attention, (M, 3, heads, D) to (M, heads, D)."""
        return dense_attention(qkv[None])[0]

    def sum(self, values: Tensor) -> Tensor:
        """(M, C) to (B, C)."""
        return values.sum(0, keepdim=True)

    def spread(self, values: Tensor) -> Tensor:
        """(B, C) to something that broadcasts against (M, C)."""
        return values

    def mean(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """(M, C) to (B, C), with optional (M, 1) weights."""
        weights = torch.ones_like(values[:, :1]) if weights is None else weights
        return self.sum(values * weights) / self.sum(weights).clamp_min(1e-12)


class HostSegments(Segments):
    """Events end to end on a CPU, none of them empty."""

    def __init__(self, offsets: np.ndarray) -> None:
        self._offsets = offsets
        self._owners = torch.from_numpy(owners(offsets))
        self._attention: PlainAttention | None = None
        self.kernel_offsets = offsets if kernels_wanted() else None

    def attend(self, qkv: Tensor) -> Tensor:
        if self.kernel_offsets is not None:
            from neptune.ops.attention_numba import attend

            return attend(self.kernel_offsets, qkv.float())[0]
        self._attention = self._attention or PlainAttention(self._offsets, qkv.device)
        return self._attention(qkv)

    def sum(self, values: Tensor) -> Tensor:
        if len(self._offsets) == 2:
            return super().sum(values)
        return values.new_zeros(len(self._offsets) - 1, values.shape[1]).index_add_(0, self._owners, values)

    def spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self._owners)


def _sum_in_order(values: Tensor, offsets: Tensor) -> Tensor:
    """Unlike `index_add`, whose atomic sums come in any order, this gives the same bits every time."""
    precise = values.to(torch.promote_types(values.dtype, torch.float32))
    return torch.segment_reduce(precise, "sum", offsets=offsets, unsafe=True).to(values.dtype)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, offsets: Tensor, owners: Tensor) -> Tensor:
        context.save_for_backward(owners)
        return _sum_in_order(values, offsets)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.saved_tensors[0]), None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, offsets: Tensor, owners: Tensor) -> Tensor:
        context.save_for_backward(offsets)
        return values.index_select(0, owners)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _sum_in_order(gradient, context.saved_tensors[0]), None, None


class DeviceSegments(Segments):
    """Events end to end on a GPU, none of them empty. Only tensors there say where, so a step can be replayed."""

    def __init__(self, offsets: Tensor, tokens: int, longest: int) -> None:
        """`offsets` are int32, and end at `tokens`. No event has more than `longest`."""
        self.offsets, self.longest = offsets, longest
        rows = torch.arange(tokens, dtype=offsets.dtype, device=offsets.device)
        self.owners = torch.searchsorted(offsets, rows, right=True) - 1

    def attend(self, qkv: Tensor) -> Tensor:
        return fused_attention(qkv, self.offsets, self.longest)

    def sum(self, values: Tensor) -> Tensor:
        return _Sum.apply(values, self.offsets, self.owners)

    def spread(self, values: Tensor) -> Tensor:
        return _Spread.apply(values, self.offsets, self.owners)
