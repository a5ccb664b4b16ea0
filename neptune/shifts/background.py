"""Hits that a simulation may lack: bursts of noise, afterpulses and coincident muons."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from neptune.events import Events
from neptune.events.ragged import offsets_from_counts, owners, rows_of
from neptune.events.random import EventRandom
from neptune.shifts.config import ShiftConfig
from neptune.shifts.hits import NewHits
from neptune.shifts.noise import CHARGE_SPREAD, draw_noise

_AFTERPULSE_PEAKS_NS = np.array([600.0, 2000.0, 8000.0])
"""Roughly those of a large PMT. Their equal shares and their widths are a simplification."""
_AFTERPULSE_WIDTH = 0.2


def joined(parts: Sequence[NewHits]) -> NewHits:
    """One or more sets of hits for the same events, each in any order, as one in time order."""
    event = np.concatenate([owners(part.offsets) for part in parts])
    sensor, t, charge = (np.concatenate(column) for column in zip(*(part[1:] for part in parts), strict=True))
    order = np.lexsort((t, event))
    return NewHits(
        np.sum([part.offsets for part in parts], axis=0), sensor[order], t[order].astype(float), charge[order]
    )


def _followers(parents: NewHits, counts: np.ndarray, random: EventRandom) -> NewHits:
    """`counts` single photoelectrons at each parent, smeared unless its charge is a count of photons."""
    counts = counts.astype(np.int64)
    offsets = offsets_from_counts(counts)[parents.offsets]
    sensor, t, charge = (np.repeat(column, counts) for column in parents[1:])
    smear = CHARGE_SPREAD * ndtri(random.uniform(offsets)).clip(-3, 3)
    return NewHits(offsets, sensor, t, 1 + smear * (charge % 1 != 0))


def draw_bursts(events: Events, rate_hz: float | np.ndarray, config: ShiftConfig, random: EventRandom) -> NewHits:
    """Bursts start as Poisson noise does. Their sizes are geometric, and their delays exponential."""
    starts = draw_noise(events, rate_hz, random, config.window)
    counts = np.zeros(len(starts.t))
    if config.burst_hits:
        counts = -np.log(random.uniform(starts.offsets)) / np.log1p(1 / config.burst_hits)
    later = _followers(starts, counts, random)
    return joined([starts, later._replace(t=later.t - config.burst_ns * np.log(random.uniform(later.offsets)))])


def draw_afterpulses(events: Events, per_photoelectron: float, random: EventRandom) -> NewHits:
    # Rounding at random keeps the mean.
    counts = per_photoelectron * np.maximum(events.charge, 0) + random.uniform(events.offsets)
    later = _followers(NewHits(events.offsets, events.sensor, events.t, events.charge), counts, random)
    peak_ns = _AFTERPULSE_PEAKS_NS[(random.uniform(later.offsets) * len(_AFTERPULSE_PEAKS_NS)).astype(np.int64)]
    delay_ns = peak_ns * np.exp(_AFTERPULSE_WIDTH * ndtri(random.uniform(later.offsets)))
    return joined([later._replace(t=later.t + delay_ns)])


def draw_muons(events: Events, muons: Events, config: ShiftConfig, random: EventRandom) -> NewHits:
    """The hits of one of `muons`, for a share of the events that have hits."""
    chosen = (random.uniform() < config.muon_share) & (events.num_hits > 0)
    muon = (random.uniform() * len(muons)).astype(np.int64)
    counts = muons.num_hits[muon] * chosen
    rows = rows_of(muons.offsets[muon], counts)
    t = muons.t[rows] + np.repeat(config.muon_ns * (2 * random.uniform() - 1), counts)
    return NewHits(offsets_from_counts(counts), muons.sensor[rows], t, muons.charge[rows])
