"""The noise rate of a sample, with its error."""

from neptune.evaluation.statistics import Estimate
from neptune.evaluation.truth import chunks_of
from neptune.events import Events, EventStore
from neptune.shifts.noise_meter import NoiseMeter


def estimate_noise_rate(data: Events | EventStore, *, dead_modules: int = 0, seed: int = 0) -> Estimate:
    """The rate in Hz of the hits, on one module, that have nothing to do with those on other modules.

    Args:
        dead_modules: How many of the detector's modules never fire; see `find_dead_modules`.
    """
    meter = NoiseMeter(data.detector, seed)
    for chunk in chunks_of(data):
        meter.add(chunk)
    return Estimate(*meter.rate_hz(dead_modules))
