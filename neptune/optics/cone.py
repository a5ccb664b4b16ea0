"""The light of a short piece of muon track, as a factor on that of a shower with as much light.

A muon shines on its Cherenkov cone, and a shower all around that cone. Their ratio depends on the reach, the opening
and the lateness (see `neptune.optics.directions`), and hardly on the layers, which act on both alike.
"""

import math

import numpy as np

from neptune.optics.compiling import inlined
from neptune.optics.directions import LATENESS_CELLS, REACH_CELLS, cell, lateness_cell, reach_cell
from neptune.optics.splines import arccos

CONE_SHAPE = (REACH_CELLS, 36, LATENESS_CELLS)
MAX_CONE_FACTOR = 3.0
_PRIOR_SCORES = 30.0


@inlined
def cone_cell(reach: float, opening_cosine: float) -> tuple[int, int]:
    return reach_cell(reach), cell(arccos(opening_cosine) / math.pi, CONE_SHAPE[1])


@inlined
def score_cone(
    sums: np.ndarray, r: float, murkiness: float, cosines: tuple[float, float], delay: float, weight: float
) -> None:
    """`sums` is (3, *`CONE_SHAPE`): the scores of showers and muons at their `cosines`, and the showers' squares."""
    lateness, (reach, shower) = lateness_cell(r, delay), cone_cell(r * murkiness, cosines[0])
    sums[0, reach, shower, lateness] += weight
    sums[1, reach, cone_cell(0.0, cosines[1])[1], lateness] += weight
    sums[2, reach, shower, lateness] += weight * weight


def cone_factors(sums: np.ndarray) -> np.ndarray:
    """From those of `score_cone`. A cell with few scores is drawn towards the ratio over all latenesses."""

    def ratio(parts: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
        showers, muons, squares = parts
        per_weight = showers / np.maximum(squares, 1e-300)
        return (muons * per_weight + _PRIOR_SCORES * prior) / (showers * per_weight + _PRIOR_SCORES)

    factors = ratio(sums, ratio(sums.sum(axis=-1, keepdims=True), 1.0))
    return np.clip(factors, 1e-3, MAX_CONE_FACTOR).astype(np.float16).astype(np.float32)
