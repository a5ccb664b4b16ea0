"""Sampling and neighbours by brute force in NumPy. It gives the kernels' results, and needs no compiling."""

import numpy as np


def _distances(centers: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(M, N) squared distances of (M, D) centres from (D, N) points, summed from the first coordinate on."""
    total = np.zeros((len(centers), columns.shape[1]), np.float32)
    for ours, theirs in zip(centers.T, columns, strict=True):
        total += np.square(ours[:, None] - theirs)
    return total


def _farthest(points: np.ndarray, columns: np.ndarray, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """The centres' rows, and each point's place among them."""
    rows, owners = np.zeros(tokens, np.int64), np.zeros(len(points), np.int64)
    gaps = np.full(len(points), np.inf, np.float32)
    for token in range(tokens):
        rows[token] = row = gaps.argmax()
        distances = np.add.reduce(np.square(columns - points[row, :, None]))
        distances[row] = -1
        owners[distances < gaps] = token
        np.minimum(gaps, distances, out=gaps)
    return rows, owners


@np.errstate(over="ignore")
def sample_with_numpy(
    points: np.ndarray, offsets: np.ndarray, token_offsets: np.ndarray, k: int, group_small: bool
) -> tuple[np.ndarray, ...]:
    """Return centers, neighbors, token_offsets and nearest for checked arguments."""
    centers, nearest = np.empty(token_offsets[-1], np.int64), np.empty(len(points), np.int64)
    neighbors = np.empty((len(centers), k), np.int64)
    for start, stop, first, last in zip(offsets, offsets[1:], token_offsets, token_offsets[1:], strict=False):
        own, sampled = points[start:stop], stop - start > last - first
        columns = np.ascontiguousarray(own.T)
        rows, owners = _farthest(own, columns, last - first) if sampled else (np.arange(len(own)),) * 2
        centers[first:last], nearest[start:stop] = start + rows, first + owners
        if len(own) and (sampled or group_small):
            # A distance's bits sort as it does, and the row below them settles ties.
            keys = _distances(own[rows], columns).view(np.int32).astype(np.int64) << 32 | np.arange(len(own))
            found = min(k, len(own))
            order = np.sort(np.partition(keys, found - 1)[:, :found]) & 0xFFFFFFFF
            neighbors[first:last] = start + order[:, np.where(np.arange(k) < found, np.arange(k), 0)]
        else:
            neighbors[first:last] = centers[first:last, None]
    return centers, neighbors, token_offsets, nearest
