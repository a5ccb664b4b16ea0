"""A study's tables, figures and files."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from neptune.drawing.page import Page, Table
from neptune.drawing.serializing import write_json
from neptune.drawing.style import line_style, literal
from neptune.evaluation.figures import plain_log_ticks
from neptune.evaluation.metrics.results import axis_title
from neptune.evaluation.metrics.scores import STATED_COVERAGE
from neptune.evaluation.metrics.tasks import MAIN_METRICS
from neptune.evaluation.plotting import GUIDE, finish, new_axes
from neptune.evaluation.study.config import Scenario, StudyOptions
from neptune.evaluation.study.results import OverSeeds, Row
from neptune.outputs import output_file

FORMAT_VERSION = 1
PAGE = "study.html"
RESULTS = "study.json"
_COVERAGE = "coverage_68"
_SIZE = (7.0, 3.9)
Points = list[tuple[float, OverSeeds]]


def _sections(options: StudyOptions, rows: Sequence[Row]) -> Iterator[tuple[str, Scenario, list[Row]]]:
    tasks = list(dict.fromkeys(row.task for row in rows))
    for scenario in options.shifts:
        for task in tasks:
            title = scenario.name if len(tasks) == 1 else f"{scenario.name}: {task}"
            yield title, scenario, [row for row in rows if (row.shift, row.task) == (scenario.name, task)]


def _table(title: str, scenario: Scenario, rows: Sequence[Row]) -> Table:
    """Columns that no row has a value for are left out."""
    columns: list[tuple[str, Callable[[Row], object]]] = [
        ("Method", lambda row: row.method),
        (scenario.vary or "", lambda row: None if row.strength is None else f"{row.strength:g}"),
        ("Labels", lambda row: row.labels and f"{row.labels:,}"),
        ("Simulation", lambda row: row.simulation.metrics[row.metric]),
        ("Data", lambda row: row.data.metrics[row.metric]),
        ("Data / simulation", lambda row: row.data_over_simulation),
        ("Data / oracle", lambda row: row.data_over_oracle),
        ("Charge alone", lambda row: row.data.metrics.get("charge_pr_auc")),
        ("68% coverage", lambda row: row.data.metrics.get(_COVERAGE)),
        ("Failed", lambda row: f"{row.data.failed / row.data.events:.2%}" if row.data.failed else None),
    ]
    columns = [(name, cell) for name, cell in columns if any(cell(row) is not None for row in rows)]
    cells = [["" if cell(row) is None else cell(row) for _, cell in columns] for row in rows]
    return Table(f"{title}, {MAIN_METRICS[rows[0].kind][1]}", [name for name, _ in columns], cells)


def tables(options: StudyOptions, rows: Sequence[Row]) -> list[Table]:
    return [_table(*section) for section in _sections(options, rows)]


def _figure(
    xlabel: str, ylabel: str, curves: Sequence[tuple[Points, dict[str, Any]]], *, log_x: bool, log_y: bool
) -> Figure:
    ax = new_axes(xlabel, ylabel, _SIZE)
    for points, look in curves:
        if points:
            values, errors = [y.value for _, y in points], [y.error for _, y in points]
            ax.errorbar([x for x, _ in points], values, errors, marker="o", markersize=3.5, elinewidth=1, **look)
    if log_x and any(np.isfinite(y.value) for points, _ in curves for _, y in points):
        ax.set_xscale("log")
        # Whole decades, so that even a short axis has two numbers.
        ax.set_xlim(0.9 * 10 ** np.floor(np.log10(ax.dataLim.x0)), 1.1 * 10 ** np.ceil(np.log10(ax.dataLim.x1)))
        ax.xaxis.set_minor_formatter(NullFormatter())
    if log_y:
        plain_log_ticks(ax)
    figure = finish(ax)
    if ax.get_legend():
        ax.legend(fontsize=9, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _figures(scenario: Scenario, rows: list[Row], methods: list[str]) -> Iterator[tuple[Figure, str]]:
    metric, ylabel = MAIN_METRICS[rows[0].kind]
    log_y = metric.startswith("median")
    looks = {name: {"label": literal(name, 28), **line_style(index)} for index, name in enumerate(methods)}
    most = max(row.labels or 0 for row in rows)
    full = [row for row in rows if row.labels in (None, most)]
    last = [row for row in rows if row.strength == rows[-1].strength]
    where = f" at {scenario.vary} = {rows[-1].strength:g}" if scenario.vary else ""

    def curves(chosen: list[Row], x: str, name: str) -> list[tuple[Points, dict[str, Any]]]:
        known = [row for row in chosen if name in row.data.metrics and getattr(row, x) is not None]
        return [
            ([(getattr(row, x), row.data.metrics[name]) for row in known if row.method == method], look)
            for method, look in looks.items()
        ]

    if scenario.vary and len(scenario.strengths) > 1:
        figure = _figure(scenario.vary, ylabel, curves(full, "strength", metric), log_x=False, log_y=log_y)
        yield figure, "On data, against the strength of the shift."
        if any(_COVERAGE in row.data.metrics for row in full):
            figure = _figure(scenario.vary, "coverage", curves(full, "strength", _COVERAGE), log_x=False, log_y=False)
            figure.axes[0].axhline(STATED_COVERAGE, **GUIDE)
            yield figure, "The share of truths inside the stated 68% interval, on data."
    profiles = []
    for row in (row for row in last if row.labels in (None, most)):
        faint = {"color": looks[row.method]["color"], "linestyle": "--", "alpha": 0.5}
        profiles += [(row.data.profile, looks[row.method]), (row.simulation.profile, faint)]
    figure = _figure(axis_title(rows[0].data.axis), ylabel, profiles, log_x=True, log_y=log_y)
    yield figure, f"On data{where}, and dashed on simulation."
    if len({row.labels for row in last} - {None}) > 1:
        figure = _figure("labelled events", ylabel, curves(last, "labels", metric), log_x=True, log_y=log_y)
        yield figure, f"On data{where}, against the number of labels, at equal steps."


def _described(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items()) or "unshifted"


def _page(options: StudyOptions, rows: Sequence[Row]) -> Page:
    source = options.data or f"simulation with {_described(options.simulation)}"
    page = Page(options.title, f"Scored on {rows[0].data.events:,} events of {source}.")
    if any(row.labels for row in rows):
        page.text(
            f"Every trained method took {options.steps:,} steps of {options.batch_events:,} labelled events. "
            f"Seeds: {options.seeds}. Only an oracle saw labels of shifted events. Figures use the most labels."
        )
    weighting = {name: value for name in ("weights", "flux") if (value := getattr(options, name)) is not None}
    page.text(
        "A value is the mean over seeds, with its standard error. The seeds share their events, so that error leaves "
        f"out the test sample's, which {RESULTS} gives too. A method with one run shows the test sample's instead. "
        + (f"Events are weighted: {_described(weighting)}." if weighting else "Each event counts once.")
    )
    page.notes(["A worse model can have the better ratio of data to simulation. Read it beside the value on data."])
    methods = list(dict.fromkeys(row.method for row in rows))
    for title, scenario, section in _sections(options, rows):
        page.heading(title)
        varied = {scenario.vary: scenario.strengths} if scenario.vary else {}
        medium = {f"medium.{name}": value for name, value in scenario.medium.items()}
        page.text(f"Data: {_described(scenario.shift | medium | varied)}. Simulation: {_described(scenario.baseline)}.")
        page.tables([_table(title, scenario, section)])
        page.figures(_figures(scenario, section, methods))
    return page


def write_report(options: StudyOptions, rows: Sequence[Row]) -> None:
    settings = {name: str(v) if name == "out" else v for name, v in vars(options).items()}
    with output_file(options.out / RESULTS, overwrite=True) as staged:
        write_json(staged, {"format_version": FORMAT_VERSION, "settings": settings, "rows": list(rows)})
    with output_file(options.out / PAGE, overwrite=True) as staged:
        _page(options, rows).write(staged)
