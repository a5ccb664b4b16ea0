"""Fit a table's splines to cells: a few patterns over the source's direction, and their weights at every site.

Where an angle reaches a pole, the azimuth has no meaning. So patterns are of two kinds. *Round* ones do not depend on
the azimuth, and are mirrored at the poles. The others average to zero over the azimuth, and change sign in that mirror,
which makes them vanish on the pole itself. The azimuth is mirrored at 0 and π. Nothing is extrapolated in any angle.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from neptune.optics.cells import Cells
from neptune.optics.emitters import LIGHT_SPEED
from neptune.optics.medium import Medium
from neptune.optics.splines import AMPLITUDE_RANK, DELAY_RANK, R_CELLS, ROOT_R_STEP, ZENITH_CELLS, Table
from neptune.optics.tables import QUANTUM

_Ends = Literal["free", "even", "odd"]

_STIFFNESS = 400.0
"""The penalty on a second difference of coefficients, in scores. Sites with far more than this are not smoothed."""
_LEVEL_STIFFNESS = 1.0
"""That for the first term, the overall brightness. Smoothing its plunge at the dust layer would add light there."""
_TRUSTED_SCORES = 20_000.0
"""Sites with this many count in full towards the choice of patterns."""
_ROUNDING = 2 ** np.digitize((ROOT_R_STEP * np.arange(-1, R_CELLS + 2)) ** 2, [130, 300])
"""In quanta, at each distance. Far light is known less precisely, and its noise would fill the file."""


class Patterns(NamedTuple):
    """Orthogonal patterns with a mean square of 1."""

    values: np.ndarray
    """(term, opening, azimuth, channel)"""
    is_round: np.ndarray
    """(term,)"""


def _leading_directions(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest singular values and their right vectors."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import, and most runs make no tables.

    return randomized_svd(rows, min(rank, rows.shape[1]), n_oversamples=2 * rank, n_iter=5, random_state=0)[1:]


def _find_patterns(values: np.ndarray, scores: np.ndarray, rank: int) -> Patterns:
    shape = values.shape[-3:]
    trust = np.sqrt(scores / (scores + _TRUSTED_SCORES)).astype(np.float32)
    rows = (values * trust[..., None, None, None]).reshape(-1, *shape)
    means = rows.mean(axis=2, keepdims=True)
    rows -= means
    round_sizes, round_ones = _leading_directions(means.reshape(len(rows), -1), rank)
    sizes, others = _leading_directions(rows.reshape(len(rows), -1), rank)
    round_ones = np.repeat(round_ones.reshape(-1, shape[0], 1, shape[2]), shape[1], axis=2)
    best = np.argsort(-np.concatenate([round_sizes * np.sqrt(shape[1]), sizes]))[:rank]
    chosen = np.concatenate([round_ones, others.reshape(-1, *shape)])[best]
    return Patterns(chosen / np.sqrt((chosen**2).mean(axis=(1, 2, 3), keepdims=True)), best < len(round_sizes))


def find_patterns(samples: list[Cells]) -> tuple[Patterns, Patterns]:
    """The amplitude and delay patterns that describe the cells of a few depths best."""
    amplitude, delay, scores = map(np.stack, zip(*samples, strict=True))
    return _find_patterns(amplitude, scores, AMPLITUDE_RANK), _find_patterns(delay, scores, DELAY_RANK)


def project(cells: Cells, patterns: tuple[Patterns, Patterns]) -> np.ndarray:
    """(r, zenith, terms + 1): the weights of the amplitude patterns, those of the delay patterns, and the scores."""
    weights = [
        np.tensordot(values, kind.values, axes=((2, 3, 4), (1, 2, 3))) / kind.values[0].size
        for values, kind in zip(cells[:2], patterns, strict=True)
    ]
    return np.concatenate([*weights, cells.scores[..., None]], axis=-1, dtype=np.float32)


def _design(positions: np.ndarray, steps: int) -> np.ndarray:
    """(N, steps + 3) B-splines, averaged over each row of `positions` (N, points), which are counted in nodes."""
    matrix = BSpline.design_matrix(positions.ravel(), np.arange(-2.5, steps + 3), 2).toarray()
    return matrix.reshape(*positions.shape, -1).mean(axis=1)


def _cell_design(cells: int, power: int = 1) -> np.ndarray:
    """For cells between the nodes, filled evenly in the coordinate's `power`."""
    low = np.arange(cells)[:, None]
    points = low**power + ((low + 1) ** power - low**power) * (np.arange(8) + 0.5) / 8
    return _design(points ** (1 / power), cells)


