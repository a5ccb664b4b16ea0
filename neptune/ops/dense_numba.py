"""The kernel of `dense`. It takes a few tokens at a time through all the steps, while they are in the cache.

`d_x` is the gradient of the loss with respect to x. An input that is not given is an empty array.
"""

from typing import Any

import numba
import numpy as np
import torch

from neptune.ops.kernels import Arrays, Kernel, over_events
from neptune.ops.products import COLUMNS, padded_size, product
from neptune.ops.simd import INTERNAL, exp, helper, load, maximum, multiply_add, repeat, store, where

_TOKENS = 72
_NO_ROWS, _NO_VALUES = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
_in_any_order: Any = numba.njit(_nrt=False, fastmath={"reassoc", "contract"}, **INTERNAL)  # type: ignore[call-overload]


@helper
def _normal(values: Any) -> Any:
    """The standard normal distribution's integral, to 1e-7 (Abramowitz and Stegun 26.2.17), and its density."""
    density = exp(values * values * -0.5) * 0.3989422804014327
    inverse = repeat(1.0, COLUMNS) / multiply_add(maximum(values, values * -1.0), 0.2316419, 1.0)
    series = multiply_add(multiply_add(inverse, 1.330274429, -1.821255978), inverse, 1.781477937)
    tail = multiply_add(multiply_add(series, inverse, -0.356563782), inverse, 0.319381530) * inverse * density
    return where(values < 0.0, tail, repeat(1.0, COLUMNS) - tail), density


@_in_any_order
def _moments(values: np.ndarray, epsilon: float) -> Any:
    """The mean, and the inverse of the deviation."""
    total = squares = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    mean = total / np.float32(len(values))
    for index in range(len(values)):
        squares += (values[index] - mean) * (values[index] - mean)
    return mean, np.float32(1) / np.sqrt(squares / np.float32(len(values)) + np.float32(epsilon))


@_in_any_order
def _take(taken: np.ndarray, start: int, count: int, inputs: Any) -> None:
    """Fill rows of `taken` with the layer's inputs. Its last column stays 1, for the bias."""
    tokens, beside, scale, shift, epsilon = inputs
    for row in range(count):
        own, target = tokens[start + row], taken[row]
        if len(scale):
            mean, inverse = _moments(own, epsilon)
            for index in range(len(own)):
                target[index] = (own[index] - mean) * inverse * scale[index] + shift[index]
        else:
            for index in range(len(own)):
                target[index] = own[index]
        for index in range(beside.shape[1]):
            target[len(own) + index] = beside[start + row, index]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _dense(first: int, last: int, offsets: np.ndarray, inputs: Any, weights: np.ndarray, outputs: Any) -> None:
    """`weights` are transposed, with the bias below. `before` gets what `out` was before the GELU, if it has rows."""
    onto, gelu, out, before = outputs
    taken, columns = np.ones((_TOKENS, len(weights)), np.float32), weights.shape[1]
    for start in range(offsets[first], offsets[last], _TOKENS):
        count = min(_TOKENS, offsets[last] - start)
        _take(taken, start, count, inputs)
        product(out[start:], taken, weights, count, len(weights), columns, False)
        for row in range(start, start + count):
            for column in range(0, columns if gelu else 0, COLUMNS):
                values = load(out, (row, column), COLUMNS)
                if len(before):
                    store(before, (row, column), values)
                store(out, (row, column), values * _normal(values)[0])
            for column in range(onto.shape[1]):
                out[row, column] += onto[row, column]


