"""A detector that responds otherwise than simulated: lost light, lost modules, and wrong times and positions.

Strengths are (B,), one for each event. What is drawn for a module follows from its name and from the event's random
numbers. So a fault is the same in every event if they are all given the same ones.
"""

from dataclasses import replace

import numba
import numpy as np
from scipy.special import ndtri

from neptune.events import Events
from neptune.events.random import EventRandom, uniform_at
from neptune.shifts.hits import edit_hits
from neptune.shifts.modules import modules_of
from neptune.shifts.pmts import charge_from_tot, tot_from_charge

_NORMAL = ndtri((np.arange(2048) + 0.5) / 2048)
"""Quantiles, between which a lookup is several times faster than the function."""


@numba.njit(cache=True, nogil=True)
def switch_off(
    t: np.ndarray, offsets: np.ndarray, sensor: np.ndarray, names: np.ndarray, share: np.ndarray, keys: np.ndarray
) -> None:
    """Set `t` to NaN on a share of the strings, modules or PMTs, given those `names` of `Modules`."""
    for event in range(len(keys)):
        key, limit = keys[event], share[event]
        for row in range(np.uint64(offsets[event]), np.uint64(offsets[event + 1])):
            if uniform_at(key, names[np.uint32(sensor[row])]) < limit:
                t[row] = np.nan


@numba.njit(cache=True, nogil=True)
def add_offsets(
    values: np.ndarray, offsets: np.ndarray, sensor: np.ndarray, names: np.ndarray, spread: np.ndarray, keys: np.ndarray
) -> None:
    """Add to `values` a Gaussian number for each string, module or PMT, likewise."""
    for event in range(len(keys)):
        key, scale = keys[event], spread[event]
        for row in range(np.uint64(offsets[event]), np.uint64(offsets[event + 1])):
            place = uniform_at(key, names[np.uint32(sensor[row])]) * (len(_NORMAL) - 1)
            below = np.uint32(place)
            values[row] += scale * (_NORMAL[below] + (place - below) * (_NORMAL[below + 1] - _NORMAL[below]))


def _moved(values: np.ndarray, events: Events, part: str, spread: np.ndarray, random: EventRandom) -> np.ndarray:
    values = np.array(values, dtype=np.float32)
    add_offsets(values, events.offsets, events.sensor, modules_of(events.detector).names[part], spread, random.keys())
    return values


def _hit_modules(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The row of the first hit on each module of each event, by event, and (N,) each hit's place among those."""
    pairs = events.event_index * events.detector.num_modules + events.detector.module_index[events.sensor]
    return np.unique(pairs, return_index=True, return_inverse=True)[1:]


def without(events: Events, lost: np.ndarray) -> Events:
    """The events without the hits of an (N,) mask."""
    return edit_hits(events, t=np.where(lost, np.float32("nan"), events.t))


def lose_light(
    events: Events, efficiency: np.ndarray, spread: np.ndarray, by_module: EventRandom, random: EventRandom
) -> Events:
    """A pulse stands for the nearest whole number of photoelectrons, each of which is kept or lost.

    A hit with a charge of 1 and a time over threshold tells its photoelectrons by that time, which then shrinks.
    """
    from scipy.stats import binom

    relative = _moved(np.ones(len(events.t)), events, "module", spread, by_module)
    chance = (np.repeat(efficiency, events.num_hits) * relative).clip(0, 1)
    draw = random.uniform(events.offsets)
    charge, extras = events.charge.astype(float), dict(events.extras)
    is_timed = (charge == 1) & (events.extra("tot") > 0)
    charge[is_timed] = charge_from_tot(events.extra("tot")[is_timed])
    count = np.maximum(charge.round(), 1)
    kept = (draw > 1 - chance).astype(float)
    several = count > 1
    kept[several] = binom.ppf(draw[several], count[several], chance[several])
    charge *= kept / count
    if is_timed.any():
        extras["tot"] = np.where(is_timed & (kept < count), tot_from_charge(charge), extras["tot"]).astype(np.float32)
    return without(replace(events, charge=np.where(is_timed, 1, charge).astype(np.float32), extras=extras), kept == 0)


def lose_brightest(events: Events, count: np.ndarray) -> Events:
    first, place = _hit_modules(events)
    event = events.event_index[first]
    rank = np.empty(len(first), dtype=np.int64)
    order = np.lexsort((-np.bincount(place, events.charge), event))
    rank[order] = np.arange(len(first)) - np.searchsorted(event, event)
    return without(events, (rank < count.round()[event])[place])


def mistime(events: Events, first_pulse_ns: np.ndarray, smear_ns: np.ndarray, random: EventRandom) -> Events:
    t = events.t + np.repeat(smear_ns, events.num_hits) * ndtri(random.uniform(events.offsets))
    if first_pulse_ns.any():
        first = _hit_modules(events)[0]
        t[first] += first_pulse_ns[events.event_index[first]]
    return edit_hits(events, t=t)


def misplace(events: Events, part: str, spread_m: np.ndarray, random: EventRandom) -> Events:
    """The hits of each "module" or "string" move. The detector's table stays, so models still accept the events."""
    x, y, z = (_moved(axis, events, part, spread_m, random) for axis in (events.x, events.y, events.z))
    return replace(events, x=x, y=y, z=z)
