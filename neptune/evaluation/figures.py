"""Figures of evaluations. Each takes several methods, and draws those that answer the task."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from neptune.drawing.style import line_style, literal
from neptune.errors import NeptuneError
from neptune.evaluation.metrics.results import Bin, Evaluation, TaskResult, axis_title
from neptune.evaluation.metrics.tasks import MAIN_METRICS
from neptune.evaluation.plotting import GUIDE, finish, new_axes, style

_FEWEST_EVENTS = 5
"""A bin with fewer is drawn only if no bin has more."""


def _methods(results: Sequence[Evaluation], task: str) -> Iterator[tuple[TaskResult, dict[str, Any]]]:
    """Each method's result, with a look that it keeps from figure to figure."""
    for index, result in enumerate(results):
        if task in result.tasks:
            yield result[task], {"label": literal(result.name), **line_style(index)}


def first_result(results: Sequence[Evaluation], task: str) -> TaskResult:
    for result, _ in _methods(results, task):
        return result
    known = ", ".join(dict.fromkeys(name for result in results for name in result.tasks))
    raise NeptuneError(f"No method was scored on the task {task!r}. Choose from: {known}.")


def _profile_axes(results: Sequence[Evaluation], task: str, ylabel: str, ax: Axes | None = None) -> Axes:
    xlabel = axis_title(first_result(results, task).axis)
    if any(result.weights for result in results):
        xlabel += ", weighted events"
    ax = new_axes(xlabel, ylabel) if ax is None else style(ax, xlabel, ylabel)
    ax.set_xscale("log")
    return ax


def _draw_profile(ax: Axes, bins: list[Bin], key: str, look: dict[str, Any], band: Sequence[str] = ()) -> None:
    bins = [part for part in bins if part.events >= _FEWEST_EVENTS] or bins
    x = [np.sqrt(part.low * part.high) for part in bins]

    def column(name: str, field: str = "value") -> np.ndarray:
        values = np.array([getattr(part.metrics[name], field) for part in bins])
        return np.where(np.isfinite(values), values, np.nan)

    ax.errorbar(x, column(key), column(key, "error"), marker="o", markersize=3.5, elinewidth=1, **look)
    if band:
        ax.fill_between(x, column(band[0]), column(band[1]), color=look["color"], alpha=0.13, linewidth=0)


def plain_log_ticks(ax: Axes) -> None:
    """A log y axis that reads 0.5, 1, 2, if there is anything to show on one."""
    if not 0 < ax.dataLim.y1 < np.inf:
        return
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())


def resolution_figure(
    results: Sequence[Evaluation], task: str = "direction", *, bands: bool = True, ax: Axes | None = None
) -> Figure:
    """The task's main metric against true energy, with bootstrap errors.

    Args:
        bands: Shade from the 20% to the 80% quantile, for a direction or a vertex.
        ax: Draw into these axes, not into a new figure.
    """
    kind = first_result(results, task).kind
    key, ylabel = MAIN_METRICS[kind]
    ax = _profile_axes(results, task, ylabel, ax)
    is_distance = key.startswith("median")
    band = [key.replace("median", name) for name in ("q20", "q80")] if bands and is_distance else []
    for result, look in _methods(results, task):
        _draw_profile(ax, result.profile, key, look, band)
    if kind == "classification":
        _draw_profile(ax, first_result(results, task).profile, "charge_pr_auc", GUIDE | {"label": "total charge alone"})
    if is_distance:
        plain_log_ticks(ax)
    else:
        ax.set_ylim(bottom=0)
    return finish(ax)


def bias_figure(results: Sequence[Evaluation], task: str) -> Figure:
    """The median residual of a regression against true energy, within its 20% and 80% quantiles."""
    is_energy = first_result(results, task).kind == "energy"
    ax = _profile_axes(results, task, "predicted / true − 1" if is_energy else "predicted − true")
    ax.axhline(0, **GUIDE)
    for result, look in _methods(results, task):
        _draw_profile(ax, result.profile, "bias", look, ("q20", "q80"))
    return finish(ax)