def _extension(size: int, ends: _Ends) -> np.ndarray:
    """(size, F): all coefficients in terms of the F that the condition at the ends leaves free."""
    matrix = np.eye(size)
    if ends == "free":
        return matrix
    sign = 1 if ends == "even" else -1
    matrix[0], matrix[-1] = sign * matrix[2], sign * matrix[-3]
    return matrix[:, 1:-1] if ends == "even" else matrix[:, 2:-2]


def _fit_axis(
    values: np.ndarray, weights: np.ndarray, axis: int, design: np.ndarray, ends: _Ends, stiffness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Penalised least squares along one axis: the coefficients, and the weight behind each.

    `values` has the shape of `weights` and one more axis. Where there is a single value, the spline is constant.
    """
    if values.shape[axis] == 1:
        return np.repeat(values, 3, axis), np.repeat(weights, 3, axis)
    values, weights = np.moveaxis(values, axis, -2), np.moveaxis(weights, axis, -1)
    extension = _extension(design.shape[1], ends)
    free, bends = design @ extension, np.diff(extension, 2, axis=0)
    fitted = np.empty((*values.shape[:-2], design.shape[1], values.shape[-1]))
    for i in range(len(values)):  # A slab at a time, to keep the normal matrices small.
        weighted = free.T * weights[i][..., None, :]
        fitted[i] = extension @ np.linalg.solve(weighted @ free + stiffness * bends.T @ bends, weighted @ values[i])
    return np.moveaxis(fitted, -2, axis), np.moveaxis(weights @ design, -1, axis)


def _fit_sites(values: np.ndarray, scores: np.ndarray, is_round: np.ndarray, stiffness: float) -> np.ndarray:
    """(z, r, zenith, term) coefficients, fitted one coordinate after the other."""
    depths = len(values)
    values, scores = _fit_axis(values, scores, 1, _cell_design(R_CELLS, power=2), "free", stiffness)
    values, scores = _fit_axis(values, scores, 0, _design(np.arange(depths)[:, None], depths - 1), "free", stiffness)
    even, odd = (
        _fit_axis(values, scores, 2, _cell_design(ZENITH_CELLS), ends, stiffness)[0] for ends in ("even", "odd")
    )
    return np.where(is_round, even, odd)


def _fit_patterns(patterns: Patterns) -> np.ndarray:
    """(channel, opening, azimuth, term) coefficients."""
    values = patterns.values
    values = _fit_axis(values, np.ones(values.shape[:3]), 2, _cell_design(values.shape[2]), "even", 2e-3)[0]
    weights = np.ones(values.shape[:3])  # Alike for all azimuths, or a round pattern would not stay round.
    even, odd = (
        _fit_axis(values, weights, 1, _cell_design(values.shape[1]), ends, 2e-3)[0] for ends in ("even", "odd")
    )
    return np.where(patterns.is_round[:, None, None, None], even, odd).swapaxes(0, 3).astype(np.float32, order="C")


def fit_table(
    projections: np.ndarray, patterns: tuple[Patterns, Patterns], z: np.ndarray, medium: Medium, is_track: bool
) -> Table:
    """A table from the results of `project` at evenly spaced heights `z`."""
    amplitude, delay = patterns
    is_round = np.concatenate([amplitude.is_round, delay.is_round])
    scores, quanta = projections[..., -1].astype(float), QUANTUM * _ROUNDING[:, None, None]
    level = _fit_sites(projections[..., :1], scores, is_round[:1], _LEVEL_STIFFNESS)
    shape = _fit_sites(projections[..., 1:-1], scores, is_round[1:], _STIFFNESS)
    sites = (np.rint(np.concatenate([level, shape], axis=-1) / quanta) * quanta).astype(np.float32)
    amplitude_sites = sites[..., :AMPLITUDE_RANK].copy()
    amplitude_patterns = _fit_patterns(amplitude)
    flat_patterns = amplitude_patterns.reshape(-1, AMPLITUDE_RANK).T
    return Table(
        amplitude_sites=amplitude_sites,
        amplitude_patterns=amplitude_patterns,
        delay_sites=sites[..., AMPLITUDE_RANK:].copy(),
        delay_patterns=_fit_patterns(delay),
        peaks=np.stack([(slab @ flat_patterns).max(axis=(1, 2)) for slab in amplitude_sites]),
        is_track=is_track,
        z_first=float(z[0]),
        z_step=float(z[1] - z[0]) if len(z) > 1 else 1.0,
        group_index=float(medium.group_index.min()),
        lead_time=float(2 / 3 * medium.module_radius * medium.group_index.mean() / LIGHT_SPEED),
    )
