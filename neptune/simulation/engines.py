"""The one interface between sources of light and photoelectrons, and the choice of an engine."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.optics.emitters import Emitters, Light
from neptune.optics.equipping import parse_choice
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensors import origin_height, sensors_of
from neptune.optics.tables import YieldTables, load_tables
from neptune.optics.tabulate import tables_for
from neptune.simulation.config import SimulationConfig
from neptune.simulation.table_engine import TableEngine


class Engine(Protocol):
    density: float
    """Of the medium, in g/cm³."""

    def stream(self, emitters: Emitters, seed: int) -> Iterator[Light]:
        """The photoelectrons of one event, in batches of bounded size."""


class _Photons:
    def __init__(self, engine: PhotonEngine) -> None:
        self._engine = engine
        self.density = engine.medium.density

    def stream(self, emitters: Emitters, seed: int) -> Iterator[Light]:
        for sensor, time in self._engine.stream(emitters, seed):
            yield Light(sensor, time, np.ones(len(time)))


def open_engine(config: SimulationConfig, detector: Detector) -> Engine:
    """For a detector from `open_detector` or `equip`. Its light comes by sensor."""
    source = config.ice or detector.medium
    if config.ice:
        _check_medium(detector, "ice", config.ice)
    detector = replace(detector, depth_m=config.depth_m) if config.depth_m else detector
    medium = load_medium(source, config.scaling)
    sensors = sensors_of(detector, medium.acceptance, parse_choice(config.sensors).kinds)
    if config.hole_ice != 1 and not sensors.is_standard.any():
        raise NeptuneError(
            f"--hole_ice shades modules with one PMT that faces down, and {detector.name} has none. Drop the option."
        )
    if config.engine == "tables":
        return TableEngine(_tables(config, detector), detector, sensors, config.clarity)
    medium, modules = medium.seen_from(origin_height(detector), config.clarity), detector.module_positions
    return _Photons(PhotonEngine(medium, modules - detector.origin, config.oversize, config.device, sensors))


def _tables(config: SimulationConfig, detector: Detector) -> YieldTables:
    if config.tables is None:
        return tables_for(config.ice or detector.medium, config.scaling)
    if (config.scattering, config.absorption, config.hole_ice) != (1, 1, 1):
        raise NeptuneError(
            f"The tables in {config.tables} are finished, and only --efficiency can scale them. Pass the other scales "
            "to 'neptune tabulate', or use --ice in place of --tables."
        )
    tables = load_tables(config.tables)
    _check_medium(detector, tables.medium, config.tables)
    return tables.with_efficiency(config.efficiency)


def _check_medium(detector: Detector, medium: str, source: Path) -> None:
    if medium != detector.medium:
        raise NeptuneError(
            f"{source} describes {medium}, but {detector.name} stands in {detector.medium}. Choose another "
            f"--geometry, or pass --medium {medium} to move it."
        )
