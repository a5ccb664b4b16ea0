"""Inject, follow, read out and trigger, until there are enough events.

Every injected event has a random stream of its own, keyed by its number. So the events depend neither on the number of
workers, nor on what became of the events before them.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neptune.cores import available_cores
from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.ragged import offsets_from_counts, rows_of, split_by_budget
from neptune.events.store import ROW_GROUP_HITS
from neptune.simulation.bundles import inject_bundles
from neptune.simulation.config import DOUBLE_CASCADE_MIN_M, SimulationConfig
from neptune.simulation.emission import emit, landmarks
from neptune.simulation.engines import open_engine
from neptune.simulation.neutrinos import inject_cascades, inject_double_cascades, inject_tracks
from neptune.simulation.outcomes import bundle_labels, muon_labels
from neptune.simulation.particle_table import read_particles
from neptune.simulation.particles import MUON, Injection
from neptune.simulation.readout import Pulses, collect, read_out, triggers
from neptune.simulation.site import Site, open_detector

_CHUNK_EVENTS = 1000
_MAX_DEFAULT_WORKERS = 8
"""Beyond this, threads mostly wait for Python's lock. Shards go further."""
_TASK_EVENTS, _TASK_GEV = 16, 3e6
"""A worker's task holds about this many events or this much energy."""
_PATIENCE = {"tables": 3000, "photons": 300}
"""Give up if none of this many first events triggers."""
_TAU_PATIENCE = 200_000
_INJECT, _FOLLOW, _MIX = range(3)
"""What a random stream is for."""


@dataclass
class _Stream:
    """One class of events, and the running count that its weights need."""

    key: tuple[int, ...]
    inject: Callable[[SimulationConfig, Site, int, np.random.Generator], Injection] | None
    total: int
    """How many of its events all shards write together."""
    injected: int = 0
    written: int = 0


class _Task(NamedTuple):
    injection: Injection
    first_number: int
    rows: np.ndarray


class _Outcome(NamedTuple):
    stream: _Stream
    number: int
    """Among the injected events of its stream."""
    labels: dict[str, Any]
    pulses: Pulses | None
    """None if it did not trigger."""


