"""Foundation models for neutrino-telescope events."""

from importlib import import_module
from typing import Any

from neptune.caches import find_kernel_cache

__version__ = "0.2.0"
find_kernel_cache()

# Imported on first use, so that `neptune --help` does not wait for torch.
_EXPORTS = {
    "Detector": "neptune.events",
    "Events": "neptune.events",
    "NeptuneError": "neptune.errors",
    "read_events": "neptune.readers",
    "load_model": "neptune.models.checkpoint",
}
__all__ = [*_EXPORTS, "ops"]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("neptune.ops")
    if name in _EXPORTS:
        return getattr(import_module(_EXPORTS[name]), name)
    raise AttributeError(f"module 'neptune' has no attribute {name!r}")
