"""The hex-CNN as a backbone."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neptune.events import Detector, Events
from neptune.events.frames import cherenkov_delay
from neptune.models.backbone import Backbone, Encoding
from neptune.models.hexcnn.config import HexConfig
from neptune.models.hexcnn.dense import DenseNetwork
from neptune.models.hexcnn.inputs import EXPORTED_EVENTS, HexInputs, in_groups
from neptune.models.hexcnn.sparse import SparseNetwork

DENSE_SCALING_EVENTS = 64
"""The dense network's scaling is measured by running it, which is slow, on this many events of the sample."""


class HexCNN(Backbone):
    """Summarises each module's hits, lays the modules on a hexagonal grid, and convolves them."""

    Config = HexConfig
    exported_events = EXPORTED_EVENTS

    def __init__(self, config: HexConfig, detector: Detector) -> None:
        if config.cherenkov_delay is None:
            config = replace(config, cherenkov_delay=cherenkov_delay(detector.medium))
        super().__init__(config, detector)
        self.make_inputs = HexInputs(config, detector)
        self.network = SparseNetwork(config) if config.sparse_cell else DenseNetwork(config, self.make_inputs.grid)
        self.dropout = nn.Dropout(0.0)
        self.width = self.network.width

    def inputs(self, events: Events) -> Mapping[str, np.ndarray]:
        return self.make_inputs(events)

    def export_inputs(self, events: Events) -> Iterator[Mapping[str, np.ndarray]]:
        return in_groups(self.inputs, events)

    def standalone_inputs(self) -> str | None:
        return "hexcnn" if type(self).inputs is HexCNN.inputs else None

    def forward(self, inputs: Mapping[str, Tensor]) -> Encoding:
        encoding = self.network(inputs)
        return encoding._replace(features=self.dropout(encoding.features))

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        # However bright an event is, it fills at most the grid.
        return np.full(len(num_hits), 32 if self.config.sparse_cell else 128)

    @torch.no_grad()
    def fit_scaling(self, events: Events) -> None:
        if self.config.sparse_cell is None:
            events = events[:: -(-len(events) // DENSE_SCALING_EVENTS)]
        device = self.network.mean.device
        self.network.fit_scaling({name: torch.from_numpy(x).to(device) for name, x in self.inputs(events).items()})
