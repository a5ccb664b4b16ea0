"""From the tallies at one depth to what the splines are fitted to: amplitudes and delay quantiles in cells."""

import math
from typing import NamedTuple

import numba
import numpy as np
from scipy.special import expit

from neptune.optics.backtrace import (
    LOG_DELAY_STEP,
    MUON_AZIMUTH_CELLS,
    PHOTON_OPENING_CELLS,
    SHOWER_AZIMUTH_CELLS,
    TIME_CELLS,
    Tally,
    attenuation_lengths,
)
from neptune.optics.emitters import ICE_DENSITY, TRACK_M_PER_GEV
from neptune.optics.medium import Medium
from neptune.optics.splines import DELAY_OFFSET_NS, LOGIT_STEP, R_CELLS, ROOT_R_STEP, TIME_KNOTS, ZENITH_CELLS
from neptune.optics.transport import shower_particle_cosine

OPENING_CELLS = 36
MIN_SCORES = 10.0
"""A site with fewer is continued from the one inside it."""
_STEEPEST = 6.0
"""The most that log(yield) is believed to change across a cell. The dust layer comes close, far from a module."""

_R_EDGES = (ROOT_R_STEP * np.arange(R_CELLS + 1)) ** 2
_R_CENTRES = (_R_EDGES[1:] + _R_EDGES[:-1]) / 2
_ZENITH_COSINES = np.cos(np.linspace(0, np.pi, ZENITH_CELLS + 1))
_SITE_MEASURE = np.outer(np.diff(_R_EDGES), -2 * np.pi * np.diff(_ZENITH_COSINES))
_QUANTILES = expit(LOGIT_STEP * (np.arange(TIME_KNOTS) - (TIME_KNOTS - 1) / 2))


