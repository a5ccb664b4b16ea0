"""What a network must offer to be trained, saved and applied by neptune."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from neptune.events import Detector, Events


class Encoding(NamedTuple):
    """A backbone's summary of B events."""

    features: Tensor
    """(B, width)."""
    axis: Tensor | None = None
    """(B, 3) an optional first guess at the direction of travel, which heads correct."""
    center: Tensor | None = None
    """(B, 4) an optional first guess at where and when, in m and ns in the model's frame, which heads correct."""
    rounds: Tensor | None = None
    """(B, R, 7) the centre, in the units of `track_geometry`, and the axis after each round of a learned fit."""


class Backbone(nn.Module, ABC):
    """Turns events into one vector each.

    A subclass is built as `Subclass(config, detector)`, where `config` is a frozen dataclass of JSON values whose
    type is the subclass's `Config`. Layers that are `nn.Dropout` (of any kind) follow a training stage's rate.
    """

    Config: Any
    width: int
    """The length of `Encoding.features`."""
    extras: tuple[str, ...] = ()
    """The extra hit columns that `inputs` reads."""
    joins_inputs = False
    """Whether `inputs` of several data sets can be put end to end: they hold no index, other than in `offsets`."""

    def __init__(self, config: Any, detector: Detector) -> None:
        """`detector` has one row per module, in the model's frame (its origin is zero)."""
        super().__init__()
        self.config = config

    @abstractmethod
    def inputs(self, events: Events) -> Mapping[str, np.ndarray]:
        """The arrays that `forward` needs, made on the CPU without gradients. One named `offsets` stays there.

        The events have at least one hit each, and are in the model's frame: x, y and z count from the detector's
        origin, and t, still sorted, from a robust time zero, so that it is negative for early hits.
        """

    @abstractmethod
    def forward(self, inputs: Mapping[str, Tensor]) -> Encoding:
        """Encode `inputs`, which are now tensors on the model's device."""

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        """(B,) about how many tokens' worth of work events of these sizes are. Batches are cut by this."""
        return np.full(len(num_hits), 128)

    def compile_layers(self) -> None:
        """Apply torch.compile where it pays."""
        self.compile(dynamic=True)

    def fit_scaling(self, events: Events) -> None:
        """Set any input normalisation, as buffers, from a sample of training events in the model's frame."""
