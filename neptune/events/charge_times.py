"""When a share of the light has arrived."""

import numpy as np


def charge_times(t: np.ndarray, charge: np.ndarray, offsets: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """(shares, groups) the times by which those shares of the charge have arrived, in groups of time-ordered hits."""
    filled = np.diff(offsets) > 0
    start, stop = offsets[:-1][filled], offsets[1:][filled]
    arrived = np.append(0, np.maximum(charge, 0).cumsum(dtype=np.float64))
    targets = arrived[start] + np.array(shares)[:, None] * (arrived[stop] - arrived[start])
    times = np.full((len(shares), len(filled)), np.nan)
    times[:, filled] = t[np.clip(np.searchsorted(arrived, targets) - 1, start, stop - 1)]
    return times
