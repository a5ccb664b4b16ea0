"""The one interface between sources of light and photoelectrons, and the choice of an engine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.optics.emitters import Emitters
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.tables import load_tables
from neptune.optics.tabulate import tables_for
from neptune.simulation.config import SimulationConfig
from neptune.simulation.readout import Light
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
        for module, time in self._engine.stream(emitters, seed):
            yield Light(module, time, np.ones(len(time)))


def open_engine(config: SimulationConfig, detector: Detector) -> Engine:
    medium = config.ice or detector.medium
    if config.ice:
        _check_medium(detector, "ice", config.ice)
    if config.engine == "photons":
        modules = detector.module_positions - detector.origin
        return _Photons(PhotonEngine(load_medium(medium, config.scaling), modules, config.oversize, config.device))
    if config.tables is None:
        return TableEngine(tables_for(medium, config.scaling), detector)
    if (config.scattering, config.absorption, config.hole_ice) != (1, 1, 1):
        raise NeptuneError(
            f"The tables in {config.tables} are finished, and only --efficiency can scale them. Pass the other scales "
            "to 'neptune tabulate', or use --ice in place of --tables."
        )
    tables = load_tables(config.tables)
    _check_medium(detector, tables.medium, config.tables)
    return TableEngine(tables.with_efficiency(config.efficiency), detector)


def _check_medium(detector: Detector, medium: str, source: Path) -> None:
    if medium != detector.medium:
        raise NeptuneError(
            f"{source} describes {medium}, but {detector.name} stands in {detector.medium}. Choose another "
            f"--geometry, or pass --medium {medium} to move it."
        )
