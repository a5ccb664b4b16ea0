"""The photon engine's entry point on a GPU. It has run in numba's simulator only, never on a GPU."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from numba import config, cuda

from neptune.errors import NeptuneError
from neptune.optics.lanes import Batch, Detection, Sources, follow_lane
from neptune.optics.transport import Optics

_BLOCK = 64


def follow_lanes(
    optics: Optics, detection: Detection, sources: Sources, batch: Batch, modules: Any, times: Any, counts: Any
) -> None:
    lane: int = cuda.grid(1)  # type: ignore[call-arg]
    if lane < len(counts):
        counts[lane] = follow_lane(optics, detection, sources, batch, lane, modules, times)


_kernel = cuda.jit(follow_lanes)


class Gpu:
    """Holds the engine's arrays on the device, and gives each lane a thread."""

    def __init__(self) -> None:
        # The CUDA target inside numba is deprecated, and in 0.68 it fails to compile min(a, b).
        simulated = config.ENABLE_CUDASIM  # type: ignore[attr-defined]
        if not (cuda.is_available() and (simulated or find_spec("numba_cuda"))):
            raise NeptuneError(
                "The photon engine needs a CUDA GPU and the package numba-cuda. Add them, or use the CPU."
            )

    def upload(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return cuda.to_device(value)
        return value._make(map(self.upload, value)) if hasattr(value, "_make") else value

    def run(self, arguments: tuple[Any, ...], lanes: int, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        modules, times = cuda.device_array((lanes, room), np.int32), cuda.device_array((lanes, room), np.float64)
        counts = cuda.device_array(lanes, np.int64)
        _kernel[-(-lanes // _BLOCK), _BLOCK](*arguments, modules, times, counts)
        return modules.copy_to_host(), times.copy_to_host(), counts.copy_to_host()
