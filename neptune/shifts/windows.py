"""When the detector was read out for each event, which is where noise can fall."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from neptune.events import Detector, Events, EventStore
from neptune.events.events import WINDOW_LABELS
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.ragged import reduce_events
from neptune.shifts.modules import modules_of

Window = Literal["readout", "hits", "paper"]
_MARGINS_NS = {"readout": (4000.0, 6000.0), "hits": (0.0, 0.0), "paper": (0.0, 1000.0)}
"""How far the window reaches before the first hit and after the last. The paper's gives away the first signal hit."""
_STRAY_FLAGS = {"triggered": 0, "auxiliary": 1}
"""A file that has hits with such a flag kept the whole readout."""
_SAMPLE_EVENTS = 300
_FIRST_MODULES = 4
_STRAY_RANK = 0.25
"""Halfway between neighbours, at 0, and modules picked at random."""


class Windows(NamedTuple):
    """(B,) float64 ns on the clock of `Events.t`."""

    start: np.ndarray
    duration: np.ndarray


def margins_ns(detector: Detector, window: Window = "readout") -> tuple[float, float]:
    """In the sea, noise is so dense that a readout adds only the time that light takes to cross the array."""
    before, after = _MARGINS_NS[window]
    if window != "readout" or detector.medium == "ice":
        return before, after
    crossing_ns = max(modules_of(detector).extent_m / GROUP_SPEED_M_PER_NS, 500.0)
    return min(before, crossing_ns), min(after, crossing_ns)


def stated_windows(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """(B,) the starts and ends that the labels give, on the clock of `Events.t`. NaN where they give none."""
    start, end = (events.label(name) - events.time_offset for name in WINDOW_LABELS)
    is_stated = end > start
    return np.where(is_stated, start, np.nan), np.where(is_stated, end, np.nan)


def windows_of(events: Events, window: Window) -> Windows:
    """An event without hits has no window, unless its labels state one."""
    before, after = margins_ns(events.detector, window)
    filled = events.num_hits > 0
    has_margins = filled.copy()
    if window == "readout":
        for name in _STRAY_FLAGS.keys() & events.extras.keys():
            has_margins &= reduce_events(np.maximum, events.extras[name] == _STRAY_FLAGS[name], events.offsets) == 0
    start, end = -before * has_margins, after * has_margins
    end[filled] += events.t[events.offsets[1:][filled] - 1]
    if window != "paper" and WINDOW_LABELS[0] in events.labels.column_names:
        stated_start, stated_end = stated_windows(events)
        is_stated = np.isfinite(stated_start)
        start, end = np.where(is_stated, stated_start, start), np.where(is_stated, stated_end, end)
    return Windows(start, end - start)


def window_for(store: EventStore, window: Window) -> Window:
    """The window to use for a store: "hits" if its events already hold noise, and so span their whole readout.

    A particle's first hits lie near each other. Those of an event with noise lie anywhere in the detector.
    """
    if window != "readout" or not store.detector.complete:
        return window
    events = next(store.select(np.arange(min(len(store), _SAMPLE_EVENTS))).chunks())
    positions, ranks = store.detector.module_positions, []
    for start, stop in pairwise(events.offsets.tolist()):
        early = store.detector.module_index[events.sensor[start : min(stop, start + 100)]]
        modules = list(dict.fromkeys(early.tolist()))[:_FIRST_MODULES]
        distances = np.linalg.norm(positions - positions[modules[:-1], None], axis=-1)
        if len(modules) > 1:
            ranks.append(np.mean(distances < distances[np.arange(len(modules) - 1), modules[1:], None]))
    return "hits" if ranks and np.median(ranks) > _STRAY_RANK else window
