"""Which events a detector records: local coincidences, and the triggers that are built on them.

Axes: N hits, L launches, M modules. A launch is a module's first hit in a local coincidence, with those that follow
while the module is busy.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from neptune.events import Detector, Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS, LIGHT_SPEED_M_PER_NS, cherenkov_delay, unit_vector
from neptune.shifts.modules import MANY_PMTS, modules_of

MODULES_WINDOW_NS = 5000.0
PMT_PAIR_NS = 10.0
"""Two PMTs of one module, at most 90° apart, coincide within this time."""
NEIGHBOUR_NS = {"ice": 1000.0, "water": 100.0}
"""A module with few PMTs coincides with the next two above or below it within this time."""
DENSE_M = 9.5
"""Modules this close to each other on a string, as in DeepCore and the Upgrade, have a lower threshold."""
_BUSY_NS = {"ice": 6450.0, "water": 500.0}
_MAJORITY, _DENSE_MAJORITY = (8, 5000.0), (3, 2500.0)
"""In ice: so many launches within so many ns."""
_SLACK_NS = 20.0
_CHERENKOV_DELAY = cherenkov_delay("water")
_TRIALS = unit_vector(np.arccos(np.linspace(-1, 1, 400)), np.arange(400) * math.pi * (3 - 5**0.5)).T.copy()
"""(3, 400) directions of a muon, about 10° apart."""
_MOST_NOISE_LAUNCHES = 2
"""Potassium hardly ever adds more than this to a particle's trigger."""


class SeaRule(NamedTuple):
    """How many launches must all be causally connected with each other, and how far apart they may lie."""

    shower_launches: int
    shower_m: float
    muon_launches: int
    muon_m: float
    """Across the muon's track."""
    crowd: int = 40
    """Among more launches than this in a row, the shower trigger finds a particle, and the costly scan is left out."""


ARCA_RULE, ORCA_RULE = SeaRule(5, 250.0, 5, 120.0), SeaRule(3, 50.0, 4, 40.0)
_ORCA_LIKE_M = 45.0
"""Arrays whose strings stand closer than this take ORCA's rule."""


def lights_enough_modules(detector: Detector, sensor: np.ndarray, time: np.ndarray, modules: int) -> bool:
    """Whether that many modules see their first light within `MODULES_WINDOW_NS`, in one event."""
    return _lights_enough(detector.module_index, detector.num_modules, sensor, time, modules)


@numba.njit(cache=True, nogil=True)
def _lights_enough(owner: np.ndarray, count: int, sensor: np.ndarray, time: np.ndarray, modules: int) -> bool:
    first_ns = np.full(count, np.inf)
    for hit in range(len(time)):
        first_ns[owner[sensor[hit]]] = min(first_ns[owner[sensor[hit]]], time[hit])
    first_ns = np.sort(first_ns[first_ns < np.inf])
    spans = first_ns[modules - 1 :] - first_ns[: max(len(first_ns) - modules + 1, 0)]
    return bool((spans <= MODULES_WINDOW_NS).any())


def _string_of_module(detector: Detector) -> np.ndarray:
    sensors, bounds = detector.sensors_by_module
    return detector.string[sensors[bounds[:-1]]]


def dense_modules(detector: Detector) -> np.ndarray:
    """(M,) whether another module lies within `DENSE_M`."""
    from scipy.spatial import KDTree

    return KDTree(detector.module_positions).query(detector.module_positions, k=[2])[0][:, 0] < DENSE_M


