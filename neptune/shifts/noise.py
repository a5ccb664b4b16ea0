"""Steady noise, on every module whether or not it saw light: at a given rate, or as the detector itself has it."""

import zlib
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.events import MAX_HITS_PER_EVENT
from neptune.events.random import EventRandom
from neptune.events.splitmix import splitmix64
from neptune.shifts import clusters
from neptune.shifts.clusters import SINGLES, Pattern, Source, draw_clusters, expected_hits
from neptune.shifts.hits import NewHits, edit_hits, joined
from neptune.shifts.modules import MANY_PMTS, modules_of
from neptune.shifts.windows import Window, Windows, windows_of

POTASSIUM_SINGLES_HZ = 31 * 5200.0
POTASSIUM_COINCIDENCES_HZ = (570.0, 49.0, 5.5, 0.5, 0.07)
"""Decays that light 2, 3, ... PMTs. Both rates are those of one of KM3NeT's modules."""
_LIGHT_COLLECTED = {"dom": 1.0, "dom-hqe": 1.35, "mdom": 2.2, "degg": 2.8, "gen2": 3.0, "km3net": 3.0}
"""Relative to IceCube's standard module. In the sea, the rates above are scaled by it."""
_VUVUZELA = {"dom": (560.0, 169.0, 66.6, (8.38, 4.41, 1.79)), "dom-hqe": (780.0, 201.0, 100.0, (8.38, 4.01, 1.79))}
"""The recorded rate in Hz, to which the rest is scaled; the rates of lone hits and of decays; and a decay's shape."""
_GLASS_HZ_PER_PMT = {"degg": 850.0, "mdom": 750.0, "gen2": 750.0, "km3net": 750.0}
_GLASS_COINCIDENCES_HZ = (38.0, 0.3)
"""The mDOM's, from a design study. They also stand in for other modules with many PMTs in ice."""

_SOURCES: WeakKeyDictionary[Detector, list[Source]] = WeakKeyDictionary()


def event_random(events: Events, seed: int, shift: str) -> EventRandom:
    """Each shift has its own random numbers, so that turning one on does not redraw the others.

    They depend on the hits too. Otherwise two samples with the same ids would get the same noise, and adding noise
    twice would double each hit.
    """
    hits = splitmix64(events.time_offset.view(np.uint64) + events.num_hits.astype(np.uint64), 0)
    return EventRandom(events.event_id.astype(np.uint64) ^ hits, seed, zlib.crc32(shift.encode()))


def on_every_module(detector: Detector, pattern: Pattern, rate_hz: float = 1.0) -> Source:
    modules = modules_of(detector)
    return Source(pattern, rate_hz, modules.first, modules.count)


def detector_sources(detector: Detector) -> list[Source]:
    """The detector's own steady noise: potassium-40 in the sea, and its modules' glass and PMTs in ice."""
    if detector not in _SOURCES:
        modules, sources = modules_of(detector), []
        for kind, count in sorted(set(zip(modules.kind.tolist(), modules.count.tolist(), strict=True))):
            alike = (modules.kind == kind) & (modules.count == count)
            first = modules.first[alike]
            parts = _own_noise(detector.medium, kind, modules.directions[first[0] : first[0] + count])
            sources += [Source(pattern, rate_hz, first, modules.count[alike]) for pattern, rate_hz in parts]
        _SOURCES[detector] = sources
    return _SOURCES[detector]


def _own_noise(medium: str, kind: str, directions: np.ndarray) -> list[tuple[Pattern, float]]:
    """Patterns, and their hits a second on one module with PMTs that face in these directions."""
    rates_hz: tuple[float, ...]
    if medium == "ice" and kind in _VUVUZELA:
        recorded_hz, lone_hz, decays_hz, shape = _VUVUZELA[kind]
        lone_share = lone_hz / (lone_hz + decays_hz * (1 + shape[0]))
        return [(SINGLES, recorded_hz * lone_share), (clusters.scintillation(*shape), recorded_hz * (1 - lone_share))]
    if medium == "ice":
        scale, singles_hz, rates_hz = 1.0, _GLASS_HZ_PER_PMT[kind] * len(directions), _GLASS_COINCIDENCES_HZ
    else:
        scale = _LIGHT_COLLECTED[kind] / _LIGHT_COLLECTED["km3net"]
        singles_hz, rates_hz = POTASSIUM_SINGLES_HZ, POTASSIUM_COINCIDENCES_HZ
    parts = [(SINGLES, scale * singles_hz)]
    if len(directions) >= MANY_PMTS:
        hits_hz = sum(size * rate_hz for size, rate_hz in enumerate(rates_hz, 2))
        parts.append((clusters.coincidences(directions, rates_hz), scale * hits_hz))
    return parts


def check_amount(events: Events, expected: np.ndarray, windows: Windows) -> None:
    if expected.max(initial=0) > MAX_HITS_PER_EVENT:
        worst = expected.argmax()
        raise NeptuneError(
            f"Event {events.event_id[worst]} lasts {windows.duration[worst]:.3g} ns and would get "
            f"{expected[worst]:.3g} noise hits, above the limit of {MAX_HITS_PER_EVENT:,}. Lower the rate, which is "
            "in Hz per module."
        )


def draw_noise(
    events: Events, sources: Sequence[Source], scale: float | np.ndarray, windows: Windows, random: EventRandom
) -> list[NewHits]:
    """The hits of each source, at `scale` times its rate. That is one number, or (B,)."""
    hits = []
    for source in sources:
        check_amount(events, expected_hits(source, scale, windows), windows)
        hits.append(draw_clusters(source, scale, windows, modules_of(events.detector).sensors, random))
    return hits


def add_noise(events: Events, rate_hz: float | np.ndarray, seed: int = 0, window: Window = "readout") -> Events:
    """Add Poisson noise that depends only on the seed and on the event itself.

    Args:
        rate_hz: Per module, shared equally among its PMTs. One rate, or (B,).
    """
    sources, random = [on_every_module(events.detector, SINGLES)], event_random(events, seed, "noise_hz")
    return edit_hits(events, add=joined(draw_noise(events, sources, rate_hz, windows_of(events, window), random)))
