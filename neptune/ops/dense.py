"""A linear layer on tokens, with the steps before and after it. Axes: M tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.ops.segments import Segments

_FEWEST_TOKENS = 256
"""With fewer, laying the weights out for the kernel takes longer than it saves."""
_MOST_WEIGHTS = 100_000
"""More do not stay in a core's cache, and torch's own products are faster."""


def dense(
    layer: nn.Linear,
    tokens: Tensor,
    segments: Segments,
    *,
    norm: nn.LayerNorm | None = None,
    beside: Tensor | None = None,
    gelu: bool = False,
    onto: Tensor | None = None,
) -> Tensor:
    """`onto + gelu(layer([norm(tokens), beside]))`, with whichever of those steps are asked for."""
    if (
        segments.kernel_offsets is not None
        and tokens.shape[0] >= _FEWEST_TOKENS
        and layer.weight.numel() <= _MOST_WEIGHTS
        and not torch.is_autocast_enabled("cpu")
    ):
        from neptune.ops.dense_numba import dense_kernel

        scale, shift, epsilon = (None, None, 0.0) if norm is None else (norm.weight, norm.bias, norm.eps)
        parts = layer.weight, layer.bias, tokens, beside, scale, shift, onto
        return dense_kernel(segments.kernel_offsets, *parts, epsilon, gelu)[0]
    tokens = tokens if norm is None else norm(tokens)
    result = layer(tokens if beside is None else torch.cat([tokens, beside.to(tokens.dtype)], 1))
    result = functional.gelu(result) if gelu else result
    return result if onto is None else onto + result
