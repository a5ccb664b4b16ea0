"""Make the yield tables of a medium, a depth at a time, so that the work can resume."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numba
import numpy as np

from neptune.caches import cache_folder
from neptune.errors import NeptuneError
from neptune.optics.anisotropy_fit import measure_anisotropy, with_anisotropy
from neptune.optics.backtrace import Record, trace
from neptune.optics.cells import Cells, muon_cells, shower_cells, shower_kernel
from neptune.optics.compiling import start_numba
from neptune.optics.cone import cone_factors
from neptune.optics.directions_fit import fit_directions, murkiness_at, summary_of
from neptune.optics.media import BUILT_IN, load_medium
from neptune.optics.medium import NOMINAL, Z_MAX, Z_MIN, Medium, Scaling
from neptune.optics.splines import Table
from neptune.optics.table_fit import Patterns, find_patterns, fit_table, project
from neptune.optics.tables import FORMAT_VERSION, MARKER, BareTables, YieldTables, load_tables, save_tables
from neptune.optics.transport import kernel_optics
from neptune.outputs import check_folder, claim, output_file, output_folder
from neptune.progress import note, progress

MAX_DEPTHS = 400
_PILOT_DEPTHS = 8
_MAX_EFFORT = 2.5
"""Dusty and shallow ice gets up to this many times the steps, since a step there gets less far."""
_TABLES = (False, True, False, True)
"""Whether each is for tracks. The first two are for the standard module, and the others for a bare one."""
_UNLAYERED_BOOST = 3
"""A medium without layers has one depth, which gets the steps of this many."""
_ANISOTROPY_STEP_SHARE, _MAX_ANISOTROPY_STEPS = 0.8, 25_000_000
"""Of a depth's steps, for each of the two runs that measure the anisotropy at every second depth."""


