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


def _has_flash(qkv: Tensor) -> bool:
    """Flash attention needs 16-bit heads of at most 256 channels, an Ampere GPU or newer, and a build with it."""
    return (
        qkv.is_cuda
        and qkv.dtype in (torch.bfloat16, torch.float16)
        and qkv.shape[-1] <= 256
        and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
        and torch.backends.cuda.is_flash_attention_available()
    )


def fused_attention(qkv: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """(M, 3, H, D) to (M, H, D) in one CUDA kernel. `offsets` are int32, and no event has over `longest` tokens.

    The kernels are named here, since torch's `varlen_attn` has none for float32, and on an H100 prefers a slower one.
    """
    bounds = offsets, offsets, longest, longest
    if _has_flash(qkv):
        return torch.ops.aten._flash_attention_forward(*qkv.unbind(1), *bounds, 0.0, False, False)[0]
    parts = qkv.float()[None].unbind(2)
    return torch.ops.aten._efficient_attention_forward(*parts, None, *bounds, 0.0, 0, qkv.requires_grad)[0][0]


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
