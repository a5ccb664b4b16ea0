"""The table engine: photoelectrons drawn from yield tables.

A module's photoelectrons are the points of a Poisson process of unit rate that fall below its mean yield, and a point's
share of that yield is its quantile of the arrival times. So one exponential number, compared with ever tighter bounds
on the yield, dismisses nearly all pairs of source and module before the tables are read, and loses no light.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np
from scipy.special import ndtri

from neptune.events import Detector
from neptune.optics.compiling import inlined, kernel
from neptune.optics.directions import COLOUR_EDGES, Directions
from neptune.optics.emitters import (
    ICE_DENSITY,
    LIGHT_SPEED,
    NO_SHOWERS,
    TRACK_M_PER_GEV,
    Emitters,
    Light,
    Showers,
    Tracks,
)
from neptune.optics.media import load_medium
from neptune.optics.sensors import Sensors, origin_height
from neptune.optics.splines import R_CELLS, TIME_KNOTS, Table
from neptune.optics.tables import YieldTables, load_tables
from neptune.optics.tilt import Tilt, layer_shift
from neptune.optics.transport import Vector, dot, moved
from neptune.optics.yields import yield_bound
from neptune.simulation.module_tree import ModuleTree, box_distance, plant_tree
from neptune.simulation.table_draws import ROWS_PER_PMT, Modules, Room, shine_on

_MAX_POINTS = 16
"""A shower is split along its axis into at most this many points."""
_BATCH_ROWS = 200_000
_PIECE_M = 10.0
_UPSTREAM_M, _UPSTREAM_SLOPE, _DOWNSTREAM_M, _DOWNSTREAM_SLOPE = 30.0, 1.9, 15.0, 0.7
"""A module gets nearly all of a track's light from this stretch, which grows with its distance from the track."""
_FEW_POINTS = 6.0
"""A box whose modules have more points than this below its bound is halved, which tightens the bound."""
_NO_PARENTS, _NO_CONE = np.empty(0, np.int64), np.empty((0, 0, 0), np.float32)
_NORMAL_QUANTILES = ndtri((np.arange(129) + 0.5) / 129)
_MAX_DEVIATE = float(_NORMAL_QUANTILES[-1])
_NORMAL_PEAK = 2 * _MAX_DEVIATE / math.sqrt(2 * math.pi) / math.erf(_MAX_DEVIATE / math.sqrt(2))


class _Array(NamedTuple):
    """M modules of one type, in the order of their tree."""

    position: np.ndarray
    shift: np.ndarray
    """(M,) of the ice's layers."""
    tree: ModuleTree


class _Optics(NamedTuple):
    modules: Modules
    tilt: Tilt
    ceiling: np.ndarray
    """The largest yield at or beyond each whole number of metres. The last is 0."""


class TableEngine:
    """Each type of module is drawn in turn, from the table that suits it.

    Args:
        sensors: The detector's, from `sensors_of`.
        clarity: As in `Medium.seen_from`. The tables serve as they are, for an event and a detector that much smaller.
    """

    def __init__(self, tables: YieldTables, detector: Detector, sensors: Sensors, clarity: float = 1.0) -> None:
        position, origin_z = detector.module_positions - detector.origin, origin_height(detector)
        tables.check_covers(position[:, 2], origin_z)
        tables, position = tables.seen_from(origin_z), position / clarity
        self.density, self._clarity, self._pmts = tables.density, clarity, int(np.diff(sensors.offsets).max())
        self._groups = []
        for type_ in range(len(sensors.colour)):
            index = np.flatnonzero(sensors.type == type_)
            tree, order = plant_tree(position[index])
            index = index[order]
            shift = np.array([layer_shift(tables.tilt, *point) for point in position[index].tolist()], dtype=float)
            array = _Array(position[index], shift, tree)
            heights = array.position[:, 2] - array.shift
            shower, muon = (_modules_of(tables, is_track, sensors, index, heights) for is_track in (False, True))
            sources = shower, _on_the_cone(shower, tables), muon
            self._groups.append((array, *(_optics_of(modules, tables.tilt, heights) for modules in sources)))

    def stream(self, emitters: Emitters, seed: int) -> Iterator[Light]:
        showers, tracks = emitters if self._clarity == 1 else _shrunk(emitters, self._clarity)
        pieces, track_of = _pieces(tracks, self.density) if len(tracks.length) else (NO_SHOWERS, _NO_PARENTS)
        rows = _BATCH_ROWS + _MAX_POINTS * ROWS_PER_PMT * self._pmts
        out = Light(np.empty(rows, np.int32), np.empty(rows), np.empty(rows))
        room = Room(np.empty(TIME_KNOTS), np.empty(self._pmts), out)
        for array, shower, piece, muon in self._groups:
            passes = (
                (_shower_light, len(showers.energy), (shower, showers, _NO_PARENTS, tracks)),
                (_shower_light, len(track_of), (piece, pieces, track_of, tracks)),
                (_track_light, len(tracks.length), (muon, tracks)),
            )
            for shine, sources, arguments in passes:
                source = module = 0
                while source < sources:
                    seed = (seed + 1) % 2**32
                    source, module, filled = shine(array, *arguments, source, module, seed, room)
                    if filled:
                        sensor, time, count = (column[:filled] for column in out)
                        yield Light(sensor.copy(), time * self._clarity, count.copy())


