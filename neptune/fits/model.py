"""The expected light of a detector in its medium, and one event's likelihood under it."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.fits.arrivals import Timing
from neptune.fits.config import DEFAULTS, LikelihoodConfig
from neptune.fits.descent import REACH, descend, empty_notes
from neptune.fits.hypothesis import LOG_ENERGY, SIZE, TURN
from neptune.fits.likelihood import Array, Readings, Response, empty_room, fill_binned, fill_charges
from neptune.optics.equipping import module_kinds
from neptune.optics.media import load_medium
from neptune.optics.sensor_kinds import KINDS, STANDARD_KIND
from neptune.optics.sensors import origin_height
from neptune.optics.tables import load_tables
from neptune.optics.tilt import layer_shift
from neptune.progress import note
from neptune.readers.tables import integers, read_table

_POISSON_SHAPE = 1e12
_RAYLEIGH_68 = math.sqrt(-2 * math.log(0.32))
_UNINFORMED_68 = math.acos(1 - 2 * 0.68)


class LightModel:
    """What every module of a detector expects from a source. Modules are the rows of `Detector.module_positions`."""

    def __init__(self, detector: Detector, config: LikelihoodConfig = DEFAULTS) -> None:
        tables = load_tables(detector.medium if config.tables is None else Path(config.tables))
        if tables.medium != detector.medium:
            raise NeptuneError(
                f"{config.tables} describes {tables.medium}, but {detector.name} stands in {detector.medium}. Give "
                f"other --tables, or --medium {tables.medium} if the file does not say what surrounds it."
            )
        if not detector.complete:
            note(f"The fit knows only {detector.name}. Give --geometry, so that it counts the dark modules too.")
        self.detector, self.config = detector, config
        self.positions = detector.module_positions - detector.origin
        working = np.ones(len(detector)) if detector.dead is None else ~detector.dead
        working_share = np.bincount(detector.module_index, working) / np.bincount(detector.module_index)
        self.live = working_share > 0
        if config.exclude is not None:
            self.live[_listed_modules(Path(config.exclude), detector)] = False
        if self.live.any():
            tables.check_covers(self.positions[self.live, 2], origin_height(detector))
        tables = tables.seen_from(origin_height(detector)).with_efficiency(config.efficiency)
        self.tables = tables.with_corrections(birefringence=config.birefringence, tilt=config.tilt)
        shifts = [layer_shift(self.tables.tilt, *point) for point in self.positions.tolist()]
        gain, is_bare = _responses(detector, has_bare=tables.bare is not None)
        modules = np.column_stack([self.positions, np.array(shifts, float), gain * working_share, is_bare])
        bare = self.tables.bare or self.tables
        self.showers = Array(self.tables.shower, bare.shower, self.tables.tilt, modules)
        self.tracks = Array(self.tables.muon, bare.muon, self.tables.tilt, modules)

    def expected(self, source: np.ndarray, edges: np.ndarray, noise_hz: float = 0.0, track: bool = False) -> np.ndarray:
        """(modules, bins) photoelectrons between rising times, from a `hypothesis` and noise. Excluded ones get 0."""
        count, edges = len(self.live), np.array(edges, float)
        bounds, times = len(edges) * np.arange(count + 1), np.tile(edges, count)
        readings = Readings(np.arange(count), bounds, times, times, np.arange(0), edges[0], 0.0, noise_hz * 1e-9)
        out, timing = np.empty(len(times)), Timing(float(self.config.jitter_ns), 0.0, 1.0)
        fill_binned(self.tracks if track else self.showers, readings, timing, source, empty_room(0, len(edges)), out)
        return out.reshape(count, -1)[:, 1:] * self.live[:, None]


def _responses(detector: Detector, has_bare: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each module, with its PMTs as one sensor: a factor on its table, and whether that is the bare one.

    A module of an unknown kind counts as the medium's standard one.
    """
    names, index = np.unique(module_kinds(detector), return_inverse=True)
    standard = KINDS[STANDARD_KIND[detector.medium]]
    kinds = [KINDS.get(name, standard) for name in names.tolist()]
    gain = np.array([kind.light() / standard.light() for kind in kinds])
    is_bare = np.array([has_bare and kind is not standard and len(kind.directions) > 1 for kind in kinds])
    return np.where(is_bare, gain * load_medium(detector.medium).acceptance.mean(), gain)[index], is_bare[index]


