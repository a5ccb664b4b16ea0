"""Which events have the labels that a task needs."""

from collections.abc import Sequence

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.events import numeric_column
from neptune.events.mapped import MappedEvents
from neptune.models.model import Model


def labelled(model: Model, sources: Sequence[MappedEvents]) -> list[np.ndarray]:
    """Masks of the events with at least one target. Each target must be found somewhere, and each data set have one."""
    heads = model.require_predictor().heads
    masks = [np.empty(len(source), dtype=bool) for source in sources]
    anywhere = np.zeros(len(heads), dtype=bool)
    for source, mask in zip(sources, masks, strict=True):
        for rows, labels, _ in source.pieces():
            known = np.array([np.isfinite(head.truth(labels, len(labels))).all(axis=1) for head in heads])
            mask[rows] = known.any(axis=0)
            anywhere |= known.any(axis=1)
    for source, mask in zip(sources, masks, strict=True):
        lacking = [head for head, found in zip(heads, anywhere & mask.any(), strict=True) if not found]
        if missing := [name for head in lacking for name in head.target.columns]:
            raise NeptuneError(
                f"{source.store.name} has no values of the labels {', '.join(missing)}, which the task {model.task} "
                f"needs (its labels: {', '.join(source.store.label_names) or 'none'}). Finetune on labelled "
                "simulation; unlabelled data is for `neptune pretrain`."
            )
    return masks


def mean_weight(sources: Sequence[MappedEvents], masks: Sequence[np.ndarray], label: str) -> float:
    """The mean of a label over the masked events, for each of which it must be a weight."""
    totals = np.zeros(len(sources))
    for number, (source, mask) in enumerate(zip(sources, masks, strict=True)):
        for rows, labels, _ in source.pieces():
            weights = numeric_column(labels, label, len(labels))[mask[rows]]
            totals[number] += np.where(weights >= 0, weights, np.nan).sum()
        if not 0 < totals[number] < np.inf:
            raise NeptuneError(
                f"{source.store.name}: the label {label!r} is missing, negative or always zero. "
                "Give --event_weights a label with a weight for every event."
            )
    return float(totals.sum() / sum(np.count_nonzero(mask) for mask in masks))
