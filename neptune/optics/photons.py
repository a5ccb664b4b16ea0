"""The photon engine: follow every Cherenkov photon until it is absorbed, on CPU threads or on a GPU."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.optics.compiling import kernel, start_numba
from neptune.optics.emitters import ICE_DENSITY, TRACK_M_PER_GEV, Emitters, Photoelectrons
from neptune.optics.following import SPECTRUM_SLOTS, Batch, Detection, Sources, follow_share
from neptune.optics.medium import WAVELENGTHS, Medium
from neptune.optics.sensors import Sensors, standard_sensors
from neptune.optics.targets import map_targets
from neptune.optics.transport import Bits, kernel_optics

MAX_OVERSIZE = 16.0
MAX_COORDINATE_M = 1e6
_BATCH_SHAPES = {"cpu": (128, 8192), "cuda": (65_536, 128)}
"""Shares in a batch, and photons in a share. A share is one thread's work, with its own room for hits."""


_cpu_share = kernel(follow_share)


class _Cpu:
    def upload(self, value: Any) -> Any:
        return value

    def run(self, arguments: tuple[Any, ...], shares: int, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        modules, times = np.empty((shares, room), np.int32), np.empty((shares, room))
        start_numba()
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
            counts = list(pool.map(lambda share: _cpu_share(*arguments, share, modules, times), range(shares)))
        return modules, times, np.array(counts)


def _spectrum_to_follow(sensors: Sensors) -> tuple[np.ndarray, np.ndarray]:
    """`Detection.wavelengths`, and the share of the medium's photons that is followed at each wavelength."""
    peaks = np.array([sensors.totals(type_).max() for type_ in range(len(sensors.colour))])
    needed = (sensors.colour * peaks[:, None]).max(axis=0)
    spare = SPECTRUM_SLOTS - WAVELENGTHS
    slots = 1 + np.diff(np.rint(spare * np.cumsum(needed) / needed.sum()), prepend=0).astype(int)
    return np.repeat(np.arange(WAVELENGTHS), slots), slots * (needed / slots).max()


class PhotonEngine:
    """Turns light sources into photoelectrons. A seed gives the same hits, in the same order, on any number of threads.

    Args:
        module_positions: (M, 3), relative to the detector's origin.
        oversize: Widen the modules by this factor and emit 1/oversize² of the photons. Sources closer to a module than
            a few oversized radii need a smaller one.
        device: On "cpu", `NUMBA_NUM_THREADS` threads are used.
        sensors: The modules' PMTs, from `sensors_of`. By default, each module is the medium's standard one.
    """

    def __init__(
        self,
        medium: Medium,
        module_positions: np.ndarray,
        oversize: float = 5.0,
        device: Literal["cpu", "cuda"] = "cpu",
        sensors: Sensors | None = None,
    ) -> None:
        positions = np.array(module_positions, np.float64, order="C")
        if positions.shape[1:] != (3,) or len(positions) == 0 or not (np.abs(positions) < MAX_COORDINATE_M).all():
            raise NeptuneError("The photon engine needs at least one module, each with x, y and z within 1000 km.")
        if not 1 <= oversize <= MAX_OVERSIZE:
            raise NeptuneError(f"The oversize factor must lie between 1 and {MAX_OVERSIZE:g}, got {oversize}.")
        if device not in _BATCH_SHAPES:
            raise NeptuneError(f"The photon engine has no device {device!r}. Choose cpu or cuda.")
        self.medium = medium
        self._shares, self._share_photons = _BATCH_SHAPES[device]
        self._device: Any = _Cpu()
        if device == "cuda":
            from neptune.optics.gpu import Gpu

            self._device = Gpu()
        self._optics = self._device.upload(kernel_optics(medium))
        sensors = sensors or standard_sensors(len(positions), medium.acceptance)
        wavelengths, followed = _spectrum_to_follow(sensors)
        targets = map_targets(positions, medium.module_radius, float(oversize))
        detection = Detection(targets, sensors._replace(colour=sensors.colour / followed), wavelengths)
        self._detection = self._device.upload(detection)
        self._photons_per_m = medium.photons_per_m * followed.mean() / oversize**2

    def mean_photons(self, emitters: Emitters) -> np.ndarray:
        """How many photons are followed on average, for each shower and then each track."""
        showers, tracks = emitters
        shower_m = showers.energy * TRACK_M_PER_GEV * ICE_DENSITY / self.medium.density
        return self._photons_per_m * np.concatenate([shower_m, tracks.length * tracks.light_factor])

    def _sources(self, emitters: Emitters, rng: np.random.Generator) -> Sources:
        showers, tracks = emitters
        if not all(np.isfinite(column).all() for column in (*showers, *tracks)):
            raise NeptuneError("A light source holds a number that is not finite. Check the particles.")
        if any((np.abs(x) > MAX_COORDINATE_M).any() for x in (showers.position, tracks.position, tracks.length)):
            raise NeptuneError("A light source reaches beyond 1000 km from the detector. Give positions in metres.")
        if any((column < 0).any() for column in (showers.energy, tracks.length, tracks.light_factor)):
            raise NeptuneError("A light source has a negative energy, length or light factor. Check the particles.")

        def joined(of_showers: Any, of_tracks: Any) -> np.ndarray:
            parts = [
                np.full(len(kind.time), value) if np.isscalar(value) else value
                for kind, value in ((showers, of_showers), (tracks, of_tracks))
            ]
            return np.ascontiguousarray(np.concatenate(parts), np.float64)

        direction = joined(showers.direction, tracks.direction)
        norm = np.linalg.norm(direction, axis=1, keepdims=True)
        if not np.allclose(norm, 1, atol=1e-3):
            raise NeptuneError("A light source's direction is not a unit vector. Normalise it.")
        return Sources(
            position=joined(showers.position, tracks.position),
            direction=direction / norm,
            time=joined(showers.time, tracks.time),
            length=joined(0.0, tracks.length),
            profile_shape=joined(np.maximum(showers.profile_shape, 1), 1.0),
            profile_scale=joined(showers.profile_scale, 0.0),
            cone_share=joined(0.0, 1 / np.maximum(tracks.light_factor, 1)),
            ends=np.cumsum(rng.poisson(self.mean_photons(emitters))),
        )

    def stream(self, emitters: Emitters, seed: int) -> Iterator[Photoelectrons]:
        """Yield the hits a batch of photons at a time, so that memory does not grow with the energy."""
        rng = np.random.default_rng(seed)
        sources = self._sources(emitters, rng)
        total = int(sources.ends.max(initial=0))
        key, sources = rng.integers(2**63, dtype=Bits), self._device.upload(sources)
        room = self._share_photons // 8
        for first in range(0, total, self._shares * self._share_photons):
            batch = Batch(key, first, min(first + self._shares * self._share_photons, total), self._share_photons)
            shares = -(-(batch.end - first) // self._share_photons)
            while True:
                modules, times, counts = self._device.run((self._optics, self._detection, sources, batch), shares, room)
                if counts.max() <= room:
                    break
                room = int(counts.max()) * 3 // 2  # A source beside a module: the same photons again, with more room.
            filled = np.arange(room) < counts[:, None]
            yield Photoelectrons(modules[filled], times[filled])

    def propagate(self, emitters: Emitters, seed: int) -> Photoelectrons:
        """All the hits of `stream` at once."""
        batches = [Photoelectrons(np.empty(0, np.int32), np.empty(0)), *self.stream(emitters, seed)]
        return Photoelectrons(*map(np.concatenate, zip(*batches, strict=True)))
