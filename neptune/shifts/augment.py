"""Augmentation: shifts whose strengths are drawn afresh each time that training sees an event."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.shifts.compose import Dice, Strengths, expected_hits, shift_events
from neptune.shifts.config import NEUTRAL, ShiftConfig, check_strength
from neptune.shifts.windows import Window

_QUIET_SHARE = 0.2
"""This share of events gets the lowest noise rate, so that cleaned events are familiar too."""
_ROUGH_FACTOR = 6.0
_SET_OTHERWISE = {
    "noise_hz": "augment.max_noise_hz",
    "clock_offset_ns": "augment.jitter_ns",
    "muon_share": "neptune simulate --coincident_share",
} | {name: f"augment.{name}" for name in ("burst_hz", "detector_noise", "bioluminescence", "module_dropout")}


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """What is done to training events. Each event draws its own strengths, up to these limits."""

    enabled: bool = True
    """False trains on the events as they are."""
    min_noise_hz: float = 0.0
    """The lowest noise rate per module."""
    max_noise_hz: float = 1000.0
    """The highest noise rate per module."""
    window: Window = "readout"
    """Where noise falls; see `neptune noise`."""
    burst_hz: float = 100.0
    """The highest rate of bursts of correlated noise per module; see `neptune shift`."""
    detector_noise: float = 0.0
    """The highest multiple of the detector's own noise. For noiseless simulation of the sea, use about 1.5."""
    bioluminescence: float = 0.0
    """The largest share of modules that a burst of living light shines on."""
    module_dropout: float = 0.05
    """The largest share of modules that is switched off."""
    jitter_ns: float = 3.0
    """The widest spread of the modules' clocks."""
    rough_share: float = 0.1
    """The share of events with six times the dropout and jitter. They teach the uncertainty what bad data is like."""
    shifts: dict[str, float] = field(default_factory=dict, hash=False)
    """The greatest strengths of other shifts, built in or from a --plugin, as in --augment.shifts.pmt_dropout 0.1."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_noise_hz <= self.max_noise_hz:
            raise NeptuneError("augment.min_noise_hz must lie between 0 and augment.max_noise_hz.")
        if not 0 <= self.module_dropout < 1 or not self.jitter_ns >= 0:
            raise NeptuneError("augment.module_dropout must lie in [0, 1), and augment.jitter_ns may not be negative.")
        if not (0 <= self.rough_share <= 1 and self.burst_hz >= 0):
            raise NeptuneError("augment.rough_share must lie in [0, 1], and augment.burst_hz may not be negative.")
        for name in ("detector_noise", "bioluminescence"):
            check_strength(name, getattr(self, name))
        for name, limit in self.shifts.items():
            if name in _SET_OTHERWISE:
                raise NeptuneError(f"augment.shifts cannot hold {name}. Use {_SET_OTHERWISE[name]}.")
            check_strength(name, limit)


def _strengths(config: AugmentConfig, draw: Callable[[], np.ndarray]) -> Strengths:
    """`draw` gives (B,) numbers between 0 and 1, with which all strengths rise."""
    loudness = np.maximum(draw() - _QUIET_SHARE, 0) / (1 - _QUIET_SHARE)
    roughness = np.where(draw() > 1 - config.rough_share, _ROUGH_FACTOR, 1.0)
    strengths = {}
    if config.max_noise_hz:
        strengths["noise_hz"] = config.min_noise_hz + loudness * (config.max_noise_hz - config.min_noise_hz)
    if config.burst_hz and config.max_noise_hz > config.min_noise_hz:
        # Half of the events with noise have bursts too.
        strengths["burst_hz"] = config.burst_hz * np.maximum(2 * draw() - 1, 0) * (loudness > 0)
    if config.detector_noise:
        strengths["detector_noise"] = config.detector_noise * loudness
    if config.bioluminescence:
        strengths["bioluminescence"] = config.bioluminescence * draw() * (loudness > 0)
    if config.module_dropout:
        most = np.minimum(config.module_dropout * roughness, max(config.module_dropout, 0.5))
        strengths["module_dropout"] = most * draw()
    if config.jitter_ns:
        strengths["clock_offset_ns"] = config.jitter_ns * roughness * draw()
    for name, limit in sorted(config.shifts.items()):
        off = NEUTRAL.get(name, 0.0)
        strengths[name] = off + (limit - off) * draw()
    return strengths


@cache
def _settings(window: Window) -> ShiftConfig:
    return ShiftConfig(window=window)


def augment(events: Events, config: AugmentConfig, random: EventRandom) -> Events:
    """Each event is seen by a faulty detector of its own. One that would lose all its hits stays as it is."""
    if not config.enabled:
        return events
    dice = Dice(event=lambda _: random, detector=lambda _: random)
    shifted = shift_events(events, _strengths(config, random.uniform), _settings(config.window), dice)
    if not (is_lost := shifted.num_hits == 0).any():
        return shifted
    return Events.concatenate([shifted, events])[np.arange(len(events)) + len(events) * is_lost]


def most_added_hits(events: Events, config: AugmentConfig) -> np.ndarray:
    """(B,) the mean number of hits that `augment` adds to each event when it draws the greatest strengths.

    Shifts from plugins are not counted. Over all draws, the mean is a third of this with the defaults.
    """
    if not config.enabled:
        return np.zeros(len(events))
    greatest = _strengths(config, lambda: np.ones(len(events)))
    return expected_hits(events, greatest, _settings(config.window))
