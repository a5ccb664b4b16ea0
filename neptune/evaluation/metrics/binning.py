"""From the scores of single events to metrics: overall, by energy, and by stated error."""

from collections.abc import Callable

import numpy as np

from neptune.evaluation.metrics.results import Bin, TaskResult
from neptune.evaluation.metrics.scores import Classes, Scores
from neptune.evaluation.metrics.tasks import MAIN_METRICS, Task
from neptune.evaluation.statistics import Ranking, Statistic, bootstrap, estimates, resample

_EVENTS_PER_PROFILE_BIN = 100


def summarize(task: Task, weights: np.ndarray, axis: str, position: np.ndarray, seed: int) -> TaskResult:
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

    values, resampled = resample(scores.statistic(brief=False), weights, resamples, seed)
    return TaskResult(
        kind=task.kind,
        events=len(weights),
        failed=int(scores.failed.sum()),
        metrics=estimates(values, resampled),
        resamples=resampled[MAIN_METRICS[task.kind][0]],
        axis=axis,
        by_decade=by_decade,
        profile=profile,
        by_error=by_error,
        curves=scores.curves(weights),
    )
