"""Inject, follow, read out and trigger, until there are enough events.

Every injected event has random numbers of its own, keyed by its number in its stream. So the events depend neither on
the number of workers, nor on what became of the events before them.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from neptune.cores import available_cores
from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.events import WINDOW_LABELS
from neptune.events.ragged import reduce_events, rows_of, split_by_budget
from neptune.events.splits import SPLIT_KEY
from neptune.events.store import ROW_GROUP_HITS
from neptune.shifts.background import overlay
from neptune.shifts.noise import event_random
from neptune.shifts.stray_columns import DIRECTION_COLUMNS
from neptune.simulation.bundles import inject_bundles
from neptune.simulation.config import DOUBLE_CASCADE_MIN_M, RANDOM, SimulationConfig
from neptune.simulation.emission import Fates, emit, landmarks
from neptune.simulation.engines import open_engine
from neptune.simulation.neutrinos import inject_cascades, inject_double_cascades, inject_tracks
from neptune.simulation.noise_events import NoiseSearch
from neptune.simulation.particle_table import read_particles
from neptune.simulation.particles import MUON, Injection, Particles
from neptune.simulation.readout import collect
from neptune.simulation.recording import NoTriggerError, Record, Recorder, gathered
from neptune.simulation.site import Site, open_detector
from neptune.simulation.streams import FOLLOW, INJECT, MIX, Stream, digest, run_name
from neptune.simulation.triggers import DENSE_M, dense_modules
from neptune.simulation.truth import bundle_labels, muon_labels, topology
from neptune.simulation.volumes import Volume

_CHUNK_EVENTS = 1000
_MAX_DEFAULT_WORKERS = 8
"""Beyond this, threads mostly wait for Python's lock. Shards go further."""
_TASK_EVENTS, _TASK_GEV = 80, 1.5e7
"""A worker's task holds about this many events or this much energy."""
_FIRST_EVENTS, _FIRST_COST = 256, 5
"""Among the first events tasks are so many times smaller, so that a short run does little work in vain."""
_PATIENCE = {"tables": 3000, "photons": 300}
_TAU_PATIENCE = 200_000
_COINCIDENT_MUONS: dict[str, Any] = {
    **{"kind": "bundle", "min_energy": 1e4, "max_energy": 1e6, "spectral_index": 2.7, "contained": False},
    **{"trigger": "modules", "noise": False, "bioluminescence": 0.0, "particles": None, "events": 10**10},
}
"""Steep like the cosmic rays, so that most are dim single muons."""


class _Trial(NamedTuple):
    """An injected event, and what the detector made of it."""

    stream: Stream
    tried: int
    """How many events this shard has injected from the stream, up to this one."""
    key: int
    labels: dict[str, Any]
    record: Record | None
    """None if it did not trigger."""


type _Task = Callable[[], list[_Trial]]


