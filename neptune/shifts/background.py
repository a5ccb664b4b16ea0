"""Hits that are not steady noise: the glow of living things, afterpulses, and coincident muons."""

from dataclasses import replace

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.events import Events
from neptune.events.frames import unit_vector
from neptune.events.ragged import offsets_from_counts, owners, rows_of
from neptune.events.random import EventRandom
from neptune.shifts.hits import NewHits, edit_hits
from neptune.shifts.modules import modules_of
from neptune.shifts.noise import check_amount
from neptune.shifts.pmts import afterpulse_quantiles, drawn
from neptune.shifts.windows import Windows, stated_windows

GLOW_HZ = (2e4, 1e6)
"""The rate of a PMT that faces a burst of bioluminescence is log-uniform in this range."""
VETO_HZ = 2e4
"""KM3NeT mutes a PMT for the rest of a slice of 100 ms, once it has had the hits that this rate gives in a slice."""


def draw_glow(events: Events, share: np.ndarray, windows: Windows, random: EventRandom) -> tuple[NewHits, np.ndarray]:
    """Bioluminescence on a (B,) share of the modules. A burst outlasts an event, so its rate is constant in one.

    Returns:
        The hits, and the PMTs that the veto has muted, each as event * S + sensor.
    """
    modules, sensors = modules_of(events.detector), len(events.detector)
    offsets, places = random.arrivals(share * len(modules.first))
    module = (places * len(modules.first)).astype(np.int64)
    peak_hz = GLOW_HZ[0] * (GLOW_HZ[1] / GLOW_HZ[0]) ** random.uniform(offsets)
    towards = unit_vector(np.arccos(2 * random.uniform(offsets) - 1), 2 * np.pi * random.uniform(offsets))

    count = modules.count[module]
    rows, burst = rows_of(modules.first[module], count), np.repeat(np.arange(len(module)), count)
    rate_hz = peak_hz[burst] * np.einsum("px,px->p", modules.directions.take(rows, 0), towards.take(burst, 0))
    lit = np.flatnonzero((rate_hz > 0) & (modules.sensors[rows] >= 0))
    sensor, burst, rate_hz = modules.sensors[rows[lit]], burst[lit], rate_hz[lit]
    event = owners(offsets)[burst]
    share_of_slice = random.uniform()[event]
    is_muted = (modules.kind[module] == "km3net")[burst] & (rate_hz * share_of_slice > VETO_HZ)

    expected = rate_hz * 1e-9 * windows.duration[event] * ~is_muted
    check_amount(events, np.bincount(event, expected, len(events)), windows)
    lit_offsets = np.searchsorted(event, np.arange(len(events) + 1))
    hit_offsets, phase = EventRandom(random.uniform(lit_offsets) * 2.0**52, 0).arrivals(expected)
    pmt = owners(hit_offsets)
    t = windows.start[event[pmt]] + phase * windows.duration[event[pmt]]
    return NewHits(hit_offsets[lit_offsets], sensor[pmt], t), (event * sensors + sensor)[is_muted]


@numba.njit(cache=True, nogil=True)
def mute(t: np.ndarray, offsets: np.ndarray, sensor: np.ndarray, muted: np.ndarray, sensors: int) -> None:
    """Set `t` to NaN on the PMTs that `draw_glow` has muted."""
    muted_in, done = np.full(sensors, -1, np.int32), 0
    for event in range(len(offsets) - 1):
        while done < len(muted) and muted[done] // sensors == event:
            muted_in[muted[done] % sensors], done = event, done + 1
        for row in range(offsets[event], offsets[event + 1]):
            if muted_in[sensor[row]] == event:
                t[row] = np.nan


def draw_afterpulses(events: Events, per_photoelectron: np.ndarray, random: EventRandom) -> NewHits:
    """A pulse's afterpulses make at most two hits, which keeps a bright event small, as a digitiser does."""
    mean = np.repeat(per_photoelectron, events.num_hits) * np.maximum(events.charge, 0)
    counts = (mean + random.uniform(events.offsets)).astype(np.int64)  # Rounding at random keeps the mean.
    halves = np.column_stack([(counts + 1) // 2, counts // 2]).ravel()
    parent, count = np.flatnonzero(halves) // 2, halves[halves > 0]
    offsets = np.searchsorted(parent, events.offsets)
    sensor, chance = events.sensor[parent], random.uniform(offsets)
    small, large = (drawn(afterpulse_quantiles(size), chance) for size in ("small", "large"))
    t = events.t[parent] + np.where(modules_of(events.detector).is_small[sensor], small, large)
    is_read = _is_read_out(events, offsets, t)
    charge = np.where(count > 1, count, np.nan)
    return NewHits(offsets_from_counts(is_read)[offsets], sensor[is_read], t[is_read], charge[is_read])


def _is_read_out(events: Events, offsets: np.ndarray, t: np.ndarray) -> np.ndarray:
    """False for new hits outside a window that the labels state."""
    start, end = (np.repeat(edge, np.diff(offsets)) for edge in stated_windows(events))
    return ~((t < start) | (t > end))


def overlay(events: Events, others: Events, choice: np.ndarray, delay_ns: np.ndarray) -> Events:
    """Add to each event the hits of one of `others`, which keep their own columns. Its `topology` becomes coincident.

    Args:
        choice: (B,) positions in `others`, or -1 for none.
        delay_ns: (B,) how long after the event's first hit the other's first hit comes.
    """
    counts = np.append(others.num_hits, 0)[choice]
    offsets, rows = offsets_from_counts(counts), rows_of(others.offsets[choice], counts)
    t = others.t[rows] + np.repeat(delay_ns, counts)
    is_read = _is_read_out(events, offsets, t)
    offsets, rows = offsets_from_counts(is_read)[offsets], rows[is_read]
    extras = {"is_signal": np.ones(len(rows))} | {name: column[rows] for name, column in others.extras.items()}
    events = edit_hits(events, add=NewHits(offsets, others.sensor[rows], t[is_read], others.charge[rows], extras))
    if "topology" not in events.labels.column_names or not pa.types.is_string(events.labels["topology"].type):
        return events
    topology = pc.if_else(np.diff(offsets) > 0, "coincident", events.labels["topology"])
    place = events.labels.column_names.index("topology")
    return replace(events, labels=events.labels.set_column(place, "topology", topology))


def add_muons(events: Events, muons: Events, share: np.ndarray, within_ns: float, random: EventRandom) -> Events:
    """Overlay one of `muons` on a (B,) share of the events that have hits."""
    is_chosen = (random.uniform() < share) & (events.num_hits > 0)
    choice = np.where(is_chosen, (random.uniform() * len(muons)).astype(np.int64), -1)
    return overlay(events, muons, choice, within_ns * (2 * random.uniform() - 1))
