"""The labels of a task: what kind of target a column is, and which events have it."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events import EventStore
from neptune.events.events import common_schema, conformed, numeric_column
from neptune.events.mapped import MappedEvents
from neptune.models.model import Model
from neptune.models.tasks import TASKS, Target
from neptune.progress import note

_MAX_CLASSES = 100
_FEW_VALUES = 12
"""Whole numbers with no more values than this are taken for codes."""
_CODE_NAMES = re.compile(r"(?:^|_)(?:pid|pdg|type)(?:$|_)", re.IGNORECASE)


def target_of(label: str, stores: Sequence[EventStore]) -> Target:
    """A column of text, of true and false, or of codes becomes a classification, and any other a regression."""
    tables = [store.labels([label]).select([label]) for store in stores if label in store.label_names]
    if not tables:
        raise NeptuneError(
            f"{label!r} is neither a task ({', '.join(TASKS)}) nor a label of {stores[0].name} "
            f"({', '.join(stores[0].label_names) or 'it has none'}). Choose one of these for --task."
        )
    schema = common_schema([table.schema for table in tables])
    distinct = pc.unique(pa.concat_tables([conformed(table, schema) for table in tables])[label]).drop_null()
    if not (pa.types.is_string(distinct.type) or pa.types.is_large_string(distinct.type)):
        values = numeric_column(pa.table({label: distinct}), label, len(distinct))
        values = np.sort(values[np.isfinite(values)])
        if np.isin(values, (0, 1)).all():
            return Target(label=label, head="class")
        if (values != values.round()).any() or len(values) > (
            _MAX_CLASSES if _CODE_NAMES.search(label) else _FEW_VALUES
        ):
            return Target(label=label, log=bool(0 < values[0] * 100 < values[-1]) and Target(label=label).axis is None)
        note(
            f"{label} holds {len(values)} whole numbers, so they are taken as classes. `targets` in YAML can say "
            f"otherwise."
        )
        return Target(label=label, head="class", classes=tuple(str(int(value)) for value in values))
    if len(distinct) > _MAX_CLASSES:
        raise NeptuneError(f"The label {label!r} has {len(distinct):,} values; the limit is {_MAX_CLASSES} classes.")
    return Target(label=label, head="class", classes=tuple(sorted(distinct.to_pylist())))


def labelled(model: Model, sources: Sequence[MappedEvents]) -> list[np.ndarray]:
    """Masks of the events with at least one target. Each target must be found somewhere, and each data set have one."""
    heads = model.require_predictor().heads
    masks = [np.empty(len(source), dtype=bool) for source in sources]
    anywhere = np.zeros(len(heads), dtype=bool)
    extremes: list[list[np.ndarray]] = [[] for _ in heads]
    for source, mask in zip(sources, masks, strict=True):
        for rows, labels, _ in source.pieces():
            truths = [head.truth(labels, len(labels)) for head in heads]
            known = np.array([np.isfinite(truth).all(axis=1) for truth in truths])
            mask[rows] = known.any(axis=0)
            anywhere |= known.any(axis=1)
            for found, truth, present in zip(extremes, truths, known, strict=True):
                found += [truth[present].min(axis=0), truth[present].max(axis=0)] if present.any() else []
    for source, mask in zip(sources, masks, strict=True):
        lacking = [head for head, found in zip(heads, anywhere & mask.any(), strict=True) if not found]
        if missing := [name for head in lacking for name in head.target.columns]:
            raise NeptuneError(
                f"{source.store.name} has no values of the labels {', '.join(missing)}, which the task {model.task} "
                f"needs (its labels: {', '.join(source.store.label_names) or 'none'}). Finetune on labelled "
                "simulation; unlabelled data is for `neptune pretrain`."
            )
    for head, found in zip(heads, extremes, strict=True):
        head.check(np.min(found, axis=0), np.max(found, axis=0))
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
