"""The charge and further columns of a stray photoelectron, such as a noise hit or an afterpulse."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from neptune.events import Detector, Events, EventStore
from neptune.events.ragged import owners
from neptune.events.splitmix import splitmix64
from neptune.shifts.pmts import charge_quantiles, drawn, tot_quantiles

DIRECTION_COLUMNS = ("pmt_dir_x", "pmt_dir_y", "pmt_dir_z")
_FLAGS = {"is_signal": 0, "triggered": 0, "auxiliary": 1, "hlc": 0, "awtd": 0, "flags": 4}
"""It takes no part in a trigger or a coincidence. IceCube's `flags` then name only the slow digitiser."""


def stray_columns(
    events: Events, offsets: np.ndarray, sensor: np.ndarray, t: np.ndarray, names: Collection[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The charges of new hits at float32 times `t`, and their values of the extras in `names`.

    A column of unknown meaning takes the value of another hit of the same event, on the same sensor if there is one.
    A constant would mark the new hits, and a model would learn to spot them by it.
    """
    # A hit's time is random already, and depends on no other event.
    bits = splitmix64(t.view(np.uint32).astype(np.uint64) << np.uint64(32) | sensor.astype(np.uint64), 0)
    chance = (bits >> np.uint64(11)) * 2.0**-53
    charge = np.where(np.repeat(_has_measured_charges(events), np.diff(offsets)), drawn(charge_quantiles(), chance), 1)

    columns = {name: np.full(len(t), _FLAGS[name], np.float32) for name in names if name in _FLAGS}
    if "tot" in names:
        columns["tot"] = drawn(tot_quantiles(), chance)
    if events.detector.directions is not None:
        columns |= {
            name: axis[sensor]
            for name, axis in zip(DIRECTION_COLUMNS, events.detector.directions.T, strict=True)
            if name in names
        }
    if others := [name for name in names if name not in columns]:
        same_sensor, any_sensor = _hits_of_the_event(events, owners(offsets), sensor, chance)
        for name in others:
            rows = same_sensor if name in DIRECTION_COLUMNS else np.where(same_sensor < 0, any_sensor, same_sensor)
            columns[name] = np.append(events.extras[name], np.float32("nan"))[rows]
    return charge, columns


def _has_measured_charges(events: Events) -> np.ndarray:
    """(B,) False where charges count photons or hits. Among the others, exactly 1 would give the noise away."""
    filled = events.num_hits > 0
    is_measured = ~filled & ("tot" not in events.extras)
    for end in (events.offsets[:-1], events.offsets[1:] - 1):
        is_measured[filled] |= events.charge[end[filled]] % 1 != 0
    return is_measured


def _hits_of_the_event(
    events: Events, event: np.ndarray, sensor: np.ndarray, chance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each new hit, the rows of its event's first hit on its sensor, and of any of its hits. -1 for none."""
    counts = events.num_hits[event]
    any_sensor = np.where(counts > 0, events.offsets[event] + (chance * counts).astype(np.int64), -1)
    known, first = np.unique(events.event_index * len(events.detector) + events.sensor, return_index=True)
    wanted = event * len(events.detector) + sensor
    place = np.searchsorted(known, wanted)
    return np.where(np.append(known, -1)[place] == wanted, np.append(first, -1)[place], -1), any_sensor


def detector_with_directions(store: EventStore) -> Detector:
    """The store's detector. If only the hits say which way each PMT faces, that is collected from them."""
    if store.detector.directions is not None or not set(DIRECTION_COLUMNS) & set(store.extras):
        return store.detector
    directions = np.full((len(store.detector), 3), np.nan)
    for events in store.chunks():
        for axis, name in zip(directions.T, DIRECTION_COLUMNS, strict=True):
            is_known = np.isfinite(events.extra(name))
            axis[events.sensor[is_known]] = events.extra(name)[is_known]
    return replace(store.detector, directions=directions)
