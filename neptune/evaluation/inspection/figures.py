"""Figures of samples: their distributions, and how often each module is hit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from neptune.drawing.style import color, literal
from neptune.evaluation.dead_modules import module_names
from neptune.evaluation.inspection.survey import Survey
from neptune.evaluation.plotting import (
    GUIDE,
    finish,
    histogram,
    histogram_edges,
    new_axes,
    set_bin_scale,
    small_figure,
    style,
)


def distribution_figure(values: np.ndarray, title: str) -> Figure:
    """A histogram of values, some of which are finite."""
    edges, scale = histogram_edges(values)
    ax = style(small_figure().add_subplot(), title, "events")
    ax.stairs(histogram(values, edges), edges, fill=True, color=color(0), alpha=0.8)
    set_bin_scale(ax, edges, scale)
    return finish(ax)


def overlay_figure(
    values: Sequence[np.ndarray], weights: Sequence[np.ndarray], names: Sequence[str], title: str
) -> Figure:
    """Two samples' distributions, above the significance of their difference in each bin."""
    edges, scale = histogram_edges(np.concatenate(values))
    top, bottom = small_figure(0.6).subplots(2, sharex=True, height_ratios=(3, 1), gridspec_kw={"hspace": 0.12})
    set_bin_scale(style(top, "", "share of events"), edges, scale)
    style(bottom, title, "σ")
    shares = [weight / weight.sum() for weight in weights]
    counts = [histogram(sample, edges, share) for sample, share in zip(values, shares, strict=True)]
    for index, name in enumerate(names):
        top.stairs(counts[index], edges, color=color(index), label=literal(name, 24), linewidth=1.4)
    variance = sum(histogram(sample, edges, share**2) for sample, share in zip(values, shares, strict=True))
    sigmas = np.divide(counts[1] - counts[0], np.sqrt(variance), out=np.zeros(len(edges) - 1), where=variance > 0)
    bottom.stairs(sigmas, edges, fill=True, color=GUIDE["color"])
    reach = max(4.0, 1.1 * np.abs(sigmas).max())
    bottom.set_ylim(-reach, reach)
    return finish(top)


def occupancy_figure(sample: Survey, most: float | None = None) -> Figure:
    """Every module by string and height, coloured by the share of events that hit it, up to `most`."""
    strings, column = np.unique(module_names(sample.detector)[:, 0], return_inverse=True)
    z = sample.detector.module_positions[:, 2]
    share = sample.occupancy / len(sample.num_hits)
    lit = share > 0
    ax = new_axes("string", "z [m]", (5.6, 4.0))
    ax.grid(False)
    size = float(np.clip(40_000 / len(z), 1, 30))
    look = {"s": size, "marker": "s", "linewidths": 0, "rasterized": True}
    ax.scatter(column[~lit], z[~lit], color="#dde3e9", **look)  # type: ignore[arg-type]
    most = most or share.max()
    scale = LogNorm(most / 30, most, clip=True)
    dots = ax.scatter(column[lit], z[lit], c=share[lit], norm=scale, **look)  # type: ignore[arg-type]
    finish(ax).colorbar(
        dots, ax=ax, label="share of events with a hit", extend="min", ticks=LogLocator(subs=(1, 2, 5)), format="%g"
    ).minorticks_off()
    if len(dead := sample.dead.rows):
        ax.scatter(column[dead], z[dead], color="#e8112d", s=max(size, 12), marker="x", linewidths=1)
    ticks = np.unique(np.linspace(0, len(strings) - 1, 7).round().astype(int))
    ax.set_xticks(ticks, map(str, strings[ticks]))
    return finish(ax)
