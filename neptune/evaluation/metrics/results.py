"""What `evaluate` gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neptune.drawing.serializing import plain
from neptune.evaluation.metrics.scores import Curves
from neptune.evaluation.metrics.tasks import Kind
from neptune.evaluation.statistics import Estimate

TOTAL_CHARGE = "total_charge"
"""The axis of events that have no energy label."""


@dataclass(frozen=True)
class Bin:
    """The metrics of the events between `low` and `high`."""

    low: float
    high: float
    events: int
    metrics: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """How well one method did on one task. docs/evaluation.md defines the metrics."""

    kind: Kind
    events: int
    """Those with a label, the failed ones included."""
    failed: int
    metrics: dict[str, Estimate]
    axis: str
    """The true energy that `by_decade` and `profile` are binned in."""
    by_decade: list[Bin]
    profile: list[Bin]
    """Finer bins of the same axis, for figures."""
    by_error: list[Bin]
    """The coverage in each fifth of the stated error: degrees, a fraction of an energy, or the label's unit."""
    curves: Curves
    resamples: np.ndarray = field(repr=False)
    """The main metric in each bootstrap sample. Results on the same events share those, so their ratio has an error."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well one method did. Index it by task: `result["direction"].metrics["median_deg"].value`."""

    name: str
    data: str
    events: int
    weights: str | None
    """The label or expression that weights the events, if any."""
    flux: str | None
    """The flux that multiplies it."""
    runs: int
    """How many runs of a simulation share the rate."""
    rate_hz: float | None
    """Of these events together, if their weights tell it."""
    effective_events: float
    statuses: dict[str, int]
    tasks: dict[str, TaskResult]
    notes: list[str]
    """What a reader must know before trusting the figures."""

    def __getitem__(self, task: str) -> TaskResult:
        return self.tasks[task]

    def to_json(self) -> dict[str, Any]:
        return plain(self)


def axis_title(axis: str) -> str:
    if axis == TOTAL_CHARGE:
        return "total charge [PE]"
    return f"true {axis} [GeV]" if axis in ("energy", "deposited_energy") else f"true {axis}"
