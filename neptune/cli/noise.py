"""neptune noise: the part of `shift` that adds noise."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neptune.cli import shift
from neptune.errors import NeptuneError
from neptune.progress import note
from neptune.readers import ReadOptions
from neptune.shifts.windows import Window

POSITIONAL = ("data",)
COMMON = ("rate_hz", "bioluminescence", "window", "geometry")
_RECORDED = ("rate_hz", "detector_noise", "bioluminescence", "pmt_dropout", "window", "seed")


@dataclass(frozen=True, kw_only=True)
class _Noise:
    data: str
    """A store, or anything that `convert` reads."""
    out: Path
    """The store to write."""
    rate_hz: float | None = None
    """The rate of plain Poisson noise on each module. Without it, the detector's own noise is added."""
    detector_noise: float | None = None
    """Scales the detector's own noise: potassium-40 in the sea, correlated noise in ice. 1, or 0 with --rate_hz."""
    bioluminescence: float = 0.0
    """The share of modules that a burst of living light shines on, drawn for each event."""
    pmt_dropout: float = 0.0
    """The share of PMTs that are switched off, drawn for each event."""
    window: Window = "readout"
    """readout: the file's own window, or for noiseless events up to 4 µs before the first hit and 6 µs after the last.
    hits: the same without those margins. paper: from the first hit to 1 µs after the last."""
    seed: int = 0
    """The same seed gives the same noise."""
    overwrite: bool = False
    """Replace a finished output."""


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions, _Noise):
    def __post_init__(self) -> None:
        if not 0 <= (self.rate_hz or 0) < math.inf or self.seed < 0:
            raise NeptuneError(f"--rate_hz and --seed must be zero or positive, got {self.rate_hz} and {self.seed}.")


def run(options: Options) -> None:
    own = float(options.rate_hz is None) if options.detector_noise is None else options.detector_noise
    values: dict[str, Any] = vars(options) | {"detector_noise": own}
    settings = {name: values[name] for name in _RECORDED}
    rate_hz = values.pop("rate_hz") or 0.0
    count = shift.write_shifted(shift.Options(**values, noise_hz=rate_hz), {"command": "noise", **settings})
    kinds = [f"{rate_hz:g} Hz of noise"] * (bool(rate_hz) or not own) + ["the detector's own noise"] * bool(own)
    note(f"Wrote {count:,} events with {' and '.join(kinds)} to {options.out}.")
