"""Matching the augmentation to the noise in the user's unlabelled data."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neptune.events import EventStore
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise_meter import NoiseMeter

_MEASURED_EVENTS = 2000
_HEADROOM = 1.5
"""The noisiest training events have this many times the noise that the simulation lacks."""


def _noise_hz(store: EventStore) -> float:
    meter = NoiseMeter(store.detector)
    for chunk in store.select(np.arange(min(len(store), _MEASURED_EVENTS))).chunks():
        meter.add(chunk)
    rate_hz, _ = meter.rate_hz()
    return 0.0 if math.isnan(rate_hz) else rate_hz


def matched_augmentation(config: AugmentConfig, labelled: Sequence[EventStore], data: EventStore) -> AugmentConfig:
    """Widen the range of noise until it covers the data's. It is never narrowed: the next run may be noisier."""
    missing_hz = _noise_hz(data) - min(map(_noise_hz, labelled))
    return replace(config, max_noise_hz=max(config.max_noise_hz, round(_HEADROOM * missing_hz, -2)))
