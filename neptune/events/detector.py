"""A detector: its sensors, the modules and strings that hold them, and its origin."""

from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import icecube
from neptune.events.frames import ICECUBE_DEPTH_M
from neptune.events.ragged import offsets_from_counts

MEDIA = ("ice", "water")
MAX_SENSORS = 2_000_000
ICECUBE = "icecube"
ICECUBE_UPGRADE = "icecube-upgrade"
_SURFACE_FRAME_M = 500.0
"""A frame that puts every sensor further below zero than this measures z from the surface, as Prometheus's do."""


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where on Earth a detector lies, and how its axes are turned."""

    latitude_deg: float
    longitude_deg: float
    north_deg: float
    """How far true north lies anticlockwise from x."""


ICECUBE_SITE = Site(latitude_deg=-89.9944, longitude_deg=-62.6081, north_deg=152.6081)


def check_sensor_limit(count: int, source: object) -> None:
    if count > MAX_SENSORS:
        raise NeptuneError(
            f"{source} has more than {MAX_SENSORS:,} sensors, which is the limit. "
            "List each PMT once, and give each hit the position of its sensor, not of the photon."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Detector:
    """One row per sensor (PMT), in the frame of the events' file. Build one with `from_sensors`."""

    name: str
    """For messages only."""
    positions: np.ndarray
    """(S, 3) float64, in metres."""
    string: np.ndarray
    """(S,) int64 string numbers, as in the source."""
    module: np.ndarray
    """(S,) int64 module numbers, as in the source. A module is identified by (string, module)."""
    pmt: np.ndarray
    """(S,) int64 numbers of the PMTs within their modules."""
    origin: np.ndarray
    """(3,) the point that models and media take as zero."""
    medium: str
    family: str | None
    """A known telescope. Detectors of one family are interchangeable for a model."""
    complete: bool
    """False if the table was collected from hits, and so lacks the sensors that saw no light."""
    directions: np.ndarray | None = None
    """(S, 3) float64 unit vectors that the PMTs face, outwards. A row is NaN, or all is None, where unknown."""
    kind: np.ndarray | None = None
    """(S,) the name of each sensor's kind of module, such as "dom". It is "", or all is None, where unknown."""
    dead: np.ndarray | None = None
    """(S,) bool, the sensors that are switched off. None stands for none."""
    depth_m: float | None = None
    """How far the origin lies below the surface of the ice or the sea."""
    site: Site | None = None
    alignment: str | None = None
    """The checksum of the alignment that has been applied to the positions and to the hits' times."""

    def __post_init__(self) -> None:
        if self.medium not in MEDIA:
            raise NeptuneError(f"{self.name}: the medium is {self.medium!r}. Use one of: {', '.join(MEDIA)}.")
        if not np.isfinite(self.positions).all():
            raise NeptuneError(f"{self.name} has sensor positions that are NaN or infinite. Fix or remove those rows.")
        check_sensor_limit(len(self), self.name)

    @classmethod
    def from_sensors(
        cls,
        name: str,
        positions: np.ndarray,
        string: np.ndarray,
        module: np.ndarray,
        pmt: np.ndarray | None = None,
        *,
        medium: str = "ice",
        icecube_origin: np.ndarray | None = None,
        complete: bool = True,
        **details: Any,
    ) -> "Detector":
        """Find the origin, the family and, where they tell, the depth and the site from the positions.

        IceCube's origin is its usual one. Any other detector's is the centre of its bounding box, which unlike the
        mean of the modules stays put when a table omits a few. IceCube's older modules are of the kind "dom" and face
        down, unless `details` say otherwise.

        Args:
            icecube_origin: Given by formats that are known to be IceCube's, however few sensors they show.
            details: The optional fields, from `directions` on.
        """
        positions = np.asarray(positions, dtype=np.float64).reshape(-1, 3)
        pmt = np.zeros(len(positions), dtype=np.int64) if pmt is None else np.asarray(pmt, dtype=np.int64)
        check_sensor_limit(len(positions), name)
        may_be_icecube = medium == "ice" and np.isfinite(positions).all()
        if icecube_origin is None and may_be_icecube:
            icecube_origin = icecube.icecube_origin(positions)
        origin, family = icecube_origin, None
        found: dict[str, Any] = {}
        if origin is not None:
            is_upgrade = len(np.unique(pmt)) > 1 or icecube.has_upgrade(positions)
            family = ICECUBE_UPGRADE if is_upgrade else ICECUBE
        else:
            origin = (positions.min(axis=0) + positions.max(axis=0)) / 2 if len(positions) else np.zeros(3)
            icecube_origin = icecube.enclosed_origin(positions) if may_be_icecube else None
        if icecube_origin is not None:
            found = {"depth_m": ICECUBE_DEPTH_M + float(icecube_origin[2] - origin[2]), "site": ICECUBE_SITE}
        elif len(positions) and positions[:, 2].max() < -_SURFACE_FRAME_M:
            found = {"depth_m": -float(origin[2])}
        detector = cls(
            name=name,
            positions=positions,
            string=np.asarray(string, dtype=np.int64),
            module=np.asarray(module, dtype=np.int64),
            pmt=pmt,
            origin=np.asarray(origin, dtype=np.float64),
            medium=medium,
            family=family,
            complete=complete,
            **found | {field: value for field, value in details.items() if value is not None},
        )
        return detector if family is None else detector._with_standard_modules()

    def _with_standard_modules(self) -> "Detector":
        kind = np.full(len(self), "") if self.kind is None else self.kind
        is_single = np.ones(len(self), dtype=bool)
        if self.family == ICECUBE_UPGRADE:
            is_single = np.bincount(self.module_index)[self.module_index] == 1
            is_single &= ~icecube.on_upgrade_strings(self.positions)
        kind = np.where(is_single & (kind == ""), "dom", kind)
        directions = np.full((len(self), 3), np.nan) if self.directions is None else self.directions.copy()
        directions[np.isnan(directions[:, 0]) & np.isin(kind, ("dom", "dom-hqe"))] = 0, 0, -1
        return replace(self, kind=kind, directions=directions)

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"Detector({self.name!r}, {self.num_modules} modules, {len(self)} sensors, {self.medium})"

    @cached_property
    def module_index(self) -> np.ndarray:
        """(S,) int32, each sensor's module, counted from 0 in the order of (string, module)."""
        order = np.lexsort((self.module, self.string))
        is_new = (np.diff(self.string[order]) != 0) | (np.diff(self.module[order]) != 0)
        index = np.zeros(len(order), dtype=np.int32)
        index[order[1:]] = np.cumsum(is_new)
        return index

    @cached_property
    def num_modules(self) -> int:
        return int(self.module_index.max(initial=-1)) + 1

    @cached_property
    def module_positions(self) -> np.ndarray:
        """(modules, 3) the mean position of each module's sensors."""
        sums = np.zeros((self.num_modules, 3))
        np.add.at(sums, self.module_index, self.positions)
        return sums / np.bincount(self.module_index)[:, None]

    @cached_property
    def sensors_by_module(self) -> tuple[np.ndarray, np.ndarray]:
        """(S,) sensors grouped by module, and the (modules + 1,) offsets of the groups."""
        return np.argsort(self.module_index, kind="stable"), offsets_from_counts(np.bincount(self.module_index))

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON values. Optional ones that are unknown are left out."""
        known = {name: value for name, value in asdict(self).items() if value is not None or name == "family"}
        if self.directions is not None:
            known["directions"] = np.where(np.isnan(self.directions), None, self.directions.astype(object))  # type: ignore[call-overload]
        return known | {name: known[name].tolist() for name in _ARRAY_TYPES if name in known}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Detector":
        values = dict(fields)
        values |= {name: np.array(fields[name], kind) for name, kind in _ARRAY_TYPES.items() if name in fields}
        values |= {name: values[name].reshape(-1, 3) for name in ("positions", "directions") if name in values}
        if "site" in values:
            values["site"] = Site(**values["site"])
        if values["family"] is not None:  # Format 1 did not record these.
            values = {"depth_m": ICECUBE_DEPTH_M, "site": ICECUBE_SITE} | values
        return cls(**values)


_ARRAY_TYPES: dict[str, type] = {
    **dict.fromkeys(("origin", "positions", "directions"), np.float64),
    **dict.fromkeys(("string", "module", "pmt"), np.int64),
    "kind": np.str_,
    "dead": np.bool_,
}


@cache
def builtin_icecube() -> Detector:
    """An IceCube-like array with DeepCore: 86 strings of 60 modules on a regular grid."""
    positions = icecube.module_positions()
    string, module = np.divmod(np.arange(len(positions)), icecube.MODULES_PER_STRING)
    return Detector.from_sensors("built-in IceCube", positions, string + 1, module + 1)
