"""From each format's labels to ours. The names of the columns tell the convention; the container does not."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events.events import WINDOW_LABELS
from neptune.events.frames import DIRECTION_LABELS, LIGHT_SPEED_M_PER_NS, arrival_angles, unit_vector
from neptune.readers.hit_columns import HIT_ROLES, find_column
from neptune.readers.other_fits import fit_labels
from neptune.readers.source import Columns
from neptune.readers.tables import is_filler, is_numeric, listed, numbers

DOUBLE_CASCADE_M = 10.0
"""A tau that flies further than this, and does not decay to a muon, makes a double cascade."""

UNIX_EPOCH_MJD = 40587.0
_VERTEX = (
    "vertex_", "position_", "initial_state_", "injection_position_", "true_pos_", "cascade_", "Vertex", "pos__",
)  # fmt: skip
_PARTICLE = ("", "initial_state_", "injection_", "true_", "cascade_", "Primary", "PrimaryNeutrino")
LABEL_NAMES = {
    "energy": (*(f"{prefix}energy" for prefix in _PARTICLE), "true_E"),
    "zenith": tuple(f"{prefix}zenith" for prefix in (*_PARTICLE, "dir__")),
    "azimuth": tuple(f"{prefix}azimuth" for prefix in (*_PARTICLE, "dir__")),
    **{name: (name, f"true_{name}") for name in DIRECTION_LABELS},
    **{f"vertex_{axis}": tuple(prefix + axis for prefix in _VERTEX) for axis in "xyz"},
    "vertex_t": ("vertex_t", "cascade_t", "VertexTime"),
    "deposited_energy": ("deposited_energy",),
    "pid": ("pid", "initial_state_type", "injection_type", "true_pdgid", "pdg_encoding", "PrimaryNeutrinoType"),
    "is_cc": ("is_cc", "is_cc_flag"),
    "is_double_cascade": ("is_double_cascade",),
    "weight": ("weight",),
    "mjd": ("mjd", "time_mjd", "event_mjd", "time_start_mjd"),
    **{name: (name,) for name in WINDOW_LABELS},
}
"""Our labels, and what the formats call them, in order of preference."""
KNOWN_LABELS = frozenset(name.lower() for names in LABEL_NAMES.values() for name in names)

_INTERACTIONS = ("interaction_type", "interaction", "injection_interaction_type", "InteractionType")
"""1 is a charged current in all of them."""
_TRAVEL_ANGLES = ("initial_state_", "injection_")
_TO_TRAVEL = {"origin": (-1, -1, -1), "travel": (1, 1, 1), "flipped": (-1, -1, 1)}
_DATES = ("utc", "time_utc", "utc_time", "datetime")
_VERTEX_LABELS = ("vertex_x", "vertex_y", "vertex_z")
_QUANTITIES = dict.fromkeys(("vertex_t", *WINDOW_LABELS), "t") | dict.fromkeys(_VERTEX_LABELS, "position")
_QUANTITIES |= {"deposited_energy": "energy"}
_NEUTRINOS = (12, 14, 16)
_MINUS_ONE_IS_MISSING = re.compile(
    r"(?i).*(energy|emuon|length|zenith|azimuth|elasticity).*|position_[xyz]|pid|interaction_type|event_time|is_.*"
    r"|(stopped|coincident)_muons?|classification.*|(osc_|one|gen_)(weight|ratio)|.*Filter_\d+|L\d_.*|.*_(retro|sigma)"
)
_MINUS_ONE_IS_A_VALUE = re.compile(r"(?i).*(cos|log|dir_[xyz]).*")
_KM3NET_PADDING = 99999999


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What a table's labels mean, beyond what their names tell."""

    mapping: Mapping[str, str] = field(default_factory=dict)
    """From our name to the table's."""
    angles: str = "auto"
    """The user's choice."""
    default_angles: str = "origin"
    units: Mapping[str, float] = field(default_factory=dict)
    """See `ReadOptions.unit_factors`."""
    clock_ns: np.ndarray | None = None
    """(B,) int64, what has been taken off the times of each event's hits."""
    say: Callable[[str, str], None] = lambda source, message: None
    """See `Job.say`."""


def mjd_from_unix(seconds: np.ndarray) -> np.ndarray:
    return UNIX_EPOCH_MJD + seconds / 86400


