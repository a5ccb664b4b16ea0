"""Which differences between data and simulation to apply."""

import math
from dataclasses import dataclass, field, fields

from neptune.errors import NeptuneError
from neptune.shifts.registry import registered_shift
from neptune.shifts.windows import Window

_SHARES = ("muon_share", "efficiency", "bioluminescence", "afterpulses", "module_dropout", "pmt_dropout")
_UPPER_LIMITS = {"burst_hits": 100} | dict.fromkeys((*_SHARES, "dead_modules", "dead_strings", "dead_pmts"), 1)


@dataclass(frozen=True, kw_only=True)
class ShiftConfig:
    """Every shift is off by default. Those that are on apply in the order of these fields."""

    muon_share: float = 0.0
    """The share of events that get a coincident muon."""
    muon_ns: float = 4000.0
    """The muon's first hit falls up to this long before or after the event's."""
    efficiency: float = 1.0
    """The chance that a photoelectron is kept. More light than was simulated needs a new simulation."""
    efficiency_spread: float = 0.0
    """The relative spread of that chance from module to module. It never exceeds 1."""
    noise_hz: float = 0.0
    """The rate of Poisson noise on each module."""
    window: Window = "readout"
    """Where noise falls; see `neptune noise`."""
    burst_hz: float = 0.0
    """The rate of bursts of correlated noise on each module."""
    burst_hits: float = 5.0
    """The mean number of hits that follow a burst's first, on the same sensor."""
    burst_ns: float = 1000.0
    """Their mean delay."""
    detector_noise: float = 0.0
    """1 adds the detector's own noise: potassium-40 in the sea, correlated noise in ice. Other values scale it."""
    bioluminescence: float = 0.0
    """The share of modules that a burst of living light shines on, drawn for each event."""
    afterpulses: float = 0.0
    """Afterpulses for each photoelectron of light. IceCube's sensors have about 0.06."""
    dead_modules: float = 0.0
    """The share of modules that are off in every event."""
    dead_strings: float = 0.0
    """The share of strings that are off in every event."""
    dead_pmts: float = 0.0
    """The share of single PMTs that are off in every event."""
    module_dropout: float = 0.0
    """The share of modules that are discarded, drawn for each event."""
    pmt_dropout: float = 0.0
    """The share of single PMTs that are discarded, drawn for each event."""
    clock_offset_ns: float = 0.0
    """The Gaussian spread of the modules' clocks, which are wrong alike in every event."""
    drop_brightest: int = 0
    """How many of each event's modules with the most charge are discarded."""
    first_pulse_ns: float = 0.0
    """Added to the time of each module's first pulse. It may be negative."""
    time_smear_ns: float = 0.0
    """The width of a Gaussian added to each pulse's time."""
    position_offset_m: float = 0.0
    """The Gaussian spread, on each axis, of the error in each module's reported position."""
    string_offset_m: float = 0.0
    """The same for whole strings."""
    custom: dict[str, float] = field(default_factory=dict, hash=False)
    """The strengths of shifts that a --plugin has registered, as in --custom.NAME 0.1."""
    seed: int = 0
    """Of what is drawn for each event."""
    detector_seed: int = 0
    """Of what all events share: dead modules, efficiencies and offsets. Keep it for all samples of one detector."""

    def __post_init__(self) -> None:
        for name in (*NEUTRAL, *_SETTINGS):
            check_strength(name, getattr(self, name))
        for name, value in self.custom.items():
            if name in NEUTRAL:
                raise NeptuneError(f"{name} is a built-in shift. Give it as --{name}, or name your own otherwise.")
            check_strength(name, value)

    def strengths(self) -> dict[str, float]:
        """The shifts that are on."""
        built_in = {name: getattr(self, name) for name, off in NEUTRAL.items() if getattr(self, name) != off}
        return built_in | {name: value for name, value in self.custom.items() if value}


_SETTINGS = ("muon_ns", "burst_hits", "burst_ns", "seed", "detector_seed")
NEUTRAL: dict[str, float] = {
    entry.name: float(entry.default)  # type: ignore[arg-type]
    for entry in fields(ShiftConfig)
    if entry.name not in (*_SETTINGS, "window", "custom")
}
"""The built-in shifts, each with the strength at which it is off."""


def check_strength(name: str, value: float) -> None:
    """Refuse a shift that does not exist, or a value outside its range."""
    is_custom = name not in NEUTRAL and name not in _SETTINGS
    if is_custom:
        registered_shift(name)
    if not math.isfinite(value):
        raise NeptuneError(f"The shift's {name} must be finite, got {value}.")
    high = _UPPER_LIMITS.get(name, math.inf)
    if not is_custom and name != "first_pulse_ns" and not 0 <= value <= high:
        span = "zero or positive" if high == math.inf else f"between 0 and {high}"
        raise NeptuneError(f"The shift's {name} must be {span}, got {value:g}.")
