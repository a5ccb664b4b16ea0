"""From a module's pulses to charges in bins of time, which are narrow where its light begins and widen later."""

import math

import numba
import numpy as np

BIN_NS = 10.0
_BIN_GROWTH = 0.3
_QUIET_NS = 300.0
"""After so long without a pulse the bins start narrow again, since what came before may have been noise."""
_MERGE_GROWTH = 0.1
_SINGLE_PE = 1.5
"""A pulse with less is taken for one photoelectron."""


@numba.njit(cache=True, nogil=True)
def bin_pulses(
    offsets: np.ndarray, time: np.ndarray, charge: np.ndarray, end: float, merge_ns: float, most_per_ns: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `bounds`, `times` and `charges` of `Readings`, for pulses in the order of module and time.

    Empty bins in a row are joined. Of a merged pulse, one photoelectron lies at its time and the rest evenly after it.
    """
    bounds, times, charges = np.zeros(len(offsets), np.int64), [0.0], [0.0]
    for module in range(len(offsets) - 1):
        first, stop = offsets[module], offsets[module + 1]
        row, edge, anchor, rest, rest_end = first, -math.inf, 0.0, 0.0, 0.0
        while row < stop or rest > 0:
            low, high = edge, edge + max(BIN_NS, _BIN_GROWTH * (edge - anchor))
            if rest == 0 and (row == first or time[row] > max(time[row - 1] + _QUIET_NS, edge + BIN_NS)):
                anchor = time[row]
                low, high = anchor - BIN_NS / 2, anchor + BIN_NS / 2
            while rest == 0 and time[row] >= high:
                low, high = high, high + max(BIN_NS, _BIN_GROWTH * (high - anchor))
            if low > edge:
                times.append(low)
                charges.append(0.0)
            total, at = 0.0, low
            while True:
                if rest > 0:
                    part = rest if rest_end <= high else rest * (high - at) / (rest_end - at)
                    total, rest = total + part, rest - part
                if row == stop or time[row] >= high:
                    break
                at, rest = time[row], charge[row] - 1 if merge_ns > 0 and charge[row] > _SINGLE_PE else 0.0
                total, rest_end = total + charge[row] - rest, at + max(merge_ns, _MERGE_GROWTH * (at - time[first]))
                row += 1
                if row < stop:
                    rest_end = min(rest_end, time[row])
            times.append(high)
            charges.append(total if total <= most_per_ns * (high - low) else -1.0)
            edge = high
        if edge < end:
            times.append(end)
            charges.append(0.0)
        bounds[module + 1] = len(times) - 1
    return bounds, np.array(times)[1:], np.array(charges)[1:]
