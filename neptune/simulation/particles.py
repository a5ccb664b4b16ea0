"""Particles before they have made any light, and the random draws that all their sources share.

Positions are relative to the detector's origin. Axes: P particles, B events.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neptune.events.frames import DIRECTION_LABELS, arrival_angles, unit_vector
from neptune.events.ragged import offsets_from_counts

KINDS = ("cascade", "hadron", "muon")
CASCADE, HADRON, MUON = range(3)
MIN_ENERGY_GEV, MAX_ENERGY_GEV = 1.0, 1e9

Labels = dict[str, np.ndarray]
"""(B,) columns, with NaN where a value is missing. Positions are in the store's frame."""


class Particles(NamedTuple):
    """Particles of several events."""

    event: np.ndarray
    """(P,) the position of each particle's event."""
    kind: np.ndarray
    """(P,) int64 index into `KINDS`."""
    energy: np.ndarray
    position: np.ndarray
    direction: np.ndarray
    time: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Particles":
        return Particles(*(column[rows] for column in self))


class Injection(NamedTuple):
    """Events that have yet to be followed and triggered on."""

    particles: Particles
    """Grouped by event."""
    offsets: np.ndarray
    labels: Labels
    """`weight` and `generation_events` are still those of a sample of one injected event."""
    wanted: np.ndarray
    """The positions of the events to follow. The others only count as injected."""

    @classmethod
    def of(cls, parts: Sequence[Particles], labels: Labels) -> "Injection":
        """Gather particles in any order, leaving out those without energy."""
        particles = Particles(*map(np.concatenate, zip(*parts, strict=True)))
        particles = particles.take(particles.energy > 0)
        counts = np.bincount(particles.event, minlength=len(labels["energy"]))
        particles = particles.take(np.argsort(particles.event, kind="stable"))
        return cls(particles, offsets_from_counts(counts), labels, np.arange(len(counts)))


def one_per_event(
    kind: int | np.ndarray,
    energy: np.ndarray,
    position: np.ndarray,
    direction: np.ndarray,
    time: float | np.ndarray = 0,
) -> Particles:
    count = len(energy)
    return Particles(np.arange(count), np.full(count, kind), energy, position, direction, np.full(count, time, float))


def vector_labels(prefix: str, vectors: np.ndarray) -> Labels:
    return {f"{prefix}_{axis}": column for axis, column in zip("xyz", vectors.T, strict=True)}


def primary_labels(energy: np.ndarray, vertex: np.ndarray, time: np.ndarray, direction: np.ndarray) -> Labels:
    """The labels that every kind of event has."""
    zenith, azimuth = arrival_angles(direction)
    angles = dict(zip(DIRECTION_LABELS, direction.T, strict=True)) | {"zenith": zenith, "azimuth": azimuth}
    return {"energy": energy, **angles, **vector_labels("vertex", vertex), "vertex_t": time}


def draw_power_law(
    low: float, high: float, index: float, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Energies from E^-index, and one over the density of each in GeV. That is 1 for a single energy."""
    if low == high:
        return np.full(count, float(low)), np.ones(count)
    span, slope, uniform = np.log(high / low), 1 - index, rng.random(count)
    if slope == 0:
        energy = low * np.exp(uniform * span)
        return energy, energy * span
    growth = np.expm1(slope * span)
    energy = low * np.exp(np.log1p(uniform * growth) / slope)
    return energy, low * growth / slope * (energy / low) ** index


def draw_directions(count: int, rng: np.random.Generator, max_z: float = 1.0) -> np.ndarray:
    """(N, 3) isotropic unit vectors with a z component of at most `max_z`."""
    return unit_vector(np.arccos(rng.uniform(-1, max_z, count)), rng.uniform(0, 2 * np.pi, count))


def draw_perpendicular(direction: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, 3) unit vectors at right angles to `direction`, at a random turn about it."""
    across = np.cross(direction, rng.normal(size=direction.shape))
    return across / np.linalg.norm(across, axis=1, keepdims=True)
