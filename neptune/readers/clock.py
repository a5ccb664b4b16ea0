"""From a file's hits to nanoseconds and metres: the user's units, clocks too large for a float, and PMT offsets."""

from dataclasses import replace

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.ragged import offsets_from_counts, owners
from neptune.readers.sensors import SensorTable
from neptune.readers.source import Batch, Job

CLOCK_LABEL = "source_clock_ns"
"""The whole seconds, in ns, that were taken off an event's times because a float64 could not hold them."""
_LARGEST_NS = 2**48
"""Three days. Beyond it, float64 has steps of over 0.03 ns."""
_SAMPLE_HITS = 20_000
_NEIGHBOURS_M = 100.0
_JITTER_NS = 10.0


def in_our_units(batch: Batch, source: str, job: Job) -> Batch:
    """The batch with float64 times in ns that include each PMT's offset, and with positions in metres."""
    if batch.is_standard:
        return batch
    units = job.options.unit_factors()
    hits, truth = dict(batch.hits), batch.truth
    time, factor = hits["t"], units.get("t", 1.0)
    if time.dtype.kind in "iu" and len(time) and factor * max(int(time.max()), -int(time.min())) > _LARGEST_NS:
        time, ticks = time.astype(np.int64), round(1e9 / factor)
        filled = np.flatnonzero(batch.counts)
        seconds = np.zeros(len(batch.counts), dtype=np.int64)
        seconds[filled] = np.minimum.reduceat(time, offsets_from_counts(batch.counts)[filled]) // ticks
        time, truth = time - np.repeat(seconds * ticks, batch.counts), truth | {CLOCK_LABEL: seconds * 10**9}
        job.say(source, f"its clock is too large to hold, so times count from each event's label {CLOCK_LABEL}.")
    hits["t"] = time.astype(np.float64, copy=False) if factor == 1 else time * np.float64(factor)
    if units.get("position", 1) != 1:
        hits |= {axis: hits[axis] * units["position"] for axis in "xyz" if axis in hits}
    return with_offsets(replace(batch, hits=hits, truth=truth), source, job)


def with_offsets(batch: Batch, source: str, job: Job, is_raw: bool = False) -> Batch:
    """KM3NeT's raw times lack each PMT's offset, and a table does not say whether it holds raw ones."""
    choice, geometry = job.options.times, job.geometry
    if batch.is_calibrated or choice == "keep" or not len(batch.hits["t"]):
        return batch
    if geometry is None or geometry.time_offsets is None:
        if choice == "add-offsets":
            raise NeptuneError(f"--times add-offsets needs a .detx. Pass that of {source} as --geometry.")
        return batch
    if not geometry.time_offsets.any():
        return batch
    rows = SensorTable(geometry, geometry.detector.medium).locate(batch, source)
    offsets, positions = geometry.time_offsets[rows], geometry.detector.positions[rows[:_SAMPLE_HITS]]
    if (key := ("raw times", source)) not in job.cache:
        job.cache[key] = is_raw or choice == "add-offsets" or _is_raw(batch, offsets, positions, source)
    if not job.cache[key]:
        return batch
    job.say(source, f"adding the time offsets of {geometry.detector.name} to its raw times.")
    return replace(batch, hits=batch.hits | {"t": batch.hits["t"] + offsets}, is_calibrated=True)


def _is_raw(batch: Batch, offsets: np.ndarray, positions: np.ndarray, source: str) -> bool:
    """Raw times are whole nanoseconds, and more of their hits can share a source once the offsets are added."""
    event = owners(offsets_from_counts(batch.counts))[:_SAMPLE_HITS]
    time, offsets, positions = (values[:_SAMPLE_HITS] for values in (batch.hits["t"], offsets, positions))
    steps = np.diff(time)[np.diff(event) == 0]
    if (np.abs(steps - steps.round()) > 1e-4).any():
        return False
    plain, shifted = (_causal_pairs(event, times, positions) for times in (time, time + offsets))
    margin = 3 * np.sqrt(plain + shifted)
    has_positions = "x" in batch.hits
    if plain > shifted + margin or (has_positions and shifted <= plain + margin):
        return False
    if shifted > plain and not has_positions:
        return True
    raise NeptuneError(
        f"{source} has times in whole nanoseconds, like KM3NeT's raw hits, which lack each PMT's time offset. "
        "Pass --times add-offsets if they are raw, or --times keep if they are calibrated."
    )


def _causal_pairs(event: np.ndarray, time: np.ndarray, positions: np.ndarray) -> int:
    """How often light could have joined a hit and one of the next few on a sensor nearby."""
    order = np.lexsort((time, event))
    event, time, positions = event[order], time[order], positions[order]
    count = 0
    for lag in range(1, 30):
        distance = np.linalg.norm(positions[lag:] - positions[:-lag], axis=1)
        is_causal = time[lag:] - time[:-lag] < distance / GROUP_SPEED_M_PER_NS + _JITTER_NS
        count += int(np.count_nonzero(is_causal & (distance < _NEIGHBOURS_M) & (event[lag:] == event[:-lag])))
    return count
