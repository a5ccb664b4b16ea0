from torch import nn

from neptune.models.presets import register_backbone
from neptune.models.transformer import PointTransformer


class GatedTransformer(PointTransformer):
    """The built-in transformer, with a learned gate on its tokens."""

    def __init__(self, config, detector):
        super().__init__(config, detector)
        self.gate = nn.Linear(config.width, config.width)

    def encode(self, tokens, segments):
        tokens = super().encode(tokens, segments)
        return 2 * tokens * self.gate(tokens).sigmoid()


register_backbone("gated", GatedTransformer, like="tiny")
