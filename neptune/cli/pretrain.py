"""neptune pretrain."""

from neptune.training.pretraining import PretrainOptions as Options
from neptune.training.pretraining import pretrain as run

COMMON = ("pretrained", "preset", "epochs", "device")

__all__ = ["COMMON", "Options", "run"]