class CoincidenceTrigger:
    """IceCube's majority triggers in ice, and KM3NeT's shower and muon triggers in the sea."""

    def __init__(self, detector: Detector) -> None:
        from scipy.spatial import KDTree

        modules, string = modules_of(detector), _string_of_module(detector)
        self._detector, self._is_dense = detector, dense_modules(detector)
        self._has_many = modules.count >= MANY_PMTS
        self._directions = np.zeros((len(detector) + 1, 3))  # The last row takes the dead sensors, which are -1.
        self._directions[modules.sensors] = modules.directions

        few = np.flatnonzero(~self._has_many)
        few = few[np.lexsort((detector.module_positions[few, 2], string[few]))]
        self._neighbours = np.full((detector.num_modules, 4), -1)
        for step in (1, 2):
            is_pair = string[few[:-step]] == string[few[step:]]
            low, high = few[:-step][is_pair], few[step:][is_pair]
            self._neighbours[low, step - 1], self._neighbours[high, step + 1] = high, low

        places = detector.module_positions[np.unique(string, return_index=True)[1], :2]
        spacing_m = np.median(KDTree(places).query(places, k=[2])[0])
        rule = ORCA_RULE if spacing_m < _ORCA_LIKE_M else ARCA_RULE
        # Where neighbours coincide, each coincidence launches two modules.
        factor = 1 if self._has_many.any() else 2
        self.rule = rule._replace(
            shower_launches=factor * rule.shower_launches, muon_launches=factor * rule.muon_launches
        )

    def _launched(self, events: Events) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (N,) mask of hits in a local coincidence, the (L,) rows that launch, and the launch of each such hit."""
        medium, module = self._detector.medium, self._detector.module_index[events.sensor]
        t, sensor = events.t.astype(np.float64), events.sensor.astype(np.int64)
        is_local = _local_coincidences(
            events.offsets, t, sensor, module, self._has_many, self._directions, self._neighbours, NEIGHBOUR_NS[medium]
        )
        rows = np.flatnonzero(is_local)
        first = _launches(np.searchsorted(rows, events.offsets), t[rows], module[rows], _BUSY_NS[medium])
        return is_local, *np.unique(rows[first], return_inverse=True)

    def is_near(self, events: Events) -> np.ndarray:
        """(B,) whether noise has a fair chance to complete a trigger in these events, which do not hold it yet."""
        least = 1
        if self._detector.medium == "water" and self._has_many.all():
            least = max(min(self.rule.shower_launches, self.rule.muon_launches) - _MOST_NOISE_LAUNCHES, 1)
        return np.diff(np.searchsorted(self._launched(events)[1], events.offsets)) >= least

    def flags(self, events: Events, boost: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """(N,) bool: the hits in a local coincidence, and those of them that take part in a trigger.

        Args:
            boost: The factor by which the events' noise has been raised, and so what counts as a crowd.
        """
        detector = self._detector
        is_local, launches, launch_of_hit = self._launched(events)
        offsets, t = np.searchsorted(launches, events.offsets), events.t[launches].astype(np.float64)
        module = detector.module_index[events.sensor[launches]]
        if detector.medium == "water":
            rule = self.rule._replace(crowd=round(boost * self.rule.crowd))
            is_part = _causal_clusters(offsets, t, detector.module_positions[module], rule)
        else:
            event, is_dense = np.searchsorted(offsets, np.arange(len(t)), "right"), self._is_dense[module]
            is_part = _majority(event, t, *_MAJORITY)
            is_part[is_dense] |= _majority(event[is_dense], t[is_dense], *_DENSE_MAJORITY)
        is_triggered = np.zeros(len(is_local), bool)
        is_triggered[is_local] = is_part[launch_of_hit]
        return is_local, is_triggered


def _majority(event: np.ndarray, t: np.ndarray, count: int, window_ns: float) -> np.ndarray:
    """(L,) the launches that belong to `count` in a row within the window."""
    starts = np.arange(len(t) - count + 1)
    starts = starts[(event[starts] == event[starts + count - 1]) & (t[starts + count - 1] - t[starts] <= window_ns)]
    is_part = np.zeros(len(t), bool)
    is_part[starts[:, None] + np.arange(count)] = True
    return is_part


@numba.njit(cache=True, nogil=True)
def _local_coincidences(
    offsets: np.ndarray,
    t: np.ndarray,
    sensor: np.ndarray,
    module: np.ndarray,
    has_many: np.ndarray,
    directions: np.ndarray,
    neighbours: np.ndarray,
    neighbour_ns: float,
) -> np.ndarray:
    is_local = np.zeros(len(t), np.bool_)
    # Each module's hits are chained backwards in time.
    latest, before = np.full(len(has_many), -1), np.empty(len(t), np.int64)
    for event in range(len(offsets) - 1):
        start = offsets[event]
        for row in range(start, offsets[event + 1]):
            own = module[row]
            other = before[row] = latest[own]
            latest[own] = row
            while has_many[own] and other >= start and t[row] - t[other] <= PMT_PAIR_NS:
                facing = 0.0
                for axis in range(3):
                    facing += directions[sensor[row], axis] * directions[sensor[other], axis]
                if sensor[other] != sensor[row] and facing >= 0:
                    is_local[row] = is_local[other] = True
                other = before[other]
            for slot in range(0 if has_many[own] else neighbours.shape[1]):
                other = latest[neighbours[own, slot]] if neighbours[own, slot] >= 0 else -1
                while other >= start and t[row] - t[other] <= neighbour_ns:
                    is_local[row] = True
                    if is_local[other]:
                        break  # Its partner also coincides with the hits before it that are still in reach.
                    is_local[other], other = True, before[other]
    return is_local


@numba.njit(cache=True, nogil=True)
def _launches(offsets: np.ndarray, t: np.ndarray, module: np.ndarray, busy_ns: float) -> np.ndarray:
    """For each hit in a local coincidence, the one that began its launch."""
    first, latest = np.empty(len(t), np.int64), np.full(module.max() + 1 if len(module) else 0, -1)
    for event in range(len(offsets) - 1):
        for row in range(offsets[event], offsets[event + 1]):
            if latest[module[row]] < offsets[event] or t[row] - t[latest[module[row]]] > busy_ns:
                latest[module[row]] = row
            first[row] = latest[module[row]]
    return first


@numba.njit(cache=True, nogil=True, inline="always")
def _step(t: np.ndarray, position: np.ndarray, early: int, late: int) -> tuple[float, float, float, float]:
    dx, dy = position[late, 0] - position[early, 0], position[late, 1] - position[early, 1]
    return dx, dy, position[late, 2] - position[early, 2], t[late] - t[early]


@numba.njit(cache=True, nogil=True, inline="always")
def _fits_muon(step: tuple[float, float, float, float], direction: int, reach_m: float) -> bool:
    """Whether a muon that flies in a trial direction could make two launches this far apart in space and time."""
    dx, dy, dz, dt = step
    along = dx * _TRIALS[0, direction] + dy * _TRIALS[1, direction] + dz * _TRIALS[2, direction]
    across2 = dx * dx + dy * dy + dz * dz - along * along
    misfit_m = abs(dt * LIGHT_SPEED_M_PER_NS - along) - _SLACK_NS * LIGHT_SPEED_M_PER_NS
    # Squared and without branches, so that a loop over the directions compiles to SIMD.
    return (across2 <= reach_m * reach_m) & (misfit_m * abs(misfit_m) <= across2 * _CHERENKOV_DELAY**2)


@numba.njit(cache=True, nogil=True, inline="always")
def _is_linked(step: tuple[float, float, float, float], direction: int, reach_m: float) -> bool:
    """As `_fits_muon`, or for a `direction` of -1, whether one point of light could make both launches."""
    if direction >= 0:
        return _fits_muon(step, direction, reach_m)
    distance = math.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2)
    return distance <= reach_m and step[3] <= distance / GROUP_SPEED_M_PER_NS + _SLACK_NS


@numba.njit(cache=True, nogil=True)
def _find_cluster(
    t: np.ndarray, position: np.ndarray, members: np.ndarray, stop: int, reach_m: float, direction: int, out: np.ndarray
) -> bool:
    """Complete `members[0]` with later launches before `stop` that are all linked, and mark them in `out`.

    The search is depth first. Every launch that can stand in for the last member is marked too.
    """
    size, candidate, is_found = 1, members[0] + 1, False
    while True:
        if candidate >= stop:
            if is_found or size == 1:
                break
            size -= 1
            candidate = members[size] + 1
            continue
        linked = 0
        while linked < size and _is_linked(_step(t, position, members[linked], candidate), direction, reach_m):
            linked += 1
        if linked == len(members) - 1:
            out[candidate] = is_found = True
        elif linked == size:
            members[size], size = candidate, size + 1
        candidate += 1
    for member in range(size if is_found else 0):
        out[members[member]] = True
    return is_found


@numba.njit(cache=True, nogil=True)
def _causal_clusters(offsets: np.ndarray, t: np.ndarray, position: np.ndarray, rule: SeaRule) -> np.ndarray:
    """(L,) the launches that belong to a shower's or a muon's cluster."""
    is_part, partners = np.zeros(len(t), np.bool_), np.empty(_TRIALS.shape[1], np.int64)
    shower, muon = np.empty(rule.shower_launches, np.int64), np.empty(rule.muon_launches, np.int64)
    for event in range(len(offsets) - 1):
        shower_stop = muon_stop = offsets[event]
        end = offsets[event + 1]
        for root in range(offsets[event], end):
            shower[0] = muon[0] = root
            while shower_stop < end and t[shower_stop] - t[root] <= rule.shower_m / GROUP_SPEED_M_PER_NS + _SLACK_NS:
                shower_stop += 1
            while muon_stop < end and t[muon_stop] - t[root] <= MODULES_WINDOW_NS:
                muon_stop += 1
            if _find_cluster(t, position, shower, shower_stop, rule.shower_m, -1, is_part):
                continue
            if not rule.muon_launches <= muon_stop - root <= rule.crowd:
                continue
            partners[:] = 1
            for other in range(root + 1, muon_stop):
                step = _step(t, position, root, other)
                # What no point of light can do, no muon can.
                for direction in range(len(partners) if _is_linked(step, -1, np.inf) else 0):
                    partners[direction] += _fits_muon(step, direction, rule.muon_m)
            for direction in range(len(partners)):
                if partners[direction] >= rule.muon_launches and _find_cluster(
                    t, position, muon, muon_stop, rule.muon_m, direction, is_part
                ):
                    break
    return is_part
