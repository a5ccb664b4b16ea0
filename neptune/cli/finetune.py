"""neptune finetune."""

from neptune.training.finetuning import FinetuneOptions as Options
from neptune.training.finetuning import finetune as run

COMMON = ("pretrained", "unlabeled", "preset", "epochs", "device")

__all__ = ["COMMON", "Options", "run"]
