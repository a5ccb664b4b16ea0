"""How a PMT answers to photoelectrons: its charge, its time over threshold, and its stray pulses.

The time over threshold follows the defaults of KM3NeT's Jpp, and the large PMT's stray pulses IceCube's DOMLauncher.
"""

import math
from functools import cache

import numba
import numpy as np
from scipy.special import gammaincinv, ndtr

QUANTILES = 4096
"""Distributions are drawn from tables of so many equally likely values."""
_MIDDLES = (np.arange(QUANTILES) + 0.5) / QUANTILES

CHARGE_SPREAD = 0.3
"""Of one photoelectron, where pulses have a charge."""
_SMALL_CHARGE_SPREAD = 0.4
"""The same in KM3NeT's small PMTs, which report only how long the signal stays above a threshold."""
_WEAK_SHARE, _WEAK_CHARGE = 0.05, 0.16
"""So many photoelectrons skip the first dynode, and are amplified only so much."""
_THRESHOLD_PE = 0.12
"""The nominal threshold is twice this. Charges between the two give a stub of a few ns."""
RISE_NS = 7.24
"""Photoelectrons this close in time add their charge before the threshold sees them."""
_CHARGES, _WIDTHS_NS = np.array([(0.24, 0.3, 0.5, 1.0, 1.39), (4.5, 9.7, 17.6, 25.08, 28.4)])
"""Charges, and their widths in ns. Beyond the last, the width grows evenly."""
_TOT_NS_PER_PE = 7.0
_TOT_SATURATION_NS = 210.0

AFTERPULSE_SHARE = {"large": 0.0593, "small": 0.07}
"""For each photoelectron: in IceCube's 10-inch PMT, and in KM3NeT's 3-inch one."""
LATE_SHARE = {"large": 0.035, "small": 0.03}
"""The photoelectrons that bounce off the first dynode, and so come late."""
_AFTERPULSE_PEAKS = (
    (500, 540, 660, 1100, 1300, 1650, 2075, 2850, 4750, 6150, 7833),
    (200, 20, 20, 100, 200, 225, 300, 500, 700, 400, 945),
    (6.4, 0.13, 0.25, 2.1, 2.9, 6.1, 8.5, 8.2, 6.7, 6.4, 52.4),
)
"""Gaussians: their means and widths in ns, and their shares."""
_LATE_PEAKS = ((37, 52.6, 66, 107, 141), (-3, -9, 3.47, 20, 2.75), (7.9, 48.4, 32.4, 8.8, 2.6))
"""Gumbel distributions, likewise. A negative width puts the tail on the early side."""


def drawn(quantiles: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """The values of a table of quantiles at uniform numbers in [0, 1)."""
    return quantiles[(chance * QUANTILES).astype(np.int64)]


@cache
def charge_quantiles() -> np.ndarray:
    """Of one photoelectron: a gamma distribution with a mean of 1."""
    return (gammaincinv(CHARGE_SPREAD**-2, _MIDDLES) * CHARGE_SPREAD**2).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def draw_width(count: float) -> float:
    """The ns for which so many photoelectrons at once would stay above the threshold, if nothing saturated; or 0.

    It takes numba's random numbers.
    """
    weak = min(np.random.poisson(_WEAK_SHARE * count), count)
    spread = _SMALL_CHARGE_SPREAD * math.sqrt(count - weak + _WEAK_CHARGE**2 * weak)
    charge = count - weak + _WEAK_CHARGE * weak + spread * np.random.standard_normal()
    if charge <= _CHARGES[0]:
        return _WIDTHS_NS[0] if charge > _THRESHOLD_PE else 0.0
    for knot in range(1, len(_CHARGES)):
        if charge < _CHARGES[knot]:
            share = (charge - _CHARGES[knot - 1]) / (_CHARGES[knot] - _CHARGES[knot - 1])
            return _WIDTHS_NS[knot - 1] + share * (_WIDTHS_NS[knot] - _WIDTHS_NS[knot - 1])
    return _WIDTHS_NS[-1] + _TOT_NS_PER_PE * (charge - _CHARGES[-1])


def saturated_tot(width_ns: np.ndarray) -> np.ndarray:
    """What the electronics report for a width, in whole ns."""
    return np.round(width_ns / np.sqrt(1 + (width_ns / _TOT_SATURATION_NS) ** 2))


def tot_from_charge(charge: np.ndarray) -> np.ndarray:
    """The time over threshold of so many photoelectrons at once."""
    return saturated_tot(
        np.interp(charge, _CHARGES, _WIDTHS_NS) + np.maximum(charge - _CHARGES[-1], 0) * _TOT_NS_PER_PE
    )


def charge_from_tot(tot_ns: np.ndarray) -> np.ndarray:
    """The photoelectrons that give a time over threshold if they come at once. Beyond 200 ns it is about 90."""
    tot_ns = np.minimum(tot_ns, 200.0)
    width_ns = tot_ns / np.sqrt(1 - (tot_ns / _TOT_SATURATION_NS) ** 2)
    return np.interp(width_ns, _WIDTHS_NS, _CHARGES) + np.maximum(width_ns - _WIDTHS_NS[-1], 0) / _TOT_NS_PER_PE


@numba.njit(cache=True, nogil=True)
def _single_widths(count: int) -> np.ndarray:
    np.random.seed(0)
    return np.array([draw_width(1.0) for _ in range(count)])


@cache
def tot_quantiles() -> np.ndarray:
    """Of one photoelectron that has passed the threshold."""
    width_ns = _single_widths(20 * QUANTILES)
    return saturated_tot(np.quantile(width_ns[width_ns > 0], _MIDDLES)).astype(np.float32)


def _quantiles_of(delay_ns: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
    return np.interp(cumulative[0] + _MIDDLES * (cumulative[-1] - cumulative[0]), cumulative, delay_ns)


@cache
def afterpulse_quantiles(size: str) -> np.ndarray:
    """Of the delay in ns, in a "large" or a "small" PMT."""
    if size == "small":
        return 100 * 100**_MIDDLES
    delay_ns = np.linspace(0, 12_000, 2401)
    mean, width, share = map(np.array, _AFTERPULSE_PEAKS)
    return _quantiles_of(delay_ns, ndtr((delay_ns[:, None] - mean) / width) @ share)


@cache
def late_quantiles(size: str) -> np.ndarray:
    """Of a late photoelectron's delay in ns, likewise."""
    if size == "small":
        return 15 + 45 * _MIDDLES
    delay_ns = np.linspace(0, 300, 601)
    peak, width, share = map(np.array, _LATE_PEAKS)
    gumbel = np.exp(-np.exp(-(delay_ns[:, None] - peak) / width))
    return _quantiles_of(delay_ns, np.where(width > 0, gumbel, 1 - gumbel) @ share)
