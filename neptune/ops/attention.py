"""Self-attention within each event of a packed batch. Axes: M tokens, H heads, D channels of a head."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from neptune.events.ragged import rows_of


def dense_attention(qkv: Tensor, bias: Tensor | None = None) -> Tensor:
    """(B, L, 3, H, D) to (B, L, H, D)."""
    query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
    return functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)


class FusedAttention:
    """One variable-length kernel for the whole batch."""

    @staticmethod
    def takes(qkv: Tensor) -> bool:
        """Flash attention needs 16-bit heads of at most 256 channels, an Ampere GPU or newer, and a build with it."""
        return (
            qkv.is_cuda
            and qkv.dtype in (torch.bfloat16, torch.float16)
            and qkv.shape[-1] <= 256
            and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
            and torch.backends.cuda.is_flash_attention_available()
        )

    def __init__(self, offsets: np.ndarray, device: torch.device) -> None:
        self._offsets = torch.from_numpy(offsets).to(device, torch.int32, non_blocking=True)
        self._longest = int(np.diff(offsets).max())

    def __call__(self, qkv: Tensor) -> Tensor:
        """(M, 3, H, D) to (M, H, D)."""
        from torch.nn.attention.varlen import varlen_attn

        query, key, value = qkv.unbind(1)
        mixed = varlen_attn(query, key, value, self._offsets, self._offsets, self._longest, self._longest)
        assert isinstance(mixed, Tensor)
        return mixed


class PlainAttention:
    """Ordinary attention on groups of events of similar length, each padded only to its own longest.

    One call per event would cost more in overhead than in arithmetic, and one padded call mostly works on padding.
    """

    def __init__(self, offsets: np.ndarray, device: torch.device) -> None:
        counts = np.diff(offsets)
        by_length = np.argsort(counts, kind="stable")
        gathers, self._biases, self._shapes = [], [], []
        padded_starts = np.empty_like(counts)
        start = padded = 0
        while start < len(counts):
            stop = int(np.searchsorted(counts[by_length], 1.15 * counts[by_length[start]] + 12, "right"))
            events = by_length[start:stop]
            length = int(counts[events[-1]])
            real = np.arange(length) < counts[events, None]
            gathers.append((offsets[events, None] + np.arange(length) * real).ravel())
            bias = np.where(real, np.float32(0), np.float32(-np.inf))[:, None, None]
            self._biases.append(None if real.all() else torch.from_numpy(bias).to(device))
            self._shapes.append(real.shape)
            padded_starts[events] = padded + length * np.arange(len(events))
            start, padded = stop, padded + real.size
        self._pad = torch.from_numpy(np.concatenate(gathers)).to(device)
        self._unpad = torch.from_numpy(rows_of(padded_starts, counts)).to(device)

    def __call__(self, qkv: Tensor) -> Tensor:
        """(M, 3, H, D) to (M, H, D)."""
        groups = qkv.flatten(1).index_select(0, self._pad).split([events * length for events, length in self._shapes])
        mixed = [
            rearrange(dense_attention(group.view(*shape, *qkv.shape[1:]), bias), "b l h d -> (b l) (h d)")
            for group, shape, bias in zip(groups, self._shapes, self._biases, strict=True)
        ]
        return torch.cat(mixed).index_select(0, self._unpad).view(len(qkv), *qkv.shape[2:])
