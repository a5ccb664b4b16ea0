"""Any mix of shifts, applied to events or to a store."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore
from neptune.events.random import EventRandom
from neptune.events.store import ROW_GROUP_HITS
from neptune.progress import progress
from neptune.shifts import background, clusters, noise, response
from neptune.shifts.config import NEUTRAL, ShiftConfig
from neptune.shifts.hits import edit_hits, joined
from neptune.shifts.modules import modules_of
from neptune.shifts.registry import registered_shift
from neptune.shifts.stray_columns import detector_with_directions
from neptune.shifts.windows import window_for, windows_of

type Strengths = Mapping[str, np.ndarray]
"""(B,) float64 for each shift that is on, by its name in `ShiftConfig` or in the registry."""

_MAX_MUONS = 20_000
"""Muons are held in memory, so only so many are read."""
_STEADY = ("noise_hz", "burst_hz", "detector_noise")
_DEAD = {"dead_modules": "module", "dead_strings": "string", "dead_pmts": "pmt"}
_DROPOUT = {"module_dropout": "module", "pmt_dropout": "pmt"}
_IN_ONE_PASS = {*_STEADY, "bioluminescence", "afterpulses", *_DEAD, *_DROPOUT, "clock_offset_ns"}


class Dice(NamedTuple):
    """Give each shift its random numbers, by its name."""

    event: Callable[[str], EventRandom]
    detector: Callable[[str], EventRandom]
    """For the lasting faults of a detector, such as dead modules and wrong clocks."""


def shift_events(
    events: Events, strengths: Strengths, config: ShiftConfig, dice: Dice, muons: Events | None = None
) -> Events:
    """Apply shifts with a strength for each event. Of `config`, only the settings that are no strengths are read."""

    def strength(name: str) -> np.ndarray:
        return strengths[name] if name in strengths else np.full(len(events), NEUTRAL[name])

    if "muon_share" in strengths and muons:
        events = background.add_muons(events, muons, strengths["muon_share"], config.muon_ns, dice.event("muon_share"))
    if "efficiency" in strengths or "efficiency_spread" in strengths:
        efficiency, spread = strength("efficiency"), strength("efficiency_spread")
        events = response.lose_light(events, efficiency, spread, dice.detector("efficiency"), dice.event("efficiency"))
    if not _IN_ONE_PASS.isdisjoint(strengths):
        events = _add_and_lose(events, strengths, config, dice)
    if "drop_brightest" in strengths:
        events = response.lose_brightest(events, strengths["drop_brightest"])
    if "first_pulse_ns" in strengths or "time_smear_ns" in strengths:
        smear_ns = strength("time_smear_ns")
        events = response.mistime(events, strength("first_pulse_ns"), smear_ns, dice.event("time_smear_ns"))
    for name, part in (("position_offset_m", "module"), ("string_offset_m", "string")):
        if name in strengths:
            events = response.misplace(events, part, strengths[name], dice.detector(name))
    for name in sorted(strengths.keys() - NEUTRAL.keys()):
        shifted = registered_shift(name)(events, strengths[name], dice.event(name))
        if not isinstance(shifted, Events) or not np.array_equal(shifted.event_id, events.event_id):
            raise NeptuneError(f"The shift {name!r} must return the events that it was given, in the same order.")
        events = shifted
    return events


def _sources(detector: Detector, name: str, config: ShiftConfig) -> list[clusters.Source]:
    """One of the steady backgrounds, at a strength of 1."""
    if name == "detector_noise":
        return noise.detector_sources(detector)
    if name == "noise_hz":
        return [noise.on_every_module(detector, clusters.SINGLES)]
    return [noise.on_every_module(detector, clusters.bursts(config.burst_hits, config.burst_ns), 1 + config.burst_hits)]


def _add_and_lose(events: Events, strengths: Strengths, config: ShiftConfig, dice: Dice) -> Events:
    """The shifts of `_IN_ONE_PASS`. Merging hits is what takes the time, so they share one merge."""
    detector, windows = events.detector, windows_of(events, config.window)
    parts, muted = [], np.zeros(0, np.int64)
    for name in (name for name in _STEADY if name in strengths):
        parts += noise.draw_noise(events, _sources(detector, name, config), strengths[name], windows, dice.event(name))
    if "bioluminescence" in strengths:
        glow, muted = background.draw_glow(events, strengths["bioluminescence"], windows, dice.event("bioluminescence"))
        parts.append(glow)
    if "afterpulses" in strengths:
        parts.append(background.draw_afterpulses(events, strengths["afterpulses"], dice.event("afterpulses")))

    t, added = events.t.copy(), joined(parts) if parts else None
    hits = [(t, events.offsets, events.sensor), *([(added.t, added.offsets, added.sensor)] if added else [])]
    if len(muted):
        for times, offsets, sensor in hits:
            background.mute(times, offsets, sensor, muted, len(detector))
    for name, part in (_DEAD | _DROPOUT | {"clock_offset_ns": "module"}).items():
        if name in strengths:
            keys = (dice.event if name in _DROPOUT else dice.detector)(name).keys()
            change = response.add_offsets if name == "clock_offset_ns" else response.switch_off
            for columns in hits:
                change(*columns, modules_of(detector).names[part], strengths[name], keys)
    return edit_hits(events, t=t, add=added)


def expected_hits(events: Events, strengths: Strengths, config: ShiftConfig) -> np.ndarray:
    """(B,) the mean number of hits that noise adds, and an upper bound for afterpulses and bioluminescence."""
    detector, windows = events.detector, windows_of(events, config.window)
    expected = np.zeros(len(events))
    for name in strengths.keys() & _STEADY:
        for source in _sources(detector, name, config):
            expected += clusters.expected_hits(source, strengths[name], windows)
    if "bioluminescence" in strengths:
        low, high = background.GLOW_HZ
        mean_hz = (high - low) / np.log(high / low) / 4
        expected += strengths["bioluminescence"] * len(detector) * mean_hz * 1e-9 * windows.duration
    if "afterpulses" in strengths:
        expected += np.minimum(strengths["afterpulses"] * events.total_charge.clip(0), 2 * events.num_hits)
    return expected


def read_muons(store: EventStore) -> Events:
    return store.select(np.arange(min(len(store), _MAX_MUONS))).read()


def _check(name: str, detector: Detector, config: ShiftConfig, muons: Events | None) -> None:
    if config.strengths().keys() & {*_STEADY, "bioluminescence"} and not detector.complete:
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


def _for_all(events: Events, config: ShiftConfig) -> Strengths:
    return {name: np.full(len(events), float(value)) for name, value in config.strengths().items()}


def apply_shift(events: Events, config: ShiftConfig, muons: Events | None = None) -> Events:
    """Shifted events. No event's result depends on the others, and none is dropped.

    Args:
        muons: The events that `muon_share` draws from, in the same detector.
    """
    _check("The sample", events.detector, config, muons)
    dice = Dice(
        event=lambda name: noise.event_random(events, config.seed, name),
        detector=lambda name: EventRandom(np.zeros(len(events)), config.detector_seed, zlib.crc32(name.encode()), 1),
    )
    return shift_events(events, _for_all(events, config), config, dice, muons)


def shifted_chunks(store: EventStore, config: ShiftConfig, muons: Events | None = None) -> Iterator[Events]:
    """A store's shifted events, in chunks that `write_store` takes."""
    _check(store.name, store.detector, config, muons)
    config = replace(config, window=window_for(store, config.window))
    detector = detector_with_directions(store)
    muon_hits = config.muon_share * muons.num_hits.mean() if muons else 0
    with progress("Shifting", len(store)) as advance:
        for chunk in store.chunks():
            events = replace(chunk, detector=detector)
            # The new hits may outweigh the chunk, so cut it by what it will become.
            sizes = events.num_hits + expected_hits(events, _for_all(events, config), config) + muon_hits
            for part in events.split(sizes, 2 * ROW_GROUP_HITS):
                yield replace(apply_shift(part, config, muons), detector=store.detector)
                advance(len(part))
