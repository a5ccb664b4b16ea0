"""Find each hit's row in the detector's table: in a geometry, or in a table collected from the hits."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.detector import ICECUBE, Detector, check_sensor_limit
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.progress import note
from neptune.readers.geometry import Geometry
from neptune.readers.layout import (
    distinct_rows,
    find_rows,
    modules_from_positions,
    on_icecube_strings,
    row_keys,
    strings_from_positions,
)
from neptune.readers.medium import medium_of
from neptune.readers.options import UNITS
from neptune.readers.sensor_details import PMT_DIRECTION, details_from_columns, with_known_kinds
from neptune.readers.source import Batch
from neptune.readers.surroundings import in_medium, with_km3net_site

_HIT_DETAILS = (*PMT_DIRECTION, "dom_type", "rde")
_GRID_ERROR_M = 45.0
POSITION_TOLERANCE_M = 1.0
MAX_SWAY_M = 25.0
"""A sensor known by its numbers may be this far from its nominal place, as lines lean in the sea current."""


class SensorTable:
    """The detector of one conversion. Rows that it has handed out never change."""

    def __init__(self, geometry: Geometry | None, medium: str | None) -> None:
        self._geometry = geometry
        self._medium = medium
        self._medium_is_settled = False
        self._icecube_z: float | None = None
        self._frame_is_known = False
        self._name = "the sensors that were hit"
        self._keys = np.zeros((4, 0), dtype=np.int32)
        self._positions = np.zeros((0, 3))
        self._surveyed: list[int] = []
        self._kind: str | None = None
        self._details: dict[str, np.ndarray] = {}
        """What the first hit on each collected sensor says about it."""
        self.detector = self._collected() if geometry is None else geometry.detector

    @property
    def own_numbers(self) -> list[str]:
        """Those of the detector's numbers that come from the files. The others were inferred."""
        is_unnumbered, string = self._keys[:2]
        return [] if is_unnumbered.any() else ["module", "pmt"] if (string < 0).any() else ["string", "module", "pmt"]

    def locate(self, batch: Batch, source: str) -> np.ndarray:
        """(N,) the row of each hit's sensor in `detector`, which this may change."""
        self._medium, self._kind = self._medium or batch.medium, self._kind or batch.kind
        if self._icecube_z is None:
            self._icecube_z = batch.icecube_origin_z
        if self._geometry is None and batch.geometry is not None and not len(self._positions):
            self._geometry, self.detector = batch.geometry, batch.geometry.detector
        if self._medium not in (None, self.detector.medium) and not (self._geometry and self._geometry.has_medium):
            self.detector = in_medium(self.detector, self._medium)
        if not len(batch.hits["t"]):
            return np.zeros(0, dtype=np.int32)

        columns = {role: values for role, values in batch.hits.items() if role not in ("t", "charge")}
        keys = row_keys(*columns.values())
        first, inverse = distinct_rows(keys)
        # Sorted, so that a collected table does not depend on the order of the hits.
        order = np.lexsort(keys[:, first])
        sites = {role: values[first[order]] for role, values in columns.items()}
        rows = np.empty(len(first), dtype=np.int32)
        if self._geometry is None:
            details = {name: values[first[order]] for name, values in batch.extras.items() if name in _HIT_DETAILS}
            rows[order] = self._collect(sites, details, source)
        else:
            rows[order] = self._match(sites, source)
        rows = rows[inverse]
        is_stated = self._medium is not None or (self._geometry is not None and self._geometry.has_medium)
        if not is_stated and not self._medium_is_settled:
            self._medium_is_settled = True
            if medium_of(self.detector, batch, rows, source) == "water":
                self._medium, self.detector = "water", in_medium(self.detector, "water")
        return rows

    def _collect(self, sites: dict[str, np.ndarray], details: dict[str, np.ndarray], source: str) -> np.ndarray:
        if "x" not in sites:
            raise NeptuneError(
                f"{source} names its sensors but does not give their positions. "
                "Pass the detector's geometry (.geo, .detx, CSV or Parquet) as --geometry."
            )
        positions = _positions(sites)
        numbering = _numbering(sites)
        if numbering is None and "module" in sites and "pmt" in sites and "string" not in sites:
            numbering = [np.full(len(positions), -1), sites["module"], sites["pmt"]]
        keys = row_keys(np.full(len(positions), numbering is None), *(numbering or positions.T))
        known = len(self._positions)
        first, rows = distinct_rows(np.concatenate([self._keys, keys], axis=1))
        new, rows = first[known:] - known, rows[known:]
        check_sensor_limit(len(first), source)
        for name in self._details.keys() | details.keys():
            old, more = self._details.get(name, np.full(known, np.nan)), details.get(name, np.full(len(rows), np.nan))
            self._details[name] = np.concatenate([old, more[new]])
        self._keys = np.concatenate([self._keys, keys[:, new]], axis=1)
        self._positions = np.concatenate([self._positions, positions[new]])
        if (moved := np.linalg.norm(self._positions[rows] - positions, axis=1) > MAX_SWAY_M).any():
            raise NeptuneError(
                f"{source} has a hit on {_described(sites, moved.argmax())}, but other hits put that sensor at "
                f"{_place(self._positions[rows[moved.argmax()]])}. Convert each detector and frame on its own."
            )
        if len(new):
            self._name = f"the sensors hit in {Path(source).name}" if not known else self._name
            self.detector = self._collected()
        return rows

    def _collected(self) -> Detector:
        is_unnumbered, string, module, pmt = self._keys.astype(np.int64)
        positions = self._positions
        if is_unnumbered.any() or (string < 0).any():
            string = strings_from_positions(positions)
        if is_unnumbered.any():
            module, pmt = modules_from_positions(positions, string, -positions[:, 2])
        origin = None
        if self._icecube_z is not None and self._medium != "water" and on_icecube_strings(positions):
            origin = np.array([0.0, 0.0, self._icecube_z])
        details = details_from_columns(self._details)
        details.pop("dead", None)  # These have seen light.
        if self._kind is not None:
            details["kind"] = np.full(len(positions), self._kind)
        build = partial(
            Detector.from_sensors, self._name, positions, string, module, medium=self._medium or "ice", complete=False
        )
        detector = build(pmt, icecube_origin=origin, **details)
        if detector.family is not None and is_unnumbered.any() and pmt.any():
            # Two calibrations of IceCube put one module at two places, which must not pass for two PMTs.
            single = build(np.zeros_like(pmt), icecube_origin=origin, **details)
            detector = single if single.family == ICECUBE else detector
        return with_km3net_site(with_known_kinds(detector))

    def _match(self, sites: dict[str, np.ndarray], source: str) -> np.ndarray:
        self._settle_frame(sites)
        rows = sites["row"] if "row" in sites else self._by_numbers(sites)
        if "x" in sites:
            positions = _positions(sites)
            self._survey(rows, positions, source)
            tolerance = MAX_SWAY_M if "row" in sites else 0.01
            unsure = (rows < 0) | (np.linalg.norm(self.detector.positions[rows] - positions, axis=1) > tolerance)
            if unsure.any():
                # Formats number one detector's sensors in different ways, so the position decides.
                rows[unsure] = _nearest(self.detector.positions, positions[unsure])
        if (rows < 0).any():
            raise NeptuneError(
                f"{source} has a hit on {_described(sites, rows.argmin())}, which is not in the geometry "
                f"{self.detector.name} ({np.count_nonzero(rows < 0):,} of {len(rows):,} sensors checked are not). "
                + self._advice(sites)
            )
        return rows

    def _advice(self, sites: dict[str, np.ndarray]) -> str:
        for unit, factor in UNITS["position"].items() if "x" in sites else ():
            if factor != 1 and (_nearest(self.detector.positions, factor * _positions(sites)[:1000]) >= 0).all():
                return f"Its positions seem to be in {unit}: pass --units position={unit}."
        if self._geometry is not None and self._geometry.is_builtin:
            return "A built-in geometry is only like the real one. Pass the detector's own file as --geometry, or none."
        return "Pass the geometry that these events were recorded or simulated with as --geometry."

    def _survey(self, rows: np.ndarray, positions: np.ndarray, source: str) -> None:
        """Move the strings of the built-in IceCube to where numbered hits show the real ones to be."""
        detector = self.detector
        if self._geometry is None or not self._geometry.is_builtin or detector.family != ICECUBE or (rows < 0).any():
            return
        error = positions - detector.positions[rows]
        distance = np.linalg.norm(error, axis=1)
        if distance.max() < 0.01 or distance.max() > _GRID_ERROR_M:
            return
        shift = np.zeros((detector.string.max() + 1, 3))
        shift[detector.string[rows]] = error
        shift[self._surveyed] = 0
        if not self._surveyed:
            note(f"{source}: moving the strings of the built-in IceCube to where its hits show the real ones to be.")
        self._surveyed = sorted({*self._surveyed, *detector.string[rows].tolist()})
        moved = detector.positions + shift[detector.string]
        moved[rows] = positions
        self.detector = replace(detector, positions=moved)

    def _by_numbers(self, sites: dict[str, np.ndarray]) -> np.ndarray:
        assert self._geometry is not None
        geometry, detector = self._geometry, self.detector
        numbering = _numbering(sites)
        if "sensor_id" in sites and not (geometry.numbered and "module" in sites and numbering):
            own_ids = np.arange(len(detector)) if geometry.sensor_id is None else geometry.sensor_id
            rows = find_rows([own_ids], [sites["sensor_id"]])
            if numbering is None or "module" in sites:
                return rows
            # Beside a string, sensor_id counts either within it or across the detector.
            if geometry.sensor_id is not None and (rows >= 0).all() and (detector.string[rows] == numbering[0]).all():
                return rows
        if numbering is not None and geometry.dom_id is not None and np.isin(numbering[1], geometry.dom_id).all():
            # A table's module may be the id, whatever string it names beside it.
            rows = find_rows([detector.string, geometry.dom_id, detector.pmt], numbering)
            if (rows >= 0).all() and not np.isin(numbering[1], detector.module).all():
                return rows
        if numbering is not None:
            return find_rows([detector.string, detector.module, detector.pmt], numbering)
        if "module" in sites and detector.num_modules == len(np.unique(modules := _module_ids(geometry))):
            return find_rows([modules, detector.pmt], [sites["module"], sites.get("pmt", 0 * sites["module"])])
        return np.full(len(next(iter(sites.values()))), -1)

    def _settle_frame(self, sites: dict[str, np.ndarray]) -> None:
        """Move an IceCube geometry into the frame of the events, which may be the other of its two."""
        if self._frame_is_known or self.detector.family is None:
            return
        self._frame_is_known = True
        origin_z = self._icecube_z
        if "z" in sites:
            origin_z = -ICECUBE_DEPTH_M if np.median(sites["z"]) < -ICECUBE_DEPTH_M / 2 else 0.0
        if origin_z is not None and origin_z != self.detector.origin[2]:
            shift = np.array([0.0, 0.0, origin_z - self.detector.origin[2]])
            positions = (self.detector.positions + shift).round(6)
            self.detector = replace(self.detector, positions=positions, origin=self.detector.origin + shift)


