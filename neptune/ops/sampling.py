"""Farthest point sampling and nearest neighbours on packed events: argument checks and the choice of back end.

Axes: N points, D coordinates, B events, M centres.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import sysconfig
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from neptune.errors import NeptuneError
from neptune.ops.sampling_plain import sample_with_numpy

if TYPE_CHECKING:
    from torch import Tensor

Backend = Literal["auto", "numba", "triton", "numpy", "torch-cluster"]

MAX_NEIGHBORS = 1024
"""Neighbours are ordered by comparing all pairs, which stops paying beyond this."""
MAX_EVENT_POINTS = 2**30
"""The kernels count rows within an event in 32 bits."""


def sample_and_group[Array: (np.ndarray, "Tensor")](
    points: Array,
    offsets: np.ndarray | Tensor,
    max_tokens: int = 512,
    k: int = 32,
    backend: Backend = "auto",
    *,
    group_small: bool = True,
) -> tuple[Array, Array, Array]:
    """Choose up to `max_tokens` centres in every event, and find the `k` points nearest to each.

    An event of at most `max_tokens` points keeps every row, in order. A larger one is sampled by farthest point,
    starting at its first row and never taking a row twice. Squared distances are summed in float32 from the first
    coordinate to the last, and ties go to the lowest row.

    Args:
        points: (N, D) finite float32 coordinates, events laid end to end; a NumPy array or a torch tensor.
        offsets: (B + 1,) integer event boundaries, from 0 to N, on any device. Events may be empty.
        max_tokens: The most centres in one event.
        k: Neighbours per centre. A centre is among its own candidates.
        backend: "auto" is "triton" for CUDA tensors where Triton can run, and "numba" otherwise. These two and the
            brute force "numpy" give identical results. "torch-cluster" has its own rounding and tie rule.
        group_small: If false, events that keep every row skip the search: their neighbours repeat the centre.

    Returns:
        Three int64 arrays of the kind, and on the device, of `points`.
        centers: (M,) rows of `points`, in the order chosen.
        neighbors: (M, k) rows of `points` from the centre's event, nearest first. Where an event has fewer than
            `k` points, the remaining columns repeat the first.
        token_offsets: (B + 1,) event boundaries in `centers`.
    """
    return sample_and_assign(points, offsets, max_tokens, k, backend, group_small=group_small)[:3]


def sample_and_assign[Array: (np.ndarray, "Tensor")](
    points: Array,
    offsets: np.ndarray | Tensor,
    max_tokens: int = 512,
    k: int = 32,
    backend: Backend = "auto",
    *,
    group_small: bool = True,
    check_device: bool = True,
) -> tuple[Array, Array, Array, Array]:
    """Do what `sample_and_group` does, and also assign every point to its nearest centre.

    Args:
        check_device: Refusing points that are not finite makes the host wait for a GPU. If false, such points on a
            GPU are made finite instead, which only keeps the indices in range.

    Returns:
        centers, neighbors, token_offsets: As from `sample_and_group`.
        nearest: (N,) int64 positions in `centers`. A centre belongs to itself; other ties go to the earliest chosen.
    """
    _check_settings(max_tokens, k, backend)
    _check_points(points)
    if check_device or isinstance(points, np.ndarray) or points.is_cpu:
        _check_finite(points)
    else:
        points = points.nan_to_num()
    bounds = _checked_offsets(offsets, len(points))
    token_bounds = np.zeros_like(bounds)
    np.cumsum(np.minimum(np.diff(bounds), min(int(max_tokens), MAX_EVENT_POINTS)), out=token_bounds[1:])
    job = (bounds, token_bounds, int(k), bool(group_small))

    if backend == "auto":
        on_gpu = not isinstance(points, np.ndarray) and points.is_cuda
        backend = "triton" if on_gpu and triton_runs() else "numba"

    results: tuple[Any, ...]
    if backend == "numba":
        from neptune.ops.sampling_numba import sample_with_numba

        results = sample_with_numba(_on_host(points), *job)
    elif backend == "numpy":
        results = sample_with_numpy(_on_host(points), *job)
    else:
        results = _sample_with_torch(backend, points, job)
    centers, neighbors, token_offsets, nearest = (_like(points, result) for result in results)
    return centers, neighbors, token_offsets, nearest


@cache
def triton_runs() -> bool:
    """Triton builds a small C module as it starts, so it needs a compiler and Python's headers on the node."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return bool(compiler and headers.exists() and importlib.util.find_spec("triton"))


