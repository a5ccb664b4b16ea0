"""Derive the correction for anisotropy: shine one source into the ice with it and without it, and compare.

Birefringence bends light towards the flow, which cannot be run backwards. So here photons start at the source, evenly
in all directions, and points on their paths stand for modules. Each point draws a shower and a track that could have
sent its photon.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neptune.optics.anisotropy import GAIN, LATENESS, SPREAD, cosines, terms
from neptune.optics.backtrace import Plan, beside_track, plan_walk, walk
from neptune.optics.compiling import inlined, kernel
from neptune.optics.medium import Medium
from neptune.optics.splines import ANISOTROPY_TERMS, DELAY_OFFSET_NS, R_CELLS, ROOT_R_STEP, Table, split_length
from neptune.optics.tilt import NO_TILT
from neptune.optics.transport import Bits, Optics, Vector, emitted, kernel_optics, uniform

SHELLS = R_CELLS // 2
_SPARSENESS = 3.0
"""Points lie this many times further apart than a tally's, since each is kept."""
_NEARNESS = 1.5
"""Splits photons less than a tally does, which spends them on the distances that fits rest on."""
_MAX_POINTS = 2_000_000
_PRIOR_POINTS = 20.0
"""Each shell's coefficients are drawn towards those of the one inside it, with the weight of this many points."""
_SMOOTHING_M = 25.0
_MEAN_ABSOLUTE_LOGIT = 2 * np.log(2)


class _Points(NamedTuple):
    rows: np.ndarray
    """(shower or track, N, 9): r, line of sight, direction, delay and weight."""
    filled: np.ndarray
    """(1,)"""


@inlined
def _keep(
    points: _Points,
    optics: Optics,
    fastest: float,
    wavelength: int,
    launch: Vector,
    position: Vector,
    direction: Vector,
    time: float,
    weight: float,
    state: Bits,
) -> Bits:
    bins, row = len(optics.acceptance), points.filled[0]
    state, chance = uniform(state)
    if chance > optics.acceptance[min(int((direction[2] + 1.0) * 0.5 * bins), bins - 1)]:
        return state
    r, sight = split_length(position)
    state, axis = emitted(optics, wavelength, launch, 0.0, state)
    for i, value in enumerate((r, *sight, *axis, time - r * fastest, weight)):
        points.rows[0, row, i] = value
    state, r, sight, axis, delay = beside_track(optics, fastest, wavelength, position, launch, time, state)
    for i, value in enumerate((r, *sight, *axis, delay, weight)):
        points.rows[1, row, i] = value
    points.filled[0] = min(row + 1, points.rows.shape[1] - 1)
    return state


@kernel
def _shine(optics: Optics, plan: Plan, key: Bits, steps: int, points: _Points) -> int:
    return walk(_keep, points, optics, plan, key, steps)


def _sample(medium: Medium, source_z: float, steps: int, rng: np.random.Generator) -> np.ndarray:
    """`_Points.rows`, with weights for one photon."""
    optics = kernel_optics(medium)
    plan = plan_walk(medium, optics, source_z, (np.arange(1 << 15) + 0.5) / (1 << 14) - 1, _SPARSENESS)
    plan = plan._replace(split_length_m=_NEARNESS * plan.split_length_m, shielding=plan.shielding / _NEARNESS)
    while True:
        points = _Points(np.empty((2, _MAX_POINTS, 9), np.float32), np.zeros(1, np.int64))
        photons = _shine(optics, plan, rng.integers(2**64, dtype=Bits), steps, points)
        if points.filled[0] < _MAX_POINTS - 1:
            points.rows[:, : points.filled[0], -1] /= photons
            return points.rows[:, : points.filled[0]]
        steps //= 2


class _Shell(NamedTuple):
    """The N points in a range of distances."""

    terms: np.ndarray
    """(`ANISOTROPY_TERMS`, N)"""
    root_r: np.ndarray
    lateness: np.ndarray
    """The logarithm of the delay, less its usual growth within the shell."""
    weight: np.ndarray


def _shells(rows: np.ndarray, flow: tuple[float, float]) -> Iterator[_Shell]:
    index = (np.sqrt(rows[:, 0]) / (2 * ROOT_R_STEP)).astype(np.int16)
    for shell in range(SHELLS):
        columns = np.array(rows.take(np.flatnonzero(index == shell), axis=0).T, float, order="C")
        r, delay, weight = columns[0], columns[7], columns[8]
        lateness = np.log(np.maximum(delay, 0) + DELAY_OFFSET_NS) - 1.5 * np.log(r + 10)
        yield _Shell(np.array(terms(*cosines(*flow, columns[1:4], columns[4:7]))), np.sqrt(r), lateness, weight)


def _effective_count(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / max(weight @ weight, 1e-300))


