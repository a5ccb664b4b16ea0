"""Augmentation: noise, bursts, dead modules and time jitter, drawn afresh each time that training sees an event."""

from dataclasses import dataclass

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.random import EventRandom, uniform_at
from neptune.shifts.background import draw_bursts, joined
from neptune.shifts.config import ShiftConfig
from neptune.shifts.hits import edit_hits
from neptune.shifts.noise import Window, draw_noise

_QUIET_SHARE = 0.2
"""This share of events gets the lowest noise rate, so that cleaned events are familiar too."""
_ROUGH_FACTOR = 6.0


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
    module_dropout: float = 0.05
    """The largest share of modules that is switched off."""
    jitter_ns: float = 3.0
    """The widest spread of the modules' clocks."""
    rough_share: float = 0.1
    """The share of events with six times the dropout and jitter. They teach the uncertainty what bad data is like."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_noise_hz <= self.max_noise_hz:
            raise NeptuneError("augment.min_noise_hz must lie between 0 and augment.max_noise_hz.")
        if not 0 <= self.module_dropout < 1 or not self.jitter_ns >= 0:
            raise NeptuneError("augment.module_dropout must lie in [0, 1), and augment.jitter_ns may not be negative.")
        if not (0 <= self.rough_share <= 1 and self.burst_hz >= 0):
            raise NeptuneError("augment.rough_share must lie in [0, 1], and augment.burst_hz may not be negative.")


@numba.njit(cache=True, nogil=True)
def _disturbed_times(
    offsets: np.ndarray,
    t: np.ndarray,
    sensor: np.ndarray,
    module_index: np.ndarray,
    keys: np.ndarray,
    dead_share: np.ndarray,
    jitter_ns: np.ndarray,
) -> np.ndarray:
    """Times on each module's own clock, and NaN on dead modules. The first hit's module lives: no event empties."""
    times = np.empty_like(t)
    for event in range(len(keys)):
        for row in range(offsets[event], offsets[event + 1]):
            module = module_index[sensor[row]]
            draw = uniform_at(keys[event], module)
            dead = draw < dead_share[event] and module != module_index[sensor[offsets[event]]]
            # The draw's low digits are a second, independent number.
            delay_ns = (draw * 2.0**20 - int(draw * 2.0**20) - 0.5) * 12**0.5 * jitter_ns[event]
            times[row] = np.nan if dead else t[row] + delay_ns
    return times


def augment(events: Events, config: AugmentConfig, random: EventRandom) -> Events:
    if not config.enabled:
        return events
    strength = np.maximum(random.uniform() - _QUIET_SHARE, 0) / (1 - _QUIET_SHARE)
    rate_hz = config.min_noise_hz + strength * (config.max_noise_hz - config.min_noise_hz)
    roughness = np.where(random.uniform() < config.rough_share, _ROUGH_FACTOR, 1)
    t = _disturbed_times(
        events.offsets,
        events.t,
        events.sensor,
        events.detector.module_index,
        random.keys(),
        np.minimum(config.module_dropout * roughness, max(config.module_dropout, 0.5)) * random.uniform(),
        config.jitter_ns * roughness * random.uniform(),
    )
    noise = draw_noise(events, rate_hz, random, config.window)
    if config.burst_hz:
        # Half of the events with noise have bursts too.
        burst_hz = config.burst_hz * np.maximum(2 * random.uniform() - 1, 0) * (rate_hz > config.min_noise_hz)
        noise = joined([noise, draw_bursts(events, burst_hz, ShiftConfig(window=config.window), random)])
    return edit_hits(events, t=t, add=noise)