def _modules_of(
    tables: YieldTables, is_track: bool, sensors: Sensors, index: np.ndarray, heights: np.ndarray
) -> Modules:
    """Tables of the formats 1 and 2 give a module's whole light, and the built-in water's directions share it out."""
    type_, kind = int(sensors.type[index[0]]), "muon" if is_track else "shower"
    table: Table = getattr(tables, kind)
    directions: Directions = getattr(tables.bare or load_tables("water").bare, f"{kind}_directions")
    gain, peak = np.full((len(index), R_CELLS), sensors.colour[type_].mean()), 0.0
    if tables.bare:
        bands = np.add.reduceat(sensors.colour[type_], COLOUR_EDGES[:-1]) / np.diff(COLOUR_EDGES)
        rows = np.rint((heights - table.z_first) / table.z_step).clip(0, len(directions.colours) - 1).astype(int)
        gain = (directions.colours @ bands / directions.colours.sum(axis=-1))[rows]
    if not sensors.is_standard[type_]:
        totals = sensors.totals(type_)
        if tables.bare:
            table, peak = getattr(tables.bare, kind), float(totals.max())
        gain = gain * (peak or totals.mean() / load_medium(tables.medium).acceptance.mean())
    best = float(gain.max())
    table = table._replace(efficiency=table.efficiency * best)
    return Modules(table, directions, sensors, type_, index, (gain / best).astype(np.float32), peak, _NO_CONE)


def _on_the_cone(shower: Modules, tables: YieldTables) -> Modules:
    """For the pieces of a track. Tables of the formats 1 and 2 let them shine like showers."""
    if tables.bare is None:
        return shower
    cone = tables.bare.cone
    table = shower.table._replace(efficiency=shower.table.efficiency * float(cone.max()))
    return shower._replace(table=table, cone=np.dstack([cone, cone.max(axis=-1)]) / cone.max())


def _optics_of(modules: Modules, tilt: Tilt, heights: np.ndarray) -> _Optics:
    ceiling = np.zeros(int(modules.table.max_distance) + 2)
    _fill_ceiling(modules.table, np.linspace(heights.min() - 30, heights.max() + 30, 300), ceiling)
    return _Optics(modules, tilt, ceiling)


def _shrunk(emitters: Emitters, factor: float) -> Emitters:
    """Lengths and times divided by `factor`. Modules keep their size, so the light is dimmed to make up for that."""
    showers, tracks = emitters
    position, direction, time, energy, shape, scale = showers
    showers = Showers(position / factor, direction, time / factor, energy / factor**2, shape, scale / factor)
    position, direction, time, length, light = tracks
    return Emitters(showers, Tracks(position / factor, direction, time / factor, length / factor, light / factor))


