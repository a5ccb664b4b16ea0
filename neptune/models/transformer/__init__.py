"""The point transformer. Only `PointTransformer` needs torch, so it is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neptune.models.transformer.config import TransformerConfig

if TYPE_CHECKING:
    from neptune.models.transformer.network import PointTransformer

__all__ = ["PointTransformer", "TransformerConfig"]


def __getattr__(name: str) -> Any:
    if name != "PointTransformer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.network").PointTransformer
