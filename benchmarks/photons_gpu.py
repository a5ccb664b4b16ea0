"""Photons followed per second of wall-clock time, on a GPU and on all CPU threads, for showers in two detectors."""

import time

import numpy as np

from neptune.events.arrays import builtin_detector
from neptune.optics.emitters import Emitters, Showers, electromagnetic_profile
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensors import sensors_of

for name in ("icecube", "arca"):
    detector = builtin_detector(name)
    medium, modules = load_medium(detector.medium), detector.module_positions - detector.origin
    for device, energies in (("cpu", [1e4]), ("cuda", [1e4, 1e6])):
        engine = PhotonEngine(medium, modules, 5, device, sensors_of(detector, medium.acceptance))
        for energy in (1.0, *energies):  # The first compiles.
            columns = ([20.0, -10, -250], [0.6, 0, 0.8], 0.0, energy, *electromagnetic_profile(energy))
            shower, start = Emitters(Showers(*(np.array([x]) for x in columns))), time.perf_counter()
            hits = sum(len(batch.time) for batch in engine.stream(shower, seed=0))
            rate = engine.mean_photons(shower).sum() / (time.perf_counter() - start)
            if energy > 1:
                print(f"{name:8}{device:5}{energy:10,.0f} GeV{hits:10,} hits{rate:16,.0f} photons/s", flush=True)
