"""Heads, which turn a backbone's summary of an event into answers with uncertainties."""

from neptune.models.heads.base import Head, IntervalHead, LossKind
from neptune.models.heads.classes import ClassHead
from neptune.models.heads.direction import DirectionHead, GaussianDirectionHead
from neptune.models.heads.gaussian import GaussianHead
from neptune.models.heads.registry import HEADS, build_head, register_head

__all__ = [
    "HEADS",
    "ClassHead",
    "DirectionHead",
    "GaussianDirectionHead",
    "GaussianHead",
    "Head",
    "IntervalHead",
    "LossKind",
    "build_head",
    "register_head",
]