def _module_ids(geometry: Geometry) -> np.ndarray:
    return geometry.detector.module if geometry.dom_id is None else geometry.dom_id


def _positions(sites: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([sites[axis] for axis in "xyz"]).astype(np.float64)


def _numbering(sites: dict[str, np.ndarray]) -> list[np.ndarray] | None:
    """String, module and PMT numbers, if the hits have them. Negative ones are fillers."""
    module = sites.get("module", sites.get("sensor_id"))
    if module is None or "string" not in sites or min(module.min(), sites["string"].min()) < 0:
        return None
    return [sites["string"], module, np.maximum(sites.get("pmt", np.zeros_like(module)), 0)]


def _nearest(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    distance, rows = KDTree(table).query(positions, distance_upper_bound=POSITION_TOLERANCE_M)
    return np.where(np.isfinite(distance), rows, -1)


def _place(position: np.ndarray) -> str:
    return "({:.2f}, {:.2f}, {:.2f})".format(*position)


def _described(sites: dict[str, np.ndarray], index: np.intp) -> str:
    numbers = ", ".join(f"{role} {values[index]}" for role, values in sites.items() if role not in (*"xyz", "row"))
    return (numbers or "a sensor") + (f" at {_place(_positions(sites)[index])}" if "x" in sites else "")