def _sample_with_torch(backend: str, points: Any, job: tuple[np.ndarray, np.ndarray, int, bool]) -> tuple[Tensor, ...]:
    import torch

    if importlib.util.find_spec(backend.replace("-", "_")) is None:
        raise NeptuneError(
            f"The sampling back end {backend!r} is not installed. "
            f"Run `pip install --no-build-isolation {backend}`, or use the back end 'auto'."
        )
    tensor = torch.from_numpy(points.copy()) if isinstance(points, np.ndarray) else points.detach()
    if backend == "triton":
        if tensor.is_cuda and not triton_runs():
            raise NeptuneError(
                "The sampling back end 'triton' needs a C compiler and Python's headers, and this machine lacks one "
                "of them. Install gcc and python3-dev, or use the back end 'auto'."
            )
        from neptune.ops.sampling_triton import sample_with_triton

        return sample_with_triton(tensor, *job)
    from neptune.ops.sampling_cluster import sample_with_torch_cluster

    return sample_with_torch_cluster(tensor, *job)


def _on_host(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def _like(points: Any, result: Any) -> Any:
    if isinstance(points, np.ndarray):
        return _on_host(result)
    import torch

    return torch.as_tensor(result, device=points.device)


def _check_settings(max_tokens: int, k: int, backend: str) -> None:
    if not isinstance(max_tokens, Integral) or max_tokens < 1:
        raise NeptuneError(f"max_tokens must be a whole number of at least 1, got {max_tokens!r}.")
    if not isinstance(k, Integral) or not 1 <= k <= MAX_NEIGHBORS:
        raise NeptuneError(f"k must be a whole number from 1 to {MAX_NEIGHBORS}, got {k!r}.")
    if backend not in get_args(Backend):
        raise NeptuneError(f"Unknown sampling back end {backend!r}. Choose from {', '.join(get_args(Backend))}.")


def _check_points(points: Any) -> None:
    on_host = isinstance(points, np.ndarray)
    if not on_host and not hasattr(points, "detach"):
        raise NeptuneError(f"points must be a NumPy array or a torch tensor, got a {type(points).__name__}.")
    if points.ndim != 2 or points.shape[1] == 0:
        raise NeptuneError(f"points must have shape (N, D), one row per point, got {tuple(points.shape)}.")
    if not (points.dtype == np.float32 if on_host else str(points.dtype) == "torch.float32"):
        raise NeptuneError(
            f"points must be float32, got {points.dtype}. Subtract any large offset, such as a clock's, then convert."
        )


def _check_finite(points: Any) -> None:
    finite = np.isfinite(_on_host(points)) if isinstance(points, np.ndarray) or points.is_cpu else points.isfinite()
    if not finite.all():
        row = int(_on_host(finite).all(axis=1).argmin())
        raise NeptuneError(f"Row {row} of points is not finite: {points[row].tolist()}. Remove or repair such points.")


def _checked_offsets(offsets: Any, point_count: int) -> np.ndarray:
    """Return the offsets as int64 on the host, which needs them to size the outputs."""
    bounds = _on_host(offsets)
    if bounds.ndim != 1 or len(bounds) == 0 or bounds.dtype.kind not in "iu":
        raise NeptuneError(f"offsets must be integers of shape (B + 1,), got {bounds.dtype} of shape {bounds.shape}.")
    bounds = bounds.astype(np.int64)
    if bounds[0] != 0 or bounds[-1] != point_count:
        raise NeptuneError(
            f"offsets must run from 0 to the number of points, {point_count}, but run from {bounds[0]} to {bounds[-1]}."
        )
    decreasing = bounds[1:] < bounds[:-1]
    if decreasing.any():
        event = int(decreasing.argmax())
        raise NeptuneError(
            f"offsets must not decrease, but event {event} starts at {bounds[event]} and ends at {bounds[event + 1]}."
        )
    if point_count > MAX_EVENT_POINTS and np.diff(bounds).max() > MAX_EVENT_POINTS:
        raise NeptuneError(f"An event has more than {MAX_EVENT_POINTS:,} points. Split it or bin its hits.")
    return bounds