class Cells(NamedTuple):
    amplitude: np.ndarray
    """(r, zenith, opening, azimuth, 1), as the amplitude spline."""
    delay: np.ndarray
    """(r, zenith, opening, azimuth, `TIME_KNOTS`)"""
    scores: np.ndarray
    """(r, zenith) the effective number of scores."""


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _cosine_between(a: np.ndarray, b: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    return np.clip(np.cos(a) * np.cos(b) + np.sin(a) * np.sin(b) * np.cos(azimuth), -1, 1)


def shower_kernel(medium: Medium) -> np.ndarray:
    """(shower's cell, photon's cell): lone-track metres per GeV and steradian that shine from one into the other."""
    particle = np.arccos([shower_particle_cosine(quantile) for quantile in _midpoints(8000)])[:, None]
    cone = np.resize(np.arccos(1 / medium.phase_index), (len(particle), 1))
    edges = np.linspace(0, np.pi, 181)
    counts = np.histogram(np.arccos(_cosine_between(particle, cone, np.pi * _midpoints(200))), edges)[0]
    density = counts / counts.sum() / (-2 * np.pi * np.diff(np.cos(edges)))

    # Average over points in both cells: five openings in each, and azimuths on both sides of the mirror.
    photon = np.pi * _midpoints(5 * PHOTON_OPENING_CELLS) ** 2
    shower = np.pi * _midpoints(5 * OPENING_CELLS)
    azimuth = np.pi * _midpoints(4 * SHOWER_AZIMUTH_CELLS)
    steps = np.pi * np.arange(2 * len(azimuth)) / len(azimuth)
    angle = np.arccos(_cosine_between(shower[:, None, None], photon[:, None], steps))
    by_step = np.interp(angle, edges[:-1] + edges[1] / 2, density)
    by_step = by_step.reshape(OPENING_CELLS, 5, PHOTON_OPENING_CELLS, 5, -1).mean(axis=(1, 3))
    index = np.arange(len(azimuth))
    pairs = (by_step[..., np.abs(index[:, None] - index)] + by_step[..., index[:, None] + index + 1]) / 2
    kernel = pairs.reshape(*pairs.shape[:2], SHOWER_AZIMUTH_CELLS, 4, SHOWER_AZIMUTH_CELLS, 4).mean(axis=(3, 5))
    kernel = kernel.transpose(0, 2, 1, 3).reshape(OPENING_CELLS * SHOWER_AZIMUTH_CELLS, -1)
    return (kernel * TRACK_M_PER_GEV * ICE_DENSITY / medium.density).astype(np.float32)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _summarise(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Totals (N,) and knots (N, `TIME_KNOTS`) of delay histograms (N, `TIME_CELLS`)."""
    totals, knots = np.empty(len(histograms)), np.zeros((len(histograms), TIME_KNOTS), np.float32)
    values = np.empty(TIME_KNOTS)
    for row in range(len(histograms)):
        totals[row] = 0.0
        for cell in range(TIME_CELLS):
            totals[row] += histograms[row, cell]
        if totals[row] == 0:
            continue
        cell, below = 0, 0.0
        for knot in range(TIME_KNOTS):
            wanted = _QUANTILES[knot] * totals[row]
            while below + histograms[row, cell] < wanted:
                below, cell = below + histograms[row, cell], cell + 1
            values[knot] = math.log(DELAY_OFFSET_NS) + LOG_DELAY_STEP * (
                cell + (wanted - below) / histograms[row, cell]
            )
        for knot in range(TIME_KNOTS):
            # A B-spline passes inside its coefficients, by an eighth of their second difference.
            inner = 0 < knot < TIME_KNOTS - 1
            knots[row, knot] = (
                values[knot] - (values[knot - 1] - 2 * values[knot] + values[knot + 1] if inner else 0) / 8
            )
    return totals, knots


def _effective_scores(tally: Tally) -> np.ndarray:
    return tally.moments[..., 0] ** 2 / np.maximum(tally.moments[..., 1], 1e-300)


def _cells(histograms: np.ndarray, scores: np.ndarray, medium: Medium, module_z: float) -> Cells:
    totals, knots = _summarise(histograms.reshape(-1, TIME_CELLS))
    totals = totals.reshape(*histograms.shape[:-1], 1) / _SITE_MEASURE[..., None, None, None]
    amplitude = np.log(np.maximum(totals, 1e-30)).astype(np.float32)
    delay = knots.reshape(*histograms.shape[:-1], TIME_KNOTS)

    # Where hardly a photon came, the light is taken to go on diffusing outwards.
    source_z = module_z - np.outer(_R_CENTRES, _ZENITH_COSINES[1:] + _ZENITH_COSINES[:-1]) / 2
    dimming = np.gradient(_R_CENTRES)[:, None] / attenuation_lengths(medium)[medium.layer_at(source_z)]
    sparse = scores < MIN_SCORES
    best = scores[0].argmax()
    amplitude[0, sparse[0]], delay[0, sparse[0]] = amplitude[0, best] - 4, delay[0, best]
    for i in range(1, R_CELLS):
        amplitude[i, sparse[i]] = amplitude[i - 1, sparse[i]] - np.minimum(dimming[i, sparse[i], None, None, None], 2)
        later = delay[i - 1, sparse[i]] + math.log(_R_CENTRES[i] / _R_CENTRES[i - 1])
        delay[i, sparse[i]] = np.minimum(later, math.log(DELAY_OFFSET_NS) + LOG_DELAY_STEP * TIME_CELLS)

    # The mean of an exponential over a cell lies above its value at the centre.
    halves = np.clip(np.abs(np.gradient(amplitude.mean(axis=(2, 3, 4)))) / 2, 1e-3, _STEEPEST / 2)
    amplitude -= np.log(np.sinh(halves) / halves).sum(axis=0)[..., None, None, None]
    return Cells(amplitude, delay, np.maximum(scores, MIN_SCORES))


def shower_cells(tally: Tally, kernel: np.ndarray, medium: Medium, module_z: float) -> Cells:
    """Fold the photons' directions with a shower's emission, which gives every shower direction from one tally."""
    histograms = kernel @ tally.paths.reshape(R_CELLS, ZENITH_CELLS, -1, TIME_CELLS)
    shape = (R_CELLS, ZENITH_CELLS, OPENING_CELLS, SHOWER_AZIMUTH_CELLS, TIME_CELLS)
    return _cells(histograms.reshape(shape), _effective_scores(tally), medium, module_z)


def muon_cells(tally: Tally, medium: Medium, module_z: float) -> Cells:
    scores = _effective_scores(tally)
    # One score's worth of the site's mean in each azimuth keeps a thin site from having empty cells.
    prior = (MUON_AZIMUTH_CELLS / (scores + MUON_AZIMUTH_CELLS)).astype(np.float32)[..., None, None, None]
    histograms = (1 - prior) * tally.paths + prior * tally.paths.mean(axis=3, keepdims=True)
    return _cells(histograms * np.float32(MUON_AZIMUTH_CELLS / (2 * np.pi)), scores, medium, module_z)
