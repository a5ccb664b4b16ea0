"""Scoring a table of predictions against the labels of events."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.drawing.serializing import plain
from neptune.errors import NeptuneError
from neptune.evaluation.joining import align, read_predictions
from neptune.evaluation.metrics.scores import Classes, Curves, Scores
from neptune.evaluation.metrics.tasks import Kind, Task, find_tasks
from neptune.evaluation.statistics import Estimate, Ranking, Statistic, bootstrap, effective_size
from neptune.evaluation.truth import Truth
from neptune.events import Events, EventStore
from neptune.readers.tables import listed

TOTAL_CHARGE = "total_charge"
"""The axis of events that have no energy label."""
_EVENTS_PER_PROFILE_BIN = 100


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


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well one method did. Index it by task: `result["direction"].metrics["median_deg"].value`."""

    name: str
    data: str
    events: int
    weights: str | None
    """The label that weights the events, if any."""
    effective_events: float
    statuses: dict[str, int]
    tasks: dict[str, TaskResult]
    notes: list[str]
    """What a reader must know before trusting the figures."""

    def __getitem__(self, task: str) -> TaskResult:
        return self.tasks[task]

    def to_json(self) -> dict[str, Any]:
        return plain(self)


def evaluate(
    data: Events | EventStore | Truth,
    predictions: pa.Table | str | Path,
    *,
    name: str | None = None,
    weights: str | None = None,
    energy: str | None = None,
    missing_as_failed: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Score every task that the predictions answer and the events have labels for.

    Args:
        name: The method's name in tables and legends. By default, that of the file.
        weights: The label that weights events. By default, each counts once.
        energy: The label to bin in. By default an energy is binned in itself, and other tasks in `energy`,
            `deposited_energy` or the total charge, whichever is known first.
        missing_as_failed: Count events without a row as failed, where they would be refused.
        seed: Of the bootstrap.
    """
    truth = data if isinstance(data, Truth) else Truth(data)
    if not len(truth):
        raise NeptuneError(f"{truth.name} holds no events. Check the data and --select.")
    if isinstance(predictions, pa.Table):
        source = name = name or "the predictions"
    else:
        source, name, predictions = str(predictions), name or Path(predictions).stem, read_predictions(predictions)
    aligned = align(truth, predictions, source, missing_as_failed=missing_as_failed)
    event_weights = truth.weights(weights)

    tasks, unlabelled, notes = {}, [], []
    # Missing labels and failed events are NaN until they are masked.
    with np.errstate(all="ignore"):
        for task in find_tasks(truth, aligned):
            if not event_weights[task.labelled].any():
                unlabelled.append(task.name)
                continue
            tasks[task.name] = _summarize(task, event_weights, *_axis(truth, task, energy), seed)
            notes += _doubts(task.name, tasks[task.name], len(truth))
    if not tasks:
        raise NeptuneError(_nothing_to_score(truth, source, unlabelled))
    if unlabelled:
        notes.append(f"Not scored, since the data has no such labels: {', '.join(unlabelled)}.")
    return Evaluation(
        name=name,
        data=truth.name,
        events=len(truth),
        weights=weights,
        effective_events=effective_size(event_weights),
        statuses={row["values"]: row["counts"] for row in aligned["status"].value_counts().to_pylist()},
        tasks=tasks,
        notes=notes,
    )


def _nothing_to_score(truth: Truth, source: str, unlabelled: list[str]) -> str:
    if not unlabelled:
        return f"{source} predicts nothing. It needs dir_x/y/z, zenith and azimuth, score, or a label's name."
    return (
        f"{source} predicts {', '.join(unlabelled)}, but no event of {truth.name} has such a label (its label "
        f"columns: {listed(truth.label_names)}). Evaluate on labelled events, or use `compare`."
    )


def _axis(truth: Truth, task: Task, energy: str | None) -> tuple[str, np.ndarray]:
    if energy is not None:
        return energy, truth.required_label(energy, "--energy")
    for name in [task.name] if task.kind == "energy" else ["energy", "deposited_energy"]:
        if ((values := truth.label(name))[task.labelled] > 0).any():
            return name, values
    return TOTAL_CHARGE, truth.total_charge


def _summarize(task: Task, weights: np.ndarray, axis: str, position: np.ndarray, seed: int) -> TaskResult:
    scores, weights, position = task.scores[task.labelled], weights[task.labelled], position[task.labelled]
    # A large sample's errors are small, so they may be known less well: to 16% at a million events, and 5% at best.
    resamples = int(np.clip(4e6 // len(weights), 20, 200))

    def binned(values: np.ndarray, edges: np.ndarray, statistic: Callable[[Scores], Statistic]) -> list[Bin]:
        inside = (values >= edges[0]) & (values <= edges[-1])
        index = np.where(inside, np.searchsorted(edges[1:-1], values, "right"), -1)
        bins = []
        for number in np.unique(index[inside]):
            rows = np.flatnonzero(index == number)
            metrics = bootstrap(statistic(scores[rows]), weights[rows], resamples, seed)
            bins.append(Bin(float(edges[number]), float(edges[number + 1]), len(rows), metrics))
        return bins

    by_decade, profile, by_error = [], [], []
    if len(logs := np.log10(position[np.isfinite(position) & (position > 0)])):
        first = np.floor(logs.min())
        last = max(np.ceil(logs.max()), first + 1)
        by_decade = binned(position, 10 ** np.arange(first, last + 1), lambda part: part.statistic(brief=True))
        telling = scores.positive.sum() if isinstance(scores, Classes) else len(logs)
        per_decade = int(np.clip(telling / _EVENTS_PER_PROFILE_BIN / (last - first), 1, 4))
        edges = 10 ** np.linspace(first, last, int(last - first) * per_decade + 1)
        profile = by_decade if per_decade == 1 else binned(position, edges, lambda part: part.statistic(brief=True))
    if scores.pull is not None and scores.stated_error is not None and (stated := ~np.isnan(scores.pull)).any():
        errors = scores.stated_error[stated]
        cuts = Ranking(errors).quantiles(weights[None, stated], 0.2, 0.4, 0.6, 0.8)
        edges = np.concatenate([[errors.min()], *cuts, [errors.max()]])
        by_error = binned(np.where(stated, scores.stated_error, np.nan), edges, lambda part: part.coverage)

    return TaskResult(
        kind=task.kind,
        events=len(weights),
        failed=int(scores.failed.sum()),
        metrics=bootstrap(scores.statistic(brief=False), weights, resamples, seed),
        axis=axis,
        by_decade=by_decade,
        profile=profile,
        by_error=by_error,
        curves=scores.curves(weights),
    )


def _doubts(name: str, result: TaskResult, total: int) -> list[str]:
    notes = []
    metrics = result.metrics
    if result.events < total:
        label = "positive label" if result.kind == "energy" else "label"
        notes.append(f"{name}: {total - result.events:,} of {total:,} events have no {label}, and are not scored.")
    if result.kind == "classification" and metrics["positive_fraction"].value in (0, 1):
        notes.append(f"{name}: all events are of one class, so there is nothing to separate.")
    if result.kind == "energy" and not 0.5 < (ratio := 1 + metrics["bias"].value) < 2 and not np.isnan(ratio):
        notes.append(f"{name}: predictions are typically {ratio:.2g} times the truth, which scales the resolution too.")

    # What predictions that have nothing to do with the events would give.
    key, chance, sign = {"direction": ("mean_deg", 90, -1), "classification": ("roc_auc", 0.5, 1)}.get(
        result.kind, ("spearman", 0, 1)
    )
    if key in metrics and result.events >= 30 and result.failed < result.events / 4:
        skill, error = sign * (metrics[key].value - chance), metrics[key].error
        if result.kind == "direction" and metrics["median_deg"].value > 135:
            notes.append(
                f"{name}: the predictions point against the labels. dir_x/y/z is the direction of travel, and "
                "zenith and azimuth say where the particle came from."
            )
        elif skill < 3 * error:
            notes.append(f"{name}: not clearly better than chance. Were the predictions made from these events?")
    return notes


def axis_title(axis: str) -> str:
    if axis == TOTAL_CHARGE:
        return "total charge [PE]"
    return f"true {axis} [GeV]" if axis in ("energy", "deposited_energy") else f"true {axis}"
