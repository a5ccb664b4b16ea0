"""Tests of a file's units and directions against its own hits. Each looks at a sample of the file's first events.

Light crosses an event at about the speed of light, in the direction in which the particle travels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import DIRECTION_LABELS, LIGHT_SPEED_M_PER_NS
from neptune.events.ragged import offsets_from_counts, owners
from neptune.readers.layout import LARGEST_ARRAY_M, SMALLEST_ARRAY_M
from neptune.readers.source import Batch, Job

_SAMPLE_EVENTS = 300
_HITS_PER_EVENT = 100
_MOST = 0.9
"""The share of the events that must show a fault."""
_TOO_FAST = 0.05
"""Of the time that light takes to cross the event. Real events take 0.5 to 20, and a thousandth of that in µs."""
_FLOAT32_FAILS_NS = 2**26
"""From here on, float32 has steps of 8 ns or more."""
_BURST_NS = 3000.0


@dataclass(frozen=True)
class _Sample:
    """B events of three hits or more, each thinned evenly to at most `_HITS_PER_EVENT`, in time order."""

    rows: np.ndarray
    """(B,) their places in the batch."""
    offsets: np.ndarray
    position: np.ndarray
    t: np.ndarray
    charge: np.ndarray

    @classmethod
    def of(cls, events: Events) -> "_Sample":
        rows = np.flatnonzero(events.num_hits >= 3)
        rows = rows[:: len(rows) // _SAMPLE_EVENTS + 1]
        counts = np.minimum(events.num_hits[rows], _HITS_PER_EVENT)
        event = owners(offsets := offsets_from_counts(counts))
        place = (np.arange(len(event)) - offsets[event]) * (events.num_hits[rows] - 1)[event] // (counts - 1)[event]
        hits = events.offsets[rows][event] + place
        position = np.column_stack([events.x[hits], events.y[hits], events.z[hits]]).astype(np.float64)
        return cls(rows, offsets, position, events.t[hits].astype(np.float64), events.charge[hits].astype(np.float64))

    @cached_property
    def event(self) -> np.ndarray:
        return owners(self.offsets)

    def reduce(self, ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        return ufunc.reduceat(values, self.offsets[:-1])

    @cached_property
    def size(self) -> np.ndarray:
        """(B,) the diagonal of the box around the hits."""
        return np.linalg.norm(self.reduce(np.maximum, self.position) - self.reduce(np.minimum, self.position), axis=1)

    @cached_property
    def duration(self) -> np.ndarray:
        return self.reduce(np.maximum, self.t)

    def centred(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(N, K) values, less their weighted mean in the event."""
        mean = self.reduce(np.add, values * weight[:, None]) / (self.reduce(np.add, weight)[:, None] + 1e-30)
        return values - mean[self.event]

    @cached_property
    def has_order(self) -> bool:
        """Whether hits that are far apart also differ more in time, as with light, whatever the units."""
        counts = np.diff(self.offsets)
        other = self.offsets[self.event] + np.random.default_rng(0).integers(counts[self.event])
        distance = np.linalg.norm(self.position - self.position[other], axis=1)
        is_pair = (other != np.arange(len(other))).astype(np.float64)
        pairs = self.centred(np.column_stack([distance, np.abs(self.t - self.t[other])]), is_pair) * is_pair[:, None]
        spread = np.sqrt(self.reduce(np.add, pairs**2) / counts[:, None])
        agreement = np.prod(pairs / (spread[self.event] + 1e-30), axis=1)
        return bool(agreement.mean() > max(0.1, 6 / np.sqrt(len(agreement))))

    @cached_property
    def burst(self) -> np.ndarray:
        """(N,) bool, the hits of each event's brightest three microseconds."""
        time = self.t + self.event * (self.duration.max() + 2 * _BURST_NS)
        stop = np.searchsorted(time, time + _BURST_NS)
        total = np.r_[0, np.cumsum(self.charge)]
        start = np.lexsort((total[:-1] - total[stop], self.event))[self.offsets[:-1]][self.event]
        return (np.arange(len(time)) >= start) & (np.arange(len(time)) < stop[start])


def check_events(events: Events, batch: Batch, source: str, job: Job) -> None:
    """Refuse a file whose hits contradict its units or its directions. What the user has stated is not doubted."""
    has_own_truth = batch.is_standard and job.truth is None
    checked: set[str] = job.cache.setdefault("checked", set())
    if has_own_truth or source in checked or not len((sample := _Sample.of(events)).rows):
        return
    units = job.options.unit_factors()
    if not batch.is_standard:
        is_one_module = "pmt" in batch.hits and events.detector.num_modules == 1
        if "position" not in units and not events.detector.complete and not is_one_module:
            _check_positions(sample, source)
        if units.get("t") != 1:
            _check_rounding(events, sample, source)
        if "t" not in units:
            _check_speed(sample, "position" in units, source)
    checked.add(source)
    if job.options.angles == "auto":
        _check_directions(events, sample, (job.truth is not None and job.options.truth) or source, len(checked))


