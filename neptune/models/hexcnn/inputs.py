"""From events to the arrays that a hex-CNN reads, without torch. Axes: M lit modules, C lit cells, B events."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numba
import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.frames import GROUP_SPEED_M_PER_NS, LIGHT_SPEED_M_PER_NS
from neptune.events.ragged import owners
from neptune.models.hexcnn.config import HexConfig, Layer
from neptune.models.hexcnn.features import NINE, THREE, ModuleFeatures, module_features
from neptune.models.hexcnn.grid import HexGrid, kernel_offsets

EXPORTED_EVENTS = 16

LENGTH_M = 100.0
"""The sparse network's unit of length. Its unit of time is how long light in a vacuum takes to go this far."""
TIME_NS = LENGTH_M / LIGHT_SPEED_M_PER_NS
UNITS = np.array([LENGTH_M, LENGTH_M, LENGTH_M, TIME_NS], dtype=np.float32)
DELAY_NS = 50.0
"""Delays are read linearly up to about this, and logarithmically beyond."""
PLACE_COLUMNS = 7
"""What the sparse network learns of a module besides its features."""
SUMMARY_COLUMNS = 3


@lru_cache(maxsize=16)
def _place(grid: HexGrid, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Match one table of the telescope to the grid.

    Returns:
        (S,) each sensor's module in the grid, or the number after the last if it has none; and the positions of the
        grid's modules as this table has them.
    """
    matched = grid.match(detector)
    positions = grid.positions.astype(np.float32)
    positions[matched[matched >= 0]] = (detector.module_positions - detector.origin)[matched >= 0]
    return np.where(matched < 0, len(positions), matched).astype(np.int32)[detector.module_index], positions


@lru_cache(maxsize=16)
def _sparse_layout(grid: HexGrid, layer: Layer, cell_modules: int) -> tuple[np.ndarray, np.ndarray, int]:
    """In a flattened box of cells: each module's site, the kernel's (K,) steps, and the number of sites."""
    steps = kernel_offsets(layer.size, layer.orientation, layer.length)
    # A margin as wide as the kernel keeps every step inside the box.
    margin = np.abs(steps).max(axis=0)
    sites = grid.nearest_main // [1, 1, cell_modules] + margin
    shape = sites.max(axis=0) + margin + 1
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    return sites @ strides, steps @ strides, int(shape.prod())


def in_groups[T](make_inputs: Callable[[Events], T], events: Events) -> Iterator[T]:
    """What an exported hex-CNN takes: a few events at a time."""
    return (make_inputs(events[start : start + EXPORTED_EVENTS]) for start in range(0, len(events), EXPORTED_EVENTS))


class HexInputs:
    """Makes a hex-CNN's inputs from events on any table of the telescope that it was built for."""

    def __init__(self, config: HexConfig, detector: Detector) -> None:
        self.config = config
        self.grid = HexGrid.from_detector(detector)
        self.names = NINE if config.features == len(NINE) else THREE

    def __call__(self, events: Events) -> dict[str, np.ndarray]:
        return self._dense(events) if self.config.sparse_cell is None else self._sparse(events, self.config.sparse_cell)

    def _features(self, events: Events) -> tuple[ModuleFeatures, np.ndarray]:
        """The features, with no charge below zero, and the (M, 3) positions of their modules."""
        module_of_sensor, positions = _place(self.grid, events.detector)
        unplaced = module_of_sensor == len(positions)
        if unplaced.any() and (lost := unplaced[events.sensor]).any():
            sensor = events.sensor[lost.argmax()]
            raise NeptuneError(
                f"Event {events.event_id[events.event_index[lost.argmax()]]} has a hit on string "
                f"{events.detector.string[sensor]}, module {events.detector.module[sensor]} of "
                f"{events.detector.name!r}, which has no cell in this network's grid of {self.grid.name!r}. "
                "Train the network with a --geometry that holds every module."
            )
        features = module_features(events, self.config, module_of_sensor)
        charges = features.values[:, : self.names.index("t_first")]
        np.maximum(charges, 0, out=charges)
        return features, positions[features.module]

    def _dense(self, events: Events) -> dict[str, np.ndarray]:
        features, _ = self._features(events)
        charges = features.values[:, : self.names.index("t_first")]
        np.log1p(charges, out=charges)
        cells = np.zeros((len(events), self.grid.num_cells, len(self.names)), dtype=np.float32)
        cells[owners(features.offsets), self.grid.cell[features.module]] = features.values
        center = np.zeros((len(events), 4), dtype=np.float32)
        center[:, 3] = features.time_zero
        return {"cells": cells, "center": center}

    def _sparse(self, events: Events, cell_modules: int) -> dict[str, np.ndarray]:
        features, positions = self._features(events)
        values, event, first_time = features.values, owners(features.offsets), self.names.index("t_first")
        charge = values[:, 0]
        points = np.column_stack([positions, values[:, first_time]])
        center, velocity, summary = _first_guesses(points, charge, features.offsets)
        offset = points - center.take(event, axis=0)
        distance = np.sqrt(np.einsum("mi,mi->m", offset[:, :3], offset[:, :3]) + 1)

        site, steps, num_sites = _sparse_layout(self.grid, Layer(*self.config.main[0]), cell_modules)
        cell, brightest, neighbors = _lit_cells(site[features.module], charge, features.offsets, steps, num_sites)

        weight = np.log1p(charge) + np.float32(1e-3)
        cell_weight = np.bincount(cell, weight, len(brightest)).astype(np.float32)
        columns = [
            np.log(charge + 0.1),
            *(values[:, 1:first_time].T / (charge + 0.1)),
            np.arcsinh((offset[:, 3] - distance / GROUP_SPEED_M_PER_NS) / DELAY_NS),
            *np.log1p(np.maximum(values[:, first_time + 1 : -1].T - values[:, first_time], 0) / DELAY_NS),
            np.log1p(values[:, -1] / DELAY_NS),
            np.log(distance + 10),
            offset[:, 2] / distance,
            positions[:, 2],
            np.hypot(positions[:, 0], positions[:, 1]),
            positions[:, 2] - positions[brightest, 2][cell],
            np.log(cell_weight)[cell],
            self.grid.cell[features.module] >= np.prod(self.grid.shapes["main"]),
        ]
        center[:, 3] += features.time_zero
        return {
            "modules": np.stack(columns, axis=1, dtype=np.float32),
            "module_cell": cell,
            "module_share": weight / cell_weight[cell],
            "cell_event": event[brightest],
            "cell_weight": cell_weight,
            "cell_point": offset.take(brightest, axis=0) / UNITS,
            "neighbors": neighbors,
            "center": center,
            "velocity": velocity,
            "summary": summary,
        }


@numba.njit(cache=True, nogil=True)
def _first_guesses(
    points: np.ndarray, charge: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the (M, 4) places and first times of modules: (B, 4) where and when the light began, (B, 3) a line fit's
    velocity over that of light, and the (B, 3) logarithms of the charge, the number of modules and the radius."""
    count = len(offsets) - 1
    center, velocity, sizes = np.zeros((count, 4)), np.zeros((count, 3)), np.zeros((count, SUMMARY_COLUMNS))
    for event in range(count):
        own, q = points[offsets[event] : offsets[event + 1]], charge[offsets[event] : offsets[event + 1]]
        center[event] = _weighted_mean(own, q)
        radius = _weighted_mean(_distances(own, center[event], np.zeros(3))[:, None], q)[0]
        center[event, 3] -= radius / GROUP_SPEED_M_PER_NS
        sizes[event, 0], sizes[event, 1], sizes[event, 2] = q.sum(), len(q), radius

        # Noise is late or early by microseconds, so a second fit trusts only the modules that the first explains.
        weight = np.log1p(q) ** 2
        for _ in range(2):
            mean = _weighted_mean(own, weight)
            moments = _weighted_mean((own - mean) * (own[:, 3:] - mean[3]), weight)
            velocity[event] = moments[:3] / (moments[3] + DELAY_NS**2)
            weight /= 1 + (_distances(own, mean, velocity[event]) / (2 * LENGTH_M)) ** 4
    velocity /= LIGHT_SPEED_M_PER_NS
    return center.astype(np.float32), velocity.astype(np.float32), np.log1p(sizes).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _weighted_mean(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    total = np.zeros(rows.shape[1])
    for row, column in np.ndindex(rows.shape):
        total[column] += rows[row, column] * weight[row]
    return total / (weight.sum() + 1e-9)


@numba.njit(cache=True, nogil=True)
def _distances(points: np.ndarray, start: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """How far each of the (M, 4) points is from something that moves from the (4,) `start`, at the point's time."""
    squares = np.zeros(len(points))
    for row, axis in np.ndindex(len(points), 3):
        squares[row] += (points[row, axis] - start[axis] - velocity[axis] * (points[row, 3] - start[3])) ** 2
    return np.sqrt(squares)


@numba.njit(cache=True, nogil=True)
def _lit_cells(
    site: np.ndarray, charge: np.ndarray, offsets: np.ndarray, steps: np.ndarray, num_sites: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(M,) each module's cell, (C,) each cell's brightest module, and (C, K) its neighbours from 1, or 0 if dark."""
    cell, brightest = np.empty(len(site), np.int64), np.empty(len(site), np.int64)
    neighbors = np.empty((len(site), len(steps)), np.int64)
    cell_at, count = np.full(num_sites, -1), 0
    for event in range(len(offsets) - 1):
        first = count
        for module in range(offsets[event], offsets[event + 1]):
            if cell_at[site[module]] < first:
                cell_at[site[module]], brightest[count] = count, module
                count += 1
            cell[module] = cell_at[site[module]]
            if charge[module] > charge[brightest[cell[module]]]:
                brightest[cell[module]] = module
        for lit in range(first, count):
            for tap, step in enumerate(steps):
                neighbor = cell_at[site[brightest[lit]] + step]
                neighbors[lit, tap] = neighbor + 1 if neighbor >= first else 0
    return cell, brightest[:count], neighbors[:count]
