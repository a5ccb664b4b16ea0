"""The one type of batch that networks, objectives and loaders pass around. Axes: B events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neptune.events.ragged import offsets_from_counts

_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Batch:
    """Events laid end to end. `batch[name]` gives an input or a label."""

    inputs: dict[str, Tensor]
    """What the backbone takes, apart from the offsets."""
    offsets: np.ndarray | None = None
    """(B + 1,) the events' boundaries among the rows of `inputs`. They stay on the host, where shapes are decided."""
    labels: dict[str, Tensor] = field(default_factory=dict)
    """Whatever else an objective needs, with one row for each event."""
    device_offsets: Tensor | None = None
    """An int32 copy of `offsets` on the device, which `Backbone.arrange` makes if the network needs it there."""

    @classmethod
    def of(cls, inputs: "Mapping[str, Any] | Batch", **labels: Any) -> "Batch":
        """From the arrays or tensors of `Backbone.inputs`."""
        if not isinstance(inputs, Batch):
            tensors = {name: torch.as_tensor(values) for name, values in inputs.items() if name != "offsets"}
            inputs = cls(tensors, np.asarray(inputs["offsets"]) if "offsets" in inputs else None)
        return replace(inputs, labels=inputs.labels | {name: torch.as_tensor(x) for name, x in labels.items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Batch"]) -> "Batch":
        """Join batches whose inputs hold no index."""
        inputs = {name: torch.cat([part.inputs[name] for part in parts]) for name in parts[0].inputs}
        labels = {name: torch.cat([part.labels[name] for part in parts]) for name in parts[0].labels}
        counts = [np.diff(part.offsets) for part in parts if part.offsets is not None]
        return cls(inputs, offsets_from_counts(np.concatenate(counts)) if counts else None, labels)

    def __getitem__(self, name: str) -> Tensor:
        if name == "offsets" and self.offsets is not None:
            return torch.from_numpy(self.offsets)
        return self.inputs[name] if name in self.inputs else self.labels[name]

    def arrays(self) -> dict[str, Tensor]:
        """The mapping that `Backbone.forward` takes."""
        if self.device_offsets is not None:
            return self.inputs | {"device_offsets": self.device_offsets}
        return self.inputs | ({} if self.offsets is None else {"offsets": self["offsets"]})

    def to(self, device: torch.device | str) -> "Batch":
        return self._with(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs, labels = ({name: change(x) for name, x in part.items()} for part in (self.inputs, self.labels))
        return Batch(inputs, self.offsets, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader process sends each tensor through shared memory of its own, which is slow. So they go as one."""
        tensors = [tensor.contiguous() for tensor in (*self.inputs.values(), *self.labels.values())]
        starts = offsets_from_counts(np.array([-(-x.nbytes // _ALIGNMENT) * _ALIGNMENT for x in tensors])).tolist()
        memory = torch.empty(starts[-1], dtype=torch.uint8)
        for start, tensor in zip(starts, tensors, strict=False):
            memory[start : start + tensor.nbytes] = tensor.flatten().view(torch.uint8)
        layout = [(start, x.nbytes, x.dtype, x.shape) for start, x in zip(starts, tensors, strict=False)]
        return _unpacked, (memory, layout, list(self.inputs), self.offsets, list(self.labels))


def _unpacked(memory: Tensor, layout: list[Any], inputs: list[str], offsets: Any, labels: list[str]) -> Batch:
    tensors = (memory[start : start + size].view(dtype).view(shape) for start, size, dtype, shape in layout)
    return Batch({name: next(tensors) for name in inputs}, offsets, {name: next(tensors) for name in labels})
