"""Events that noise alone triggers, found by running the trigger over long stretches of it.

Such triggers can be as rare as one in a billion hits. So the search raises the noise by a factor k, which makes a
trigger on n modules k^n times as common and leaves its shape as it is. Only those modules' hits are kept, and
ordinary noise is drawn around them.
"""

import numpy as np

from neptune.events import Detector
from neptune.shifts.clusters import SINGLES, Source, pairs_of
from neptune.shifts.hits import edit_hits, joined
from neptune.shifts.modules import MANY_PMTS, modules_of
from neptune.shifts.noise import detector_sources, draw_noise, event_random
from neptune.shifts.windows import windows_of
from neptune.simulation.recording import NoTriggerError, Readout, Record, Recorder, to_events
from neptune.simulation.triggers import PMT_PAIR_NS

_LONGEST_STRETCH_NS = 4e6
"""Up to here, float32 times are good to a quarter of a nanosecond."""
_STRETCH_HITS = 20_000
_BOOSTS = 1.25 ** np.arange(25)
_TRIAL_STRETCHES, _TRIAL_TRIGGERS = 8, 8
"""The least boost is taken that gives so many triggers in so many stretches."""


def coinciding_sources(detector: Detector) -> list[Source]:
    """The detector's noise. Of the lone hits in modules with many PMTs, which are 99% of it, only chance pairs stay."""
    sources = []
    for source in detector_sources(detector):
        first, pmts = source.first[0], source.pmts[0]
        if source.pattern is not SINGLES or pmts < MANY_PMTS:
            sources.append(source)
            continue
        axes = modules_of(detector).directions[first : first + pmts]
        if len(pairs := np.argwhere((axes @ axes.T >= 0) & ~np.eye(pmts, dtype=bool))):
            pairs_hz = len(pairs) * (source.rate_hz / pmts) ** 2 * 1e-9 * PMT_PAIR_NS
            sources.append(source._replace(pattern=pairs_of(pairs, PMT_PAIR_NS), rate_hz=2 * pairs_hz))
    return sources


class NoiseSearch:
    """It holds the factor k, as `boost`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sources = coinciding_sources(recorder.detector)
        for boost in _BOOSTS.tolist():
            self.boost = boost
            if sum(len(self._search(key)) for key in range(_TRIAL_STRETCHES)) >= _TRIAL_TRIGGERS:
                return
        raise NoTriggerError(
            f"Noise alone hardly ever triggers {recorder.detector.name}. Pass --trigger none for readouts at any time."
        )

    @property
    def _stretch_ns(self) -> float:
        hits_per_ns = 1e-9 * self.boost * sum(source.rate_hz * len(source.first) for source in self._sources)
        return min(max(_STRETCH_HITS / hits_per_ns, 10 * sum(self._recorder.margins_ns)), _LONGEST_STRETCH_NS)

    def _search(self, key: int) -> list[tuple[Readout, int]]:
        """For each trigger in a stretch: the hits of the modules that made it, and their number."""
        recorder, (before, after) = self._recorder, self._recorder.margins_ns
        dark = to_events(recorder.detector, [recorder.dark(-before, self._stretch_ns + after)], np.array([key]))
        parts = draw_noise(
            dark, self._sources, self.boost, windows_of(dark, "readout"), event_random(dark, 0, "search")
        )
        stretch = recorder.flagged(edit_hits(dark, add=joined(parts)), self.boost)
        columns = {"sensor": stretch.sensor, "charge": stretch.charge} | {
            name: stretch.extras[name] for name in dark.extras
        }
        time, module = stretch.time, recorder.detector.module_index[stretch.sensor]
        is_triggered = stretch.extras["triggered"] > 0
        found, busy_until = [], -np.inf
        for start in time[is_triggered].tolist():
            if start < busy_until:
                continue
            busy_until = start + after
            rows = np.arange(*np.searchsorted(time, [start - before, start + after]))
            fired = rows[is_triggered[rows] & (time[rows] >= start)]
            modules = np.unique(module[fired])
            rows = rows[np.isin(module[rows], modules)]
            own = {name: column[rows] for name, column in columns.items()} | {"time": time[rows] - start}
            if 0 <= start < self._stretch_ns:
                found.append((Readout(own, (-before, time[fired[-1]] - start + after)), len(modules)))
        return found

    def triggers(self, key: int) -> list[tuple[Record, float]]:
        """The readouts of one stretch, which follows from the random integer `key`, each with its rate in Hz."""
        found = self._search(key)
        records = self._recorder.complete([readout for readout, _ in found], key + np.arange(len(found)))
        rates_hz = [1e9 / self._stretch_ns * self.boost**-modules for _, modules in found]
        return [(record, rate_hz) for record, rate_hz in zip(records, rates_hz, strict=True) if record]
