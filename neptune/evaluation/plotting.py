"""Axes and histograms as all reports draw them. Without pyplot, so that no figure needs a display or closing."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from neptune.drawing.style import literal

GUIDE: dict[str, Any] = {"color": "#7a8794", "linestyle": "--", "linewidth": 1}
_SMALL_INCHES = (3.9, 2.7)
_BINS = 30


def new_axes(xlabel: str, ylabel: str, size: tuple[float, float] = (5.6, 3.7)) -> Axes:
    return style(Figure(figsize=size, layout="tight").add_subplot(), xlabel, ylabel)


def small_figure(extra_inches: float = 0.0) -> Figure:
    """A figure for a grid of many. Its margins are fixed, since fitting them takes longer than drawing it."""
    width, height = _SMALL_INCHES[0], _SMALL_INCHES[1] + extra_inches
    figure = Figure(figsize=(width, height), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(left=0.8 / width, right=1 - 0.25 / width, bottom=0.52 / height, top=1 - 0.18 / height)
    return figure


def set_bin_scale(ax: Axes, edges: np.ndarray, scale: str) -> None:
    """Apply the scale from `histogram_edges`. A log axis gets few ticks and no formulas, which are slow to draw."""
    if scale == "log":
        ax.set_xscale("log")
        subs = (1,) if edges[-1] > 300 * edges[0] else (1, 3)
        ax.xaxis.set(major_locator=LogLocator(subs=subs, numticks=7), minor_locator=NullLocator())
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _short_number(value)))
    else:
        ax.locator_params("x", nbins=5)  # Five-digit labels would touch.


def _short_number(value: float) -> str:
    mantissa, exponent = f"{value:.0e}".split("e")
    return f"{value:g}" if -3 <= int(exponent) <= 3 else f"{mantissa}e{int(exponent)}"


def style(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e6eaee", linewidth=0.7)
    return ax


def finish(ax: Axes) -> Figure:
    """Add the legend, if anything has a label, and give the figure."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize=9, framealpha=0.8, edgecolor="none")
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def histogram_edges(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Bins that hold nearly all the finite values, of which there must be some, and the scale to draw them in."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    whole = bool((values == values.round()).all())
    if whole and high - low <= 2 * _BINS and abs(high) < 1e12:
        return np.arange(low - 0.5, high + 1), "linear"
    if high - low <= 1e-9 * abs(high):
        return low + max(abs(low), 1) * np.array([-0.01, 0.01]), "linear"
    positive = values[values > 0]
    skewed = len(positive) > 0.95 * len(values) and high > 10 * np.median(values) and low >= 0
    if skewed:
        low = np.quantile(positive, 0.001, method="nearest")
    edges = (np.geomspace if skewed else np.linspace)(low, high, _BINS + 1)
    if whole and high < 1e12:
        # Bins that held unequal numbers of integers by chance would draw a comb.
        width = np.ceil((high - low + 1) / _BINS)
        starts = (
            np.unique(np.append(edges[:-1].round(), high + 1)) if skewed else np.arange(low, high + width + 1, width)
        )
        edges = starts - 0.5
    return edges, "log" if skewed else "linear"


def histogram(values: np.ndarray, edges: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Counts of the finite values, with outliers in the outermost bins."""
    known = np.isfinite(values)
    inside = np.clip(values[known], edges[0], edges[-1])
    return np.histogram(inside, edges, weights=None if weights is None else weights[known])[0]
