"""A first look at a sample: in the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.drawing.page import Table, print_summary
from neptune.errors import NeptuneError
from neptune.evaluation import SAMPLED_EVENTS
from neptune.evaluation.inspection.convention import DirectionCheck, check_directions
from neptune.evaluation.inspection.survey import Survey, survey
from neptune.evaluation.metrics.tasks import is_number
from neptune.evaluation.summaries import TITLES
from neptune.evaluation.truth import Truth
from neptune.events import Events, EventStore
from neptune.events.columns import ANGLE_LABELS, VERTEX_LABELS, directions, numeric_column, vectors
from neptune.events.frames import DIRECTION_LABELS
from neptune.readers.tables import listed

JSON_NAME = "inspect.json"
MAX_SHOWN = 100
_CELLS_AT_ONCE = 2_000_000
_SUMMARIES_IN_TABLE = ("num_hits", "num_modules", "num_strings", "total_charge", "duration")
INCOMPLETE_DETECTOR = (
    "The detector was collected from the hits, so it lacks the modules that saw no light: dead ones cannot be found, "
    "and the noise rate may be too high. Pass --geometry."
)


@dataclass(frozen=True)
class Column:
    """A label or summary. Numbers have `quantiles`: their least, median and greatest. Others have `examples`."""

    known: int
    quantiles: list[float]
    examples: list[str]

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Column":
        values = values[np.isfinite(values)]
        return cls(len(values), np.quantile(values, [0, 0.5, 1]).tolist() if len(values) else [], [])

    def cells(self) -> list[str]:
        numbers = [f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}" for value in self.quantiles]
        return [f"{self.known:,}", *(numbers or ["–"] * 3)]


@dataclass(frozen=True, kw_only=True)
class Inspection:
    survey: Survey
    labels: dict[str, Column]
    direction: DirectionCheck | None
    """None if no event has a direction."""

    def warnings(self) -> list[str]:
        sample, warnings = self.survey, []
        if self.direction and self.direction.fault:
            warnings.append(f"Warning: {self.direction.message}")
        if empty := np.count_nonzero(sample.num_hits == 0):
            warnings.append(f"No hits in {empty:,} of the events. Each gets a row with a status, and no prediction.")
        if len(sample.dead):
            warnings.append(f"Dead modules (string, module): {listed([str(name) for name in sample.dead.names], 12)}.")
        return warnings + [INCOMPLETE_DETECTOR] * (not sample.detector.complete)

    def remarks(self) -> list[str]:
        sample, check = self.survey, self.direction
        remarks = [check.message] if check and not check.fault else []
        if len(sample.rows) < len(sample.num_hits):
            remarks.append(
                f"Summaries, figures and the noise rate are from {len(sample.rows):,} events, drawn at random."
            )
        return remarks

    def tables(self) -> Iterator[Table]:
        sample, detector = self.survey, self.survey.detector
        extras, provenance = sample.truth.data.extras, getattr(sample.truth.data, "provenance", {})
        sizes = len(np.unique(detector.string)), detector.num_modules, len(detector)
        overview = {
            "Events": f"{len(sample.num_hits):,}",
            "Hits": f"{sample.num_hits.sum():,}",
            "Further hit columns": listed(list(extras), 6),
            **{name.capitalize(): _brief(provenance[name]) for name in ("formats", "pulses") if provenance.get(name)},
            "Detector": f"{Path(detector.name).name if detector.complete else 'the sensors hit'}, in {detector.medium}",
            "Strings / modules / PMTs": " / ".join(f"{size:,}" for size in sizes),
            "Origin [m]": ", ".join(f"{value:z.1f}" for value in detector.origin),
            "Noise rate per module [Hz]": sample.noise_hz,
            "Dead modules": sample.dead,
        }
        yield Table("Sample", ["", ""], list(overview.items()))
        header = ["", "events", "least", "median", "greatest"]
        if len(sample.rows):
            rows = [[TITLES[name], *Column.of_numbers(sample.summaries[name]).cells()] for name in _SUMMARIES_IN_TABLE]
            yield Table("Events", header, rows)
        if rows := [[name, *column.cells()] for name, column in self.labels.items() if column.quantiles]:
            yield Table("Labels", header, rows)
        if rows := [
            [name, f"{c.known:,}", listed(c.examples, 3)] for name, c in self.labels.items() if not c.quantiles
        ]:
            yield Table("Other labels", ["", "events", "values"], rows)

    def print(self) -> None:
        print_summary([self.survey.truth.name], self.tables(), [*self.remarks(), *self.warnings()])

    def to_json(self) -> dict[str, Any]:
        sample = self.survey
        return {
            "data": sample.truth.name,
            "events": len(sample.num_hits),
            "hits": int(sample.num_hits.sum()),
            "sampled_events": len(sample.rows),
            "noise_hz": sample.noise_hz,
            "dead_modules": sample.dead,
            "direction_check": self.direction,
            "summaries": {name: Column.of_numbers(values) for name, values in sample.summaries.items()},
            "labels": self.labels,
            "warnings": self.warnings(),
        }


def inspect(data: Events | EventStore | Truth, max_events: int = SAMPLED_EVENTS, seed: int = 0) -> Inspection:
    """Summarise events, and check their direction labels against their hits."""
    sample = survey(data, max_events, seed)
    truth = sample.truth
    labels = truth.table([*DIRECTION_LABELS, *ANGLE_LABELS, *VERTEX_LABELS]).take(sample.rows)
    true = directions(labels)
    center = sample.detector.origin + np.column_stack([sample.summaries[f"center_{axis}"] for axis in "xyz"])
    check = check_directions(true, sample.line_direction, center - vectors(labels, VERTEX_LABELS))
    return Inspection(
        survey=sample,
        labels=dict(_label_columns(truth)),
        direction=None if np.isnan(true).all() else check,
    )


def _brief(value: object) -> str:
    return listed([str(item) for item in value], 3) if isinstance(value, list) else str(value)


def _label_columns(truth: Truth) -> Iterator[tuple[str, Column]]:
    """Read many at a time, since each read parses the files' whole schema."""
    for names in batched(truth.label_names, 1 + _CELLS_AT_ONCE // max(len(truth), 1)):
        table = truth.table(names)
        yield from ((name, _label_column(table.select([name]), name)) for name in names)


def _label_column(table: pa.Table, name: str) -> Column:
    if is_number(table.field(name)):
        return Column.of_numbers(numeric_column(table, name, len(table)))
    known = pc.drop_null(table[name])
    examples = dict.fromkeys(str(value)[:60] for value in known[:: 1 + len(known) // 1000].to_pylist())
    return Column(len(known), [], list(examples)[:10])


def rows_of_ids(truth: Truth, event_ids: Sequence[str]) -> np.ndarray:
    """The positions of events whose ids were given as text."""
    if len(event_ids) > MAX_SHOWN:
        raise NeptuneError(f"{len(event_ids):,} events were asked for, and a page shows {MAX_SHOWN}. Name fewer.")
    rows = pc.index_in(pa.array(event_ids, pa.string()), value_set=pa.array(truth.event_id).cast(pa.string()))
    if rows.null_count:
        absent = event_ids[rows.to_pylist().index(None)]
        raise NeptuneError(f"{truth.name} has no event with the id {absent!r}. Check --show and --select.")
    return rows.to_numpy()
