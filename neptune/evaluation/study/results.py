"""A study's scores, summed up over seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neptune.drawing.serializing import plain
from neptune.evaluation.metrics import Evaluation
from neptune.evaluation.metrics.tasks import MAIN_METRICS
from neptune.evaluation.statistics import Estimate, spread

Scores = Mapping[str, Any]
"""One run's scores on one sample, by task, as JSON values."""


@dataclass(frozen=True)
class OverSeeds(Estimate):
    """The mean over seeds, and its standard error. A single run has the error of the test sample instead."""

    seeds: list[float]
    test_error: float
    """The bootstrap error from the test sample, which all seeds share."""

    @classmethod
    def of(cls, values: Any, test_errors: Any = math.nan) -> "OverSeeds":
        values, test_error = np.array(values, dtype=float), float(np.array(test_errors, dtype=float).mean())
        with np.errstate(invalid="ignore"):
            error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else test_error
        return cls(float(values.mean()), float(error), values.tolist(), test_error)


@dataclass(frozen=True)
class Summary:
    """How one method did on one task, in one domain."""

    events: int
    failed: float
    """The mean number of events without an answer."""
    metrics: dict[str, OverSeeds]
    axis: str
    profile: list[tuple[float, OverSeeds]]
    """The main metric in bins of `axis`, with their centres."""
    resamples: np.ndarray = field(repr=False, compare=False)
    """(seeds, samples) the main metric in each bootstrap sample of the test events."""

    @classmethod
    def of(cls, runs: Sequence[Mapping[str, Any]]) -> "Summary":
        def pooled(parts: Sequence[Mapping[str, Any]], name: str) -> OverSeeds:
            return OverSeeds.of(*([part["metrics"][name][key] for part in parts] for key in ("value", "error")))

        first, main = runs[0], MAIN_METRICS[runs[0]["kind"]][0]
        metrics = {name: pooled(runs, name) for name in first["metrics"] if all(name in r["metrics"] for r in runs)}
        bins = zip(*(run["profile"] for run in runs), strict=True)
        profile = [(math.sqrt(parts[0]["low"] * parts[0]["high"]), pooled(parts, main)) for parts in bins]
        resamples = np.array([run["resamples"] for run in runs], dtype=float)
        return cls(
            first["events"], float(np.mean([run["failed"] for run in runs])), metrics, first["axis"], profile, resamples
        )

    def over(self, other: "Summary", metric: str) -> OverSeeds:
        """The ratio of the main metric, seed by seed where both have as many.

        Both were resampled alike, so whatever their test events share cancels in the ratio's error.
        """
        ours, theirs = self.metrics[metric], other.metrics[metric]
        is_paired = len(ours.seeds) == len(theirs.seeds)
        with np.errstate(all="ignore"):
            ratios = np.divide(ours.seeds, theirs.seeds if is_paired else theirs.value)
            samples = min(self.resamples.shape[1], other.resamples.shape[1])
            below = other.resamples if is_paired else other.resamples.mean(axis=0, keepdims=True)
            return OverSeeds.of(ratios, spread((self.resamples[:, :samples] / below[:, :samples]).mean(axis=0)))


@dataclass(kw_only=True)
class Row:
    """One method on one task, at one strength of one shift. Ratios are of the main `metric`."""

    task: str
    kind: str
    metric: str
    shift: str
    strength: float | None
    method: str
    labels: int | None
    """None for a method that the study did not train."""
    simulation: Summary
    data: Summary
    data_over_simulation: OverSeeds
    data_over_oracle: OverSeeds | None = None
    checkpoints: list[str] = field(default_factory=list)
    """Each seed's model, within the study's folder."""


def scores_of(evaluation: Evaluation) -> Scores:
    kept = ("kind", "events", "failed", "metrics", "axis", "profile", "resamples")
    return {task: {key: plain(getattr(result, key)) for key in kept} for task, result in evaluation.tasks.items()}


def rows_of(on_simulation: Sequence[Scores], on_data: Sequence[Scores], **names: Any) -> list[Row]:
    """A row for each task that every seed answers."""
    rows = []
    for task, first in on_data[0].items():
        if all(task in run for run in (*on_simulation, *on_data)):
            simulation, data = (Summary.of([run[task] for run in runs]) for runs in (on_simulation, on_data))
            metric = MAIN_METRICS[first["kind"]][0]
            ratio = data.over(simulation, metric)
            found = {"task": task, "kind": first["kind"], "metric": metric, "simulation": simulation, "data": data}
            rows.append(Row(**found, data_over_simulation=ratio, **names))
    return rows


def compare_with_oracle(rows: Sequence[Row], oracle: str) -> None:
    """Set each row against the oracle with as many labels. Untrained methods meet the one with the most."""
    references = {(row.task, row.shift, row.strength, row.labels): row for row in rows if row.method == oracle}
    most = max((row.labels or 0 for row in references.values()), default=0)
    for row in rows:
        if (reference := references.get((row.task, row.shift, row.strength, row.labels or most))) is not None:
            row.data_over_oracle = row.data.over(reference.data, row.metric)