def _check_positions(sample: _Sample, source: str) -> None:
    size = float(np.ptp(sample.position, axis=0).max())
    is_tiny = size < SMALLEST_ARRAY_M and len(np.unique(sample.position, axis=0)) >= 3
    if is_tiny and np.median(sample.duration) * LIGHT_SPEED_M_PER_NS > 30 * size:
        raise NeptuneError(
            f"{source} has hits that all lie within {size:.2g} m, so its positions seem to be in km. "
            "State their unit with --units position=km, or with --units position=m if they are in metres."
        )


def _check_rounding(events: Events, sample: _Sample, source: str) -> None:
    """A float that is too narrow for the clock gives many hits the same time."""
    late = sample.rows[np.abs(events.time_offset[sample.rows]) >= _FLOAT32_FAILS_NS]
    if not len(late):
        return
    spans = list(map(slice, events.offsets[late], np.minimum(events.offsets[late] + 2000, events.offsets[late + 1])))
    module = events.detector.module_index
    steps = np.concatenate([np.diff(events.t[s])[np.diff(module[events.sensor[s]]) != 0] for s in spans])
    step = steps[steps > 0].min(initial=np.inf)
    clock = np.abs(events.time_offset[late]).max()
    if step >= 6 and np.count_nonzero(steps == 0) >= max(2, 0.05 * len(steps)):
        raise NeptuneError(
            f"{source} has times near {clock:.3g} ns that were rounded "
            f"{f'to steps of {step:.0f} ns' if np.isfinite(step) else 'to one value in each event'}, as happens in a "
            "float32, or in a float64 that counts from 1970. Write them again as float64 from the start of each event, "
            "or as whole numbers. If the clock really is that coarse, pass --units t=ns."
        )


def _check_speed(sample: _Sample, has_position_unit: bool, source: str) -> None:
    if not (is_large := sample.size > 10).any():
        return
    size, duration = sample.size[is_large], sample.duration[is_large]
    crossings = duration * LIGHT_SPEED_M_PER_NS / size
    fix = "State the unit with --units {}, or pass --units t=ns if the file is right as it is."
    found = f"{source} has events that cross {np.median(size):,.0f} m in {np.median(duration):.3g} ns"
    # Times in a larger unit have many decimals. Without those or any order, the hits are no evidence of a unit.
    limit = _TOO_FAST if len(sample.t) >= 20 else _TOO_FAST / 5  # A few hits may be simultaneous by chance.
    is_fast = np.mean(crossings < limit) >= _MOST and ((sample.t * 16 % 1 != 0).any() or sample.has_order)
    if size.max() > LARGEST_ARRAY_M and not has_position_unit and (is_fast or sample.has_order):
        raise NeptuneError(
            f"{found}, so its positions seem to be in cm or mm. State their unit with --units position=cm or mm, "
            "or with --units position=m if they are in metres."
        )
    if is_fast:
        typical = np.median(crossings)
        unit, name = ("us", "µs") if typical > 1e-4 else ("ms", "ms") if typical > 1e-7 else ("s", "s")
        raise NeptuneError(f"{found}, faster than light, so its times seem to be in {name}. {fix.format(f't={unit}')}")
    if np.mean(crossings > 200) >= _MOST and sample.burst.mean() < 0.2 and sample.has_order:
        raise NeptuneError(f"{found}, far slower than light, so its times seem to be in ps. {fix.format('t=ps')}")


def _check_directions(events: Events, sample: _Sample, source: str, files: int) -> None:
    label = np.column_stack([events.label(name)[sample.rows] for name in DIRECTION_LABELS])
    if not np.isfinite(label).any():
        return
    weight = sample.charge * sample.burst
    centred = sample.centred(np.column_stack([sample.position, sample.t]), weight)
    drift = sample.reduce(np.add, centred[:, :3] * (centred[:, 3] * weight)[:, None])
    length = np.linalg.norm(drift, axis=1, keepdims=True)
    if not (is_known := np.isfinite(label[:, 0]) & (length[:, 0] > 1e-6)).any():
        return
    # Without their means, since a detector's shape or its ice can push every event's light the same way.
    drift, label = (v - v.mean(axis=0) for v in (drift[is_known] / length[is_known], label[is_known]))
    across, up = (_is_opposed((drift * label)[:, axes].sum(axis=1), files) for axes in ([0, 1], [2]))
    if across or up:
        raise NeptuneError(
            f"{source} has true directions that run against the light of their events"
            f"{'' if across and up else ', seen from above' if across else ', in height'}. Say what its zenith and "
            "azimuth mean with --angles: origin (where the particle came from), travel, or flipped (travel, with the "
            "azimuth off by pi). Where dir_x, dir_y and dir_z point to the origin, pass --angles reversed."
        )


def _is_opposed(agreement: np.ndarray, files: int) -> bool:
    """Whether (B,) products are negative too often. Chance does that in one of 10,000 runs, of any length."""
    votes = np.sign(agreement[np.abs(agreement) > 1e-6])
    return bool(votes.sum() < -np.sqrt(len(votes) * (16 + 4 * np.log(files))))
