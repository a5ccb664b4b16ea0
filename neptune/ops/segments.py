"""Operations within each event of a packed batch of tokens. Axes: M tokens, B events, C channels."""

import numpy as np
import torch
from torch import Tensor

from neptune.events.ragged import owners
from neptune.ops.attention import FusedAttention, PlainAttention, dense_attention


class OneEvent:
    """All tokens belong to one event. This needs no indices, so it is also what is exported."""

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
        sums = self.sum(torch.cat([values * weights, weights], dim=1))
        return sums[:, :-1] / sums[:, -1:].clamp_min(1e-12)


class Segments(OneEvent):
    """Events end to end, none of them empty. The offsets stay on the host, so that no operation waits for a GPU."""

    def __init__(self, offsets: np.ndarray, device: torch.device) -> None:
        self._offsets = offsets
        self._owners = torch.from_numpy(owners(offsets)).to(device, non_blocking=True)
        self._attention: FusedAttention | PlainAttention | None = None

    def attend(self, qkv: Tensor) -> Tensor:
        if self._attention is None:
            kind = FusedAttention if FusedAttention.takes(qkv) else PlainAttention
            self._attention = kind(self._offsets, qkv.device)
        return self._attention(qkv)

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self._offsets) - 1, values.shape[1]).index_add(0, self._owners, values)

    def spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self._owners)


def segments_of(offsets: np.ndarray, device: torch.device) -> OneEvent:
    return OneEvent() if len(offsets) == 2 else Segments(offsets, device)
