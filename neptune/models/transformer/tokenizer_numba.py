"""The kernel of `LightCurveTokenizer._pool`. Axes: M tokens, K neighbours, F features, 32 hidden channels."""

import numba
import numpy as np

from neptune.ops.kernels import Arrays, Kernel, over_events
from neptune.ops.simd import helper, load, maximum, multiply_add, repeat, store, where

_HIDDEN = 32


@helper
def _describe(edges: np.ndarray, features: np.ndarray, offsets: np.ndarray, token: int) -> None:
    """Fill the (K, F + 10) `edges` of one token."""
    count = features.shape[2]
    for near in range(features.shape[1]):
        for index in range(count):
            edges[near, index] = features[token, near, index]
        x, y, z = offsets[token, near, 0], offsets[token, near, 1], offsets[token, near, 2]
        path = offsets[token, near, 3]
        space, time = x * x + y * y + z * z, path * path
        inverse = np.float32(1) / np.sqrt(np.float32(1) + space + time)
        for axis in range(4):
            edges[near, count + axis] = offsets[token, near, axis] * inverse
        for axis in range(3):
            edges[near, count + 4 + axis] = np.float32(2) * edges[near, count + axis] * edges[near, count + 3]
        edges[near, count + 7] = (time - space) * inverse * inverse
        edges[near, count + 8], edges[near, count + 9] = inverse, -np.log(inverse)


@helper
def _hidden(edges: np.ndarray, near: int, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    hidden = load(bias, 0, _HIDDEN)
    for index in range(len(weight)):
        hidden = multiply_add(load(weight, (index, 0), _HIDDEN), edges[near, index], hidden)
    return hidden


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _pool(
    first: int,
    last: int,
    bounds: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    features: np.ndarray,
    offsets: np.ndarray,
    pooled: np.ndarray,
) -> None:
    edges = np.empty((features.shape[1], len(weight)), np.float32)
    for token in range(bounds[first], bounds[last]):
        _describe(edges, features, offsets, token)
        total = repeat(0.0, _HIDDEN)
        for near in range(len(edges)):
            total = total + maximum(repeat(0.0, _HIDDEN), _hidden(edges, near, weight, bias))
        store(pooled, (token, 0), total / len(edges))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _pool_back(
    first: int,
    last: int,
    bounds: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    features: np.ndarray,
    offsets: np.ndarray,
    d_pooled: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to each event's `sums`: the gradient of the transposed weight, and below it that of the bias."""
    edges = np.ones((features.shape[1], len(weight) + 1), np.float32)
    for event in range(first, last):
        for token in range(bounds[event], bounds[event + 1]):
            _describe(edges, features, offsets, token)
            share = load(d_pooled, (token, 0), _HIDDEN) / len(edges)
            for near in range(len(edges)):
                passed = where(repeat(0.0, _HIDDEN) < _hidden(edges, near, weight, bias), share, 0.0)
                for index in range(edges.shape[1]):
                    place = event, index, 0
                    store(sums, place, multiply_add(passed, edges[near, index], load(sums, place, _HIDDEN)))


def _forward(bounds: np.ndarray, weight: np.ndarray, *others: np.ndarray) -> Arrays:
    pooled = np.empty((bounds[-1], _HIDDEN), np.float32)
    over_events(_pool, bounds, weight.T.copy(), *others, pooled)
    return (pooled,)


def _backward(bounds: np.ndarray, inputs: Arrays, outputs: Arrays, gradients: Arrays) -> list[np.ndarray | None]:
    weight, *others = inputs
    sums = np.zeros((len(bounds) - 1, weight.shape[1] + 1, _HIDDEN), np.float32)
    over_events(_pool_back, bounds, weight.T.copy(), *others, *gradients, sums)
    total = sums.sum(0)
    return [total[:-1].T, total[-1], None, None]


pool_neighbors = Kernel(_forward, _backward)
"""From the edge layer's weight and bias, (M, K, F) features and (M, K, 4) offsets, to (M, 32)."""
