"""Self-attention within each event on a CPU, with no padding between events.

Scores are held as (key, query), so that a vector spans queries and the softmax sums no vector across.
Axes: M tokens, H heads, D channels of a head.
"""

import numba
import numpy as np
from llvmlite import binding

from neptune.ops.kernels import Arrays, Kernel, over_events
from neptune.ops.simd import INTERNAL, exp, helper, load, maximum, multiply_add, repeat, store

WIDE = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""Two registers. Four rows of them keep the multipliers busy."""
_NEGLIGIBLE = -50.0
"""Scores further below the best are raised to this, since subnormal floats are a hundred times slower."""


@numba.njit("void(f4[:, ::1], f4[:, :], f4[:, ::1], i8, i8, i8)", _nrt=False, cache=True, **INTERNAL)  # type: ignore[call-overload]
def _product(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int, depth: int, columns: int) -> None:
    """out = left @ right within these sizes. `out` and `right` have room for whole vectors."""
    for column in range(0, columns, WIDE):
        for a in range(0, rows, 4):
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            sum_a = sum_b = sum_c = sum_d = repeat(0.0, WIDE)
            for inner in range(depth):
                values, place = load(right, (inner, column), WIDE), np.uint64(inner)
                sum_a = multiply_add(values, left[np.uint64(a), place], sum_a)
                sum_b = multiply_add(values, left[np.uint64(b), place], sum_b)
                sum_c = multiply_add(values, left[np.uint64(c), place], sum_c)
                sum_d = multiply_add(values, left[np.uint64(d), place], sum_d)
            store(out, (a, column), sum_a)
            store(out, (b, column), sum_b)
            store(out, (c, column), sum_c)
            store(out, (d, column), sum_d)


@helper
def _copy(out: np.ndarray, values: np.ndarray, scale: float) -> None:
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            out[row, column] = values[row, column] * np.float32(scale)


@helper
def _softmax(scores: np.ndarray, size: int) -> None:
    for query in range(0, size, WIDE):
        best, total = load(scores, (0, query), WIDE), repeat(0.0, WIDE)
        for key in range(size):
            best = maximum(best, load(scores, (key, query), WIDE))
        for key in range(size):
            gap = load(scores, (key, query), WIDE) - best
            share = exp(multiply_add(gap, 0.0, maximum(gap, _NEGLIGIBLE)))
            store(scores, (key, query), share)
            total = total + share
        inverse = repeat(1.0, WIDE) / total
        for key in range(size):
            store(scores, (key, query), load(scores, (key, query), WIDE) * inverse)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _attend(
    first: int, last: int, offsets: np.ndarray, qkv: np.ndarray, mixed: np.ndarray, side: int, channels: int
) -> None:
    scores, queries = np.zeros((side, side), np.float32), np.zeros((channels, side), np.float32)
    result = np.zeros((channels, side), np.float32)
    for event in range(first, last):
        start, stop = offsets[event], offsets[event + 1]
        size = stop - start
        for head in range(qkv.shape[2]):
            _copy(queries, qkv[start:stop, 0, head].T, channels**-0.5)
            _product(scores, qkv[start:stop, 1, head], queries, size, channels, size)
            _softmax(scores, size)
            _product(result, qkv[start:stop, 2, head].T, scores, channels, size, size)
            _copy(mixed[start:stop, head], result.T[:size], 1.0)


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
    scale, padded = channels**-0.5, -(-channels // WIDE) * WIDE
    shares, d_scores = np.zeros((side, side), np.float32), np.zeros((side, side), np.float32)
    flat, flat_result = np.zeros((channels, side), np.float32), np.zeros((channels, side), np.float32)
    tall, tall_result = np.zeros((side, padded), np.float32), np.zeros((side, padded), np.float32)
    for event in range(first, last):
        start, stop = offsets[event], offsets[event + 1]
        size = stop - start
        for head in range(qkv.shape[2]):
            query, key, d_out = qkv[start:stop, 0, head], qkv[start:stop, 1, head], d_mixed[start:stop, head]
            _copy(flat, query.T, scale)
            _product(shares, key, flat, size, channels, size)
            _softmax(shares, size)
            _copy(flat, d_out.T, 1.0)
            _product(d_scores, qkv[start:stop, 2, head], flat, size, channels, size)
            for column in range(0, size, WIDE):
                mean = repeat(0.0, WIDE)
                for row in range(size):
                    mean = multiply_add(load(shares, (row, column), WIDE), load(d_scores, (row, column), WIDE), mean)
                for row in range(size):
                    place = row, column
                    store(d_scores, place, load(shares, place, WIDE) * (load(d_scores, place, WIDE) - mean))
            _product(flat_result, key.T, d_scores, channels, size, size)
            _copy(d_qkv[start:stop, 0, head], flat_result.T[:size], scale)
            _copy(tall, query, scale)
            _product(tall_result, d_scores, tall, size, size, channels)
            _copy(d_qkv[start:stop, 1, head], tall_result[:size, :channels], 1.0)
            _copy(tall, d_out, 1.0)
            _product(tall_result, shares, tall, size, size, channels)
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
