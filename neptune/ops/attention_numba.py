"""Self-attention within each event on a CPU, with no padding between events.

Scores are held as (key, query), so that a vector spans queries and the softmax sums no vector across.
Axes: M tokens, H heads, D channels of a head.
"""

from typing import Any

import numba
import numpy as np

from neptune.ops.kernels import Arrays, Kernel, over_events
from neptune.ops.products import COLUMNS, product
from neptune.ops.simd import exp, helper, load, maximum, multiply_add, repeat, store


@helper
def _copy(out: np.ndarray, values: np.ndarray, scale: float) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            out[row, column] = values[row, column] * np.float32(scale)


@helper
def _exponentiate(scores: np.ndarray, size: int, query: int) -> Any:
    """Do the softmax of a run of queries, apart from the last factor, which is returned."""
    best, total = load(scores, (0, query), COLUMNS), repeat(0.0, COLUMNS)
    for key in range(size):
        best = maximum(best, load(scores, (key, query), COLUMNS))
    for key in range(size):
        share = exp(load(scores, (key, query), COLUMNS) - best)
        store(scores, (key, query), share)
        total = total + share
    return repeat(1.0, COLUMNS) / total


@helper
def _scale(values: np.ndarray, rows: int, column: int, factor: Any) -> None:
    for row in range(rows):
        store(values, (row, column), load(values, (row, column), COLUMNS) * factor)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _attend(
    first: int, last: int, offsets: np.ndarray, qkv: np.ndarray, mixed: np.ndarray, side: int, channels: int
) -> None:
    """A run of queries goes all the way before the next, so that its scores stay in the nearest cache."""
    scores, keys = np.zeros((side, COLUMNS), np.float32), np.zeros((2, side, channels), np.float32)
    queries, result = np.zeros((channels, COLUMNS), np.float32), np.zeros((channels, COLUMNS), np.float32)
    for event in range(first, last):
        start, stop = offsets[event], offsets[event + 1]
        size = stop - start
        for head in range(qkv.shape[2]):
            for row in range(size):
                for channel in range(0, channels, 8):
                    store(keys, (0, row, channel), load(qkv, (start + row, 1, head, channel), 8))
                    store(keys, (1, row, channel), load(qkv, (start + row, 2, head, channel), 8))
            for query in range(start, stop, COLUMNS):
                end = min(query + COLUMNS, stop)
                _copy(queries, qkv[query:end, 0, head].T, channels**-0.5)
                product(scores, keys[0], queries, size, channels, COLUMNS, False)
                factor = _exponentiate(scores, size, 0)
                product(result, keys[1].T, scores, channels, size, COLUMNS, False)
                _scale(result, channels, 0, factor)
                _copy(mixed[query:end, head], result.T[: end - query], 1.0)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _attend_back(
    first: int,
    last: int,
    offsets: np.ndarray,
    qkv: np.ndarray,
    d_mixed: np.ndarray,
    d_qkv: np.ndarray,
    side: int,
    channels: int,
) -> None:
    scale, padded = channels**-0.5, -(-channels // COLUMNS) * COLUMNS
    shares, d_scores = np.zeros((side, side), np.float32), np.zeros((side, side), np.float32)
    flat, flat_result = np.zeros((channels, side), np.float32), np.zeros((channels, side), np.float32)
    tall, tall_result = np.zeros((side, padded), np.float32), np.zeros((side, padded), np.float32)
    for event in range(first, last):
        start, stop = offsets[event], offsets[event + 1]
        size = stop - start
        for head in range(qkv.shape[2]):
            query, key, d_out = qkv[start:stop, 0, head], qkv[start:stop, 1, head], d_mixed[start:stop, head]
            _copy(flat, query.T, scale)
            product(shares, key, flat, size, channels, size, False)
            for column in range(0, size, COLUMNS):
                _scale(shares, size, column, _exponentiate(shares, size, column))
            _copy(flat, d_out.T, 1.0)
            product(d_scores, qkv[start:stop, 2, head], flat, size, channels, size, False)
            for column in range(0, size, COLUMNS):
                mean = repeat(0.0, COLUMNS)
                for row in range(size):
                    mean = multiply_add(
                        load(shares, (row, column), COLUMNS), load(d_scores, (row, column), COLUMNS), mean
                    )
                for row in range(size):
                    place = row, column
                    store(d_scores, place, load(shares, place, COLUMNS) * (load(d_scores, place, COLUMNS) - mean))
            product(flat_result, key.T, d_scores, channels, size, size, False)
            _copy(d_qkv[start:stop, 0, head], flat_result.T[:size], scale)
            _copy(tall, query, scale)
            product(tall_result, d_scores, tall, size, size, channels, False)
            _copy(d_qkv[start:stop, 1, head], tall_result[:size, :channels], 1.0)
            _copy(tall, d_out, 1.0)
            product(tall_result, shares, tall, size, size, channels, False)
            _copy(d_qkv[start:stop, 2, head], tall_result[:size, :channels], 1.0)


def _side(offsets: np.ndarray) -> int:
    """Room for the longest event. An odd number of cache lines keeps a column's rows out of each other's way."""
    return -(-int((offsets[1:] - offsets[:-1]).max()) // 32) * 32 + 16


def _forward(offsets: np.ndarray, qkv: np.ndarray) -> Arrays:
    mixed = np.empty((len(qkv), *qkv.shape[2:]), np.float32)
    over_events(_attend, offsets, qkv, mixed, _side(offsets), qkv.shape[3])
    return (mixed,)


def _backward(offsets: np.ndarray, inputs: Arrays, outputs: Arrays, gradients: Arrays) -> Arrays:
    (qkv,) = inputs
    d_qkv = np.empty_like(qkv)
    over_events(_attend_back, offsets, qkv, *gradients, d_qkv, _side(offsets), qkv.shape[3])
    return (d_qkv,)


attend = Kernel(_forward, _backward)
"""(M, 3, H, D) float32 to (M, H, D)."""
