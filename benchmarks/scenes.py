"""Light sources among modules, as both engines see them. The photon engine's part can be recorded and used again."""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neptune.events import Detector
from neptune.optics.emitters import LIGHT_SPEED, Emitters, Showers, Tracks, electromagnetic_profile
from neptune.optics.equipping import equip
from neptune.optics.media import load_medium
from neptune.optics.photons import PhotonEngine
from neptune.optics.sensors import Sensors, sensors_of
from neptune.optics.tables import YieldTables
from neptune.simulation.table_engine import TableEngine

LIGHT_FACTOR = 1.3
GROUP_INDEX = {"ice": 1.327, "water": 1.365}
"""That of the fastest light."""
TABLE_RUNS = 8


class Scene(NamedTuple):
    """A shower of 1 TeV's shape at `centre`, or a track that passes there at the time 0."""

    detector: Detector
    centre: np.ndarray
    direction: np.ndarray
    span: tuple[float, float]
    """Where a track starts and ends, from `centre`. (0, 0) for a shower."""
    oversize: float
    photons: float

    @property
    def is_track(self) -> bool:
        return self.span != (0, 0)

    def placement(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each module's distance and line of sight, and how far along a track it lies."""
        offset = self.detector.module_positions - self.centre
        along = self.is_track * offset @ self.direction
        offset -= np.outer(along, self.direction)
        r = np.linalg.norm(offset, axis=1)
        return r, offset / r[:, None], along

    def emitters(self, amount: float, copies: int = 1) -> Emitters:
        """`amount` GeV of shower, or that many tracks as one."""
        if not self.is_track:
            columns = (self.centre, self.direction, 0.0, amount, *electromagnetic_profile(1000.0))
            return Emitters(Showers(*(np.array([x]) for x in columns)))
        start, end = self.span
        row = (self.centre + start * self.direction, self.direction, start / LIGHT_SPEED, end - start)
        return Emitters(tracks=Tracks(*(np.repeat([x], copies, axis=0) for x in (*row, LIGHT_FACTOR * amount))))

    def sensors(self) -> Sensors:
        return sensors_of(self.detector, load_medium(self.detector.medium).acceptance)

    def photon_engine(self, device: Any = "cpu") -> tuple[PhotonEngine, int]:
        """The engine, and the GeV or the number of tracks that give about `photons`."""
        medium, modules = load_medium(self.detector.medium), self.detector.module_positions
        engine = PhotonEngine(medium, modules, self.oversize, device, self.sensors())
        return engine, max(round(self.photons / engine.mean_photons(self.emitters(1.0)).sum()), 1)

    def sums(self, batches: Iterable[tuple[Any, ...]]) -> np.ndarray:
        """(2, sensors) the photoelectrons, and their sum of log(1 + delay / 10 ns)."""
        r, _, along = self.placement()
        slope = np.sqrt(GROUP_INDEX[self.detector.medium] ** 2 - self.is_track)
        earliest, sums = (
            ((along + r * slope) / LIGHT_SPEED)[self.detector.module_index],
            np.zeros((2, len(self.detector))),
        )
        for sensor, time, count in batches:
            for row, value in enumerate((np.ones(len(time)), np.log1p((time - earliest[sensor]).clip(0) / 10))):
                sums[row] += np.bincount(sensor, count * value, len(self.detector))
        return sums

    def photon_sums(self, seed: int, device: str = "cpu") -> np.ndarray:
        engine, amount = self.photon_engine(device)
        emitters = self.emitters(1.0, amount) if self.is_track else self.emitters(float(amount))
        return self.sums((*hits, 1.0) for hits in engine.stream(emitters, seed))

    def table_sums(self, tables: YieldTables) -> np.ndarray:
        engine, emitters = (
            TableEngine(tables, self.detector, self.sensors()),
            self.emitters(self.photon_engine()[1] * 1.0),
        )
        return self.sums(rows for run in range(TABLE_RUNS) for rows in engine.stream(emitters, 1000 * run)) / TABLE_RUNS


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def detector_of(modules: np.ndarray, medium: str, kind: str) -> Detector:
    numbers = np.arange(len(modules))
    placed = Detector.from_sensors("random modules", modules, numbers, numbers, medium=medium)
    return equip(replace(placed, origin=np.zeros(3), depth_m=None), kind)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for the photon engine")
    parser.add_argument("--record", type=Path, help="only run the photon engine, and save its counts in this .npz file")
    parser.add_argument("--recorded", type=Path, help="take the counts that the same options recorded")
    parser.add_argument("--seed", type=int, default=0)


def both_engines(
    scenes: dict[str, Scene], tables: YieldTables, args: argparse.Namespace
) -> Iterator[tuple[str, Scene, np.ndarray, np.ndarray]]:
    """Each scene with the photon engine's sums and the table engine's. --record ends the program instead."""
    if args.recorded:
        with np.load(args.recorded) as recorded:
            exact = dict(recorded)
    else:
        exact = {name: scene.photon_sums(seed, args.device) for seed, (name, scene) in enumerate(scenes.items())}
    if args.record:
        np.savez_compressed(args.record, **{name: sums.astype(np.float32) for name, sums in exact.items()})
        raise SystemExit
    for name, scene in scenes.items():
        yield name, scene, exact[name], scene.table_sums(tables)