@numba.njit(cache=True, nogil=True)
def _pieces(tracks: Tracks, density: float) -> tuple[Showers, np.ndarray]:
    """Tracks cut into even rods with as bright a shower's energy, marked by a shape of 0, and the track of each."""
    counts = np.ceil(tracks.length / _PIECE_M).astype(np.int64)
    track = np.repeat(np.arange(len(counts)), counts)
    length, direction = tracks.length[track] / counts[track], tracks.direction[track]
    start = (np.arange(len(track)) - (np.cumsum(counts) - counts)[track]) * length
    energy = length * tracks.light_factor[track] * (density / ICE_DENSITY / TRACK_M_PER_GEV)
    position, time = tracks.position[track] + start[:, None] * direction, tracks.time[track] + start / LIGHT_SPEED
    return Showers(position, direction, time, energy, np.zeros(len(track)), length), track


@kernel
def _fill_ceiling(table: Table, heights: np.ndarray, ceiling: np.ndarray) -> None:
    for metres in range(len(ceiling) - 2, -1, -1):
        ceiling[metres] = ceiling[metres + 1]
        for z in heights:
            ceiling[metres] = max(ceiling[metres], 1.05 * yield_bound(table, z, float(metres)))


@inlined
def _row(vectors: np.ndarray, row: int) -> Vector:
    return vectors[row, 0], vectors[row, 1], vectors[row, 2]


@inlined
def _ceiling(optics: _Optics, distance: float) -> float:
    return optics.ceiling[int(min(max(distance, 0.0), len(optics.ceiling) - 1.0))]


@inlined
def _beside(array: _Array, module: int, tracks: Tracks, track: int) -> tuple[Vector, float, float]:
    """The module's offset from the track's start, and the parts of that along the track and across it."""
    offset = moved(_row(array.position, module), _row(tracks.position, track), -1.0)
    along = dot(offset, _row(tracks.direction, track))
    return offset, along, math.sqrt(max(dot(offset, offset) - along * along, 0.0))


@inlined
def _looks_endless(along: float, across: float, length: float) -> bool:
    """Whether the track covers the stretch from which a module gets nearly all of its light."""
    return _UPSTREAM_M + _UPSTREAM_SLOPE * across < along < length - _DOWNSTREAM_M - _DOWNSTREAM_SLOPE * across


@inlined
def _endless_radius(along: float, length: float) -> float:
    """The track looks endless to every module within this distance of its point at `along`."""
    from_start = (along - _UPSTREAM_M) / math.sqrt(1.0 + _UPSTREAM_SLOPE**2)
    return min(from_start, (length - _DOWNSTREAM_M - along) / math.sqrt(1.0 + _DOWNSTREAM_SLOPE**2))


@inlined
def _depth(shape: float, scale: float, deviate: float) -> float:
    """Where a gamma profile has a normal deviate's quantile, by Wilson and Hilferty's approximation."""
    spread = 1.0 / math.sqrt(9.0 * shape)
    return shape * scale * max(1.0 + spread * (deviate - spread), 0.0) ** 3


@inlined
def _point_at(shape: float, scale: float, points: int, position: float) -> tuple[float, float]:
    """The depth and the share of the light for one of several points, at an even `position` between 0 and 1."""
    if shape == 0:
        return scale * position, 1.0 / points
    if points < 4:
        return _depth(shape, scale, _NORMAL_QUANTILES[int(position * len(_NORMAL_QUANTILES))]), 1.0 / points
    # Points of equal light would miss the tails, from which alone the cone may reach a module.
    deviate = _MAX_DEVIATE * (2.0 * position - 1.0)
    return _depth(shape, scale, deviate), _NORMAL_PEAK * math.exp(-0.5 * deviate * deviate) / points