@_in_any_order
def _norm_back(own: np.ndarray, given: np.ndarray, scale: np.ndarray, epsilon: float, d_norm: np.ndarray) -> None:
    """Turn `given`, the gradient of a normalised token, into the token's own, and add to the (2, width) `d_norm`."""
    (mean, inverse), d_scale, d_shift = _moments(own, epsilon), d_norm[0], d_norm[1]
    level = slope = np.float32(0)
    for index in range(len(own)):
        level += given[index] * scale[index]
        slope += given[index] * scale[index] * (own[index] - mean)
    level, slope = level / np.float32(len(own)), slope * inverse * inverse / np.float32(len(own))
    for index in range(len(own)):
        d_scale[index] += given[index] * (own[index] - mean) * inverse
    for index in range(len(own)):
        d_shift[index] += given[index]
    for index in range(len(own)):
        given[index] = (given[index] * scale[index] - level - slope * (own[index] - mean)) * inverse


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _dense_back(
    first: int, last: int, offsets: np.ndarray, inputs: Any, weight: np.ndarray, before: np.ndarray, gradients: Any
) -> Any:
    """Fill `d_inputs`, and return the gradients of `_dense`'s weights and of the norm's scale and shift."""
    (tokens, beside, scale, _, epsilon), (d_out, d_inputs) = inputs, gradients
    depth, columns = tokens.shape[1] + beside.shape[1] + 1, d_out.shape[1]
    taken, passed = np.ones((_TOKENS, depth), np.float32), np.empty((_TOKENS, columns), np.float32)
    d_weights, d_norm = np.zeros((depth, columns), np.float32), np.zeros((2, len(scale)), np.float32)
    for start in range(offsets[first], offsets[last], _TOKENS):
        count = min(_TOKENS, offsets[last] - start)
        _take(taken, start, count, inputs)
        for row in range(count if len(before) else 0):
            for column in range(0, columns, COLUMNS):
                values = load(before, (start + row, column), COLUMNS)
                integral, density = _normal(values)
                slope = multiply_add(values, density, integral)
                store(passed, (row, column), slope * load(d_out, (start + row, column), COLUMNS))
        d_result = passed if len(before) else d_out[start:]
        product(d_weights, taken.T, d_result, depth, count, columns, True)
        product(d_inputs[start:], d_result, weight, count, len(weight), depth - 1, False)
        for row in range(start, start + count if len(scale) else 0):
            _norm_back(tokens[row], d_inputs[row], scale, epsilon, d_norm)
    return d_weights, d_norm


def _widened(values: np.ndarray) -> np.ndarray:
    missing = padded_size(values.shape[1]) - values.shape[1]
    return np.hstack([values, np.zeros((len(values), missing), np.float32)]) if missing else values


def _inputs(tokens: Any, beside: Any, scale: Any, shift: Any, epsilon: float) -> tuple[Any, ...]:
    norm = (_NO_VALUES, _NO_VALUES) if scale is None else (scale, shift)
    return tokens, _NO_ROWS if beside is None else beside, *norm, epsilon


def _forward(offsets: np.ndarray, weight: np.ndarray, bias: np.ndarray, *others: Any) -> Arrays:
    *inputs, onto, epsilon, gelu = others
    weights = np.zeros((weight.shape[1] + 1, padded_size(len(weight))), np.float32)
    weights[:-1, : len(weight)], weights[-1, : len(weight)] = weight.T, bias
    out = np.empty((offsets[-1], weights.shape[1]), np.float32)
    before = np.empty_like(out) if gelu and not torch.is_inference_mode_enabled() else _NO_ROWS
    outputs = _NO_ROWS if onto is None else onto, gelu, out, before
    over_events(_dense, offsets, _inputs(*inputs, epsilon), weights, outputs)  # type: ignore[call-arg]
    return out[:, : len(weight)], before


def _backward(offsets: np.ndarray, given: Any, outputs: Arrays, gradients: Arrays) -> list[np.ndarray | None]:
    weight, _, tokens, beside, scale, shift, _, epsilon, _ = given
    d_inputs, width = np.empty((len(tokens), padded_size(weight.shape[1])), np.float32), tokens.shape[1]
    inputs = _inputs(tokens, beside, scale, shift, epsilon)
    runs = over_events(_dense_back, offsets, inputs, _widened(weight), outputs[1], (_widened(gradients[0]), d_inputs))
    d_weights, d_norm = (np.sum(parts, axis=0) if len(parts) > 1 else parts[0] for parts in zip(*runs, strict=True))
    d_weights = d_weights[:, : len(weight)]
    found = (
        d_weights[:-1].T,
        d_weights[-1],
        d_inputs[:, :width],
        d_inputs[:, width : weight.shape[1]],
        *d_norm,
        *gradients,
    )
    return [None if part is None else d_part for part, d_part in zip(given, found, strict=False)] + [None, None]


dense_kernel = Kernel(_forward, _backward, kept=1)
"""From the weight, the bias, the tokens, `beside`, the norm's scale and shift, `onto`, its epsilon and `gelu`."""
