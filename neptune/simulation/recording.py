"""From the photoelectrons of events to what the detector records: readout, backgrounds, flags and trigger."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.events import WINDOW_LABELS
from neptune.events.ragged import offsets_from_counts, reduce_events
from neptune.optics.emitters import Light
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from neptune.shifts.modules import modules_of
from neptune.shifts.pmts import AFTERPULSE_SHARE
from neptune.shifts.windows import margins_ns
from neptune.simulation import readout
from neptune.simulation.config import SimulationConfig
from neptune.simulation.readout import Hits
from neptune.simulation.triggers import CoincidenceTrigger, lights_enough_modules

_USUAL_GLOW_SHARE = 0.02
"""The veto then mutes about half a per cent of the PMTs, as in a quiet sea."""


class NoTriggerError(NeptuneError):
    """The detector records none of the events that were asked for."""


class Record(NamedTuple):
    """One readout."""

    hits: Hits
    window: tuple[float, float]
    """Its start and end in ns. NaN if nothing was read."""


def to_events(
    detector: Detector, records: Sequence[Record], event_id: np.ndarray, labels: Mapping[str, Any] | None = None
) -> Events:
    columns = {name: np.concatenate([record.hits[name] for record in records]) for name in records[0].hits}
    offsets = offsets_from_counts(np.array([len(record.hits["time"]) for record in records]))
    windows = dict(zip(WINDOW_LABELS, np.array([record.window for record in records]).T, strict=True))
    sensor, time, charge = (columns.pop(name) for name in ("sensor", "time", "charge"))
    labels = {**(labels or {}), **windows}
    return Events.from_hits(detector, offsets, sensor, time, charge, event_id=event_id, labels=labels, extras=columns)


def to_records(events: Events) -> list[Record]:
    columns = {"sensor": events.sensor, "time": events.time, "charge": events.charge, **events.extras}
    windows = zip(*(events.label(name).tolist() for name in WINDOW_LABELS), strict=True)
    return [
        Record({name: column[start:stop].copy() for name, column in columns.items()}, window)
        for (start, stop), window in zip(pairwise(events.offsets.tolist()), windows, strict=True)
    ]


class Recorder:
    """A detector's electronics and surroundings, as the settings choose them."""

    def __init__(self, config: SimulationConfig, detector: Detector) -> None:
        self.config, self.detector = config, detector
        self.margins_ns = margins_ns(detector)
        self._reads_tot = readout.reads_tot(config, detector)
        usual_glow = _USUAL_GLOW_SHARE if config.has_noise and detector.medium == "water" else 0.0
        size = "small" if modules_of(detector).is_small.mean() > 0.9 else "large"
        self._backgrounds = ShiftConfig(
            detector_noise=float(config.has_noise),
            bioluminescence=usual_glow if config.bioluminescence is None else config.bioluminescence,
            afterpulses=AFTERPULSE_SHARE[size] * (config.has_stray_pulses and config.kind != "noise"),
            pmt_dropout=config.pmt_dropout,
        )
        has_flags = config.has_noise or config.chosen_trigger == "coincidence"
        self._trigger = CoincidenceTrigger(detector) if has_flags else None

    def read(self, light: Light, start_ns: float, rng: np.random.Generator) -> Record | None:
        """The hits that one event's light makes, or None if they cannot trigger. The event began at `start_ns`."""
        config = self.config
        light = light._replace(time=readout.arrival_times(light, self.detector, config, rng))
        hits = readout.read_tot(light, rng) if self._reads_tot else readout.read_pulses(light, config, rng)
        time, trigger = hits["time"], config.chosen_trigger
        if trigger == "coincidence" and not len(time):
            return None
        if trigger == "modules" and not lights_enough_modules(
            self.detector, hits["sensor"], time, config.trigger_modules
        ):
            return None
        first, last = (time.min(), time.max()) if len(time) else (start_ns if config.has_noise else np.nan,) * 2
        hits["is_signal"] = np.ones(len(time), np.float32)
        return Record(hits, (first - self.margins_ns[0], last + self.margins_ns[1]))

    def dark(self, start_ns: float, end_ns: float) -> Record:
        """A readout without any hit."""
        names = ["sensor", "time", "charge", *["tot"] * self._reads_tot, "is_signal"]
        return Record(dict.fromkeys(names, np.zeros(0)), (start_ns, end_ns))

    def complete(self, records: Sequence[Record], keys: np.ndarray) -> list[Record | None]:
        """Add the backgrounds and the flags, given a random integer for each event. None where no trigger is made.

        A trigger counts only if the particles' light takes part. Those of noise alone are `--kind noise`.
        """
        if not records or not (self._backgrounds.strengths() or self._trigger):
            return list(records)
        events = self.with_backgrounds(records, keys)
        if self.config.chosen_trigger != "coincidence":
            return list(to_records(events))
        is_kept = reduce_events(np.maximum, events.extras["triggered"] * events.extras["is_signal"], events.offsets) > 0
        return [record if kept else None for record, kept in zip(to_records(events), is_kept, strict=True)]

    def with_backgrounds(self, records: Sequence[Record], keys: np.ndarray) -> Events:
        return self.flagged(apply_shift(to_events(self.detector, records, keys), self._backgrounds))

    def flagged(self, events: Events) -> Events:
        """With the columns `hlc` and `triggered`, where the settings call for them."""
        if self._trigger is None:
            return events
        is_local, is_triggered = (flag.astype(np.float32) for flag in self._trigger.flags(events))
        return replace(events, extras={**events.extras, "hlc": is_local, "triggered": is_triggered})
