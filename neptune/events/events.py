"""Events as ragged arrays. Axes: N hits, B events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.columns import numeric_column
from neptune.events.detector import Detector
from neptune.events.ordering import hit_order
from neptune.events.ragged import offsets_from_counts, owners, reduce_events, rows_of, split_by_budget

HIT_COLUMNS = ("x", "y", "z", "t", "charge", "sensor")
HIT_TRUTH = ("is_signal",)
"""Further columns of the hits that only a simulation knows. They travel as `extras`, and no model may take them."""
WINDOW_LABELS = ("window_start", "window_end")
"""The labels that say when the detector was read out, in ns on the file's clock."""
MAX_HITS_PER_EVENT = 50_000_000
_HITS_WORTH_A_SLICE = 200
"""Events larger than this on average are copied faster one by one than through an index of their hits."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Events:
    """Events laid end to end, each with its hits in time order. Build them with `from_hits`."""

    detector: Detector
    offsets: np.ndarray
    """(B + 1,) int64. Event i owns the hits offsets[i]:offsets[i + 1], which may be none."""
    x: np.ndarray
    """(N,) float32 metres in the file's own frame, as are y and z."""
    y: np.ndarray
    z: np.ndarray
    t: np.ndarray
    """(N,) float32 ns since the event's first hit. The file's own time is time_offset + t."""
    charge: np.ndarray
    """(N,) float32 photoelectrons."""
    sensor: np.ndarray
    """(N,) int32 rows of the detector's table."""
    event_id: np.ndarray
    """(B,) int64."""
    time_offset: np.ndarray
    """(B,) float64 ns."""
    labels: pa.Table
    """B rows (or no columns) of everything else known per event; null where missing. Positions and times are in the
    file's own frame and clock."""
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    """(N,) float32 further columns of the hits, such as PMT directions; NaN where unknown."""

    @classmethod
    def from_hits(
        cls,
        detector: Detector,
        offsets: np.ndarray,
        sensor: np.ndarray,
        time: np.ndarray,
        charge: np.ndarray | None = None,
        *,
        event_id: np.ndarray | None = None,
        labels: pa.Table | Mapping[str, Any] | None = None,
        xyz: Sequence[np.ndarray] | None = None,
        extras: Mapping[str, np.ndarray] | None = None,
        source: str = "The input",
    ) -> "Events":
        """Check, sort and re-zero hits that are grouped by event but in any order within it.

        Args:
            time: (N,) ns on the file's clock. Pass float64 or integers where the clock is large.
            charge: Defaults to one photoelectron a hit.
            labels: Columns with one row per event. In a mapping, NaN becomes null.
            xyz: The hits' own positions, if they may differ from the detector's table.
            source: Names the file in messages.
        """
        offsets = np.array(offsets, dtype=np.int64)
        counts = np.diff(offsets)
        event_id = np.arange(len(counts)) if event_id is None else np.asarray(event_id, dtype=np.int64)
        check_hit_limit(counts, event_id, source)
        sensor = np.asarray(sensor, dtype=np.int32)
        time = np.require(time, np.float64, ["C", "W"])  # One kind of array, so that the sort compiles once.
        if xyz is None:
            xyz = [axis.astype(np.float32)[sensor] for axis in detector.positions.T]
        charge = np.ones(len(time), dtype=np.float32) if charge is None else charge
        x, y, z, charge = (np.array(column, dtype=np.float32) for column in (*xyz, charge))
        check_finite({"x": x, "y": y, "z": z, "time": time, "charge": charge}, offsets, event_id, source)

        extras = {name: np.asarray(column, dtype=np.float32) for name, column in (extras or {}).items()}
        order = hit_order(offsets, time, (x, y, z, charge, sensor, *extras.values()))
        time_offset = reduce_events(np.minimum, time, offsets)
        if not isinstance(labels, pa.Table):
            labels = pa.table({name: pa.array(column, from_pandas=True) for name, column in (labels or {}).items()})
        return cls(
            detector=detector,
            offsets=offsets,
            x=x[order],
            y=y[order],
            z=z[order],
            # Subtract before narrowing: at 1e8 ns, float32 steps are 8 ns apart.
            t=(time[order] - np.repeat(time_offset, counts)).astype(np.float32),
            charge=charge[order],
            sensor=sensor[order],
            event_id=event_id,
            time_offset=time_offset,
            labels=labels,
            extras={name: column[order] for name, column in extras.items()},
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> "Events":
        """Join events of one detector. If its table grew from part to part, the last one holds all sensors.

        Labels and extras that a part lacks are null and NaN there.
        """
        if len(parts) == 1:
            return parts[0]
        arrays = (*HIT_COLUMNS, "event_id", "time_offset")
        # The id column keeps the row count of parts that have no labels.
        tables = [part.label_table() for part in parts]
        schema = common_schema([table.schema for table in tables])
        extras = dict.fromkeys(name for part in parts for name in part.extras)
        return cls(
            detector=parts[-1].detector,
            offsets=offsets_from_counts(np.concatenate([part.num_hits for part in parts])),
            labels=pa.concat_tables([conformed(table, schema) for table in tables]).drop_columns("event_id"),
            extras={name: np.concatenate([part.extra(name) for part in parts]) for name in extras},
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays},
        )

    def __len__(self) -> int:
        return len(self.event_id)

    def __repr__(self) -> str:
        return f"Events({len(self):,} events, {len(self.t):,} hits, labels {self.labels.column_names}, {self.detector})"

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Events":
        """Select by position, slice, positions or boolean mask. One position gives Events of length one."""
        if isinstance(index, slice):
            rows = np.arange(*index.indices(len(self)))
        else:
            rows = np.atleast_1d(np.asarray(index))
            if rows.dtype == bool:
                rows = np.arange(len(self))[rows]
            rows = rows.astype(np.int64)
            rows = np.where((rows < 0) & (rows >= -len(self)), rows + len(self), rows)
        event_id = self.event_id[rows]
        starts, stops = self.offsets[rows], self.offsets[rows + 1]
        offsets = offsets_from_counts(stops - starts)
        if offsets[-1] > _HITS_WORTH_A_SLICE * len(rows):
            spans = list(map(slice, starts.tolist(), stops.tolist()))
            hits = self._with_hits(lambda column: np.concatenate([column[span] for span in spans]), offsets)
        else:
            hits = self.with_hit_rows(rows_of(starts, stops - starts), offsets)
        return replace(
            hits,
            event_id=event_id,
            time_offset=self.time_offset[rows],
            labels=self.labels.take(rows) if self.labels.num_columns else self.labels,
        )

    def split(self, costs: np.ndarray, budget: float) -> Iterator["Events"]:
        """Consecutive parts, at least one, whose (B,) `costs` add up to at most `budget` unless they hold one event."""
        bounds = split_by_budget(costs, budget)
        yield from [self] if len(bounds) <= 2 else (self[start:stop] for start, stop in pairwise(bounds))

    def with_hit_rows(self, rows: np.ndarray, offsets: np.ndarray) -> "Events":
        """The hits at `rows` under new offsets. The caller keeps their order and their clock right."""
        return self._with_hits(lambda column: column[rows], offsets)

    def _with_hits(self, pick: Callable[[np.ndarray], np.ndarray], offsets: np.ndarray) -> "Events":
        columns: dict[str, Any] = {name: pick(getattr(self, name)) for name in HIT_COLUMNS}
        extras = {name: pick(column) for name, column in self.extras.items()}
        return replace(self, offsets=offsets, extras=extras, **columns)

    @property
    def num_hits(self) -> np.ndarray:
        """(B,) int64."""
        return np.diff(self.offsets)

    @property
    def total_charge(self) -> np.ndarray:
        """(B,) float64 photoelectrons."""
        return reduce_events(np.add, self.charge, self.offsets)

    @property
    def event_index(self) -> np.ndarray:
        """(N,) the position of each hit's event."""
        return owners(self.offsets)

    @property
    def time(self) -> np.ndarray:
        """(N,) float64 ns on the file's own clock."""
        return self.t + np.repeat(self.time_offset, self.num_hits)

    def label(self, name: str) -> np.ndarray:
        """(B,) float64 values of a numeric or boolean label: NaN where null, and everywhere if it is absent."""
        return numeric_column(self.labels, name, len(self))

    def extra(self, name: str) -> np.ndarray:
        """(N,) float32 values of a further column of the hits: NaN everywhere if it is absent."""
        return self.extras[name] if name in self.extras else np.full(len(self.t), np.nan, dtype=np.float32)

    def label_table(self) -> pa.Table:
        """`event_id` followed by the labels."""
        return pa.table({"event_id": self.event_id} | {name: self.labels[name] for name in self.labels.column_names})

    def plot(self, **options: Any) -> Any:
        """Draw the first event; see `neptune.events.display.plot_event`."""
        from neptune.events.display import plot_event  # Late, so that events do not wait for matplotlib.

        return plot_event(self, **options)


