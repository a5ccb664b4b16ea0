"""Learning from the user's unlabelled data while finetuning on simulation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from neptune.events import Events, EventStore
from neptune.events.random import EventRandom
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise_meter import NoiseMeter
from neptune.training.config import Stage
from neptune.training.data import Draw, TrainingData
from neptune.training.holdout import HeldOutPoints
from neptune.training.objectives import Losses, Objective

_PREFIX = "unlabeled_"
_AS_IT_IS = AugmentConfig(enabled=False)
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


class WithUnlabeled(Objective):
    """Each labelled event brings an unlabelled one along, on which the fit must predict the points left out.

    The partner follows from the labelled event's own random numbers, so batches and processes change nothing.
    """

    def __init__(self, supervised: Objective, unlabeled: TrainingData, weight: float) -> None:
        super().__init__(supervised.model)
        self.supervised, self.held_out = supervised, HeldOutPoints(supervised.model)
        self.unlabeled, self.weight = unlabeled, weight
        self.fingerprint = unlabeled.fingerprint

    def prepare(self, events: Events, origin: np.ndarray, random: EventRandom) -> Mapping[str, np.ndarray]:
        pool = self.unlabeled.epoch(0)
        draw = Draw(pool[(random.uniform() * len(pool)).astype(np.int64)].index, random.keys().view(np.int64))
        ((partners, partners_origin, _),) = self.unlabeled.load(draw, _AS_IT_IS)
        extra = self.held_out.prepare(partners, partners_origin, random)
        return {**self.supervised.prepare(events, origin, random), **{_PREFIX + name: x for name, x in extra.items()}}

    def forward(self, batch: Mapping[str, Tensor], stage: Stage) -> Losses:
        losses = self.supervised(batch, stage)
        if not self.training:
            return losses
        partners = {name.removeprefix(_PREFIX): values for name, values in batch.items() if name.startswith(_PREFIX)}
        return Losses(losses.per_event + self.weight * self.held_out(partners, stage).per_event, losses.metrics)

    def after_step(self, metrics: Mapping[str, float]) -> None:
        self.supervised.after_step(metrics)
