"""Signs that a score does not mean what it seems to."""

import numpy as np

from neptune.evaluation.metrics.results import TaskResult


def doubts(name: str, result: TaskResult, total: int) -> list[str]:
    """Notes on the task `name`, scored on a sample of `total` events."""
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
