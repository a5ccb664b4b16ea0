"""Scoring a table of predictions against the labels of events."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.evaluation.joining import align
from neptune.evaluation.metrics.binning import summarize
from neptune.evaluation.metrics.doubts import doubts
from neptune.evaluation.metrics.results import TOTAL_CHARGE, Evaluation
from neptune.evaluation.metrics.tasks import Task, find_tasks
from neptune.evaluation.predictions import fits_in_labels, method_names, read_predictions
from neptune.evaluation.statistics import effective_size
from neptune.evaluation.truth import Truth
from neptune.evaluation.weights import event_weights
from neptune.evaluation.weights.fluxes import Flux
from neptune.events import Events, EventStore
from neptune.readers.tables import listed

__all__ = ["Evaluation", "evaluate", "evaluate_file_fits"]


class _NothingToScoreError(NeptuneError):
    """None of the tasks of the predictions has labels."""


def evaluate(
    data: Events | EventStore | Truth,
    predictions: Any,
    *,
    name: str | None = None,
    weights: str | None = None,
    flux: str | float | Flux | None = None,
    energy: str | None = None,
    missing_as_failed: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Score every task that the predictions answer and the events have labels for.

    Args:
        predictions: A file or a folder of them, an Arrow table, a pandas frame or a dict of arrays.
        name: The method's name in tables and legends. By default, that of the file.
        weights: The label or expression that weights events. By default, each counts once.
        flux: Weight simulated neutrinos with this flux; see `event_weights`.
        energy: The label to bin in. By default an energy is binned in itself, and other tasks in `energy`,
            `deposited_energy` or the total charge, whichever is known first.
        missing_as_failed: Count events without a row as failed, where they would be refused.
        seed: Of the bootstrap.
    """
    truth = data if isinstance(data, Truth) else Truth(data)
    if not len(truth):
        raise NeptuneError(f"{truth.name} holds no events. Check the data and --select.")
    if isinstance(predictions, str | Path):
        source, predictions = str(predictions), read_predictions(predictions)
        name = name or method_names([source])[0]
    else:
        source = name = name or "the predictions"
    aligned = align(truth, predictions, source, missing_as_failed=missing_as_failed)
    weighted = event_weights(truth, weights, flux)

    tasks, unlabelled, notes = {}, [], []
    # Missing labels and failed events are NaN until they are masked.
    with np.errstate(all="ignore"):
        for task in find_tasks(truth, aligned, source):
            if not weighted.values[task.labelled].any():
                unlabelled.append(task.name)
                continue
            tasks[task.name] = summarize(task, weighted.values, *_axis(truth, task, energy), seed)
            notes += doubts(task.name, tasks[task.name], len(truth))
    if not tasks:
        raise _NothingToScoreError(_nothing_to_score(truth, source, unlabelled))
    if unlabelled:
        notes.append(f"Not scored, since the data has no such labels: {', '.join(unlabelled)}.")
    return Evaluation(
        name=name,
        data=truth.name,
        events=len(truth),
        weights=weighted.label,
        flux=weighted.flux,
        runs=weighted.runs,
        rate_hz=weighted.rate_hz,
        effective_events=effective_size(weighted.values),
        statuses={row["values"]: row["counts"] for row in aligned["status"].value_counts().to_pylist()},
        tasks=tasks,
        notes=notes,
    )


def evaluate_file_fits(data: Events | EventStore | Truth, **options: Any) -> list[Evaluation]:
    """Score the fits that came with the events, where there are labels for them. The options are `evaluate`'s."""
    truth = data if isinstance(data, Truth) else Truth(data)
    results = []
    for name, table in fits_in_labels(truth).items():
        with suppress(_NothingToScoreError):
            results.append(evaluate(truth, table, name=name, **options))
    return results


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
