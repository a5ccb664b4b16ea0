"""The 3D event display: one scene, drawn by matplotlib or, rotatable, by a browser.

Each hit module is a disc whose size shows its charge and whose colour, from red to blue, when a quarter of
that had arrived.
"""

import io
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_hex
from matplotlib.figure import Figure

from neptune.drawing.page import Page
from neptune.drawing.style import color, literal
from neptune.errors import NeptuneError
from neptune.events.charge_times import charge_times
from neptune.events.columns import VERTEX_LABELS, directions, numeric_column, vectors
from neptune.events.detector import Detector
from neptune.events.frames import angle_between
from neptune.events.ragged import offsets_from_counts

MAX_MODULES = 6000
"""Of an event, only so many of the brightest modules are drawn; and of the detector, twice as many."""
_PALETTE = [to_hex(rgba) for rgba in colormaps["turbo"](np.linspace(0.92, 0.08, 48))]
_FRAME = '<iframe sandbox="allow-scripts" style="width:100%;height:690px;border:0" srcdoc="{}"></iframe>'
_ARROW_COLORS = (3, 4, 2, 5, 1, 0)
"""The shared colours, light ones first, which show on both dark and white."""


class Drawable(Protocol):
    """What is drawn of `Events`, whose `plot` calls this module."""

    @property
    def detector(self) -> Detector: ...
    @property
    def sensor(self) -> np.ndarray: ...
    @property
    def t(self) -> np.ndarray: ...
    @property
    def charge(self) -> np.ndarray: ...
    def label_table(self) -> pa.Table: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> "Drawable": ...