class Simulation:
    """One run. Making it opens and checks every input; `chunks` does the work."""

    def __init__(self, config: SimulationConfig) -> None:
        self.config = config
        self.detector = open_detector(config.geometry, config.medium)
        if config.trigger != "none" and config.trigger_modules > self.detector.num_modules:
            raise NeptuneError(
                f"{self.detector.name} has {self.detector.num_modules} modules, so a trigger on "
                f"{config.trigger_modules} can never fire. Lower --trigger_modules, or pass --trigger none."
            )
        self._table = None if config.particles is None else read_particles(config.particles, self.detector.origin)
        self._engine = open_engine(config, self.detector)
        self._site = Site(self.detector, self._engine.density, config.margin_m, config.depth_m)
        self.positions = config.share_of(config.events or (len(self._table[0]) if self._table else 0))
        """This shard's part of the events to write, or of the events in the particle table."""
        self._has_muons = config.kind in ("track", "bundle")
        if self._table:
            self._has_muons = bool((self._table[1].particles.kind == MUON).any())
        self._workers = config.workers or min(available_cores(), _MAX_DEFAULT_WORKERS)

    def chunks(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Events]:
        """The events, as `write_store` takes them. `advance` is called with 1 for each of `positions`."""
        pool = ThreadPoolExecutor(self._workers)
        try:
            ids: list[int] = []
            outcomes: list[_Outcome] = []
            hits = 0
            for event_id, outcome in self._given(pool) if self._table else self._drawn(pool):
                advance(1)
                if outcome.pulses is None:
                    continue
                ids.append(event_id)
                outcomes.append(outcome)
                hits += len(outcome.pulses.time)
                if len(ids) == _CHUNK_EVENTS or hits > ROW_GROUP_HITS:
                    yield self._assemble(ids, outcomes)
                    ids, outcomes, hits = [], [], 0
            if ids:
                yield self._assemble(ids, outcomes)
        finally:
            pool.shutdown(cancel_futures=True)

    def _given(self, pool: Executor) -> Iterator[tuple[int, _Outcome]]:
        assert self._table is not None
        ids, injection = self._table
        stream, triggered = _Stream((self.config.seed, 0, 0), None, len(ids)), False
        for outcome in self._outcomes(pool, stream, self._tasks(injection, 0, np.array(self.positions, dtype=int))):
            triggered |= outcome.pulses is not None
            yield ids[outcome.number], outcome
        if not triggered:
            low, high = self.detector.positions.min(axis=0), self.detector.positions.max(axis=0)
            extent = ", ".join(f"{axis} {a:.0f} to {b:.0f}" for axis, a, b in zip("xyz", low, high, strict=True))
            raise NeptuneError(
                f"None of the {len(self.positions):,} events in {self.config.particles} triggers. Check that they "
                f"are in the frame of {self.detector.name} ({extent} m) and in GeV, or pass --trigger none."
            )

    def _drawn(self, pool: Executor) -> Iterator[tuple[int, _Outcome]]:
        """Single and double cascades come from streams of their own, so that their share holds after the trigger."""
        config, shard = self.config, self.config.shard_of[0]
        assert config.events is not None
        share = config.double_share if config.kind == "double-cascade" else 0.0
        doubles = round(share * config.events)
        inject = {"track": inject_tracks, "bundle": inject_bundles}.get(str(config.kind), inject_cascades)
        common = self._triggered(pool, _Stream((config.seed, shard, 0), inject, config.events - doubles))
        rare = self._triggered(pool, _Stream((config.seed, shard, 1), inject_double_cascades, doubles))
        for start, stop in pairwise([*self.positions[::_CHUNK_EVENTS], self.positions.stop]):
            rng = np.random.default_rng([config.seed, 0, 0, _MIX, start])
            is_rare = rng.permutation(stop - start) < round(share * stop) - round(share * start)
            for event_id, double in enumerate(is_rare, start):
                yield event_id, next(rare if double else common)

    def _triggered(self, pool: Executor, stream: _Stream) -> Iterator[_Outcome]:
        for tried, outcome in enumerate(self._outcomes(pool, stream, self._injected(stream)), 1):
            if outcome.pulses is not None:
                stream.injected, stream.written = outcome.number + 1, stream.written + 1
                yield outcome
            elif not stream.written and tried >= _PATIENCE[self.config.engine]:
                low, high = self.config.energy_range
                raise NeptuneError(
                    f"None of the first {tried:,} events between {low:g} and {high:g} GeV lit "
                    f"{self.config.trigger_modules} modules of {self.detector.name}. Raise --min_energy or "
                    "--max_energy, lower --trigger_modules, or pass --trigger none."
                )

    def _injected(self, stream: _Stream) -> Iterator[_Task]:
        assert stream.inject is not None
        size = 64 if self.config.kind == "bundle" else 1024  # A bundle can hold 10,000 muons.
        wanted = 0
        for first in count(0, size):
            rng = np.random.default_rng([*stream.key, _INJECT, first])
            injection = stream.inject(self.config, self._site, size, rng)
            wanted += len(injection.wanted)
            if not wanted and first > _TAU_PATIENCE:
                raise NeptuneError(
                    f"None of {_TAU_PATIENCE:,} taus flew the {DOUBLE_CASCADE_MIN_M:g} m that make a double cascade, "
                    "which takes about 100 TeV. Raise --max_energy, or lower --spectral_index."
                )
            yield from self._tasks(injection, first, injection.wanted)

    def _tasks(self, injection: Injection, first_number: int, rows: np.ndarray) -> Iterator[_Task]:
        costs = 1 / _TASK_EVENTS + injection.labels["energy"][rows] / _TASK_GEV
        for start, stop in pairwise(split_by_budget(costs, 1 if self.config.engine == "tables" else 0)):
            yield _Task(injection, first_number, rows[start:stop])

    def _outcomes(self, pool: Executor, stream: _Stream, tasks: Iterator[_Task]) -> Iterator[_Outcome]:
        """Work a little ahead on threads, except with the photon engine, which has its own."""
        if self._workers == 1 or self.config.engine == "photons":
            for task in tasks:
                yield from self._follow(stream, task)
            return
        pending: deque[Future[list[_Outcome]]] = deque()
        for task in tasks:
            pending.append(pool.submit(self._follow, stream, task))
            if len(pending) > 4 * self._workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()

    def _follow(self, stream: _Stream, task: _Task) -> list[_Outcome]:
        config, site, injection = self.config, self._site, task.injection
        starts, stops = injection.offsets[task.rows], injection.offsets[task.rows + 1]
        all_marks = landmarks(site, injection.particles.take(rows_of(starts, stops - starts)))
        outcomes = []
        for row, marks in zip(task.rows.tolist(), np.split(all_marks, np.cumsum(stops - starts)[:-1]), strict=True):
            number = task.first_number + row
            rng = np.random.default_rng([*stream.key, _FOLLOW, number])
            particle_seed, light_seed = rng.integers(2**32, size=2).tolist()
            particles = injection.particles.take(slice(injection.offsets[row], injection.offsets[row + 1]))
            emitters, fates = emit(particles, marks, site.density, particle_seed)
            pulses = read_out(collect(self._engine.stream(emitters, light_seed)), self.detector, config, rng)
            if config.trigger != "none" and not triggers(pulses, self.detector, config.trigger_modules):
                outcomes.append(_Outcome(stream, number, {}, None))
                continue
            labels = {name: column[row] for name, column in injection.labels.items()}
            labels["deposited_energy"] = fates.deposited_energy.sum()
            if self._has_muons:
                labels |= muon_labels(particles, fates, site.origin)
            if config.kind == "bundle":
                labels |= bundle_labels(particles, fates)
            outcomes.append(_Outcome(stream, number, labels, pulses))
        return outcomes

    def _assemble(self, ids: list[int], outcomes: list[_Outcome]) -> Events:
        labels = {name: np.array([event.labels[name] for event in outcomes]) for name in outcomes[0].labels}
        if self._table:
            vertex = np.column_stack([labels[f"vertex_{axis}"] for axis in "xyz"])
            labels["is_contained"] = self._site.inner.contains(vertex - self._site.origin)
        else:
            # How many events will be injected in all is not known yet, but the share that has triggered so far tells.
            streams = [event.stream for event in outcomes]
            labels["weight"] *= [stream.written / stream.injected / stream.total for stream in streams]
        labels["source_run"] = np.full(len(ids), self._run_name())
        pulses = [event.pulses for event in outcomes if event.pulses is not None]
        offsets = offsets_from_counts(np.array([len(event.time) for event in pulses]))
        sensor, time, charge = map(np.concatenate, zip(*pulses, strict=True))
        return Events.from_hits(self.detector, offsets, sensor, time, charge, event_id=np.array(ids), labels=labels)

    def _run_name(self) -> str:
        """Tells apart runs whose ids overlap. The shards of a run share it, wherever their inputs lie."""
        settings = {field.name: getattr(self.config, field.name) for field in fields(SimulationConfig)}
        settings |= {name: Path(settings[name] or "").name for name in ("particles", "geometry", "tables", "ice")}
        settings |= {"workers": None, "shard": self.config.shard_of[1]}
        numbers = {name: float(value) if isinstance(value, int) else value for name, value in settings.items()}
        digest = hashlib.sha256(repr(numbers).encode()).hexdigest()[:8]
        return f"{self.config.kind or 'particles'}-seed{self.config.seed}-{digest}"


def simulate(config: SimulationConfig) -> Iterator[Events]:
    """Yield the events in chunks, which `write_store` takes as they are."""
    return Simulation(config).chunks()