def check_hit_limit(counts: np.ndarray, event_id: np.ndarray, source: str) -> None:
    if counts.max(initial=0) >= MAX_HITS_PER_EVENT:
        raise NeptuneError(
            f"{source}: event {event_id[counts.argmax()]} has {counts.max():,} hits or more, and the limit is "
            f"{MAX_HITS_PER_EVENT:,}. Check the event ids, or merge photons into pulses."
        )


def check_finite(columns: Mapping[str, np.ndarray], offsets: np.ndarray, event_id: np.ndarray, source: str) -> None:
    for name, column in columns.items():
        if not (finite := np.isfinite(column)).all():
            event = event_id[np.searchsorted(offsets, finite.argmin(), "right") - 1]
            raise NeptuneError(
                f"{source}: event {event} has a hit whose {name} is missing, NaN or infinite "
                f"({np.count_nonzero(~finite):,} such hits found). Fix or remove them."
            )


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """All the columns, each of a type that holds its values in every table. Text holds any."""
    fields: dict[str, pa.Schema] = {}
    for column in (pa.schema([entry]) for schema in schemas for entry in schema):
        name = column.names[0]
        try:
            fields[name] = pa.unify_schemas([fields.get(name, column), column], promote_options="permissive")
        except pa.ArrowTypeError:
            is_text = any(pa.types.is_string(schema.types[0]) for schema in (fields[name], column))
            fields[name] = pa.schema([(name, pa.string() if is_text else pa.float64())])
    return pa.schema([schema.field(0) for schema in fields.values()])


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a schema from `common_schema`, with nulls in the columns that it lacks."""
    names = set(table.column_names)
    columns = [table[name] if name in names else pa.nulls(len(table)) for name in schema.names]
    return pa.table([c.cast(kind, safe=False) for c, kind in zip(columns, schema.types, strict=True)], schema=schema)