def _listed_modules(path: Path, detector: Detector) -> np.ndarray:
    table = read_table(path, ["string"], ["module"])
    names = [name for name in ("string", "module") if name in table.column_names]
    listed = {*zip(*(integers(table, name, path).tolist() for name in names), strict=True)}
    known = list(zip(*(getattr(detector, name).tolist() for name in names), strict=True))
    if detector.complete and (unknown := listed - set(known)):
        which = ", ".join(f"{name} {number}" for name, number in zip(names, min(unknown), strict=True))
        raise NeptuneError(f"{path} lists {which}, which {detector.name} does not have. Correct or remove that row.")
    return detector.module_index[[key in listed for key in known]]


class Stage(NamedTuple):
    """How closely a descent looks. Early ones blur the model, which smooths false minima away."""

    jitter_ns: float
    stray_share: float
    stray_ns: float
    steps: int
    tolerance: float
    model_error: float = 0.0
    grain_pe: float = 0.0
    """Dark modules that expect less are sampled, in proportion to their light, and stand for this much each."""
    charge_power: float = 1.0


class Minimum(NamedTuple):
    source: np.ndarray
    cost: float
    converged: bool
    information: np.ndarray
    gradient: np.ndarray

    def covariance(self, free: np.ndarray) -> np.ndarray:
        """(`SIZE`, `SIZE`), of which the fixed parameters' rows mean nothing."""
        return np.linalg.inv(self.information * np.outer(free, free) + np.diag((3 * REACH) ** -2.0))

    def angular_error(self, free: np.ndarray, factor: float, floor_deg: float) -> float:
        """The radius that holds 68%."""
        sigma = math.sqrt(abs(np.trace(self.covariance(free)[TURN:, TURN:])) / 2)
        return min(math.hypot(factor * _RAYLEIGH_68 * sigma, math.radians(floor_deg)), _UNINFORMED_68)


class Surface:
    """One event's cost, as a function of the hypothesis."""

    def __init__(self, array: Array, readings: Readings) -> None:
        self.array, self.readings = array, readings
        self._room = empty_room(len(readings.dark), int(np.diff(readings.bounds).max(initial=1)))
        self._notes = empty_notes()

    def charges(self, source: np.ndarray, modules: np.ndarray) -> np.ndarray:
        out = np.empty(len(modules))
        fill_charges(self.array, source, modules, self._room, out)
        return out

    def scaled_to(self, source: np.ndarray, modules: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A copy with the energy that best explains the charges seen. Roots keep a near module from deciding it."""
        source, expected = source.copy(), self.charges(source, modules)
        source[LOG_ENERGY] += 2 * math.log((np.sqrt(seen).sum() + 1e-9) / (np.sqrt(expected).sum() + 1e-9))
        return source

    def minimum(self, start: np.ndarray, free: np.ndarray, stage: Stage) -> Minimum:
        """Descend from `start`. The cost counts every dark module, so that minima can be compared."""
        dark, source, sums = self.readings.dark, start.copy(), np.empty((SIZE + 1, SIZE))
        if len(dark):
            chance = np.minimum(self.charges(start, dark) / stage.grain_pe, 1.0)
            chosen = np.flatnonzero(np.diff(np.rint(np.cumsum(chance)), prepend=0))
            self._room.sample[: len(chosen), 0], self._room.sample[: len(chosen), 1] = dark[chosen], 1 / chance[chosen]
            self._room.sample[len(chosen), 1] = 0
        shape = gamma_shape(stage.model_error)
        timing = Timing(float(stage.jitter_ns), float(stage.stray_share), float(stage.stray_ns))
        response, limits = Response(timing, shape, stage.charge_power), (stage.steps, stage.tolerance)
        cost, converged = descend(
            self.array, self.readings, response, source, free, *limits, self._room, self._notes, sums
        )
        if len(dark):
            cost += shape * np.log1p(self.charges(source, dark) / shape).sum()
        finite = math.isfinite(cost) and bool(np.isfinite(sums).all())
        return Minimum(source, cost if finite else math.inf, converged and finite, sums[:SIZE], sums[SIZE])


def gamma_shape(model_error: float) -> float:
    return 1 / max(model_error**2, 1 / _POISSON_SHAPE)


def lowest(minima: list[Minimum]) -> Minimum:
    return min(minima, key=lambda minimum: minimum.cost)
