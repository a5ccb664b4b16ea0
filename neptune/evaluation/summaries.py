"""A few numbers for each event, from its hits alone. Axes: B events, K pairs of an event and a module that it hit."""

from typing import NamedTuple

import numba
import numpy as np

from neptune.events import Events
from neptune.events.charge_times import charge_times
from neptune.events.ragged import owners, reduce_events
from neptune.events.selection import count_distinct

TITLES = {
    "num_hits": "hits",
    "num_modules": "modules hit",
    "num_strings": "strings hit",
    "total_charge": "total charge [PE]",
    "brightest_share": "share of charge on the top module",
    "isolated_hits": "isolated hits",
    "duration": "first to last hit [ns]",
    "time_lead": "first hit to 50% of charge [ns]",
    "time_width": "20% to 80% of charge [ns]",
    "time_tail": "50% of charge to last hit [ns]",
    "center_x": "centre of charge, x [m]",
    "center_y": "centre of charge, y [m]",
    "center_z": "centre of charge, z [m]",
    "spread_xy": "horizontal spread of charge [m]",
    "spread_z": "vertical spread of charge [m]",
    "reach": "centre to furthest hit [m]",
    "line_speed": "line fit, speed [m/ns]",
    "line_cos_zenith": "line fit, cos zenith",
    "line_azimuth": "line fit, azimuth [rad]",
}
"""The summaries that `survey` gives, with their titles in tables and figures."""


class ModuleHits(NamedTuple):
    """Each event's hits, merged by module, in the order of their first hits."""

    offsets: np.ndarray
    """(B + 1,)"""
    module: np.ndarray
    """(K,) rows of `Detector.module_positions`."""
    charge: np.ndarray


def module_hits(events: Events) -> ModuleHits:
    module = events.detector.module_index[events.sensor]
    offsets, first, charge = _merge(events.offsets, module, events.charge.copy(), events.detector.num_modules)
    return ModuleHits(offsets, module[first], charge)


@numba.njit(cache=True, nogil=True)
def _merge(
    offsets: np.ndarray, group: np.ndarray, charge: np.ndarray, num_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The offsets, first rows and summed charges of each event's groups."""
    merged = np.zeros(len(offsets), np.int64)
    first = np.empty(len(group), np.int64)
    total = np.zeros(len(group))
    slot = np.full(num_groups, -1)
    count = 0
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            if slot[group[row]] < merged[event]:
                slot[group[row]], first[count] = count, row
                count += 1
            total[slot[group[row]]] += charge[row]
        merged[event + 1] = count
    return merged, first[:count], total[:count]


def charge_center(positions: np.ndarray, charge: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(B, axes) the charge-weighted means of (K, axes) values. NaN for an event without charge."""
    sums = np.column_stack([reduce_events(np.add, axis * charge, offsets) for axis in positions.T])
    with np.errstate(invalid="ignore", divide="ignore"):
        return sums / reduce_events(np.add, charge, offsets)[:, None]


def hit_summaries(events: Events) -> dict[str, np.ndarray]:
    """(B,) sizes, times and shapes; see `TITLES`. Positions are relative to the detector's origin."""
    detector, total_charge = events.detector, events.total_charge
    offsets, module, charge = module_hits(events)
    positions = detector.module_positions[module] - detector.origin
    center = charge_center(positions, charge, offsets)
    squared = (positions - center[owners(offsets)]) ** 2
    variance = charge_center(squared, charge, offsets)
    duration_ns = reduce_events(np.maximum, events.t, events.offsets, np.nan)
    t20, t50, t80 = charge_times(events.t, events.charge, events.offsets, (0.2, 0.5, 0.8))
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "num_hits": events.num_hits,
            "num_modules": np.diff(offsets),
            "num_strings": count_distinct(events, detector.string),
            "total_charge": total_charge,
            "brightest_share": reduce_events(np.maximum, charge, offsets) / total_charge,
            "duration": duration_ns,
            "time_lead": t50,
            "time_width": t80 - t20,
            "time_tail": duration_ns - t50,
            **{f"center_{axis}": center[:, index] for index, axis in enumerate("xyz")},
            "spread_xy": np.sqrt(variance[:, 0] + variance[:, 1]),
            "spread_z": np.sqrt(variance[:, 2]),
            "reach": np.sqrt(reduce_events(np.maximum, squared.sum(axis=1), offsets, np.nan)),
        }
