"""Modules that stay dark while those around them see light."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.spatial import KDTree
from scipy.special import pdtr

from neptune.evaluation.summaries import module_hits
from neptune.evaluation.truth import chunks_of
from neptune.events import Detector, Events, EventStore

_NEIGHBORS = 6
_WEAKEST_LIVE = 0.7
"""A live module is taken to be hit at least this often, relative to the median of its neighbours."""
_STRONGEST_DEAD = 0.05
_FALSE_ALARM = 0.05
"""A bound on the chance of calling any module of a sound detector dead."""


@dataclass(frozen=True)
class DeadModules:
    rows: np.ndarray
    """The dead modules, as rows of `Detector.module_positions`."""
    names: list[tuple[int, int]]
    """Their string and module numbers."""
    judged: int
    """How many modules have neighbours that were hit often enough to tell. Others may be dead unnoticed."""

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        return f"{len(self):,} of {self.judged:,} judged" if self.judged else "cannot tell"


def module_names(detector: Detector) -> np.ndarray:
    """(modules, 2) string and module numbers."""
    sensors, bounds = detector.sensors_by_module
    return np.column_stack([detector.string, detector.module])[sensors[bounds[:-1]]]


def occupancy(events: Events) -> np.ndarray:
    """(modules,) the number of events in which each module was hit."""
    return np.bincount(module_hits(events).module, minlength=events.detector.num_modules)


def dead_from_occupancy(detector: Detector, counts: np.ndarray) -> DeadModules:
    positions = detector.module_positions
    # Neighbours are sought among the modules that were hit, so that a whole dead string is judged by the next ones.
    lit = np.flatnonzero(counts)
    expected = np.zeros(len(counts))
    if detector.complete and len(lit) > _NEIGHBORS:
        nearest = lit[KDTree(positions[lit]).query(positions, k=_NEIGHBORS)[1]]
        expected = np.median(counts[nearest], axis=1)
    threshold = _FALSE_ALARM / max(len(counts), 1)
    judged = np.exp(-_WEAKEST_LIVE * expected) < threshold
    dark = (pdtr(counts, _WEAKEST_LIVE * expected) < threshold) & (counts <= _STRONGEST_DEAD * expected)
    names = [(string, module) for string, module in module_names(detector)[dark].tolist()]
    return DeadModules(np.flatnonzero(dark), names, int(judged.sum()))


def find_dead_modules(data: Events | EventStore) -> DeadModules:
    """The modules of the detector's table that are hit at most a twentieth as often as their neighbours."""
    return dead_from_occupancy(data.detector, reduce(np.add, map(occupancy, chunks_of(data))))
