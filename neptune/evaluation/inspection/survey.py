"""One pass over a sample, for `inspect` and `compare`. Axes: B events, S of them sampled."""

from dataclasses import dataclass

import numpy as np

from neptune.evaluation import SAMPLED_EVENTS
from neptune.evaluation.dead_modules import DeadModules, dead_from_occupancy, occupancy
from neptune.evaluation.statistics import Estimate
from neptune.evaluation.summaries import TITLES, hit_summaries
from neptune.evaluation.truth import Truth, chunks_of
from neptune.events import Detector, Events, EventStore
from neptune.events.columns import directions, numeric_column
from neptune.events.frames import arrival_angles
from neptune.fits.linefit import line_fit
from neptune.progress import progress
from neptune.shifts.noise_meter import NoiseMeter


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Counts and dead modules come from all events; summaries and the noise rate from a random sample."""

    truth: Truth
    num_hits: np.ndarray
    """(B,)"""
    occupancy: np.ndarray
    """(modules,) the number of events in which each was hit."""
    dead: DeadModules
    noise_hz: Estimate
    rows: np.ndarray
    """(S,) ascending positions of the sampled events."""
    summaries: dict[str, np.ndarray]
    """(S,) float64 by the names in `summaries.TITLES`, NaN where undefined."""
    line_direction: np.ndarray
    """(S, 3) of the line fit, NaN where it failed."""

    @property
    def detector(self) -> Detector:
        return self.truth.data.detector


def survey(data: Events | EventStore | Truth, max_events: int = SAMPLED_EVENTS, seed: int = 0) -> Survey:
    truth = data if isinstance(data, Truth) else Truth(data)
    detector = truth.data.detector
    rows = np.sort(np.random.default_rng(seed).choice(len(truth), min(len(truth), max_events), replace=False))
    meter = NoiseMeter(detector, seed)
    counts = np.zeros(detector.num_modules, np.int64)
    num_hits, parts, lines, start = [], [], [], 0
    with progress(f"Reading {truth.name}", len(truth)) as advance:
        for chunk in chunks_of(truth.data):
            num_hits.append(chunk.num_hits)
            counts += occupancy(chunk)
            chosen = rows[slice(*np.searchsorted(rows, [start, start + len(chunk)]))] - start
            sampled = chunk if len(chosen) == len(chunk) else chunk[chosen]
            line = line_fit(sampled)
            lines.append(directions(line))
            zenith, azimuth = arrival_angles(lines[-1])
            parts.append(
                hit_summaries(sampled)
                | {"isolated_hits": meter.add(sampled), "line_speed": numeric_column(line, "fit_speed", len(line))}
                | {"line_cos_zenith": np.cos(zenith), "line_azimuth": azimuth}
            )
            start += len(chunk)
            advance(len(chunk))
    dead = dead_from_occupancy(detector, counts)
    return Survey(
        truth=truth,
        num_hits=np.concatenate(num_hits),
        occupancy=counts,
        dead=dead,
        noise_hz=Estimate(*meter.rate_hz(len(dead))),
        rows=rows,
        # Rounded, or a forest could tell two frames apart by the last digits of a spread of zero.
        summaries={name: np.concatenate([part[name] for part in parts], dtype=np.float64).round(4) for name in TITLES},
        line_direction=np.concatenate(lines),
    )