def as_arrow(values: np.ndarray | pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """An Arrow column in which NaN is null. A column of nulls gets no type, so that it joins with any other."""
    column = pa.array(values) if isinstance(values, np.ndarray) else values
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_large_string(column.type):
        return column.cast(pa.string())
    return pa.nulls(len(column)) if column.null_count == len(column) else column


def without_padding(truth: Columns) -> Columns:
    """GraphNeT's tables, with null for what its IceCube and KM3NeT converters write where they know nothing."""
    cleaned = dict(truth)
    is_km3net = "true_E" in truth
    for name, column in truth.items():
        if pa.types.is_signed_integer(column.type) or pa.types.is_floating(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            is_padding = values == (_KM3NET_PADDING if is_km3net else -1)
            if is_padding.any() and (is_km3net or _cannot_be_minus_one(name, values[~is_padding])):
                cleaned[name] = pc.if_else(is_padding, None, column)
    return cleaned


def _cannot_be_minus_one(name: str, others: np.ndarray) -> bool:
    """By its name, or because its other values are measurements that are never negative."""
    if _MINUS_ONE_IS_A_VALUE.fullmatch(name):
        return False
    return bool(_MINUS_ONE_IS_MISSING.fullmatch(name) or (not (others < 0).any() and (others % 1 > 0).any()))


def our_labels(truth: Columns, conventions: Conventions, source: str) -> Columns:
    """Our labels, followed by the file's other columns of single values."""
    mapping, angles = conventions.mapping, conventions.angles
    truth = {name: as_arrow(values) for name, values in truth.items() if not is_filler(name)}
    table = pa.table({name: column for name, column in truth.items() if not pa.types.is_nested(column.type)})
    names = table.column_names
    roles = {role: (role,) for role in mapping if role not in (*HIT_ROLES, "event_id")} | LABEL_NAMES
    found = {role: name for role, usual in roles.items() if (name := find_column(names, role, usual, mapping))}
    if missing := [role for role in roles if role in mapping and role not in found]:
        raise NeptuneError(
            f"{source} has no label {mapping[missing[0]]!r} for {missing[0]} (found: {listed(names)}). Correct "
            f"--columns. Its left sides are labels, event_id, or the hit columns {listed(HIT_ROLES)}."
        )
    values = {
        role: _in_our_units(table, role, name, conventions, source)
        for role, name in found.items()
        if role in LABEL_NAMES
    }

    has_angles = "zenith" in values and "azimuth" in values
    has_vector = all(name in values for name in DIRECTION_LABELS)
    if angles in ("auto", "reversed"):
        has_angles &= ("zenith" in mapping and "dir_z" not in mapping) or not has_vector
        angles = "travel" if found.get("zenith", "").startswith(_TRAVEL_ANGLES) else conventions.default_angles
    if has_angles:
        _check_angles(values["zenith"], values["azimuth"], source)
        values |= _direction_labels(unit_vector(values["zenith"], values["azimuth"]) * _TO_TRAVEL[angles])
    elif has_vector:
        sign = -1 if conventions.angles == "reversed" else 1
        values |= _direction_labels(sign * np.column_stack([values[name] for name in DIRECTION_LABELS]))
    if "mjd" not in values and (name := find_column(names, "utc", _DATES, {})):
        if (mjd := _mjd_from_dates(table[name])) is not None:
            values["mjd"] = mjd
        else:
            conventions.say(source, f"its column {name} gives no mjd. Write dates as in 2023-02-13 01:16:47.")
    if all(name in values for name in (*_VERTEX_LABELS, "pid")):
        values |= _vertex(values, found, table, source)
    codes = [name for name in _INTERACTIONS if name in names and is_numeric(table[name].type)]
    if "is_cc" not in values and codes:
        code = numbers(table, codes[0], source)
        values["is_cc"] = np.where(np.isnan(code), np.nan, code == 1)
    if "is_double_cascade" not in values and "pid" in values:
        values["is_double_cascade"] = _is_double_cascade(values, table, source)

    labels = {role: _typed(role, values[role]) for role in LABEL_NAMES if role in values}
    labels |= {role: table[name] for role, name in found.items() if role not in LABEL_NAMES}
    for name in names:
        is_replaced = found.get(name) != name or (name in ("zenith", "azimuth") and angles != "origin")
        if name not in labels or is_replaced:
            labels[f"file_{name}" if name in labels else name] = table[name]
    fits = fit_labels(table, _TO_TRAVEL[angles], conventions.units, source)
    return labels | {name: as_arrow(values) for name, values in fits.items()}


def _in_our_units(table: pa.Table, role: str, name: str, conventions: Conventions, source: str) -> np.ndarray:
    quantity = _QUANTITIES.get(role, role)
    factor = conventions.units.get(quantity, 1.0)
    values = numbers(table, name, source) * factor
    if quantity == "t" and conventions.clock_ns is not None:
        if factor == 1 and pa.types.is_integer(table[name].type):  # Exactly, as a float64 cannot hold such a clock.
            return pc.subtract(table[name], conventions.clock_ns).cast(pa.float64(), safe=False).to_numpy()
        return values - conventions.clock_ns
    return np.where((values < 0) | np.isinf(values), np.nan, values) if quantity == "energy" else values


def _check_angles(zenith: np.ndarray, azimuth: np.ndarray, source: str) -> None:
    limits = ("zenith", zenith, 0, np.pi, "0 to pi"), ("azimuth", azimuth, -2 * np.pi, 3 * np.pi, "one turn")
    wrong = {
        name: f"{name} of {values[is_wrong][0]:g}, outside {allowed}"
        for name, values, low, high, allowed in limits
        if (is_wrong := (values < low - 1e-4) | (values > high + 1e-4)).any()
    }
    if wrong:
        raise NeptuneError(
            f"{source} has {'a' if 'zenith' in wrong else 'an'} {next(iter(wrong.values()))} in radians. For degrees, "
            f"pass --units {'angle' if 'zenith' in wrong else 'azimuth'}=deg. Leave the cell empty where the direction "
            "is unknown."
        )


def _mjd_from_dates(column: pa.ChunkedArray) -> np.ndarray | None:
    """From timestamps or ISO 8601 text, in UTC unless they name another zone. None for anything else."""
    for kind in () if is_numeric(column.type) else (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return mjd_from_unix(column.cast(kind).cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e9)
    return None


def _vertex(values: Columns, found: Mapping[str, str], table: pa.Table, source: str) -> Columns:
    """The vertex, where IceCube's tables hold another point of the particle's path in its place."""
    names, kind = table.column_names, np.abs(values["pid"])
    if found["vertex_x"] == "position_x" and {"interaction_type", "track_length", "stopped_muon"} & set(names):
        # GraphNeT gives the point where an atmospheric muon stops.
        return {name: np.where(kind == 13, np.nan, values[name]) for name in _VERTEX_LABELS}
    if found["pid"] != "pdg_encoding" or "length" not in names or "dir_x" not in values:
        return {}
    # An I3Particle is placed where it starts. A neutrino interacts `length` further on, and a cosmic ray nowhere near.
    length = np.where(np.isin(kind, _NEUTRINOS), np.nan_to_num(numbers(table, "length", source), posinf=0), 0)
    length[(kind == 2212) | (kind > 1e9)] = np.nan
    steps = {name: values[axis] for name, axis in zip(_VERTEX_LABELS, DIRECTION_LABELS, strict=True)}
    if "vertex_t" not in values and "time" in names:
        values = values | {"vertex_t": numbers(table, "time", source)}
    steps |= {"vertex_t": 1 / LIGHT_SPEED_M_PER_NS} if "vertex_t" in values else {}
    return {name: values[name] + np.where(length == 0, 0, length * step) for name, step in steps.items()}


def _direction_labels(direction: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        direction = direction / np.linalg.norm(direction, axis=1, keepdims=True)
    return dict(zip((*DIRECTION_LABELS, "zenith", "azimuth"), (*direction.T, *arrival_angles(direction)), strict=True))


def _is_double_cascade(values: dict[str, np.ndarray], table: pa.Table, source: str) -> np.ndarray:
    """1, 0, or NaN for a tau whose flight is unknown."""
    may_hold_tau = (np.abs(values["pid"]) == 16) & (values.get("is_cc", 1) != 0)
    answer = np.where(may_hold_tau | np.isnan(values["pid"]), np.nan, 0.0)
    for name in ("tau_decay_length", "dbang_decay_length"):
        if name in table.column_names:
            length = numbers(table, name, source)
            # GraphNeT fills its column for any neutrino, with the distance between two of its daughters.
            is_meant = (length >= 0) & ~np.isin(np.abs(values["pid"]), (11, 12, 13, 14))
            answer = np.where(is_meant, length > DOUBLE_CASCADE_M, answer)
    if "tau_decays_to_muon" in table.column_names:
        answer[numbers(table, "tau_decays_to_muon", source) == 1] = 0
    return answer


def _typed(role: str, values: np.ndarray) -> pa.Array:
    kind = pa.bool_() if role.startswith("is_") else pa.int64() if role == "pid" else pa.float64()
    missing = np.isnan(values) | (role.startswith("is_") & (values < 0))
    return pa.array(values, mask=missing).cast(kind, safe=False)
