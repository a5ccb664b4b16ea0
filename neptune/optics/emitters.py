"""What goes into a light engine, what comes out, and how much light a particle makes.

Metres, nanoseconds and GeV, relative to the detector's origin. The light yields are those of L. Rädel and C. Wiebusch,
as PPC uses them. The scalar functions can be called from Python and from numba.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from neptune.events.frames import LIGHT_SPEED_M_PER_NS

LIGHT_SPEED = LIGHT_SPEED_M_PER_NS
"""Every emitting particle moves at this speed."""
TRACK_M_PER_GEV = 5.254
"""Metres of bare relativistic track that shine as much as 1 GeV of electromagnetic shower in ice."""
RADIATION_LENGTH_M = 0.3915
"""In ice. This and `TRACK_M_PER_GEV` go as 1/density: the engines correct the light, the caller the profile."""
ICE_DENSITY = 0.9216
"""g/cm³."""


class Showers(NamedTuple):
    """N showers. Light starts `profile_scale` × Gamma(`profile_shape`) metres down the axis, delayed by that over c."""

    position: np.ndarray
    """(N, 3) float64 vertex."""
    direction: np.ndarray
    """(N, 3) float64 unit vector of travel."""
    time: np.ndarray
    """(N,) float64 time at the vertex."""
    energy: np.ndarray
    """(N,) float64 electromagnetic-equivalent energy."""
    profile_shape: np.ndarray
    """(N,) float64, at least 1."""
    profile_scale: np.ndarray
    """(N,) float64 metres; 0 makes the shower a point."""


class Tracks(NamedTuple):
    """N straight pieces of muon track, without their discrete losses."""

    position: np.ndarray
    """(N, 3) float64 start."""
    direction: np.ndarray
    """(N, 3) float64 unit vector of travel."""
    time: np.ndarray
    """(N,) float64 time at the start."""
    length: np.ndarray
    """(N,) float64 metres."""
    light_factor: np.ndarray
    """(N,) float64 light relative to a lone particle's. The part above 1 is spread in angle like shower light."""


NO_SHOWERS = Showers(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0), np.empty(0), np.empty(0))
NO_TRACKS = Tracks(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0), np.empty(0))


class Emitters(NamedTuple):
    """All the light sources of one event."""

    showers: Showers = NO_SHOWERS
    tracks: Tracks = NO_TRACKS


class Photoelectrons(NamedTuple):
    """Detected photons, not sorted in time."""

    module: np.ndarray
    """(H,) int32 row in the array of module positions; or of the detector, for an engine that was given `sensors`."""
    time: np.ndarray
    """(H,) float64 arrival time."""


class Light(NamedTuple):
    """The photoelectrons of one event, in any order. Where they crowd, a row stands for several."""

    sensor: np.ndarray
    """(H,) int32 row of the detector."""
    time: np.ndarray
    """(H,) float64 ns."""
    photoelectrons: np.ndarray
    """(H,) float64 whole numbers."""


@register_jitable
def electromagnetic_profile(energy: float) -> tuple[float, float]:
    """Shape and scale (m, in ice) of an electron shower's mean profile. Below 1 GeV it is that of 1 GeV."""
    return 2.01849 + 0.63176 * math.log(max(energy, 1.0)), RADIATION_LENGTH_M / 0.63207


@register_jitable
def hadronic_profile(energy: float) -> tuple[float, float]:
    """Shape and scale (m, in ice) of a hadronic shower's mean profile. Below 1 GeV it is that of 1 GeV."""
    return 1.58357 + 0.41887 * math.log(max(energy, 1.0)), RADIATION_LENGTH_M / 0.33833


@register_jitable
def hadronic_light(energy: float) -> tuple[float, float]:
    """A hadronic shower's mean light relative to an electromagnetic one's, and the relative spread about that mean.

    The fits hold from 10 GeV, and are frozen below.
    """
    energy = max(energy, 10.0)
    return 1.0 - 0.6903 * (energy / 0.18792) ** -0.16268, 0.959 * math.log(energy) ** -1.356


@register_jitable
def muon_light_factor(energy: float) -> float:
    """Light of a muon and its soft secondaries, relative to a lone particle's."""
    return 1.188 + 0.0206 * math.log(max(energy, 1.0))
