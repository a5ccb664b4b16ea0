"""One event as the likelihood fits take it: its pulses by module, and what is known before the fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from neptune.events import Events
from neptune.events.events import numeric_column
from neptune.events.frames import DIRECTION_LABELS, travel_direction
from neptune.fits.linefit import line_fit, trusted_hits
from neptune.fits.model import LightModel
from neptune.optics.equipping import module_kinds
from neptune.shifts.pmts import charge_from_tot

MIN_MODULES = 5
VERTEX = ("vertex_x", "vertex_y", "vertex_z")
LINE_POINT = ("fit_x", "fit_y", "fit_z")
_FAULTS = ("is_bad_dom", "is_saturated_dom", "is_errata_dom")
"""Hit columns of GraphNeT's files. A module with such a hit is left out of that event."""
_LONGEST_TOT_NS = 100.0
"""A longer time over threshold says little about the light, so the cascade fits leave that module out."""
_QUIETEST_HZ = 1.0
_SHORTEST_NS = 2000.0


class Guess(NamedTuple):
    """NaN where unknown."""

    position: np.ndarray
    time: float
    direction: np.ndarray


class Pulses(NamedTuple):
    """In the order of module and time."""

    module: np.ndarray
    time: np.ndarray
    charge: np.ndarray

    def where(self, keep: np.ndarray) -> "Pulses":
        return Pulses(*(column[keep] for column in self))

    def offsets(self) -> np.ndarray:
        """(L + 1,) the rows of each lit module."""
        return np.flatnonzero(np.diff(self.module, prepend=-1, append=-1))

    def firsts(self) -> "Pulses":
        """Each module's first pulse, with the charge of all."""
        rows = self.offsets()[:-1]
        return Pulses(self.module[rows], self.time[rows], np.add.reduceat(self.charge, rows))


class Observation(NamedTuple):
    pulses: Pulses
    trusted: np.ndarray
    """The pulses that the file does not mark as likely noise."""
    live: np.ndarray
    """(modules,)"""
    line: Guess
    """From the line fit, or else the largest pulse. Only its direction can be unknown."""
    start: Guess
    """The user's."""

    def around_line(self, reach_ns: np.ndarray) -> Pulses:
        """The trusted pulses that are each within their reach of the line's time, or else the one nearest to it."""
        apart = np.abs(self.pulses.time - self.line.time)
        keep = self.trusted & (apart < reach_ns)
        return self.pulses.where(keep if keep.any() else np.array([apart.argmin()]))

    def noise_per_ns(self, noise_hz: float | None, distance: np.ndarray) -> float:
        """The given rate, or that of the half of the modules with the largest `distance` from the light."""
        if noise_hz is None:
            far = self.live & (distance >= np.median(distance[self.live]))
            seconds = 1e-9 * max(np.ptp(self.pulses.time), _SHORTEST_NS) * np.count_nonzero(far)
            noise_hz = (np.count_nonzero(far[self.pulses.module]) + 0.5) / seconds
        return 1e-9 * max(noise_hz, _QUIETEST_HZ)

    def dark(self, lit: np.ndarray) -> np.ndarray:
        dark = self.live.copy()
        dark[lit] = False
        return np.flatnonzero(dark)


def guesses(table: pa.Table, events: Events) -> list[Guess]:
    """From predictions with one row for each event. A vertex goes before a point of a line."""

    def columns(*names: str) -> np.ndarray:
        return np.column_stack([numeric_column(table, name, len(events)) for name in names])

    point = (*VERTEX, "vertex_t") if VERTEX[0] in table.column_names else (*LINE_POINT, "fit_t")
    with np.errstate(invalid="ignore"):
        has_vector = DIRECTION_LABELS[0] in table.column_names
        direction = columns(*DIRECTION_LABELS) if has_vector else travel_direction(*columns("zenith", "azimuth").T)
        direction = direction / np.linalg.norm(direction, axis=1, keepdims=True)
    position, time = columns(*point[:3]) - events.detector.origin, columns(point[3])[:, 0] - events.time_offset
    return list(map(Guess, position, time, direction))


def is_known(value: np.ndarray | float) -> bool:
    return bool(np.isfinite(value).all())


def observe(events: Events, model: LightModel, start: pa.Table, method: str) -> Iterator[Observation | None]:
    """None for an event with fewer than `MIN_MODULES` live modules lit. `start` is from `Starts.of`."""
    module = events.detector.module_index[events.sensor].astype(np.int64)
    faulty = np.any([events.extra(name) == 1 for name in _FAULTS], axis=0)
    if method != "track" and "tot" in events.extras:  # The track fit gains nothing from it.
        tot_ns = np.where(events.charge == 1, events.extra("tot"), np.nan)
        counts = np.where(tot_ns > 0, np.rint(charge_from_tot(tot_ns)).clip(1), events.charge)
        events, faulty = replace(events, charge=counts.astype(np.float32)), faulty | (tot_ns > _LONGEST_TOT_NS)
    # Dividing by a module's own efficiency keeps its mean charge right, unless the model knows it from the kind.
    efficiency, is_known_kind = events.extra("rde"), module_kinds(events.detector)[module] == "dom-hqe"
    charge = events.charge / np.where((efficiency > 0) & ~is_known_kind, efficiency, 1.0).astype(float)
    trusted, lines = trusted_hits(events), guesses(line_fit(events), events)
    for index, (line, given) in enumerate(zip(lines, guesses(start, events), strict=True)):
        rows, live = np.arange(events.offsets[index], events.offsets[index + 1]), model.live.copy()
        live[module[rows[faulty[rows]]]] = False
        rows = rows[live[module[rows]] & (charge[rows] > 0)]
        rows = rows[np.argsort(module[rows], kind="stable")]
        pulses = Pulses(module[rows], events.t[rows].astype(float), charge[rows])
        if len(pulses.offsets()) <= MIN_MODULES:
            yield None
            continue
        if not is_known(line.position):
            largest = pulses.charge.argmax()
            line = line._replace(position=model.positions[pulses.module[largest]], time=pulses.time[largest])
        yield Observation(pulses, trusted[rows], live, line, given)
