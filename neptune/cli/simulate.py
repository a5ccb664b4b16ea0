"""neptune simulate."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from neptune import __version__
from neptune.events import write_store
from neptune.events.store import MANIFEST
from neptune.memory import keep_freed_memory
from neptune.outputs import check_folder, output_folder
from neptune.progress import note, progress
from neptune.simulation import Simulation, SimulationConfig, random_simulations
from neptune.simulation.config import RANDOM
from neptune.simulation.random_arrays import array_ids

COMMON = ("kind", "events", "geometry", "noise", "min_energy", "max_energy", "seed")
_STORES_MARKER = "_stores.json"


@dataclass(frozen=True, kw_only=True)
class _Output:
    out: Path
    """The store to write. With --geometry random, a folder of stores."""
    overwrite: bool = False
    """Replace a finished output."""


@dataclass(frozen=True, kw_only=True)
class Options(SimulationConfig, _Output):
    pass


def _provenance(config: SimulationConfig) -> dict[str, Any]:
    return {"command": "simulate", **{field.name: getattr(config, field.name) for field in fields(SimulationConfig)}}


def _write(simulation: Simulation, out: Path, overwrite: bool, advance: Callable[[int], None]) -> int:
    return len(write_store(out, simulation.chunks(advance), _provenance(simulation.config), overwrite=overwrite))


def _run_random(options: Options) -> None:
    ids = array_ids(options)
    total = sum(map(len, ids.values()))
    with output_folder(options.out, options.overwrite, marker=_STORES_MARKER) as folder:
        with progress("Simulating", total) as advance:
            for number, simulation in random_simulations(options):
                _write(simulation, folder / f"array-{number:05d}", False, advance)
        stores = sorted(path.name for path in folder.iterdir())
        marker = {"written_by": f"neptune {__version__}", "provenance": _provenance(options), "stores": stores}
        (folder / _STORES_MARKER).write_text(json.dumps(marker, default=str), encoding="utf-8")
    note(f"Wrote {total:,} events in {len(ids):,} random arrays to {options.out}, with --seed {options.seed}.")


def run(options: Options) -> None:
    keep_freed_memory()
    if options.geometry == RANDOM:
        _run_random(options.seeded())
        return
    check_folder(options.out, options.overwrite, MANIFEST)
    simulation = Simulation(options)
    total = len(simulation.positions)
    with progress("Simulating", total) as advance:
        written = _write(simulation, options.out, options.overwrite, advance)
    note(f"Wrote {written:,} events to {options.out}, with --seed {simulation.config.seed}.")
    if written < total:
        note(f"The other {total - written:,} in {options.particles} did not trigger. --trigger none keeps them.")