@kernel
def _shower_light(
    array: _Array,
    optics: _Optics,
    showers: Showers,
    track_of: np.ndarray,
    tracks: Tracks,
    first_source: int,
    first_module: int,
    seed: int,
    room: Room,
) -> tuple[int, int, int]:
    """Fill `room.out` from the given source and module on. Return where to go on, and the number of rows."""
    np.random.seed(seed)
    filled, gap, spans = 0, np.random.standard_exponential(), array.tree.spans
    for source in range(first_source, len(showers.energy)):
        energy, shape, scale = showers.energy[source], showers.profile_shape[source], showers.profile_scale[source]
        vertex, axis, track = _row(showers.position, source), _row(showers.direction, source), -1
        if len(track_of):
            track = track_of[source]
        spread = scale * (math.sqrt(shape) if shape else 12**-0.5)
        first_m, last_m = _point_at(shape, scale, _MAX_POINTS, 0.0)[0], _point_at(shape, scale, _MAX_POINTS, 1.0)[0]
        center, extent = moved(vertex, axis, (first_m + last_m) / 2), (last_m - first_m) / 2
        shift = layer_shift(optics.tilt, center[0], center[1], center[2])

        nearest, box = 0.0, 0
        if track >= 0:
            along = dot(moved(center, _row(tracks.position, track), -1.0), axis)
            nearest = _endless_radius(along, tracks.length[track])

        while box < len(spans):
            bound = energy * _ceiling(optics, max(box_distance(array.tree, box, center), nearest) - extent)
            first, end, after = spans[box, 0], spans[box, 1], spans[box, 2]
            if bound * (end - first) > _FEW_POINTS and after > box + 1:
                box += 1
                continue
            box, module = after, min(max(first, first_module if source == first_source else 0), end) - 1
            # All the box's modules share the bound, so the process skips straight to the next with a point below it.
            while gap < bound * (end - module - 1):
                skipped = min(int(gap / bound), end - module - 2)
                module, point = module + 1 + skipped, gap - skipped * bound
                gap = np.random.standard_exponential()
                target = _row(array.position, module)
                offset = moved(target, center, -1.0)
                distance = math.sqrt(dot(offset, offset))
                if point >= energy * _ceiling(optics, distance - extent):
                    continue
                if track >= 0:
                    _, along, across = _beside(array, module, tracks, track)
                    if _looks_endless(along, across, tracks.length[track]):
                        continue
                z = target[2] - (shift + array.shift[module]) / 2
                most = energy * yield_bound(optics.modules.table, z, max(distance - extent, 0.0))
                if point >= most:
                    continue

                # Where the light is dim, a point at a random depth adds nothing to the Poisson noise.
                needed = min(3 * math.sqrt(most) / min(distance + 0.1, 30.0), 80 / (distance + 0.1)) * spread
                points = min(int(needed * (2 if track >= 0 else 1)) + 1, _MAX_POINTS)  # A muon's cone is sharper.
                phase = np.random.random() if track >= 0 or points >= 4 or most < 100 else 0.5
                for part in range(points):
                    depth, share = _point_at(shape, scale, points, (part + phase) / points)
                    offset = moved(target, moved(vertex, axis, depth), -1.0)
                    time = showers.time[source] + depth / LIGHT_SPEED
                    point, filled = shine_on(
                        optics.modules, module, z, offset, axis, time, energy * share, point, room, filled
                    )
                if filled > _BATCH_ROWS:
                    return source, module + 1, filled
            gap -= bound * (end - module - 1)
    return len(showers.energy), 0, filled


@kernel
def _track_light(
    array: _Array,
    optics: _Optics,
    tracks: Tracks,
    first_track: int,
    first_module: int,
    seed: int,
    room: Room,
) -> tuple[int, int, int]:
    """As `_shower_light`, for the modules to which a track looks endless. Its pieces light the others."""
    np.random.seed(seed)
    filled, gap = 0, np.random.standard_exponential()
    for track in range(first_track, len(tracks.length)):
        factor, axis, time = tracks.light_factor[track], _row(tracks.direction, track), tracks.time[track]
        for module in range(first_module if track == first_track else 0, len(array.position)):
            offset, along, across = _beside(array, module, tracks, track)
            if not _looks_endless(along, across, tracks.length[track]):
                continue
            point, gap = gap, gap - factor * _ceiling(optics, across)
            if gap >= 0:
                continue
            gap = np.random.standard_exponential()
            x, y, z = moved(_row(tracks.position, track), axis, along)
            z = array.position[module, 2] - (layer_shift(optics.tilt, x, y, z) + array.shift[module]) / 2
            filled = shine_on(optics.modules, module, z, offset, axis, time, factor, point, room, filled)[1]
            if filled > _BATCH_ROWS:
                return track, module + 1, filled
    return len(tracks.length), 0, filled