def scene(detector: Detector, events: list[dict[str, Any]]) -> dict[str, Any]:
    """All that a viewer needs, for events from `event_scene`. Positions are in the file's frame."""
    modules = detector.module_positions[:: 1 + detector.num_modules // (2 * MAX_MODULES)]
    center, radius = _bounds(detector)
    return {"modules": modules.round(1), "center": center, "radius": radius, "palette": _PALETTE, "events": events}


def _bounds(detector: Detector) -> tuple[np.ndarray, float]:
    if not len(detector):
        return detector.origin, 1.0
    center = (detector.positions.min(axis=0) + detector.positions.max(axis=0)) / 2
    return center, max(float(np.linalg.norm(detector.positions - center, axis=1).max()), 1.0)


def event_scene(event: Drawable, predictions: Mapping[str, pa.Table]) -> dict[str, Any]:
    """One event, with each method's one row of predictions for it."""
    module, time_ns, charge = _by_module(event)
    drawn = np.argsort(-charge, kind="stable")[:MAX_MODULES]
    positions, time_ns = event.detector.module_positions[module[drawn]], time_ns[drawn]
    weights = np.maximum(charge[drawn], 1e-3)
    focus, time_range = _bounds(event.detector)[0], [0.0, 1.0]
    if len(drawn):
        focus = np.average(positions, axis=0, weights=weights)
        # Noise comes microseconds before and after the light, and must not take the colours.
        early, late = np.quantile(time_ns, [0.15, 0.85], weights=np.sqrt(weights), method="inverted_cdf")
        margin = (late - early) / 3
        time_range = [max(early - margin, time_ns.min()), max(min(late + margin, time_ns.max()), early + 1)]

    facts = [f"{len(event.t):,} hits on {len(module):,} modules", f"{charge.sum():,.0f} PE"]
    facts += [f"the brightest {MAX_MODULES:,} drawn"] * (len(module) > MAX_MODULES)
    facts += [
        f"{energy:,.{0 if energy >= 100 else 1}f} GeV"
        for energy in numeric_column(event.label_table(), "energy", 1)
        if energy > 0
    ]
    return {
        "title": f"Event {event.label_table()['event_id'][0]}: {', '.join(facts)}",
        "positions": positions.round(1),
        "times": time_ns.round(1),
        "sizes": ((weights / weights.max(initial=10)) ** 0.3).round(3),
        "time_range": time_range,
        "focus": focus,
        "arrows": list(_arrows(event, predictions, focus)),
    }


def _by_module(event: Drawable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hit modules, their times and their charges."""
    module = event.detector.module_index[event.sensor]
    order = np.argsort(module, kind="stable")
    lit, counts = np.unique(module, return_counts=True)
    # Not the first hit, which may be noise.
    time_ns = charge_times(event.t[order], event.charge[order], offsets_from_counts(counts), (0.25,))[0]
    return lit, time_ns, np.bincount(module, event.charge)[lit]


def _arrows(event: Drawable, predictions: Mapping[str, pa.Table], focus: np.ndarray) -> Iterator[dict[str, Any]]:
    radius = _bounds(event.detector)[1]
    true = directions(event.label_table())[0]
    for index, (name, row) in enumerate([("true", event.label_table()), *predictions.items()]):
        direction = directions(row)[0]
        if np.isnan(direction).any():
            continue
        # A line passes through its vertex if it has one, unless that takes it out of sight.
        middle = focus
        for names in (("fit_x", "fit_y", "fit_z"), VERTEX_LABELS):
            point = vectors(row, names)[0]
            nearest = point + direction * ((focus - point) @ direction)
            middle = nearest if np.linalg.norm(nearest - focus) < radius else middle
        off = f" ({np.degrees(angle_between(true, direction)):.1f}° off)" if index and not np.isnan(true).any() else ""
        yield {
            "name": name + off,
            "color": color(_ARROW_COLORS[(index - 1) % len(_ARROW_COLORS)]) if index else None,
            "tail": middle - 0.65 * radius * direction,
            "head": middle + 0.65 * radius * direction,
        }


class EventFigure(Figure):
    """A matplotlib figure that a notebook shows as the rotatable display."""

    scene: dict[str, Any]

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        import matplotlib.pyplot as plt

        page = Page(self.scene["events"][0]["title"])
        page.viewer(self.scene)
        frame = _FRAME.format(escape(page.html(bare=True)))
        # For viewers that run no scripts, such as GitHub's.
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        plt.close(self)  # Or the notebook would show it again when the cell ends.
        return {"text/html": frame, "image/png": picture.getvalue()}


def _row_of(event: Drawable, table: pa.Table, name: str) -> pa.Table:
    event_id = event.label_table()["event_id"][0].as_py()
    has_ids = "event_id" in table.column_names
    rows = np.flatnonzero(table["event_id"].to_numpy() == event_id) if has_ids else np.empty(0, np.intp)
    if len(rows) != 1:
        raise NeptuneError(
            f"The table {name!r} has {len(rows)} rows whose event_id is {event_id}. Give predictions of these events."
        )
    return table.take(rows)


def plot_event(
    events: Drawable, predictions: pa.Table | Mapping[str, pa.Table] | None = None, *, ax: Any = None
) -> Figure:
    """Draw the first event, with its true direction if it has one. `plt.show()` and `.savefig` work as usual.

    Args:
        predictions: A table that holds the event, or several by name. Their directions are drawn too.
        ax: 3D axes to draw into, in place of a new figure.
    """
    import matplotlib.pyplot as plt

    if not len(events):
        raise NeptuneError("There is no event to plot. Check the selection.")
    event = events[0]
    tables = {"predicted": predictions} if isinstance(predictions, pa.Table) else predictions or {}
    rows = {name: _row_of(event, table, name) for name, table in tables.items()}
    whole = scene(event.detector, [shown := event_scene(event, rows)])
    if ax is None:
        figure = plt.figure(figsize=(7.5, 6), FigureClass=EventFigure)
        assert isinstance(figure, EventFigure)
        figure.scene = whole
        ax = figure.add_subplot(projection="3d")

    ax.scatter(*whole["modules"].T, s=0.6, color="#8795a3", linewidths=0, depthshade=False, rasterized=True)
    early, late = shown["time_range"]
    look = {"cmap": ListedColormap(_PALETTE), "vmin": early, "vmax": late, "linewidths": 0, "depthshade": False}
    discs = ax.scatter(*shown["positions"].T, c=shown["times"], s=4 + 200 * shown["sizes"] ** 2, alpha=0.85, **look)
    ax.figure.colorbar(discs, ax=ax, shrink=0.6, pad=0.12, label="ns since the first hit")
    for arrow in shown["arrows"]:
        look = {
            "color": arrow["color"] or "black",
            "label": literal(arrow["name"]),
            "arrow_length_ratio": 0.05,
            "clip_on": False,
        }
        ax.quiver(*arrow["tail"], *(arrow["head"] - arrow["tail"]), **look)
    if shown["arrows"]:
        ax.legend(loc="upper left", frameon=False)
    reach = np.maximum(np.abs(whole["modules"] - whole["center"]).max(axis=0, initial=0), whole["radius"] / 4)
    for axis, middle, half in zip("xyz", whole["center"], reach, strict=True):
        ax.set(**{f"{axis}lim": (middle - half, middle + half), f"{axis}label": f"{axis} [m]"})
    ax.set_box_aspect(reach)
    ax.grid(False)
    ax.set_title(shown["title"], fontsize=10)
    return ax.get_figure(root=True)