def _delay_moments(shell: _Shell, weight: np.ndarray) -> np.ndarray:
    """(2, term) the regressions of the lateness and of its mean deviation."""
    weighted = shell.terms * (weight / weight.sum())
    normal = weighted @ shell.terms.T + 1e-7 * np.eye(ANISOTROPY_TERMS)  # A track's c is always 0.
    mean = np.linalg.solve(normal, weighted @ shell.lateness)
    deviation = np.linalg.solve(normal, weighted @ np.abs(shell.lateness - mean @ shell.terms))
    return np.stack([mean, deviation / _MEAN_ABSOLUTE_LOGIT])


def _compare(plain: _Shell, real: _Shell, count: float, inner: np.ndarray) -> np.ndarray:
    """(channel, term). The gain is the one that gives the plain light the real light's mean of every term."""
    scale, prior = count / real.weight.sum(), _PRIOR_POINTS * np.eye(ANISOTROPY_TERMS)
    found, wanted = inner.copy(), scale * (real.terms @ real.weight)
    for _ in range(6):  # Newton's method, from the inner shell's answer.
        weight = scale * plain.weight * np.exp(found[GAIN] @ plain.terms)
        information = (plain.terms * weight) @ plain.terms.T
        misfit = wanted - plain.terms @ weight - prior @ (found[GAIN] - inner[GAIN])
        step = np.linalg.solve(information + prior, misfit)
        largest = np.abs(step @ plain.terms).max()
        found[GAIN] += step / max(largest, 1)
        if largest < 0.05:
            break
    change = _delay_moments(real, real.weight) - _delay_moments(plain, weight)
    timing = [LATENESS, SPREAD]
    found[timing] = np.linalg.solve(information + prior, information @ change.T + prior @ inner[timing].T).T
    return found


def _flow(medium: Medium) -> tuple[float, float]:
    assert medium.anisotropy is not None
    return float(np.cos(medium.anisotropy.flow_azimuth)), float(np.sin(medium.anisotropy.flow_azimuth))


def measure_anisotropy(medium: Medium, source_z: float, steps: int, rng: np.random.Generator) -> np.ndarray:
    """(shower or track, r node, channel, term) for a source at one height of an anisotropic medium."""
    samples = [_sample(ice, source_z, steps, rng) for ice in (medium.simplified(), replace(medium, tilt=NO_TILT))]
    nodes, kinds = ROOT_R_STEP * np.arange(-1, R_CELLS + 2), []
    for plain_rows, real_rows in zip(*samples, strict=True):
        roots, found = [0.0], [np.zeros((3, ANISOTROPY_TERMS))]
        for plain, real in zip(_shells(plain_rows, _flow(medium)), _shells(real_rows, _flow(medium)), strict=True):
            counts = _effective_count(plain.weight), _effective_count(real.weight)
            if min(counts) > 5 * ANISOTROPY_TERMS:
                roots.append(np.average(real.root_r, weights=real.weight))
                found.append(_compare(plain, real, 1 / (1 / counts[0] + 1 / counts[1]), found[-1]))
        around = nodes[:, None] + ROOT_R_STEP * np.array([-1, 0, 1])  # Averaging over these smooths a little.
        shares = np.array([np.interp(around, roots, row).mean(axis=1) for row in np.eye(len(roots))])
        kinds.append(np.tensordot(shares, np.array(found), (0, 0)))
    return np.array(kinds, np.float32)


def with_anisotropy(table: Table, measured: np.ndarray, source_z: np.ndarray, medium: Medium) -> Table:
    """The table with the results of `measure_anisotropy` at rising heights, and with its bound raised to hold them."""
    heights = table.z_first + table.z_step * np.arange(-1, len(table.peaks) - 1)
    width = max(_SMOOTHING_M, 0.6 * np.diff(source_z).max(initial=0))
    shares = np.exp(-0.5 * ((heights.clip(source_z[0], source_z[-1])[:, None] - source_z) / width) ** 2)
    values = np.tensordot(shares / shares.sum(axis=1, keepdims=True), measured, 1).astype(np.float32)

    sight, direction = np.random.default_rng(0).standard_normal((2, 3, 20_000))
    direction /= np.linalg.norm(direction, axis=0)
    sight -= table.is_track * direction * (sight * direction).sum(axis=0)
    monomials = np.array(terms(*cosines(*_flow(medium), sight / np.linalg.norm(sight, axis=0), direction)), np.float32)
    gains = np.array([(slab[:, GAIN] @ monomials).max(axis=1) for slab in values]).max(axis=0)
    peaks = table.peaks + np.float32(1.1) * gains.clip(0) + np.float32(0.02)  # Room for angles between those tried.
    return table._replace(anisotropy=values, flow_x=_flow(medium)[0], flow_y=_flow(medium)[1], peaks=peaks)