class Simulation:
    """One run in one detector. Making it opens and checks every input; `chunks` does the work."""

    def __init__(self, config: SimulationConfig, detector: Detector | None = None, first_id: int = 0) -> None:
        """`detector` stands in for `config.geometry`. The ids of drawn events count on from `first_id`."""
        if detector is None and config.geometry == RANDOM:
            raise NeptuneError("Random arrays need a store each. Use neptune.simulation.random_simulations for them.")
        self._has_own_seed = config.seed is None
        self.config = config = config.seeded()
        """With the seed that is used."""
        self.detector = detector or open_detector(config.geometry, config.medium, config.sensors)
        if config.chosen_trigger == "modules" and config.trigger_modules > self.detector.num_modules:
            raise NoTriggerError(
                f"{self.detector.name} has {self.detector.num_modules} modules, so a trigger on "
                f"{config.trigger_modules} can never fire. Lower --trigger_modules, or pass --trigger none."
            )
        self._table = None if config.particles is None else read_particles(config.particles, self.detector.origin)
        self._engine = open_engine(config, self.detector)
        self._site = _open_site(config, self.detector, self._engine.density)
        self._recorder = Recorder(config, self.detector)
        self._first_id = first_id
        self.patience = _PATIENCE[config.engine]
        """The run gives up if none of so many first events triggers."""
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
            muons = self._coincident_muons(pool)
            ids: list[int] = []
            trials: list[_Trial] = []
            hits = 0
            for event_id, trial in self._given(pool) if self._table else self._drawn(pool):
                advance(1)
                if trial.record is None:
                    continue
                ids.append(event_id)
                trials.append(trial)
                hits += trial.record.batch.num_hits[trial.record.row]
                if len(ids) == _CHUNK_EVENTS or hits > ROW_GROUP_HITS:
                    yield self._assemble(ids, trials, muons)
                    ids, trials, hits = [], [], 0
            if ids:
                yield self._assemble(ids, trials, muons)
        finally:
            pool.shutdown(cancel_futures=True)

    def _given(self, pool: Executor) -> Iterator[tuple[int, _Trial]]:
        assert self._table is not None
        ids, injection = self._table
        tasks = self._tasks(Stream(self.config, "particles"), injection, np.array(self.positions, dtype=int), 0, 0)
        triggered = False
        for trial in self._trials(pool, tasks):
            triggered |= trial.record is not None
            yield ids[trial.tried - 1], trial
        if not triggered:
            low, high = self.detector.positions.min(axis=0), self.detector.positions.max(axis=0)
            extent = ", ".join(f"{axis} {a:.0f} to {b:.0f}" for axis, a, b in zip("xyz", low, high, strict=True))
            raise NeptuneError(
                f"None of the {len(self.positions):,} events in {self.config.particles} triggers. Check that they "
                f"are in the frame of {self.detector.name} ({extent} m) and in GeV, or pass --trigger none."
            )

    def _drawn(self, pool: Executor) -> Iterator[tuple[int, _Trial]]:
        """Single and double cascades come from streams of their own, so that their share holds after the trigger."""
        config = self.config
        assert config.events is not None
        share = config.double_share if config.kind == "double-cascade" else 0.0
        doubles = round(share * config.events)
        process = str(config.kind).removeprefix("double-")
        inject = {"track": inject_tracks, "bundle": inject_bundles, "cascade": inject_cascades}.get(process)
        stream = Stream(config, process, inject, config.events - doubles)
        common = self._triggered(pool, stream)
        rare = self._triggered(pool, Stream(config, "double_cascade", inject_double_cascades, doubles))
        for start, stop in pairwise([*self.positions[::_CHUNK_EVENTS], self.positions.stop]):
            is_rare = stream.rng(MIX, start).permutation(stop - start) < round(share * stop) - round(share * start)
            for event_id, double in enumerate(is_rare, self._first_id + start):
                yield event_id, next(rare if double else common)

    def _coincident_muons(self, pool: Executor) -> Iterator[Record]:
        """Atmospheric muons that would trigger by themselves, without noise and never the same twice."""
        config = self.config
        seed, modules = digest(run_name(config)), min(config.trigger_modules, 8)
        config = replace(
            config, **_COINCIDENT_MUONS, seed=seed, trigger_modules=modules, afterpulses=config.has_stray_pulses
        )
        muons = Simulation(config, self.detector)
        for trial in muons._triggered(pool, Stream(config, "bundle", inject_bundles)):
            assert trial.record is not None
            yield trial.record

    def _triggered(self, pool: Executor, stream: Stream) -> Iterator[_Trial]:
        tasks = self._injected(stream) if stream.inject else self._noise_tasks(stream)
        for followed, trial in enumerate(self._trials(pool, tasks), 1):
            if trial.record is not None:
                stream.injected, stream.written = trial.tried, stream.written + 1
                yield trial
            elif not stream.written and followed >= self.patience:
                raise self._no_trigger(followed)

    def _no_trigger(self, followed: int) -> NoTriggerError:
        config, name = self.config, self.detector.name
        low, high = config.energy_range
        is_simple = config.chosen_trigger == "modules"
        return NoTriggerError(
            f"None of the first {followed:,} events between {low:g} and {high:g} GeV "
            f"{f'lit {config.trigger_modules} modules of' if is_simple else 'triggered'} {name}. Raise --min_energy "
            f"or --max_energy, {'lower --trigger_modules, ' * is_simple}try --volume dense, or pass --trigger none."
        )

    def _injected(self, stream: Stream) -> Iterator[_Task]:
        """The shards take turns at the stream's blocks."""
        assert stream.inject is not None
        size = 64 if self.config.kind == "bundle" else 1024  # A bundle can hold 10,000 muons.
        (shard, shards), wanted = self.config.shard_of, 0
        for tried in count(0, size):
            first = tried * shards + shard * size
            injection = stream.inject(self.config, self._site, size, stream.rng(INJECT, first))
            wanted += len(injection.wanted)
            if not wanted and tried > _TAU_PATIENCE:
                raise NeptuneError(
                    f"None of {_TAU_PATIENCE:,} taus flew the {DOUBLE_CASCADE_MIN_M:g} m that make a double cascade, "
                    "which takes about 100 TeV. Raise --max_energy, or lower --spectral_index."
                )
            yield from self._tasks(stream, injection, injection.wanted, first, tried)

    def _tasks(self, stream: Stream, injection: Injection, rows: np.ndarray, first: int, tried: int) -> Iterator[_Task]:
        """The injection's events have the numbers from `first` on, and this shard has `tried` others before them."""
        costs = 1 / _TASK_EVENTS + injection.labels["energy"][rows] / _TASK_GEV
        costs[tried + rows < _FIRST_EVENTS] *= _FIRST_COST
        for start, stop in pairwise(split_by_budget(costs, 1 if self.config.engine == "tables" else 0)):
            yield partial(self._follow, stream, injection, rows[start:stop], first, tried)

    def _noise_tasks(self, stream: Stream) -> Iterator[_Task]:
        recorder, (shard, shards) = self._recorder, self.config.shard_of
        search = None if self.config.chosen_trigger == "none" else NoiseSearch(recorder)
        dark = recorder.dark(-recorder.margins_ns[0], recorder.margins_ns[1])

        def listen(tried: int) -> list[_Trial]:
            keys = stream.keys(np.array([tried * shards + shard]))
            found = search.triggers(int(keys[0])) if search else [(recorder.complete([dark], keys)[0], np.nan)]
            return [
                _Trial(stream, tried + 1, key, {"topology": "noise", "weight": rate_hz}, record)
                for key, (record, rate_hz) in enumerate(found or [(None, 0.0)], int(keys[0]))
            ]

        return (partial(listen, tried) for tried in count())

    def _trials(self, pool: Executor, tasks: Iterator[_Task]) -> Iterator[_Trial]:
        """Work a little ahead on threads, except with the photon engine, which has its own."""
        if self._workers == 1 or self.config.engine == "photons":
            for task in tasks:
                yield from task()
            return
        pending: deque[Future[list[_Trial]]] = deque()
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > 4 * self._workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()

    def _follow(self, stream: Stream, injection: Injection, rows: np.ndarray, first: int, tried: int) -> list[_Trial]:
        site, keys = self._site, stream.keys(first + rows)
        starts, stops = injection.offsets[rows], injection.offsets[rows + 1]
        all_marks = landmarks(site, injection.particles.take(rows_of(starts, stops - starts)))
        trials: list[_Trial] = []
        readouts, followed = [], []
        for row, key, marks in zip(rows, keys, np.split(all_marks, np.cumsum(stops - starts)[:-1]), strict=True):
            rng = stream.rng(FOLLOW, first + int(row))
            particle_seed, light_seed = rng.integers(2**32, size=2).tolist()
            particles = injection.particles.take(slice(injection.offsets[row], injection.offsets[row + 1]))
            emitters, fates = emit(particles, marks, site.density, particle_seed)
            light = collect(self._engine.stream(emitters, light_seed))
            if readout := self._recorder.read(light, injection.labels["vertex_t"][row], rng):
                readouts.append(readout)
                followed.append((len(trials), particles, fates))
            trials.append(_Trial(stream, tried + int(row) + 1, int(key), {}, None))

        records = self._recorder.complete(readouts, keys[[place for place, _, _ in followed]])
        for (place, particles, fates), record in zip(followed, records, strict=True):
            if record is not None:
                labels = self._labels(injection, rows[place], particles, fates)
                trials[place] = trials[place]._replace(labels=labels, record=record)
        return trials

    def _labels(self, injection: Injection, row: int, particles: Particles, fates: Fates) -> dict[str, Any]:
        labels: dict[str, Any] = muon_labels(particles, fates, self._site.origin) if self._has_muons else {}
        labels |= {name: column[row] for name, column in injection.labels.items()}
        labels |= {"deposited_energy": fates.deposited_energy.sum(), "topology": topology(particles, fates, self._site)}
        return labels | bundle_labels(particles, fates) if self.config.kind == "bundle" else labels

    def _assemble(self, ids: list[int], trials: list[_Trial], muons: Iterator[Record]) -> Events:
        config, detector = self.config, self.detector
        events = gathered([trial.record for trial in trials if trial.record])
        labels = {name: np.array([trial.labels[name] for trial in trials]) for name in trials[0].labels}
        has_light = reduce_events(np.maximum, events.extras["is_signal"], events.offsets) > 0
        labels["topology"] = np.where(has_light, labels["topology"], "noise")
        if self._table:
            vertex = np.column_stack([labels[f"vertex_{axis}"] for axis in "xyz"])
            labels["is_contained"] = self._site.inner.contains(vertex - self._site.origin)
        else:
            labels |= self._generation_labels(trials, labels)
        labels["source_run"] = np.full(len(ids), run_name(config))
        columns = {name: pa.array(column, from_pandas=True) for name, column in labels.items()}
        columns |= {name: events.labels[name] for name in WINDOW_LABELS}
        events = replace(events, event_id=np.array(ids, np.int64), labels=pa.table(columns))

        random = event_random(events, config.seed or 0, "coincident")
        if (is_crossed := (random.uniform() < config.coincident_share) & has_light).any():
            others = gathered([next(muons) for _ in range(is_crossed.sum())])
            choice = np.where(is_crossed, np.cumsum(is_crossed) - 1, -1)
            onset_ns = events.label("window_start") + self._recorder.margins_ns[0] - events.time_offset
            delay_ns = onset_ns + self._recorder.margins_ns[0] * (2 * random.uniform() - 1)
            events = self._recorder.flagged(overlay(events, others, choice, delay_ns))
        if detector.directions is None or len(detector) == detector.num_modules:
            return events
        directions = [axis.astype(np.float32).take(events.sensor) for axis in detector.directions.T]
        return replace(events, extras={**events.extras, **dict(zip(DIRECTION_COLUMNS, directions, strict=True))})

    def _generation_labels(self, trials: list[_Trial], labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The weights, and what `evaluate` needs to share them between runs."""
        config, streams = self.config, [trial.stream for trial in trials]
        assert config.events is not None
        # Shards that drew a seed each are runs of their own, which together hold the whole rate.
        share = len(self.positions) / config.events if self._has_own_seed else 1.0
        low, high = (np.nan, np.nan) if config.kind == "noise" else config.energy_range
        constants = {"min_energy": low, "max_energy": high, "index": config.spectral_index, "share": share}
        constants |= {"margin_m": 0.0 if config.contained else config.margin_m}
        totals = np.array([stream.total for stream in streams])
        return {
            # How many events will be injected in all is not known yet, but the share that has triggered so far tells.
            "weight": labels["weight"] * [stream.written / stream.injected for stream in streams] / totals,
            "generation_process": labels.get("generation_process", np.array([stream.process for stream in streams])),
            "generation_events": labels.get("generation_events", 1.0) * share * totals,
            **{f"generation_{name}": np.full(len(trials), float(value)) for name, value in constants.items()},
            "generation_volume": np.full(len(trials), config.volume),
            SPLIT_KEY: np.array([trial.key for trial in trials]),
        }


def _open_site(config: SimulationConfig, detector: Detector, density: float) -> Site:
    margin_m = 0.0 if config.contained else config.margin_m
    site = Site(detector, density, margin_m, config.depth_m)
    if config.volume == "dense":
        if not (is_dense := dense_modules(detector)).any():
            raise NoTriggerError(f"{detector.name} has no modules within {DENSE_M:g} m of each other. Drop --volume.")
        site.injection = Volume(site.modules[is_dense], margin_m)
    return site


def simulate(config: SimulationConfig) -> Iterator[Events]:
    """Yield the events in chunks, which `write_store` takes as they are."""
    return Simulation(config).chunks()
