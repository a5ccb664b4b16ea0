"""Which column of a hit table means what, from the names that the formats use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.events import HIT_TRUTH
from neptune.readers.geometry import SENSOR_COLUMNS
from neptune.readers.grouping import Hits
from neptune.readers.source import Batch, Columns, NotEventsError
from neptune.readers.tables import integers, is_filler, is_numeric, listed, numbers, spelled

ID_COLUMNS = ("event_id", "event_no", "eventid", "evt_id", "event")
HIT_ROLES = {"t": ("t", "dom_time", "time", "hit_time"), "charge": ("charge", "q", "npe"), **SENSOR_COLUMNS}
KNOWN_COLUMNS = frozenset(ID_COLUMNS).union(*HIT_ROLES.values(), ["auxiliary", *HIT_TRUTH])
_NUMBERING = ("string", "module", "pmt", "sensor_id")
_NOT_EXTRAS = {"event_time", "id_idx", "index", "sensor", "time_offset", "row"}
"""GraphNeT's date of the event, Prometheus's true source of a photon, pandas's index, and names of our own."""
_FLAGS = {"hlc", "awtd", "is_bright_dom", "is_bad_dom", "is_saturated_dom", "is_errata_dom", "rde", "pmt_area"}
_FLAGS |= {"truth_flag", *HIT_TRUTH}
"""GraphNeT writes -1 where these are unknown."""
_RENAMED = {"truth_flag": "is_signal"} | {f"dir_{axis}": f"pmt_dir_{axis}" for axis in "xyz"}


def find_column(names: Sequence[str], role: str, usual: Sequence[str], mapping: Mapping[str, str]) -> str | None:
    """The user's column for a role, or else the first of the usual ones that exists."""
    for wanted in [mapping[role]] if role in mapping else [name for name in usual if name not in mapping.values()]:
        if found := wanted if wanted in names else next((n for n in names if spelled(n) == spelled(wanted)), None):
            return found
    return None


def _roles(names: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    found = {role: find_column(names, role, usual, mapping) for role, usual in HIT_ROLES.items()}
    return {role: name for role, name in found.items() if name is not None}


def holds_hits(names: Sequence[str], mapping: Mapping[str, str]) -> bool:
    """Whether columns give a time and a sensor. Fitted particles have a time and a position too, but also an energy."""
    roles = _roles(names, mapping)
    is_particle = roles.get("x") in ("x", "pos_x") and {"zenith", "energy"} <= set(names)
    return "t" in roles and not roles.keys().isdisjoint(("x", "module", "sensor_id")) and not is_particle


@dataclass(frozen=True)
class HitColumns:
    """The meaning of a table's columns. Build it with `find`."""

    source: str
    roles: dict[str, str]
    """From each role of `Batch.hits` to the file's column."""
    others: tuple[str, ...]

    @classmethod
    def find(cls, names: Sequence[str], mapping: Mapping[str, str], source: str, skip: Sequence[str]) -> "HitColumns":
        roles = _roles(names, mapping)
        needed = ["t", *(role for role in HIT_ROLES if role in mapping)]
        if not roles.keys().isdisjoint("xyz") or roles.keys().isdisjoint(("module", "sensor_id")):
            needed += "xyz"
        if missing := [role for role in dict.fromkeys(needed) if role not in roles]:
            raise (NotEventsError if len(missing) > 1 or missing == ["t"] else NeptuneError)(
                f"{source} has no hit column {listed([mapping.get(role, role) for role in missing])} "
                f"(found: {listed(names)}). Name yours with --columns, as in --columns {missing[0]}=NAME."
            )
        unused = {*roles.values(), *skip, *_NOT_EXTRAS, *HIT_ROLES, *ID_COLUMNS}
        return cls(source, roles, tuple(name for name in names if name not in unused and not is_filler(name)))

    @property
    def names(self) -> list[str]:
        """The columns to read."""
        return list(dict.fromkeys([*self.roles.values(), *self.others]))

    def arrays(self, table: pa.Table) -> Hits:
        """The roles, and the other columns that hold numbers."""
        hits = {}
        for role, name in self.roles.items():
            if role == "t":
                hits[role] = _times(table, name, self.source)
            elif role not in _NUMBERING:
                hits[role] = numbers(table, name, self.source, np.float32)
            elif "x" not in self.roles or (is_numeric(table[name].type) and not table[name].null_count):
                hits[role] = integers(table, name, self.source)
        for name in self.others:
            if is_numeric(table[name].type):
                hits[name] = numbers(table, name, self.source, np.float32)
        return hits

    def batch(self, ids: np.ndarray | None, counts: np.ndarray, arrays: Hits, truth: Columns) -> Batch:
        """Add what the names of the columns say about the telescope."""
        is_km3net = self.roles.get("x") == "pos_x" and "tot" in self.others
        extras = {}
        for name in self.others:
            if (values := arrays.get(name)) is None:
                continue
            if name in _FLAGS:
                if (is_unknown := values == -1).all():
                    continue
                values = np.where(is_unknown, np.float32("nan"), values) if is_unknown.any() else values
            elif is_km3net and name == "trig":
                name, values = "triggered", values != 0
            extras[_RENAMED.get(name, name)] = values
        return Batch(
            ids=ids,
            counts=counts,
            hits={role: arrays[role] for role in self.roles if role in arrays},
            extras=extras,
            truth=truth,
            angles="flipped" if is_km3net else "origin",
            medium="water" if is_km3net else None,
            kind="km3net" if is_km3net else None,
            simulator="prometheus" if self.roles.get("x") == "sensor_pos_x" else None,
            icecube_origin_z=0.0 if self.roles.get("x") in ("dom_x", "position__x") else None,
        )


def _times(table: pa.Table, name: str, source: str) -> np.ndarray:
    """Whole numbers stay int64, since float64 cannot hold the nanoseconds since 1970."""
    column = table[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        in_ns = pa.duration("ns") if pa.types.is_duration(column.type) else pa.timestamp("ns", column.type.tz)
        table = pa.table({name: column.cast(in_ns, safe=False).cast(pa.int64())})
    is_whole = pa.types.is_integer(table[name].type) and not column.null_count
    return integers(table, name, source) if is_whole else numbers(table, name, source)
