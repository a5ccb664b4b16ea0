"""Any mix of shifts, applied to events or to a store."""

from collections.abc import Iterator

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore
from neptune.events.random import EventRandom
from neptune.events.store import ROW_GROUP_HITS
from neptune.progress import progress
from neptune.shifts import background, response
from neptune.shifts.config import ShiftConfig
from neptune.shifts.hits import edit_hits
from neptune.shifts.noise import draw_noise, expected_noise_hits
from neptune.shifts.response import Stream

_MAX_MUONS = 20_000
"""Muons are held in memory, so only so many are read."""


def read_muons(store: EventStore) -> Events:
    return store.select(np.arange(min(len(store), _MAX_MUONS))).read()


def _check(name: str, detector: Detector, config: ShiftConfig, muons: Events | None) -> None:
    if (config.noise_hz or config.burst_hz) and not detector.complete:
        raise NeptuneError(
            f"{name} shows only the modules that were hit, and noise falls on all of them. "
            "Pass the detector's geometry file as --geometry."
        )
    if not config.muon_share:
        return
    if not muons:
        raise NeptuneError(
            "muon_share needs events to overlay. Pass --muons, as from `neptune simulate --kind bundle`."
        )
    if len(muons.detector) != len(detector) or not np.allclose(muons.detector.positions, detector.positions, atol=0.01):
        raise NeptuneError(f"The muons have another table of sensors than {name}. Give both the same --geometry.")


def apply_shift(events: Events, config: ShiftConfig, muons: Events | None = None) -> Events:
    """Shifted events, with their labels unchanged. No event's result depends on the others, and none is dropped.

    Args:
        muons: The events that `muon_share` draws from, in the same detector.
    """
    _check("The sample", events.detector, config, muons)

    def random(*stream: int) -> EventRandom:
        return EventRandom(events.event_id, config.seed, *stream)

    if config.muon_share and muons:
        events = edit_hits(events, add=background.draw_muons(events, muons, config, random(Stream.MUONS)))
    if config.efficiency < 1 or config.efficiency_spread:
        events = response.lose_light(events, config)

    # All are drawn from the light alone: one after the other, each would widen the window of the next.
    added = [draw_noise(events, config.noise_hz, random(), config.window)] if config.noise_hz else []
    if config.burst_hz:
        added.append(background.draw_bursts(events, config.burst_hz, config, random(Stream.BURSTS)))
    if config.afterpulses:
        added.append(background.draw_afterpulses(events, config.afterpulses, random(Stream.AFTERPULSES)))
    if added:
        events = edit_hits(events, add=background.joined(added))

    if config.dead_modules or config.dead_strings or config.module_dropout:
        events = response.lose_modules(events, config)
    if config.drop_brightest:
        events = response.lose_brightest(events, config.drop_brightest)
    if config.first_pulse_ns or config.time_smear_ns or config.clock_offset_ns:
        events = response.mistime(events, config)
    if config.position_offset_m or config.string_offset_m:
        events = response.misplace(events, config)
    return events


def shifted_chunks(store: EventStore, config: ShiftConfig, muons: Events | None = None) -> Iterator[Events]:
    """A store's shifted events, in chunks that `write_store` takes."""
    _check(store.name, store.detector, config, muons)
    rate_hz = config.noise_hz + config.burst_hz * (1 + config.burst_hits)
    muon_hits = config.muon_share * muons.num_hits.mean() if muons else 0
    with progress("Shifting", len(store)) as advance:
        for chunk in store.chunks():
            # The new hits may outweigh the chunk, so cut it by what it will become.
            added = expected_noise_hits(chunk, rate_hz, config.window) + config.afterpulses * chunk.total_charge.clip(0)
            for part in chunk.split(chunk.num_hits + added + muon_hits, 2 * ROW_GROUP_HITS):
                yield apply_shift(part, config, muons)
                advance(len(part))
