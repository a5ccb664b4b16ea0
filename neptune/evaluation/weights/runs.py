"""Sharing the rate among joined runs of a simulation, so that together they count once.

Each run's weights add up to the whole rate of what it drew from. An event therefore keeps only its run's share of all
the events that were drawn at its energy. Those shares add up to 1 everywhere, whatever the spectra and ranges.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import exprel

_SLACK = 1e-6
"""Energies that were stored in single precision may lie just outside their range."""


class Spectrum(NamedTuple):
    """Energies from E^-spectral_index between `low` and `high` GeV."""

    low: float
    high: float
    spectral_index: float

    def holds(self, energy: np.ndarray) -> np.ndarray:
        return (energy >= self.low * (1 - _SLACK)) & (energy <= self.high * (1 + _SLACK))

    def density(self, energy: np.ndarray) -> np.ndarray:
        """Per GeV, and 1 for a single energy. The range is not applied."""
        span = np.log(self.high / self.low)
        width = self.low * span * exprel((1 - self.spectral_index) * span) if span else 1.0
        return (energy / self.low) ** -self.spectral_index / width


class Draw(NamedTuple):
    """What one run drew of one process. Events of different processes never stand for each other."""

    process: Hashable
    spectrum: Spectrum
    events: float


def shares(draws: Mapping[int, Draw], draw_of: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """(B,) the part of its weight that each event keeps, given (B,) its key in `draws` and its energy."""
    drawn: dict[Hashable, dict[Spectrum, float]] = defaultdict(lambda: defaultdict(float))
    for draw in draws.values():
        drawn[draw.process][draw.spectrum] += draw.events
    result = np.empty(len(energy))
    for key, rows in rows_by_group(draw_of).items():
        own, here = draws[key], energy[rows]
        total = sum(
            events * spectrum.density(here) * (spectrum.holds(here) | (spectrum == own.spectrum))
            for spectrum, events in drawn[own.process].items()
        )
        result[rows] = own.events * own.spectrum.density(here) / total
    return result


def group_numbers(columns: Sequence[pa.ChunkedArray | np.ndarray]) -> np.ndarray:
    """(B,) numbers from 0 that are equal where all the columns are. Missing values equal each other."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values = pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column.combine_chunks()
        codes = values.dictionary_encode(null_encoding="encode").indices.fill_null(0).to_numpy()
        groups = pa.array(groups * len(codes) + codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    return groups


def rows_by_group(groups: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(groups, kind="stable")
    keys, starts = np.unique(groups[order], return_index=True)
    return dict(zip(keys.tolist(), np.split(order, starts[1:]), strict=False))
