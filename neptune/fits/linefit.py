"""The line fit: hits as a point that moves at constant velocity, with noise and scattered light rejected first.

The steps from the delay cleaning on, and their constants, are those of IceCube's improved line fit.
"""

import math
from dataclasses import dataclass, fields

import numba
import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.predictions import NO_HITS, OK, direction_columns, prediction_table
from neptune.events.ragged import reduce_events

TOO_FEW_MODULES = "too_few_modules"
NO_MOTION = "no_motion"
"""The status where the hits are simultaneous, or balance exactly."""
_FEWEST_KEPT = 3
"""A cleaning step that would leave fewer hits is skipped, so that dim events still get an answer."""
_FLAGS = {"triggered": 0, "auxiliary": 1}
"""The hit columns of KM3NeT and of Kaggle's IceCube data, with the value that marks likely noise."""
_MOST_WITNESSES = 10_000
"""The delay cleaning compares each hit with at most so many, which keeps its cost linear in the largest events."""
_HUBER_ITERATIONS = 50


@dataclass(frozen=True, kw_only=True)
class LineFitConfig:
    """Which hits the line fit rejects. Infinity turns a step off."""

    isolation_m: float = 150.0
    """A hit is noise unless another module within this distance is hit within `isolation_ns`."""
    isolation_ns: float = 500.0
    """See `isolation_m`."""
    causality_ns: float = 400.0
    """A hit is noise if it is further in time from the event's core than light needs, plus this."""
    delay_m: float = 156.0
    """A hit is scattered light if a module within this distance was hit more than `delay_ns` earlier."""
    delay_ns: float = 778.0
    """See `delay_m`."""
    huber_m: float = 153.0
    """The robust fit's penalty grows linearly, not quadratically, beyond this residual."""
    outlier_m: float = 116.0
    """Hits further than this from the robust fit are left out of the final one."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if not (value := getattr(self, field.name)) > 0:
                raise NeptuneError(f"linefit.{field.name} must be positive, got {value}.")


def line_fit(events: Events, config: LineFitConfig | None = None) -> pa.Table:
    """Predictions of the direction, and the line itself.

    It passes `fit_x/y/z` at `fit_t`, in the file's frame and clock, at `fit_speed` in m/ns, and rests on `fit_modules`.
    """
    config = config or LineFitConfig()
    detector = events.detector
    lines = _fit_events(
        events.offsets,
        np.column_stack([events.x, events.y, events.z, events.t]),
        events.charge.copy(),  # Read-only arrays, as a store gives them, would be compiled for separately.
        trusted_hits(events),
        detector.module_index[events.sensor],
        detector.num_modules,
        *(float(getattr(config, field.name)) for field in fields(config)),
    )
    point, velocity, modules = lines[:, :4], lines[:, 4:7], lines[:, 7]
    speed = np.linalg.norm(velocity, axis=1)
    status = np.select([events.num_hits == 0, modules < 2, speed < 1e-9], [NO_HITS, TOO_FEW_MODULES, NO_MOTION], OK)
    columns = direction_columns(velocity / np.maximum(speed, 1e-9)[:, None])
    columns |= {f"fit_{axis}": point[:, index] for index, axis in enumerate("xyz")}
    columns |= {"fit_t": point[:, 3] + events.time_offset, "fit_speed": speed, "fit_modules": modules}
    return prediction_table(events, status, columns)


def trusted_hits(events: Events) -> np.ndarray:
    """(N,) the hits that the file does not mark as likely noise, in events that have enough of those."""
    trusted = np.ones(len(events.t), bool)
    for name, doubtful in _FLAGS.items():
        if name in events.extras:
            trusted &= events.extras[name] != doubtful
    if trusted.all():
        return trusted
    return trusted | np.repeat(reduce_events(np.add, trusted, events.offsets) < 2 * _FEWEST_KEPT, events.num_hits)


@numba.njit(cache=True, nogil=True)
def _fit_events(
    offsets: np.ndarray,
    hits: np.ndarray,
    charge: np.ndarray,
    trusted: np.ndarray,
    module: np.ndarray,
    num_modules: int,
    isolation_m: float,
    isolation_ns: float,
    causality_ns: float,
    delay_m: float,
    delay_ns: float,
    huber_m: float,
    outlier_m: float,
) -> np.ndarray:
    """(B, 8): the point x, y, z, t, the velocity, and the number of modules used. `hits` is (N, 4): x, y, z, t."""
    lines = np.zeros((len(offsets) - 1, 8))
    latest = np.full(num_modules, -1)
    seen_in = np.full(num_modules, -1)
    for event in range(len(lines)):
        if offsets[event] == offsets[event + 1]:
            continue
        rows = offsets[event] + np.flatnonzero(trusted[offsets[event] : offsets[event + 1]])
        rows = _burst_starts(hits, charge, module, rows, latest, isolation_ns)
        rows = _kept(rows, has_neighbor(hits, module, rows, isolation_m, isolation_ns), module)
        rows = _kept(rows, _is_causal(hits, charge, rows, causality_ns), module)
        is_first = np.empty(len(rows), np.bool_)
        for index, row in enumerate(rows):
            is_first[index] = seen_in[module[row]] != event
            seen_in[module[row]] = event
        rows = rows[is_first]
        rows = _kept(rows, _is_prompt(hits, rows, delay_m, delay_ns), module)

        residuals = _huber_residuals(hits, rows, huber_m, lines[event])
        inliers = _kept(rows, residuals <= outlier_m, module)
        if len(inliers) < len(rows) or residuals.max() <= outlier_m:
            _least_squares(hits, inliers, np.ones(len(inliers)), lines[event])
        lines[event, 7] = len(inliers)
    return lines


@numba.njit(cache=True, nogil=True)
def _kept(rows: np.ndarray, keep: np.ndarray, module: np.ndarray) -> np.ndarray:
    kept = rows[keep]
    for row in kept:
        if len(kept) >= _FEWEST_KEPT and module[row] != module[kept[0]]:
            return kept
    return rows


@numba.njit(cache=True, nogil=True, inline="always")
def _squared_distance(hits: np.ndarray, a: int, b: int) -> float:
    return (hits[a, 0] - hits[b, 0]) ** 2 + (hits[a, 1] - hits[b, 1]) ** 2 + (hits[a, 2] - hits[b, 2]) ** 2


@numba.njit(cache=True, nogil=True)
def _burst_starts(
    hits: np.ndarray, charge: np.ndarray, module: np.ndarray, rows: np.ndarray, latest: np.ndarray, burst_ns: float
) -> np.ndarray:
    """The hits that open a burst of light on their module. Each takes the burst's `charge`, in place.

    The first hit alone would not do, since it may be noise. `latest` holds each module's last such row.
    """
    start, count = rows[0], 0
    for row in rows:
        opened = latest[module[row]]
        if opened >= start and hits[row, 3] - hits[opened, 3] <= burst_ns:
            charge[opened] += charge[row]
        else:
            latest[module[row]] = rows[count] = row
            count += 1
    return rows[:count]


@numba.njit(cache=True, nogil=True)
def has_neighbor(hits: np.ndarray, module: np.ndarray, rows: np.ndarray, reach_m: float, reach_ns: float) -> np.ndarray:
    found = np.zeros(len(rows), np.bool_)
    for index, row in enumerate(rows):
        for step in (-1, 1):
            other = index + step
            while not found[index] and 0 <= other < len(rows) and abs(hits[rows[other], 3] - hits[row, 3]) <= reach_ns:
                if module[rows[other]] != module[row] and _squared_distance(hits, row, rows[other]) <= reach_m**2:
                    found[index] = found[other] = True
                other += step
    return found


@numba.njit(cache=True, nogil=True)
def _is_causal(hits: np.ndarray, charge: np.ndarray, rows: np.ndarray, slack_ns: float) -> np.ndarray:
    """Whether light could link each hit with the core: the hit at which half of the charge has arrived."""
    remaining = 0.0
    for row in rows:
        remaining += charge[row] / 2
    core = rows[0]
    for core in rows:
        remaining -= charge[core]
        if remaining <= 0:
            break
    causal = np.empty(len(rows), np.bool_)
    for index, row in enumerate(rows):
        flight_ns = math.sqrt(_squared_distance(hits, row, core)) / GROUP_SPEED_M_PER_NS
        causal[index] = abs(hits[row, 3] - hits[core, 3]) <= flight_ns + slack_ns
    return causal


@numba.njit(cache=True, nogil=True)
def _is_prompt(hits: np.ndarray, rows: np.ndarray, reach_m: float, delay_ns: float) -> np.ndarray:
    prompt = np.ones(len(rows), np.bool_)
    witnesses = rows[:: 1 + len(rows) // _MOST_WITNESSES]
    for index, row in enumerate(rows):
        for earlier in witnesses:
            if not prompt[index] or hits[row, 3] - hits[earlier, 3] <= delay_ns:
                break
            prompt[index] = _squared_distance(hits, row, earlier) > reach_m**2
    return prompt


@numba.njit(cache=True, nogil=True)
def _least_squares(hits: np.ndarray, rows: np.ndarray, weights: np.ndarray, line: np.ndarray) -> None:
    """Fill line[:4] with the mean hit and line[4:7] with the velocity."""
    line[:7] = 0
    for index, row in enumerate(rows):
        for axis in range(4):
            line[axis] += weights[index] * hits[row, axis]
    line[:4] /= weights.sum()
    variance = 0.0
    for index, row in enumerate(rows):
        dt = hits[row, 3] - line[3]
        variance += weights[index] * dt * dt
        for axis in range(3):
            line[4 + axis] += weights[index] * dt * (hits[row, axis] - line[axis])
    line[4:7] *= 1 / variance if variance > 1e-9 else 0.0


@numba.njit(cache=True, nogil=True)
def _huber_residuals(hits: np.ndarray, rows: np.ndarray, huber_m: float, line: np.ndarray) -> np.ndarray:
    """Fill `line` by reweighted least squares, and give each hit's distance from where the line is at its time."""
    weights = np.ones(len(rows))
    residuals = np.empty(len(rows))
    for _ in range(_HUBER_ITERATIONS):
        _least_squares(hits, rows, weights, line)
        change = 0.0
        for index, row in enumerate(rows):
            squared = 0.0
            for axis in range(3):
                squared += (hits[row, axis] - line[axis] - line[4 + axis] * (hits[row, 3] - line[3])) ** 2
            residuals[index] = math.sqrt(squared)
            weight = huber_m / residuals[index] if residuals[index] > huber_m else 1.0
            change = max(change, abs(weight - weights[index]))
            weights[index] = weight
        if change < 1e-4:
            break
    return residuals
