"""The settings of the likelihood fits."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from neptune.settings import check_ranges

Method = Literal["linefit", "track", "cascade", "two-cascade"]
_LIMITS = {
    "efficiency": (0.1, 10),
    "noise_hz": (0, 1e7),
    "model_error": (0, 1),
    "jitter_ns": (0.5, 100),
    "merge_ns": (0, 1000),
    "saturation_pe_per_ns": (0, math.inf),
    "starts": (1, 100),
    "workers": (1, 1024),
}


@dataclass(frozen=True, kw_only=True)
class LikelihoodConfig:
    """The medium, the detector's response and the search of the track, cascade and two-cascade fits."""

    tables: Path | None = None
    """A folder from `neptune tabulate`. By default, the built-in tables of the detector's medium."""
    birefringence: bool = True
    """Correct for birefringence and anisotropic absorption, where the tables' ice has them."""
    tilt: bool = True
    """Correct for the tilt of the ice's layers."""
    efficiency: float = 1.0
    """Scales the modules' efficiency, and so the inverse of the fitted energy."""
    noise_hz: float | None = None
    """The noise rate of a module. By default it is estimated in each event, from the modules far from the light."""
    exclude: Path | None = None
    """A CSV or Parquet table of modules to leave out: string, and module unless the whole string goes."""
    model_error: float = 0.1
    """The relative error of each expected charge, in the effective Poisson likelihood. 0 gives the plain one."""
    jitter_ns: float = 2.0
    """The spread of a hit's time about the model's."""
    merge_ns: float = 5.0
    """As in `simulate`: a pulse holds the light of this long after its time, and later ones more. 0 if it does not."""
    saturation_pe_per_ns: float = 60.0
    """The largest current that a module can report. Times with over a quarter of it are left out; 0 keeps all."""
    starts: int | None = None
    """How many directions to start from. By default 6, or only the one that --start gives."""
    workers: int | None = None
    """Threads to use. By default, one for each available core."""

    def __post_init__(self) -> None:
        check_ranges(self, _LIMITS)


DEFAULTS = LikelihoodConfig()