def error_figure(results: Sequence[Evaluation], task: str) -> Figure:
    """The cumulative distribution of the angular error or the distance."""
    is_angle = first_result(results, task).kind == "direction"
    ax = new_axes("share of events with a smaller error", "angular error [°]" if is_angle else "distance [m]")
    for result, look in _methods(results, task):
        ax.plot(result.curves["share"], result.curves["error"], **look)
    ax.set_xlim(0, 1)
    plain_log_ticks(ax)
    return finish(ax)


def correlation_figure(result: Evaluation, task: str) -> Figure:
    """Predicted against true values of one method."""
    scored = result[task]
    edges, shares = scored.curves["edges"], scored.curves["true_against_predicted"]
    name = f"log10 {task}" if scored.kind == "energy" else task
    ax = new_axes(f"true {name}", f"predicted {name}")
    if shares.any():
        scale = LogNorm(max(shares[shares > 0].min() / 3, shares.max() * 1e-5), shares.max(), clip=True)
        extent = (edges[0], edges[-1], edges[0], edges[-1])
        filled = np.ma.masked_equal(shares.T, 0)
        image = ax.imshow(filled, "Blues", scale, aspect="auto", interpolation="none", origin="lower", extent=extent)
        finish(ax).colorbar(image, ax=ax, label="share of events")
    ax.plot(edges[[0, -1]], edges[[0, -1]], **GUIDE)
    ax.set_title(literal(result.name), fontsize=10)
    ax.grid(False)
    return finish(ax)


def confusion_figure(result: Evaluation, task: str) -> Figure:
    """For each true class, the shares of its events that one method gave each class."""
    names, shares = (result[task].curves[key] for key in ("classes", "true_against_predicted"))
    rows, columns = shares.any(axis=1), np.append(np.ones(len(names), bool), shares[:, -1].any())
    shares = shares[rows][:, columns] / shares[rows].sum(axis=1, keepdims=True)
    labels = np.array([*(literal(name, 20) for name in names), "(failed)"])
    ax = new_axes("predicted", "true")
    ax.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto")
    ax.set_xticks(range(shares.shape[1]), labels[columns], rotation=30, ha="right")
    ax.set_yticks(range(len(shares)), labels[:-1][rows])
    for row, column in np.argwhere(shares >= 0.005):
        shade = "white" if shares[row, column] > 0.6 else "black"
        ax.text(column, row, f"{shares[row, column]:.0%}", ha="center", va="center", color=shade, fontsize=9)
    ax.set_title(literal(result.name), fontsize=10)
    ax.grid(False)
    return finish(ax)


def pull_figure(results: Sequence[Evaluation], task: str) -> Figure:
    """Errors in units of the stated ones, beside what right ones would give."""
    is_angle = first_result(results, task).kind == "direction"
    ax = new_axes("angular error / circularised σ" if is_angle else "(predicted − true) / σ", "density")
    for result, look in _methods(results, task):
        if "pull_edges" in result.curves:
            ax.stairs(result.curves["pull_density"], result.curves["pull_edges"], linewidth=1.5, **look)
    x = np.linspace(0 if is_angle else -5, 5, 200)
    density = np.exp(-(x**2) / 2) * (x if is_angle else 1 / np.sqrt(2 * np.pi))
    ax.plot(x, density, label="Rayleigh" if is_angle else "normal", **GUIDE)
    ax.set(yscale="log", ylim=(1e-4, None))
    return finish(ax)


def coverage_figure(results: Sequence[Evaluation], task: str) -> Figure:
    """The share of truths inside an interval against the share that it should hold."""
    ax = new_axes("stated coverage", "measured coverage")
    ax.plot([0, 1], [0, 1], **GUIDE)
    for result, look in _methods(results, task):
        if "coverage" in result.curves:
            ax.plot(result.curves["stated_coverage"], result.curves["coverage"], **look)
    return finish(ax)


def selection_figure(results: Sequence[Evaluation], task: str, x: str, y: str) -> Figure:
    """Two of "recall", "precision" and "false_positive_rate" against each other, beside those of total charge."""
    ax = new_axes(x.replace("_", " "), y.replace("_", " "))
    for result, look in _methods(results, task):
        ax.plot(result.curves[x], result.curves[y], **look)
    baseline = first_result(results, task).curves
    ax.plot(baseline[f"charge_{x}"], baseline[f"charge_{y}"], label="total charge alone", **GUIDE)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return finish(ax)
