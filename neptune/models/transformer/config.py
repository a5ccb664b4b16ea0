"""The settings of the point transformer."""

from dataclasses import dataclass
from typing import Literal

from neptune.errors import NeptuneError
from neptune.ops.sampling import MAX_NEIGHBORS, Backend
from neptune.settings import check_sizes

_LIMITS = {"depth": 256, "fit_steps": 64, "max_tokens": 8192, "neighbors": MAX_NEIGHBORS}
_LIMITS |= {"width": 4096, "feed_forward": 16_384}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The point transformer. The defaults are the preset `small`."""

    tokenizer: Literal["light-curve", "paper"] = "light-curve"
    """paper: a point is one sensor's 3 ns bin. light-curve: it is one module's run of such bins."""
    max_tokens: int = 192
    """Events with more points are reduced to this many by farthest point sampling."""
    neighbors: int = 12
    """How many points near a token are pooled into it."""
    sampler: Backend = "auto"
    """The back end of sampling and neighbours."""
    extras: tuple[str, ...] = ()
    """Extra hit columns to use as inputs, such as pmt_dir_z."""
    depth: int = 2
    """Transformer blocks."""
    width: int = 96
    """Channels of a token."""
    heads: int = 3
    """Attention heads."""
    feed_forward: int = 192
    """Hidden channels of a block's MLP."""
    dropout: float = 0.0
    """The dropout rate in the blocks."""
    fit_steps: int = 6
    """Fit layers, which find a track or a shower from the tokens. With 0 they are averaged."""
    averaged: bool = False
    """Average the tokens whatever `fit_steps` says, as a pretrained encoder and a probe do."""
    cherenkov_delay: float | None = None
    """The particle's path while its direct light gets one metre from the track. The default is the medium's."""

    def __post_init__(self) -> None:
        if min(self.max_tokens, self.neighbors, self.depth, self.width, self.heads, self.feed_forward) < 1:
            raise NeptuneError("The backbone's max_tokens, neighbors, depth, widths and heads must be at least 1.")
        if self.width % (8 * self.heads):
            raise NeptuneError(f"backbone.width ({self.width}) must be a multiple of 8 times heads ({self.heads}).")
        if not 0 <= self.dropout < 1 or self.fit_steps < 0:
            raise NeptuneError("backbone.dropout must lie in [0, 1), and backbone.fit_steps may not be negative.")

        check_sizes("backbone", self, _LIMITS)
