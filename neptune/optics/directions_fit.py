"""Measure `Directions` on the photons that make the yield tables.

A pilot run at a few depths fills the histogram. The run at each depth then notes how far its photons' mean direction
lies from the histogram's, and that gives the lean.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from neptune.optics.compiling import inlined
from neptune.optics.directions import (
    ANGLE_CELLS,
    AZIMUTH_CELLS,
    COLOUR_EDGES,
    LEAN_QUANTUM,
    MAX_LEAN,
    Directions,
    cumulative_shares,
    direction_cell,
    histogram_shape,
    lateness_cell,
    reach_cell,
    root_shares,
    site_cell,
    straight_frame,
    upwards_across,
)
from neptune.optics.medium import WAVELENGTHS, Medium
from neptune.optics.splines import R_CELLS, ZENITH_CELLS
from neptune.optics.transport import Vector, dot

_SURROUNDINGS_M = 15.0
_PRIOR_SCORES = 20.0
"""A thinly filled row of the histogram is drawn towards those of its lateness with the weight of this many scores."""
_LEAN_SMOOTHING = (1.0, 0.7, 1.2)
"""In cells of height, distance and zenith."""
_LEAN_PRIOR = 2.0


class DirectionTally(NamedTuple):
    """Of one height and one kind of source."""

    murkiness: float
    moments: np.ndarray
    """(reach, opening, lateness, 5) as `moments_of` gives them."""
    histogram: np.ndarray
    """(reach, opening, lateness, angle × azimuth + 1) the sums of the scores, and last that of their squares."""
    sites: np.ndarray
    """(r, zenith, 6) for each part of the lean, the sums of the misfits and of their variances; then the sums of the
    scores and of their squares."""
    colours: np.ndarray
    """(r, wavelength)"""


def empty_histogram(is_track: bool) -> np.ndarray:
    *rows, cells = histogram_shape(is_track)
    return np.zeros((*rows, cells + 1))


def empty_direction_tally(murkiness: float, pilot_histogram: np.ndarray) -> DirectionTally:
    sites, colours = np.zeros((R_CELLS, ZENITH_CELLS, 6)), np.zeros((R_CELLS, WAVELENGTHS))
    return DirectionTally(murkiness, moments_of(pilot_histogram), np.zeros_like(pilot_histogram), sites, colours)


def murkiness_at(medium: Medium, z: np.ndarray) -> np.ndarray:
    """`Directions.murkiness`."""
    logs = np.log(medium.scattering.mean(axis=0))
    around = gaussian_filter(logs, _SURROUNDINGS_M / medium.layer_thickness, mode="nearest")
    return np.exp(around[medium.layer_at(z)] - np.median(logs))


@inlined
def score_direction(
    tally: DirectionTally,
    r: float,
    sight: Vector,
    direction: Vector,
    delay: float,
    wavelength: int,
    travel: Vector,
    weight: float,
) -> None:
    straight, forward, opening = straight_frame(tally.histogram.shape[1] == 1, sight, direction)
    reach, lateness, (i, j) = reach_cell(r * tally.murkiness), lateness_cell(r, delay), site_cell(r, sight)
    row, expected, site = (
        tally.histogram[reach, opening, lateness],
        tally.moments[reach, opening, lateness],
        tally.sites,
    )
    row[direction_cell(straight, forward, travel)] += weight
    row[len(row) - 1] += weight * weight
    upwards = upwards_across(straight)
    ahead = dot(forward, upwards)
    site[i, j, 0] += weight * (dot(travel, straight) - expected[0])
    site[i, j, 1] += weight * (dot(travel, upwards) - expected[1] * ahead)
    site[i, j, 2] += weight * expected[2]
    site[i, j, 3] += weight * (expected[3] * ahead**2 + expected[4] * (dot(upwards, upwards) - ahead**2))
    site[i, j, 4] += weight
    site[i, j, 5] += weight * weight
    tally.colours[i, wavelength] += weight


def _shares(histogram: np.ndarray) -> np.ndarray:
    """Each row as shares of 1."""
    sums, squares = histogram[..., :-1], histogram[..., -1:]
    totals = np.maximum(sums.sum(axis=-1, keepdims=True), 1e-150)
    scores = sums * totals / np.maximum(squares, 1e-300)
    solid_angles = np.repeat(-np.diff(np.cos(np.pi * np.linspace(0, 1, ANGLE_CELLS + 1) ** 2)), AZIMUTH_CELLS)
    usual = scores.sum(axis=(0, 1)) + solid_angles
    scores = scores + _PRIOR_SCORES * usual / usual.sum(axis=-1, keepdims=True)
    return scores / scores.sum(axis=-1, keepdims=True)


def moments_of(histogram: np.ndarray) -> np.ndarray:
    """The means of the direction's straight and forward parts, and the variances of those and of the part aside."""
    angle = np.repeat(np.pi * ((np.arange(ANGLE_CELLS) + 0.5) / ANGLE_CELLS) ** 2, AZIMUTH_CELLS)
    azimuth = np.tile(np.pi * (np.arange(AZIMUTH_CELLS) + 0.5) / AZIMUTH_CELLS, ANGLE_CELLS)
    parts = np.column_stack([np.cos(angle), np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth)])
    shares = _shares(histogram)
    means, variances = shares @ parts[:, :2], shares @ parts**2
    variances[..., :2] -= means**2
    return np.concatenate([means, variances], axis=-1)


def summary_of(tally: DirectionTally) -> tuple[np.ndarray, np.ndarray]:
    """(r, zenith, 4) the misfits and variances, and (r, band) the colours, each in effective scores."""
    sums, squares = tally.sites[..., 4:5], np.maximum(tally.sites[..., 5:], 1e-300)
    bands = np.add.reduceat(tally.colours, COLOUR_EDGES[:-1], axis=1)
    return tally.sites[..., :4] * sums / squares, bands * sums.sum(axis=1) / squares.sum(axis=1)


def fit_directions(histogram: np.ndarray, murkiness: np.ndarray, sites: np.ndarray, colours: np.ndarray) -> Directions:
    """From the pilots' summed histogram, and from `summary_of` at each height."""
    sites = gaussian_filter(sites, _LEAN_SMOOTHING, mode="nearest", axes=(0, 1, 2))
    lean = np.clip(sites[..., :2] / (sites[..., 2:] + _LEAN_PRIOR), -MAX_LEAN, MAX_LEAN)
    colours = gaussian_filter(colours, (1.5, 0.7), mode="nearest", axes=(0, 1)) + np.diff(COLOUR_EDGES) / WAVELENGTHS
    return Directions(
        cumulative=cumulative_shares(root_shares(_shares(histogram))),
        murkiness=murkiness.astype(np.float32),
        lean=(np.rint(lean / LEAN_QUANTUM) * LEAN_QUANTUM).astype(np.float32),
        colours=(colours / colours.sum(axis=-1, keepdims=True)).astype(np.float16).astype(np.float32),
    )
