"""The settings of the point transformer."""

from dataclasses import dataclass
from typing import Literal

from neptune.errors import NeptuneError
from neptune.ops.sampling import MAX_NEIGHBORS, Backend
from neptune.settings import check_ranges

_RANGES = {"depth": (1, 256), "width": (8, 4096), "heads": (1, 512), "feed_forward": (1, 16_384), "dropout": (0, 0.99)}
_RANGES |= {"fit_steps": (0, 64), "added_steps": (0, 64), "max_tokens": (1, 8192), "neighbors": (1, MAX_NEIGHBORS)}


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
    added_steps: int = 0
    """Further fit layers, from expansion. They see each token only as far as the others trust it."""
    averaged: bool = False
    """Average the tokens whatever `fit_steps` says, as masked encoders of format 1 do."""
    cherenkov_delay: float | None = None
    """The particle's path while its direct light gets one metre from the track. The default is the medium's."""

    def __post_init__(self) -> None:
        check_ranges(self, _RANGES, "backbone.")
        if self.width % (8 * self.heads):
            raise NeptuneError(f"backbone.width ({self.width}) must be a multiple of 8 times heads ({self.heads}).")
