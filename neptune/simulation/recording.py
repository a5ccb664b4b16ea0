"""From the photoelectrons of events to what the detector records: readout, backgrounds, flags and trigger."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.events import WINDOW_LABELS
from neptune.events.ragged import offsets_from_counts, reduce_events, rows_of
from neptune.optics.emitters import Light
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from neptune.shifts.modules import modules_of
from neptune.shifts.pmts import AFTERPULSE_SHARE
from neptune.shifts.windows import margins_ns, stated_windows
from neptune.simulation.config import SimulationConfig
from neptune.simulation.readout import Hits, arrival_times, read_pulses, read_tot, reads_tot
from neptune.simulation.triggers import CoincidenceTrigger, lights_enough_modules

_USUAL_GLOW_SHARE = 0.02
"""The veto then mutes about half a per cent of the PMTs, as in a quiet sea."""


class NoTriggerError(NeptuneError):
    """The detector records none of the events that were asked for."""


class Readout(NamedTuple):
    """One event before its backgrounds are added."""

    hits: Hits
    window: tuple[float, float]
    """Its start and end in ns. NaN if nothing was read."""


class Record(NamedTuple):
    """One finished event, left among those that were made with it."""

    batch: Events
    row: int


def to_events(detector: Detector, readouts: Sequence[Readout], event_id: np.ndarray) -> Events:
    columns = {name: np.concatenate([readout.hits[name] for readout in readouts]) for name in readouts[0].hits}
    offsets = offsets_from_counts(np.array([len(readout.hits["time"]) for readout in readouts]))
    labels = dict(zip(WINDOW_LABELS, np.array([readout.window for readout in readouts]).T, strict=True))
    sensor, time, charge = (columns.pop(name) for name in ("sensor", "time", "charge"))
    xyz = detector.positions.take(sensor, axis=0).T
    return Events.from_hits(
        detector, offsets, sensor, time, charge, event_id=event_id, labels=labels, xyz=list(xyz), extras=columns
    )


def gathered(records: Sequence[Record]) -> Events:
    runs = [(batch, [record.row for record in run]) for batch, run in groupby(records, lambda record: record.batch)]
    return Events.concatenate([batch if len(rows) == len(batch) else batch[rows] for batch, rows in runs])


class Recorder:
    """A detector's electronics and surroundings, as the settings choose them."""

    def __init__(self, config: SimulationConfig, detector: Detector) -> None:
        self.config, self.detector = config, detector
        self.margins_ns = margins_ns(detector)
        self._reads_tot = reads_tot(config, detector)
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

    def read(self, light: Light, start_ns: float, rng: np.random.Generator) -> Readout | None:
        """The hits that one event's light makes, or None if they cannot trigger. The event began at `start_ns`."""
        config = self.config
        light = light._replace(time=arrival_times(light, self.detector, config, rng))
        hits = read_tot(light, rng) if self._reads_tot else read_pulses(light, config, rng)
        time, trigger = hits["time"], config.chosen_trigger
        if trigger == "coincidence" and not len(time):
            return None
        if trigger == "modules" and not lights_enough_modules(
            self.detector, hits["sensor"], time, config.trigger_modules
        ):
            return None
        first, last = (time.min(), time.max()) if len(time) else (start_ns if config.has_noise else np.nan,) * 2
        hits["is_signal"] = np.ones(len(time), np.float32)
        return Readout(hits, (first - self.margins_ns[0], last + self.margins_ns[1]))

    def dark(self, start_ns: float, end_ns: float) -> Readout:
        """A readout without any hit."""
        columns = dict.fromkeys(["time", "charge", *["tot"] * self._reads_tot, "is_signal"], np.zeros(0))
        return Readout({"sensor": np.zeros(0, np.int32), **columns}, (start_ns, end_ns))

    def complete(self, readouts: Sequence[Readout], keys: np.ndarray) -> list[Record | None]:
        """Add the backgrounds and the flags, given a random integer for each event. None where no trigger is made.

        A particle's light must take part in the trigger, or else the event would be one of noise.
        """
        if not readouts:
            return []
        events, places = to_events(self.detector, readouts, keys), np.arange(len(readouts))
        if self._trigger is None or self.config.chosen_trigger != "coincidence":
            events = self.flagged(apply_shift(events, self._backgrounds))
            return [Record(events, row) for row in range(len(events))]
        if self.config.kind != "noise":
            # Noise takes most of the time, so none is drawn for the events that it cannot save.
            places = places[self._trigger.is_near(events)]
            events = events[places]
        events = self.flagged(apply_shift(events, self._backgrounds))
        counted = events.extras["triggered"] * (1 if self.config.kind == "noise" else events.extras["is_signal"])
        is_kept = reduce_events(np.maximum, counted, events.offsets) > 0
        events = self._around_triggers(events, is_kept) if is_kept.any() else events
        row_of = {place: row for row, place in enumerate(places[is_kept].tolist())}
        return [Record(events, row_of[place]) if place in row_of else None for place in range(len(readouts))]

    def _around_triggers(self, events: Events, is_kept: np.ndarray) -> Events:
        """The kept events, cut to a window about their triggered hits. One about the light would give truth away."""
        rows = np.flatnonzero(events.extras["triggered"] > 0)
        bounds, (before, after) = np.searchsorted(rows, events.offsets), self.margins_ns
        widest_start, widest_end = (edge[is_kept] for edge in stated_windows(events))
        start = np.maximum(events.t[rows[bounds[:-1][is_kept]]] - np.float64(before), widest_start)
        end = np.minimum(events.t[rows[bounds[1:][is_kept] - 1]] + np.float64(after), widest_end)
        spans = zip(events.offsets[:-1][is_kept], events.offsets[1:][is_kept], start, end, strict=True)
        first, stop = np.array([low + events.t[low:high].searchsorted(edges) for low, high, *edges in spans]).T
        hits = events.with_hit_rows(rows_of(first, stop - first), offsets_from_counts(stop - first))
        zero = events.time_offset[is_kept]
        return replace(
            hits,
            t=hits.t - np.repeat(events.t[first], stop - first),
            time_offset=zero + events.t[first],
            event_id=events.event_id[is_kept],
            labels=pa.table([zero + start, zero + end], WINDOW_LABELS),
        )

    def flagged(self, events: Events, boost: float = 1.0) -> Events:
        """With the columns `hlc` and `triggered`, where the settings call for them."""
        if self._trigger is None:
            return events
        is_local, is_triggered = (flag.astype(np.float32) for flag in self._trigger.flags(events, boost))
        return replace(events, extras={**events.extras, "hlc": is_local, "triggered": is_triggered})
