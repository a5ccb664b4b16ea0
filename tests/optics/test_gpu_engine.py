"""The photon engine on a GPU. Its kernel compiles without one, wherever the extra `gpu` is installed."""

from dataclasses import replace

import numpy as np
import pytest

from neptune.events import Detector
from neptune.optics.emitters import Emitters, Showers, Tracks
from neptune.optics.equipping import equip
from neptune.optics.media import load_medium
from neptune.optics.medium import Anisotropy
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensors import sensors_of

cuda = pytest.importorskip("numba_cuda_mlir.cuda", reason="The extra 'gpu' is not installed.")

START = (np.zeros((1, 3)), np.array([[0.6, 0, 0.8]]), np.zeros(1))
LIGHT = Emitters(Showers(*START, *np.array([[3000.0], [3], [0.6]])), Tracks(*START, *np.array([[100.0], [1.3]])))
ANISOTROPY = Anisotropy(2.0, np.array([1.7, 0.7, 0.7]), np.array([0.08, 1, 2, 1] * 2 + [1e-3, 0, 2, 2]), np.ones(171))


def engine_of(name, kind, device):
    medium = replace(load_medium(name), anisotropy=ANISOTROPY if name == "ice" else None)
    modules, numbers = np.random.default_rng(0).uniform(-30, 30, (100, 3)), np.arange(100)
    detector = equip(Detector.from_sensors("cloud", modules, numbers, numbers, medium=name), kind)
    return PhotonEngine(medium, modules, 8, device, sensors_of(detector, medium.acceptance))


def test_kernel_compiles_for_an_h100(monkeypatch):
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    from neptune.optics.gpu import photon_kernel

    engine, calls = engine_of("ice", "degg", "cpu"), []

    def record(arguments, shares, room):
        out = np.empty((shares, room), np.int32), np.empty((shares, room)), np.zeros(shares, np.int64)
        calls.append((*arguments, *out))
        return out

    monkeypatch.setattr(engine._device, "run", record)
    engine.propagate(LIGHT, seed=0)
    kernel, signature = photon_kernel("sm_90"), tuple(map(typeof, calls[0]))
    kernel.compile(signature)
    assert ".target sm_90" in kernel.inspect_asm(signature)


@pytest.mark.skipif(not cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize(("medium", "kind"), [("ice", "degg"), ("water", "km3net")])
def test_gpu_gives_the_hits_of_the_cpu(medium, kind):
    cpu, gpu = (engine_of(medium, kind, device).propagate(LIGHT, seed=0) for device in ("cpu", "cuda"))
    assert len(cpu.time) > 10_000
    np.testing.assert_array_equal(gpu.module, cpu.module)
    np.testing.assert_allclose(gpu.time, cpu.time, rtol=1e-6)
