"""Detectors that nobody has built, so that a model which trains on them is tied to none."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.events.arrays import MODULE_LAYOUTS, sunflower, triangular_grid, with_modules
from neptune.optics.equipping import equip
from neptune.simulation.config import SimulationConfig
from neptune.simulation.pipeline import Simulation
from neptune.simulation.recording import NoTriggerError
from neptune.simulation.streams import digest

EVENTS_PER_ARRAY = 500
_STRINGS, _MODULES_PER_STRING = (1, 200), (12, 80)
_STRING_SPACING_M, _MODULE_SPACING_M = (20.0, 240.0), (3.0, 60.0)
_MAX_HEIGHT_M = 1200.0
_MAX_SENSORS = 100_000
_DEPTHS_M = {"ice": (1350.0, 2600.0), "water": (1300.0, 3500.0)}
"""All modules lie between these."""
_CLARITY, _EFFICIENCY = (0.7, 1.4), (0.6, 1.6)
_KIND_ODDS = {
    "ice": {"dom": 3, "dom-hqe": 1, "mdom": 2, "degg": 1, "gen2": 2, "km3net": 1},
    "water": {"dom": 2, "dom-hqe": 1, "mdom": 1, "degg": 1, "gen2": 1, "km3net": 5},
}
_MIXED_SHARE = 0.2
HELD_OUT_SPACINGS_M = {"Baikal-GVD": (60.0, 15.0), "P-ONE": (90.0, 50.0)}
"""Between strings and between modules. No array comes within a factor of `_HELD_OUT_FACTOR` of both."""
_HELD_OUT_FACTOR = 1.3
_MAX_ATTEMPTS = 20


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


def _draw_spacings(rng: np.random.Generator) -> tuple[float, float]:
    while True:
        across, along = _log_uniform(*_STRING_SPACING_M, rng), _log_uniform(*_MODULE_SPACING_M, rng)
        nearest = np.abs(np.log(np.divide(list(HELD_OUT_SPACINGS_M.values()), (across, along)))).max(axis=1).min()
        if along <= across and nearest > math.log(_HELD_OUT_FACTOR):
            return across, along


def _draw_places(strings: int, spacing_m: float, rng: np.random.Generator) -> np.ndarray:
    """(strings, 2) on a grid or a spiral, cut to an ellipse, turned, and moved about as by drilling or mooring."""
    places = (triangular_grid if rng.random() < 0.6 else sunflower)(3 * strings, spacing_m)
    places = places[np.argsort(np.hypot(places[:, 0], places[:, 1] * rng.uniform(1, 2.5)), kind="stable")[:strings]]
    turn = rng.uniform(0, 2 * np.pi)
    places = places @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    return places + spacing_m * rng.uniform(0, 0.12) * rng.uniform(-1, 1, places.shape)


def draw_array(name: str, rng: np.random.Generator, medium: str | None = None) -> Detector:
    """One row for each module, with its kind. z = 0 is the surface."""
    medium = medium or str(rng.choice(["ice", "water"]))
    odds = np.array(list(_KIND_ODDS[medium].values()))
    kinds = rng.choice(list(_KIND_ODDS[medium]), 1 + (rng.random() < _MIXED_SHARE), False, odds / odds.sum())
    across_m, along_m = _draw_spacings(rng)
    floors = min(round(_log_uniform(*_MODULES_PER_STRING, rng)), int(_MAX_HEIGHT_M / along_m))
    most = _MAX_SENSORS // (floors * max(len(MODULE_LAYOUTS[kind].directions) for kind in kinds))
    strings = min(int(_log_uniform(_STRINGS[0], _STRINGS[1] + 1, rng)), most)

    top_m = rng.uniform(_DEPTHS_M[medium][0] + 10, _DEPTHS_M[medium][1] - 10 - (floors - 1) * along_m)
    string, floor = np.divmod(np.arange(strings * floors), floors)
    z = rng.uniform(-1, 1, strings)[string] * min(along_m / 2, 10) * rng.random() - top_m - along_m * floor
    positions = np.column_stack([_draw_places(strings, across_m, rng)[string], z]).round(2)
    origin = (positions.min(axis=0) + positions.max(axis=0)) / 2
    # Not `from_sensors`, which could take an array for a part of IceCube.
    return Detector(
        name=name,
        positions=positions,
        string=string + 1,
        module=floor + 1,
        pmt=np.zeros_like(floor),
        origin=origin,
        depth_m=float(-origin[2]),
        medium=medium,
        family=None,
        complete=True,
        kind=rng.choice(kinds, len(z)),
    )


def _equipped(centres: Detector, sensors: str | None, rng: np.random.Generator) -> Detector:
    """With all PMTs, and each module turned about its string at random."""
    assert centres.kind is not None
    detector = with_modules(centres, centres.kind) if sensors is None else equip(centres, sensors)
    assert detector.directions is not None
    turn = np.exp(2j * np.pi * rng.random(detector.num_modules))[detector.module_index]

    def turned(vectors: np.ndarray) -> np.ndarray:
        flat = (vectors[:, 0] + 1j * vectors[:, 1]) * turn
        return np.column_stack([flat.real, flat.imag, vectors[:, 2]])

    centre = centres.positions[detector.module_index]
    positions = (centre + turned(detector.positions - centre)).round(4)
    return replace(detector, positions=positions, directions=turned(detector.directions))


def _try_out(config: SimulationConfig, detector: Detector) -> None:
    """Raise `NoTriggerError` if the array records so few events that its run would be slow."""
    trial = Simulation(
        replace(config, events=1, workers=1, coincident_share=math.ceil(config.coincident_share)), detector
    )
    trial.patience = 300
    next(trial.chunks())


def random_simulations(config: SimulationConfig) -> Iterator[tuple[int, Simulation]]:
    """This shard's arrays for `geometry="random"`, each with its number and its own run. Ids are unique across them.

    An array that records none of the events, such as a sparse one at 1 GeV, is drawn again.
    """
    config = config.seeded()
    for number, ids in array_ids(config).items():
        for attempt in count():
            seed = digest(config.seed, number, attempt) % 10**15
            rng = np.random.default_rng(seed)
            detector = _equipped(draw_array(f"random array {seed}", rng, config.medium), config.sensors, rng)
            clarity = min(max(config.clarity * _log_uniform(*_CLARITY, rng), 0.5), 2.0)
            efficiency = min(max(config.efficiency * _log_uniform(*_EFFICIENCY, rng), 0.1), 10.0)
            own = replace(
                config, seed=seed, events=len(ids), arrays=None, shard="0/1", clarity=clarity, efficiency=efficiency
            )
            try:
                _try_out(own, detector)
            except NoTriggerError as error:
                if attempt < _MAX_ATTEMPTS:
                    continue
                raise NeptuneError(f"{_MAX_ATTEMPTS} random arrays in a row recorded nothing. {error}") from None
            yield number, Simulation(own, detector, ids.start)
            break


def array_ids(config: SimulationConfig) -> dict[int, range]:
    """The events' ids in each array of this shard."""
    assert config.events is not None
    events, shards = config.events, config.shard_of[1]
    arrays = config.arrays or max(math.ceil(events / EVENTS_PER_ARRAY), shards)
    if arrays < shards:
        raise NeptuneError(f"{arrays} arrays cannot fill {shards} shards. Raise --arrays.")
    return {index: range(events * index // arrays, events * (index + 1) // arrays) for index in config.share_of(arrays)}
