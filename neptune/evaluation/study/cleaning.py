"""The classic defence against noise: drop the hits that have no neighbour in space and time."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.fits.linefit import has_neighbor
from neptune.shifts.response import without


@dataclass(frozen=True, kw_only=True)
class CleaningConfig:
    """A hit stays if another module within `radius_m` is hit within `time_ns`."""

    radius_m: float = 150.0
    """The greatest distance to that module."""
    time_ns: float = 1000.0
    """The greatest time to its hit."""

    def __post_init__(self) -> None:
        if not (self.radius_m > 0 and self.time_ns > 0):
            raise NeptuneError("cleaning.radius_m and cleaning.time_ns must be positive.")


def clean_hits(events: Events, config: CleaningConfig | None = None) -> Events:
    """The events without their isolated hits. One that has no others stays whole, and so still gets an answer."""
    config = config or CleaningConfig()
    hits = np.column_stack([events.x, events.y, events.z, events.t])
    module = events.detector.module_index[events.sensor]
    isolated = np.zeros(len(hits), dtype=bool)
    for start, stop in pairwise(events.offsets.tolist()):
        kept = has_neighbor(hits, module, np.arange(start, stop), float(config.radius_m), float(config.time_ns))
        isolated[start:stop] = ~kept & kept.any()
    return without(events, isolated)
