from dataclasses import dataclass

import numpy as np
from torch import nn

from neptune.models.backbone import Backbone, Encoding
from neptune.models.presets import register_backbone


class Brightness(Backbone):
    @dataclass(frozen=True)
    class Config:
        width: int = 8

    def __init__(self, config, detector):
        super().__init__(config, detector)
        self.width, self.layer = config.width, nn.Linear(1, config.width)

    def inputs(self, events):
        return {"charge": np.log(events.total_charge / events.num_hits, dtype=np.float32)[:, None]}

    def forward(self, inputs):
        return Encoding(self.layer(inputs["charge"]))


register_backbone("brightness", Brightness)
