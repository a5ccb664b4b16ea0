import torch

from neptune.models.heads import DirectionHead, register_head


class UpwardHead(DirectionHead):
    """The built-in direction, and a column that says whether it is surely upward."""

    def columns(self, estimate, radius):
        columns = super().columns(estimate, radius)
        return columns | {"surely_upward": torch.gt(estimate[:, 2], 2 * radius)}


register_head("upward", UpwardHead)
