"""From an event's particles to its sources of light, with the fluctuations of showers and the losses of muons."""

import math
from typing import NamedTuple

import numba
import numpy as np

from neptune.optics.emitters import (
    ICE_DENSITY,
    LIGHT_SPEED,
    TRACK_M_PER_GEV,
    Emitters,
    Showers,
    Tracks,
    electromagnetic_profile,
    hadronic_light,
    hadronic_profile,
    muon_light_factor,
)
from neptune.simulation.muons import COARSE, FINE, LossTable, loss_table, step
from neptune.simulation.particles import HADRON, MUON, Particles
from neptune.simulation.site import Site

_ELECTROMAGNETIC_DEPTH_SPREAD_M, _HADRONIC_DEPTH_SPREAD_M = 0.45, 1.45
"""How the mean depth of the light varies from shower to shower in FLUKA, with little change from 100 GeV to 100 TeV."""
_REST_MASS_M = 0.5
"""Muons are followed until all their energy is spent. The part that is their mass would carry them this far."""
_SHINE, _DARKEN, _DEPOSIT, _LEAVE, _ENTER = range(5)
"""Columns of `landmarks`."""


class Fates(NamedTuple):
    """(P,) what became of each particle of an event."""

    deposited_energy: np.ndarray
    length: np.ndarray
    """Metres from a muon's start to its stop."""
    entry_energy: np.ndarray
    """A muon's energy where it enters the detector, or 0 if it never does."""
    crossing: np.ndarray
    """(P, 2) the distances at which its path enters and leaves the detector."""
    is_shining: np.ndarray
    """Whether a muon comes near enough for its light to be followed."""


def landmarks(site: Site, particles: Particles) -> np.ndarray:
    """(P, 6) the distances at which each path enters and leaves the light, the deposit and the entry volume."""
    volumes = site.light, site.deposit, site.entry
    return np.hstack([volume.crossing(particles.position, particles.direction) for volume in volumes])


def emit(particles: Particles, marks: np.ndarray, density: float, seed: int) -> tuple[Emitters, Fates]:
    """Follow the particles of one event, given their `landmarks`."""
    showers, tracks, fates = _follow(particles.kind, particles.energy, marks, loss_table(density), density, seed)
    is_shining, paths = tracks[:, 2] > 0, (particles.position, particles.direction, particles.time)
    emitters = Emitters(Showers(*_placed(showers, *paths)), Tracks(*_placed(tracks[is_shining], *paths)[:-1]))
    return emitters, Fates._make([*fates, marks[:, _ENTER:], is_shining])


@numba.njit(cache=True, nogil=True)
def _placed(rows: np.ndarray, start: np.ndarray, direction: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, ...]:
    """The position, direction and time of each row of `_follow` on its parent's path, and its three other columns."""
    parent, distance, sizes = rows[:, 0].astype(np.int64), rows[:, 1], rows[:, 2:].T.copy()
    position = start[parent] + distance[:, None] * direction[parent]
    return position, direction[parent], time[parent] + distance / LIGHT_SPEED, sizes[0], sizes[1], sizes[2]


@numba.njit(cache=True, nogil=True)
def _draw_shower(energy: float, hadronic: bool) -> tuple[float, float, float]:
    """One shower's electromagnetic-equivalent energy, and the shape and scale (m, in ice) of its own profile."""
    shape, scale = hadronic_profile(energy) if hadronic else electromagnetic_profile(energy)
    depth_spread_m = _HADRONIC_DEPTH_SPREAD_M if hadronic else _ELECTROMAGNETIC_DEPTH_SPREAD_M
    spread = min(depth_spread_m / ((shape - 1) * scale), 0.5)
    if hadronic:
        mean, relative_spread = hadronic_light(energy)
        energy *= min(max(mean * (1 + relative_spread * np.random.standard_normal()), 0.0), 1.0)
    return energy, 1 + (shape - 1) * math.exp(spread * (np.random.standard_normal() - spread / 2)), scale


@numba.njit(cache=True, nogil=True)
def _follow(
    kinds: np.ndarray, energies: np.ndarray, marks: np.ndarray, losses: LossTable, density: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of (parent, distance from it, *the sizes in Showers or Tracks) for both, and the (3, P) fates."""
    np.random.seed(seed)
    stretch = ICE_DENSITY / density
    showers = []
    tracks = np.zeros((len(kinds), 5))
    fates = np.zeros((3, len(kinds)))
    for parent in range(len(kinds)):
        energy, mark = energies[parent], marks[parent]
        if kinds[parent] != MUON:
            visible, shape, scale = _draw_shower(energy, kinds[parent] == HADRON)
            showers.append((float(parent), 0.0, visible, shape, scale * stretch))
            fates[0, parent] = visible if mark[_DEPOSIT] == 0 else 0.0
            continue

        at = shine = 0.0
        while energy > 0:
            if at == mark[_ENTER]:
                fates[2, parent] = energy
            ahead = math.inf
            for column in range(_ENTER + 1):
                if at < mark[column] < ahead:
                    ahead = mark[column]
            seen = mark[_SHINE] <= at < mark[_DARKEN]
            distance, continuous, discrete, hadronic = step(losses, FINE if seen else COARSE, energy, ahead - at)
            if seen:
                light_m = distance * muon_light_factor(energy)
                shine += light_m
                visible = 0.0
                if discrete > 0:
                    visible, shape, scale = _draw_shower(discrete, hadronic)
                    showers.append((float(parent), at + distance, visible, shape, scale * stretch))
                if mark[_DEPOSIT] <= at < mark[_LEAVE]:
                    fates[0, parent] += visible + min(light_m / (TRACK_M_PER_GEV * stretch), continuous)
            at = ahead if distance == ahead - at else at + distance
            energy -= continuous + discrete
        fates[1, parent] = length = max(at - _REST_MASS_M, 0.0)
        if shine > 0:
            lit = min(length, mark[_DARKEN]) - mark[_SHINE]
            tracks[parent, 0], tracks[parent, 1], tracks[parent, 2] = parent, mark[_SHINE], lit
            tracks[parent, 3] = shine / (min(at, mark[_DARKEN]) - mark[_SHINE])

    rows = np.empty((len(showers), 5))
    for row, shower in enumerate(showers):
        for column in range(5):
            rows[row, column] = shower[column]
    return rows, tracks, fates
