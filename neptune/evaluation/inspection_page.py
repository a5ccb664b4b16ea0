"""An inspection as a page. It is apart so that printing one does not wait for matplotlib."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from neptune.drawing.page import Page
from neptune.drawing.serializing import write_json
from neptune.evaluation.inspection import JSON_NAME, Inspection
from neptune.evaluation.inspection.figures import distribution_figure, occupancy_figure
from neptune.evaluation.inspection.survey import Survey
from neptune.evaluation.summaries import TITLES
from neptune.evaluation.truth import chunks_of
from neptune.events.columns import ANGLE_LABELS, VERTEX_LABELS
from neptune.events.display import event_scene, scene
from neptune.events.predictions import SOURCE_PREFIX
from neptune.outputs import output_folder

PAGE_NAME = "inspect.html"
_MAX_LABEL_FIGURES = 15
_FIRST_LABELS = ("energy", "deposited_energy", *ANGLE_LABELS, *VERTEX_LABELS)


def write_inspection(
    inspection: Inspection,
    folder: str | Path,
    *,
    shown: np.ndarray | None = None,
    predictions: Mapping[str, pa.Table] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the JSON and the page into `folder`, and give the page's path.

    Args:
        shown: Positions of the events to display. By default twelve, from the brightest to the dimmest.
        predictions: By method, tables from `joining.align`.
    """
    sample = inspection.survey
    page = Page("Events", sample.truth.name)
    page.notes(inspection.warnings())
    overview, *tables = inspection.tables()
    page.tables([overview, *tables[:1]])
    for remark in inspection.remarks():
        page.text(remark)
    if sample.occupancy.any():
        page.heading("Event display")
        page.viewer(_scene(sample, _bright_to_dim(sample) if shown is None else shown, predictions or {}))
        page.heading("Distributions")
        page.text("Positions are relative to the detector's origin. Outliers are drawn in the outermost bins.")
        page.figures(_distributions({TITLES[name]: values for name, values in sample.summaries.items()}), small=True)
        page.heading("Modules")
        page.figures([(occupancy_figure(sample), "Grey modules were never hit, and crosses mark the dead ones.")])
    if inspection.labels:
        page.heading("Labels")
        page.tables(table for table in tables if table.title != "Events")
        varied = [name for name, column in inspection.labels.items() if len(set(column.quantiles)) > 1]
        names = [name for name in dict.fromkeys([*_FIRST_LABELS, *varied]) if name in varied]
        names = [name for name in names if not name.startswith((SOURCE_PREFIX, "dir_"))][:_MAX_LABEL_FIGURES]
        page.figures(_distributions({name: sample.truth.label(name)[sample.rows] for name in names}), small=True)
    with output_folder(Path(folder), overwrite, marker=JSON_NAME) as staged:
        page.write(staged / PAGE_NAME)
        write_json(staged / JSON_NAME, inspection.to_json())
    return Path(folder) / PAGE_NAME


def _distributions(columns: Mapping[str, np.ndarray]) -> Iterator[tuple[Figure, str]]:
    for title, values in columns.items():
        if known := int(np.isfinite(values).sum()):
            caption = f"Known for {known:,} of {len(values):,} events." * (known < len(values))
            yield distribution_figure(values, title), caption


def _bright_to_dim(sample: Survey, count: int = 12) -> np.ndarray:
    order = np.argsort(-sample.summaries["total_charge"], kind="stable")
    ranks = np.linspace(0, len(order) - 1, min(count, len(order))).round().astype(int)
    return sample.rows[order[ranks]]


def _scene(sample: Survey, shown: np.ndarray, predictions: Mapping[str, pa.Table]) -> dict[str, Any]:
    rows = np.unique(shown)
    events = (chunk[index] for chunk in chunks_of(sample.truth.data, rows) for index in range(len(chunk)))
    scenes = {
        row: event_scene(
            event,
            {name: table.slice(row, 1) for name, table in predictions.items()},
        )
        for row, event in zip(rows, events, strict=True)
    }
    return scene(sample.detector, [scenes[row] for row in shown])
