"""The photon engine's entry point on a GPU, through NVIDIA's numba-cuda-mlir."""

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.extras import require
from neptune.optics.following import follow_share

cuda = require("numba_cuda_mlir.cuda", "gpu", "The photon engine on a GPU")

_BLOCK = 64


def _follow_shares(optics: Any, detection: Any, sources: Any, batch: Any, rows: Any, times: Any, counts: Any) -> None:
    share = cuda.grid(1)
    if share < len(counts):
        counts[share] = follow_share(optics, detection, sources, batch, share, rows, times)


@cache
def _compiled(function: Any, chip: str, device: bool = True) -> Any:
    """A copy of a plain function for the GPU, which calls such copies of the functions that it names.

    The library's own `register_jitable` fails to link a function that has two callers (version 0.7).
    """
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    callees = {name: _compiled(value, chip) for name, value in named.items() if isinstance(value, FunctionType)}
    copy = FunctionType(function.__code__, function.__globals__ | callees, function.__name__)
    return cuda.jit(copy, device=device, chip=chip)


def photon_kernel(chip: str) -> Any:
    """For a chip such as "sm_90". Compiling it needs no GPU."""
    return _compiled(_follow_shares, chip, device=False)


class Gpu:
    """Holds the engine's arrays on the device, and gives each share of the photons a thread."""

    def __init__(self) -> None:
        if not cuda.is_available():
            raise NeptuneError("The photon engine finds no CUDA GPU. Check the driver, or pass --device cpu.")
        self._kernel = photon_kernel("sm_{}{}".format(*cuda.get_current_device().compute_capability))

    def upload(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return cuda.to_device(value)
        return value._make(map(self.upload, value)) if hasattr(value, "_make") else value

    def run(self, arguments: tuple[Any, ...], shares: int, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, times = cuda.device_array((shares, room), np.int32), cuda.device_array((shares, room), np.float64)
        counts = cuda.device_array(shares, np.int64)
        self._kernel[-(-shares // _BLOCK), _BLOCK](*arguments, rows, times, counts)
        return rows.copy_to_host(), times.copy_to_host(), counts.copy_to_host()
