"""A comparison as a page. It is apart so that printing one does not wait for matplotlib."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from neptune.drawing.page import Page
from neptune.drawing.serializing import write_json
from neptune.drawing.style import line_style, literal
from neptune.evaluation.comparison import EMBEDDINGS, Comparison
from neptune.evaluation.comparison.forest import FOLDS
from neptune.evaluation.comparison.report import JSON_NAME, as_json, describe, features_table, samples_table
from neptune.evaluation.inspection.figures import occupancy_figure, overlay_figure
from neptune.evaluation.plotting import GUIDE, finish, new_axes
from neptune.evaluation.summaries import TITLES
from neptune.outputs import output_folder

PAGE_NAME = "compare.html"
_MAX_FIGURES = {EMBEDDINGS: 3}


def write_comparison(comparison: Comparison, folder: str | Path, *, overwrite: bool = False) -> Path:
    """Write the JSON and the page into `folder`, and give the page's path."""
    page = Page("Comparison", describe(comparison))
    page.notes(comparison.findings())
    page.tables([samples_table(comparison)])
    page.heading("Random forests")
    page.text(
        f"A forest learns to tell the samples apart, and is tested on the events held out in each of {FOLDS} folds. "
        "An AUC of 0.5 means that it cannot, and 1 that it always can. Errors are the spread over the folds."
    )
    page.figures([(_roc_figure(comparison), "ROC curves of the held-out events.")])
    for name in comparison.tests:
        page.heading(name.capitalize())
        page.tables([features_table(comparison, name)])
        page.text("The most important come first. Lower panels show the second sample less the first, in errors.")
        page.figures(_overlays(comparison, name), small=True)
    if lit := [sample for sample in comparison.samples if sample.survey.occupancy.any()]:
        page.heading("Modules")
        page.text("Grey modules were never hit, and crosses mark the dead ones.")
        most = max(sample.survey.occupancy.max() / len(sample.survey.num_hits) for sample in lit)
        page.figures((occupancy_figure(sample.survey, most), sample.name) for sample in lit)
    with output_folder(Path(folder), overwrite, marker=JSON_NAME) as staged:
        page.write(staged / PAGE_NAME)
        write_json(staged / JSON_NAME, as_json(comparison))
    return Path(folder) / PAGE_NAME


def _roc_figure(comparison: Comparison) -> Figure:
    first, second = (sample.name for sample in comparison.samples)
    ax = new_axes(f"share of {first} selected", f"share of {second} selected")
    ax.plot([0, 1], [0, 1], **GUIDE)
    for index, (name, test) in enumerate(comparison.tests.items()):
        x, y = (np.append(0, test.curves[key]) for key in ("false_positive_rate", "recall"))
        ax.plot(x, y, label=literal(f"{name}: {test.auc}"), **line_style(index))
    return finish(ax)


def _overlays(comparison: Comparison, name: str) -> Iterator[tuple[Figure, str]]:
    samples = comparison.samples
    for feature in comparison.tests[name].features[: _MAX_FIGURES.get(name, 21)]:
        values = [sample.features[name][feature.name] for sample in samples]
        if np.isfinite(np.concatenate(values)).any():
            title = TITLES.get(feature.name, feature.name)
            figure = overlay_figure(values, [s.weights for s in samples], [s.name for s in samples], title)
            yield figure, f"{feature.name}: importance {feature.importance}"
