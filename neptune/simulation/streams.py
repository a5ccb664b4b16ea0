"""Where a run's random numbers come from, and so which runs share their particles.

A stream is an endless numbered sequence of particles of one class. It follows from the seed and from the settings that
choose particles, and from nothing else. So runs that differ only in detector, medium, readout or size meet the same
particles, which keep their split, and all other runs are independent.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from neptune.events.splitmix import splitmix64
from neptune.events.splits import keys_of_hashes
from neptune.simulation.config import SimulationConfig
from neptune.simulation.particles import Injection
from neptune.simulation.site import Site

type Inject = Callable[[SimulationConfig, Site, int, np.random.Generator], Injection]

INJECT, FOLLOW, MIX = range(3)
"""What random numbers are for."""


def digest(*values: Any) -> int:
    """128 bits that stand for the values. 1 and 1.0 are alike."""
    plain = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return int.from_bytes(hashlib.sha256(repr(plain).encode()).digest()[:16])


@dataclass
class Stream:
    """One class of events, and the running counts that its weights need."""

    config: SimulationConfig
    process: str
    inject: Inject | None = None
    total: int = 0
    """How many of its events all shards write together."""
    injected: int = 0
    written: int = 0

    def __post_init__(self) -> None:
        config = self.config
        choices = (config.spectral_index, config.starting_share, config.volume, config.contained, config.margin_m)
        self._key = digest(config.seed, config.kind, self.process, *config.energy_range, *choices)

    def rng(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([number, purpose, self._key])

    def keys(self, numbers: np.ndarray) -> np.ndarray:
        """(B,) int64 that name these particles among all that any run draws."""
        return keys_of_hashes(splitmix64(np.asarray(numbers, np.uint64) ^ np.uint64(self._key >> 64), 0))


def run_name(config: SimulationConfig) -> str:
    """Tells apart runs whose ids overlap. The shards of a run share it, wherever their inputs lie."""
    settings = {field.name: getattr(config, field.name) for field in fields(SimulationConfig)}
    settings |= {name: Path(settings[name] or "").name for name in ("particles", "geometry", "tables", "ice")}
    settings |= {"workers": None, "shard": config.shard_of[1]}
    return f"{config.kind or 'particles'}-seed{config.seed}-{digest(*settings.values()) >> 96:08x}"
