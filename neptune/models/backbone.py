"""What a network must offer to be trained, saved and applied by neptune."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.models.batch import Batch


class Encoding(NamedTuple):
    """A backbone's summary of B events."""

    features: Tensor
    """(B, width)."""
    axis: Tensor | None = None
    """(B, 3) an optional first guess at the direction of travel, which heads correct."""
    center: Tensor | None = None
    """(B, 4) an optional first guess at where and when, in m and ns in the model's frame, which heads correct."""
    rounds: Tensor | None = None
    """(B, R, 7) the centre, in the units of `track_geometry`, and the axis before and after each fit layer."""


class Replayable:
    """Part of a training step, which on a GPU is recorded once and replayed if all its parts allow that."""

    replayable = False
    """A promise to do the same operations on every batch of one shape, never to wait for the device, and to give no
    loss to events whose labels are all zero, which pad a batch. A subclass must make it anew."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.replayable = vars(cls).get("replayable", False)


class Backbone(nn.Module, Replayable, ABC):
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
    takes_any_detector = False
    """Whether one network can serve several detectors. It is then built with `frame.ANY_DETECTOR`."""
    finetuning_modes: tuple[str, ...] = ("full", "probe")
    """What `adapt` offers. The first is the default."""
    cherenkov_delay: float | None = None
    """That of the tracks in `Encoding.rounds`, or None if the network gives none."""
    noise_share = 1.0
    """How much of a hit each noise hit counts for in `cost`."""
    max_rows = 1
    """The most rows that one event has after `arrange`."""
    exported_events = 1
    """How many events each of `export_inputs` holds."""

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

    def arrange(self, batch: Batch) -> Batch:
        """The work on the device that needs no weights. A replayable `forward` takes the result too."""
        return batch

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        """(B,) about how many tokens' worth of work events of these sizes are. Batches are cut by this."""
        return np.full(len(num_hits), 128)

    def compile_layers(self) -> None:
        """Apply torch.compile where it pays."""
        self.compile(dynamic=True)

    def fit_scaling(self, events: Events) -> None:
        """Set any input normalisation, as buffers, from a sample of training events in the model's frame."""

    def adapt(self, mode: str, new_blocks: int | None = None) -> None:
        """Freeze and grow a pretrained network for finetuning."""
        if mode not in self.finetuning_modes:
            raise NeptuneError(
                f"The pretrained network has no layers to {mode}. Use --mode {' or '.join(self.finetuning_modes)}."
            )
        self.requires_grad_(mode != "probe")

    def export_inputs(self, events: Events) -> Iterator[Mapping[str, np.ndarray]]:
        """The inputs of `forward` for each run of the exported network. Together they cover the events in order."""
        return (self.inputs(events[index]) for index in range(len(events)))

    def standalone_inputs(self) -> str | None:
        """The name under which `onnx_runtime` makes `export_inputs` without this class, if it can."""
        return None
