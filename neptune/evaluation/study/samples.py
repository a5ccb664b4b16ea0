"""A study's events: labelled, unlabelled and test samples that share no event, in each domain."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.evaluation.study.cleaning import clean_hits
from neptune.evaluation.study.config import StudyOptions, settings_from
from neptune.evaluation.study.work import Work
from neptune.events import Events, EventStore, write_store
from neptune.events.splits import SPLITS
from neptune.progress import progress
from neptune.readers import ReadOptions, open_data
from neptune.shifts.compose import read_muons, shifted_chunks
from neptune.shifts.config import ShiftConfig
from neptune.simulation import Simulation, SimulationConfig

Role = Literal["labelled", "unlabelled", "test"]
_ROLES = get_args(Role)
_BUNDLES = 2000
_BUNDLE_SETTINGS: dict[str, Any] = {
    "kind": "bundle",
    "min_energy": None,
    "max_energy": None,
    "contained": False,
    # Steep like the cosmic rays, so that most coincident muons are dim.
    "spectral_index": 2.7,
}


@dataclass(frozen=True)
class Domain:
    """One version of the world."""

    shift: ShiftConfig
    simulation: SimulationConfig | None
    """None for the user's own events."""


def _simulation_seed(seed: int, purpose: str) -> int:
    """One of 96 bits, so that no model that was trained on `simulate --seed N` has seen the study's events."""
    return int.from_bytes(hashlib.sha256(f"study {purpose} {seed}".encode()).digest()[:12]) | 1 << 95


def _is_test(store: EventStore) -> np.ndarray:
    return store.splits() == SPLITS.index("test")


class Samples:
    def __init__(self, options: StudyOptions) -> None:
        self.options = options
        reading = ReadOptions(geometry=options.geometry, medium=options.medium)
        self._own = None if options.data is None else open_data(options.data, options)
        self._muons = None if options.muons is None else open_data(options.muons, reading)
        self._simulation = None
        if options.simulation:
            self._simulation = settings_from(SimulationConfig, options.simulation, "simulation", events=1)
        self._own_key, self._muons_key = (None if s is None else s.fingerprint for s in (self._own, self._muons))
        self._own_test = np.zeros(0, dtype=bool) if self._own is None else _is_test(self._own)

    def may_have_trained(self, provenance: Mapping[str, Any]) -> bool:
        """Whether a checkpoint's record names the user's events, by content or name, or any study's sample."""
        if self._own is None:
            return False
        record = json.dumps(provenance)
        names = (self._own.whole().fingerprint, json.dumps(Path(str(self.options.data)).absolute().name))
        return any(name in record for name in names) or re.search(r'labelled-[0-9a-f]{16}"', record) is not None

    def test_on_all(self) -> None:
        """Score all the user's events, since no method has seen any."""
        self._own_test = np.ones_like(self._own_test)

    def domain(self, name: str, shift: Mapping[str, Any], medium: Mapping[str, Any]) -> Domain:
        config = settings_from(ShiftConfig, shift, name) if shift else ShiftConfig()
        if self._simulation is not None and not medium:
            return Domain(config, self._simulation)
        if self._own is None:
            return Domain(
                config, settings_from(SimulationConfig, {**self.options.simulation, **medium}, name, events=1)
            )
        if medium:
            raise NeptuneError(f"{name} changes the medium, which needs a new simulation. Use simulation, not data.")
        if config.muon_share and self._muons is None:
            raise NeptuneError(f"{name} has coincident muons. Give events to overlay on your data as muons.")
        return Domain(config, None)

    def sample(self, domain: Domain, role: Role, count: int, clean: bool) -> Work:
        """The store of a domain's first `count` events of a role. The unlabelled one holds no label at all."""
        # Samples share event ids, so one seed would give them the same noise.
        seed = self.options.seed * len(_ROLES) + _ROLES.index(role)
        shift = replace(domain.shift, seed=seed)
        source, open_source = self._source(domain, role, count, seed)
        bundles = None
        if shift.muon_share and self._muons is None and domain.simulation is not None:
            bundles = self._simulated(
                replace(domain.simulation, **_BUNDLE_SETTINGS, events=_BUNDLES, seed=_simulation_seed(seed, "bundles"))
            )

        def make(path: Path) -> None:
            muons = self._muons if bundles is None else EventStore.open(bundles.result())
            overlay = read_muons(muons) if shift.muon_share and muons is not None else None
            chunks: Iterable[Events] = shifted_chunks(open_source(), shift, overlay)
            if clean:
                chunks = (clean_hits(chunk, self.options.cleaning) for chunk in chunks)
            if role == "unlabelled":
                chunks = (replace(chunk, labels=pa.table({})) for chunk in chunks)
            write_store(path, chunks, {"command": "study", "events": count, "shift": asdict(shift), "cleaned": clean})

        muons_key = (bundles or self._muons_key) if shift.muon_share else None
        settings = [source, count, asdict(shift), muons_key, clean and asdict(self.options.cleaning)]
        return Work.named(self.options.out, role, settings, make)

    def _source(self, domain: Domain, role: Role, count: int, seed: int) -> tuple[Any, Callable[[], EventStore]]:
        """What identifies the unshifted events, and the function that opens them."""
        if domain.simulation is None:
            own = self._own_events(role, count)
            return [self._own_key, hashlib.sha256(own.rows.tobytes()).hexdigest()], lambda: own
        # Training never reads a store's test split, so a ninth more is simulated, and some to spare.
        total = max(self.options.labels) if role == "labelled" else count
        events = total if role == "test" else math.ceil(total / 0.9 + 3 * math.sqrt(total))
        simulated = self._simulated(replace(domain.simulation, events=events, seed=_simulation_seed(seed, "events")))

        def opened() -> EventStore:
            store = EventStore.open(simulated.result())
            return store if role == "test" else store.select(np.flatnonzero(~_is_test(store))[:count])

        return simulated, opened

    def _own_events(self, role: Role, count: int) -> EventStore:
        assert self._own is not None
        rows = np.flatnonzero(self._own_test == (role == "test"))
        start = max(self.options.labels) if role == "unlabelled" else 0
        if len(rows) < (needed := 1 if role == "test" else start + count):
            raise NeptuneError(
                f"{self._own.name} has {len(rows):,} events {'in' if role == 'test' else 'outside'} its test split, "
                f"and the study needs {needed:,}. Give more events, or lower labels and unlabelled_events."
            )
        return self._own.select(rows[start : start + count])

    def _simulated(self, config: SimulationConfig) -> Work:
        def make(path: Path) -> None:
            with progress("Simulating", config.events) as advance:
                write_store(path, Simulation(config).chunks(advance), {"command": "simulate", **asdict(config)})

        # As paths, the options that may name a file stand for its content.
        settings = {
            name: Path(value) if isinstance(value, str) and name in ("geometry", "sensors") else value
            for name, value in asdict(replace(config, workers=None)).items()
        }
        return Work.named(self.options.out, "simulated", settings, make)