@dataclass(frozen=True, kw_only=True)
class TabulationConfig:
    """How finely and how precisely to tabulate."""

    steps: int = 50_000_000
    """Photon steps at each depth of clear ice. Time grows in proportion, and noise falls with the square root."""
    z_min: float = Z_MIN
    """Lowest module to cover, in metres above a depth of 1948.07 m. Leave room for the tilt."""
    z_max: float = Z_MAX
    """Highest module to cover."""
    z_step: float = 10.0
    """Metres between tabulated depths, at most."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not 100_000 <= self.steps <= 1_000_000_000:
            raise NeptuneError(f"steps must lie between 100,000 and 1,000,000,000, got {self.steps:,}.")
        if not (self.z_step > 0 and 0 < (self.z_max - self.z_min) / self.z_step <= MAX_DEPTHS):
            raise NeptuneError(
                f"z_max must lie above z_min by at most {MAX_DEPTHS} times a positive z_step, "
                f"got {self.z_min:g} to {self.z_max:g} in steps of {self.z_step:g}."
            )
        if self.seed < 0:
            raise NeptuneError(f"seed must not be negative, got {self.seed}.")

    def heights(self) -> np.ndarray:
        return np.linspace(self.z_min, self.z_max, int(np.ceil((self.z_max - self.z_min) / self.z_step)) + 1)


QUICK = TabulationConfig(steps=10_000_000, z_step=20.0)


def _in_threads[T](work: Callable[[int], T], items: list[int], description: str, total: int) -> Iterator[T]:
    start_numba()
    pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    try:
        with progress(description, total, completed=total - len(items)) as advance:
            for result in pool.map(work, items):
                advance(1)
                yield result
    finally:
        pool.shutdown(cancel_futures=True)


class _Tabulation:
    """One medium's work in progress. Each finished piece is a file in `folder`."""

    def __init__(self, medium: Medium, config: TabulationConfig, folder: Path) -> None:
        self.medium, self.seed, self.folder = medium.simplified(), config.seed, folder
        layered = medium.scattering.shape[1] > 1
        self.z = config.heights() if layered else np.zeros(1)
        self.steps = config.steps * (1 if layered else _UNLAYERED_BOOST)
        self.murkiness = murkiness_at(self.medium, self.z)
        self.effort = np.clip(self.murkiness, 1, _MAX_EFFORT)
        self.real_medium, self.source_z = medium, np.linspace(self.z[0], self.z[-1], len(self.z) // 2 + 1)
        self.optics, self.kernel = kernel_optics(self.medium), shower_kernel(medium)

    def _trace(self, depth: int, histograms: list[np.ndarray] | None) -> tuple[list[Cells], Record]:
        """The cells are those of `_TABLES`. A pilot has no `histograms` yet."""
        pilot, z = histograms is None, self.z[depth]
        steps = int(self.steps * self.effort[depth]) // (2 if pilot else 1)
        record = trace(self.medium, self.optics, z, steps, histograms, np.random.default_rng([self.seed, depth, pilot]))
        cells = []
        for collector in range(2):
            showers, muons = (tally.of(collector) for tally in record.tallies)
            cells += [shower_cells(showers, self.kernel, self.medium, z), muon_cells(muons, self.medium, z)]
        return cells, record

    def pilot(self) -> tuple[list[tuple[Patterns, Patterns]], list[np.ndarray], np.ndarray]:
        """From a few depths: the patterns of each table, the directions' histogram of each source, and the cone."""

        def run(depth: int) -> list[Any]:
            cells, record = self._trace(depth, None)
            return [*cells, *(tally.histogram for tally in record.directions), record.cone]

        path = self.folder / "pilot.npz"
        if not path.exists():
            depths = np.unique(((np.arange(_PILOT_DEPTHS) + 0.5) * len(self.z) / _PILOT_DEPTHS).astype(int)).tolist()
            results = list(zip(*_in_threads(run, depths, "Pilot depths", len(depths)), strict=True))
            tables, sums = results[: len(_TABLES)], results[len(_TABLES) :]
            found = [array for cells in tables for patterns in find_patterns(list(cells)) for array in patterns]
            _save(path, [*found, *(np.sum(parts, axis=0) for parts in sums)])
        *found, showers, muons, cone = _load(path)
        halves = list(map(Patterns, found[::2], found[1::2]))
        return list(zip(halves[::2], halves[1::2], strict=True)), [showers, muons], cone_factors(cone)

    def depths(self, patterns: list[tuple[Patterns, Patterns]], histograms: list[np.ndarray]) -> list[np.ndarray]:
        """Stacked over z: what `project` gives for each table, then what `summary_of` gives for each source."""

        def run(depth: int) -> list[np.ndarray]:
            cells, record = self._trace(depth, histograms)
            return [*map(project, cells, patterns), *chain.from_iterable(map(summary_of, record.directions))]

        return self._each("Depths", len(self.z), run)

    def anisotropy(self) -> list[np.ndarray]:
        """For showers and muons, what `measure_anisotropy` gives, stacked over the source's z."""
        steps = min(int(self.steps * _ANISOTROPY_STEP_SHARE), _MAX_ANISOTROPY_STEPS)

        def measure(depth: int) -> np.ndarray:
            rng = np.random.default_rng([self.seed, depth, 2])
            return measure_anisotropy(self.real_medium, self.source_z[depth], steps, rng)

        return self._each("Birefringence", len(self.source_z), measure)

    def _each(self, name: str, depths: int, compute: Callable[[int], Iterable[np.ndarray]]) -> list[np.ndarray]:
        paths = [self.folder / f"{name.lower()}-{depth}.npz" for depth in range(depths)]
        missing = [depth for depth, path in enumerate(paths) if not path.exists()]
        if len(missing) < len(paths):
            note(f"Resuming with {len(paths) - len(missing)} of {len(paths)} depths done.")
        list(_in_threads(lambda depth: _save(paths[depth], compute(depth)), missing, name, len(paths)))
        return [np.stack(arrays) for arrays in zip(*map(_load, paths), strict=True)]

    def tables(self) -> tuple[Table, Table, BareTables]:
        patterns, histograms, cone = self.pilot()
        *projections, shower_sites, shower_colours, muon_sites, muon_colours = self.depths(patterns, histograms)
        tables = [
            fit_table(values, chosen, self.z, self.medium, is_track)
            for values, chosen, is_track in zip(projections, patterns, _TABLES, strict=True)
        ]
        if self.real_medium.anisotropy is not None:
            measured = self.anisotropy()
            tables = [
                with_anisotropy(each, measured[each.is_track], self.source_z, self.real_medium) for each in tables
            ]
        shower = fit_directions(histograms[0], self.murkiness, shower_sites, shower_colours)
        muon = fit_directions(histograms[1], self.murkiness, muon_sites, muon_colours)
        return tables[0], tables[1], BareTables(tables[2], tables[3], shower, muon, cone)


def _save(path: Path, arrays: Iterable[np.ndarray]) -> None:
    with output_file(path, overwrite=True) as staged:
        np.savez(staged, *arrays)


def _load(path: Path) -> list[np.ndarray]:
    with np.load(path) as saved:
        return list(saved.values())


def _job_name(medium: Medium, config: TabulationConfig) -> str:
    return hashlib.sha256(f"{FORMAT_VERSION} {medium.fingerprint()} {config}".encode()).hexdigest()[:16]


def tabulate(
    source: str | Path,
    out: Path,
    config: TabulationConfig = TabulationConfig(),
    scaling: Scaling = NOMINAL,
    overwrite: bool = False,
) -> YieldTables:
    """Write the tables of a medium (see `load_medium`) to the folder `out`, on `NUMBA_NUM_THREADS` threads.

    Unfinished work stays in a hidden folder beside `out`, and the same call takes it up again.
    """
    medium = load_medium(source, scaling)
    with claim(out, [] if source in BUILT_IN else [source]):
        check_folder(out, overwrite, MARKER)
        unfinished = out.resolve().with_name(f".{out.resolve().name}.unfinished")
        job = _Tabulation(medium, config, unfinished / _job_name(medium, config))
        job.folder.mkdir(parents=True, exist_ok=True)
        shower, muon, bare = job.tables()
        tables = YieldTables(
            name=medium.name,
            density=medium.density,
            shower=shower,
            muon=muon,
            bare=bare,
            tilt=medium.tilt,
            provenance={"medium": medium.fingerprint(), "scaling": asdict(scaling), "tabulation": asdict(config)},
        )
        with output_folder(out, overwrite, marker=MARKER) as staged:
            save_tables(tables, staged)
        shutil.rmtree(unfinished, ignore_errors=True)
    return tables


def tables_for(source: str | Path, scaling: Scaling = NOMINAL) -> YieldTables:
    """Tables for any medium: shipped ones where they fit, else quick ones, made once and kept in the user's cache."""
    shape = replace(scaling, efficiency=1.0)  # The efficiency is a plain factor.
    if source in BUILT_IN and shape == NOMINAL:
        return load_tables(source).with_efficiency(scaling.efficiency)
    medium = load_medium(source, shape)
    folder = cache_folder("tables") / _job_name(medium, QUICK)
    with claim(folder, wait=True):  # Jobs that share a home may all be here at once. The first makes the tables.
        if not (folder / MARKER).exists():
            note(f"Making quick tables for {medium.name} in {folder}. 'neptune tabulate' makes more precise ones.")
            tabulate(source, folder, QUICK, shape)
    return load_tables(folder).with_efficiency(scaling.efficiency)
