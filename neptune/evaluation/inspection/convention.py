"""Checking direction labels against where the light goes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtr

_FLIPS = {
    "reversed": (-1, -1, -1),
    "off by π in azimuth": (-1, -1, 1),
    "mirrored in zenith": (1, 1, -1),
}
"""What mixing up "came from" and "goes to" does to a vector, in both angles or in one."""
_FEWEST_EVENTS = 4
_SURE, _LIKELY = 0.002, 0.05
"""The chances of a fluke below which a contradiction is stated, and is suspected."""
_SMALLEST_GAIN = 0.1
"""In mean cosine. A line fit has biases of its own, which a large sample would make significant."""
_WEAKEST, _CLEAR = 0.25, 0.4
"""The mean cosine, and correlation, from which labels may agree with the light; and a correlation beyond doubt."""
_LEAST_SPREAD = 0.1
"""Components of directions that vary less than this have no correlation to speak of."""
_FIX = (
    "dir_x/y/z must be the direction of travel, and zenith and azimuth where the particle came from. Read the file "
    "with --angles origin, travel or flipped, or fix its labels, before training."
)


@dataclass(frozen=True)
class DirectionCheck:
    verdict: Literal["agrees", "inconclusive", "suspect", "contradicted"]
    events: int
    """Those with a label, and hits that point somewhere."""
    mean_cosine: float
    """Between the labels and the light: 1 if they agree, and 0 if they are unrelated."""
    fault: str | None
    """How the labels seem to be wrong."""
    message: str


def check_directions(labelled: np.ndarray, fitted: np.ndarray, from_vertex: np.ndarray) -> DirectionCheck:
    """Compare labels with two witnesses, which count equally where both exist. Arrays are (B, 3), NaN where unknown.

    Args:
        labelled: Unit vectors of travel.
        fitted: Those of a line fit.
        from_vertex: From the labelled vertex to the centre of charge. It tells more of showers and dim events, but
            never overrules the line fit, since a "vertex" may also be where a muon stopped.
    """
    with np.errstate(invalid="ignore"):
        light = np.stack([fitted, from_vertex / np.linalg.norm(from_vertex, axis=1, keepdims=True)])
    witnesses = labelled * light
    known = ~np.isnan(witnesses).any(axis=2)
    products = np.nanmean(witnesses[:, known.any(axis=0)], axis=0)
    count, cosine = len(products), products.sum(axis=1)
    if count < _FEWEST_EVENTS:
        return DirectionCheck("inconclusive", count, np.nan, None, "Too few events to check the direction labels.")

    mean, by_line = float(cosine.mean()), np.nansum(witnesses[0], axis=0)
    fault = max(_FLIPS, key=lambda name: (products @ _FLIPS[name]).mean())
    flipped = products @ _FLIPS[fault]
    evidence = f"over {count:,} events, their mean cosine with where the light goes is {mean:.2f}"
    is_better = flipped.mean() > max(mean, 0) + _SMALLEST_GAIN and by_line @ _FLIPS[fault] > by_line.sum()
    if is_better and (chance := _chance(flipped - cosine)) < _LIKELY:
        evidence += f", and {flipped.mean():.2f} once that is undone"
        if chance < _SURE:
            message = f"The hits contradict the direction labels, which look {fault}: {evidence}. {_FIX}"
            return DirectionCheck("contradicted", count, mean, fault, message)
        message = f"The hits seem to contradict the direction labels, which may be {fault}: {evidence}."
        return DirectionCheck("suspect", count, mean, fault, f"{message} More events would tell. {_FIX}")
    # The zenith alone, or a sample that mostly comes from one side, gives a mean cosine well above 0.
    rows, witness = known.any(axis=0), np.nanmean(light[:, known.any(axis=0)], axis=0)
    across, upward = (_following(labelled[rows][:, axes], witness[:, axes]) for axes in ([0, 1], [2]))
    chance_across = 1 / np.sqrt(2 * count)
    if upward > _CLEAR and witness[:, :2].std() > _LEAST_SPREAD and across + 3 * chance_across < upward / 2:
        message = (
            f"The hits seem to contradict the direction labels, whose zenith follows the light and whose azimuth does "
            f"not: {evidence}. Check that the azimuth is in radians, and counts from x towards y."
        )
        return DirectionCheck("suspect", count, mean, "unrelated in azimuth", message)
    is_lost = across < max(_WEAKEST, 2 * chance_across) or upward < _WEAKEST
    if mean > _WEAKEST and not is_lost and by_line.sum() > 0 and _chance(cosine) < _LIKELY:
        return DirectionCheck("agrees", count, mean, None, f"The hits agree with the direction labels: {evidence}.")
    message = f"The hits neither confirm nor contradict the direction labels: {evidence}."
    return DirectionCheck("inconclusive", count, mean, None, message)


def _following(labelled: np.ndarray, light: np.ndarray) -> float:
    """The correlation of (B, axes) components, event by event. NaN if the labels are all alike."""
    labelled, light = labelled - labelled.mean(axis=0), light - light.mean(axis=0)
    if labelled.std() < _LEAST_SPREAD:
        return np.nan
    return float((labelled * light).mean() / max(labelled.std() * light.std(), 1e-12))


def _chance(values: np.ndarray) -> float:
    """That of so large a mean if the true one were zero, by Student's test."""
    error = max(values.std(ddof=1) / np.sqrt(len(values)), 1e-12)
    return float(stdtr(len(values) - 1, -values.mean() / error))
