"""Weighted statistics that sort once and then take many rows of weights, as a bootstrap needs.

Axes: R rows of weights, B events. Results are (R,), and NaN for a row whose weights are all zero.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Statistic = Callable[[np.ndarray], dict[str, np.ndarray]]
_BLOCK_WEIGHTS = 500_000


@dataclass(frozen=True)
class Estimate:
    """A measured value and its standard error."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        """Rounded to two digits of the error."""
        if not math.isfinite(self.value):
            return "n/a" if math.isnan(self.value) else "∞" if self.value > 0 else "-∞"
        if not max(abs(self.value) * 1e-7, 1e-9) < self.error < math.inf:
            return f"{self.value:z.4g}"
        digits = max(0, 1 - math.floor(math.log10(self.error)))
        return f"{self.value:z,.{digits}f} ± {self.error:,.{digits}f}"


def bootstrap(statistic: Statistic, weights: np.ndarray, resamples: int, seed: int = 0) -> dict[str, Estimate]:
    """The statistic under (B,) `weights`, with its spread over samples of B events drawn with replacement."""
    return estimates(*resample(statistic, weights, resamples, seed))


def resample(
    statistic: Statistic, weights: np.ndarray, resamples: int, seed: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The (1,) statistic of the events, and the (resamples,) one of the samples. B and the seed fix those."""
    rng = np.random.default_rng(seed)
    size = len(weights)
    rows_at_once = max(1, _BLOCK_WEIGHTS // size)
    blocks = []
    # Failed events are infinitely wrong, and a resample may lack a class: inf and NaN are answers here.
    with np.errstate(all="ignore"):
        values = statistic(weights[None])
        for start in range(0, resamples, rows_at_once):
            rows = min(rows_at_once, resamples - start)
            draws = rng.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
            blocks.append(statistic(np.bincount(draws.ravel(), minlength=rows * size).reshape(rows, size) * weights))
    return values, {name: np.concatenate([block[name] for block in blocks]) for name in values}


def estimates(values: dict[str, np.ndarray], resampled: dict[str, np.ndarray]) -> dict[str, Estimate]:
    return {name: Estimate(float(value[0]), spread(resampled[name])) for name, value in values.items()}


def spread(values: np.ndarray) -> float:
    """The standard deviation of the values that are not NaN."""
    values = values[~np.isnan(values)]
    with np.errstate(invalid="ignore"):
        return float(values.std(ddof=1)) if len(values) > 1 else math.nan


def effective_size(weights: np.ndarray) -> float:
    """The number of unweighted events that would give the same precision."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (weights * values).sum(axis=-1) / weights.sum(axis=-1)


def correlation(a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pearson's coefficient of values that are (B,) or (R, B)."""
    a, b = (values - mean(values, weights)[:, None] for values in (a, b))
    return mean(a * b, weights) / np.sqrt(mean(a * a, weights) * mean(b * b, weights))


class Ranking:
    """(B,) values in ascending order. They may be infinite, but not NaN."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(values)
        ordered = values[self.order]
        is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        self.starts = np.flatnonzero(is_new)
        self.distinct = ordered[self.starts]
        self.position = np.empty(len(values), dtype=np.int64)
        self.position[self.order] = np.cumsum(is_new) - 1

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """(R, distinct) the weight on each distinct value."""
        ordered = weights.take(self.order, axis=1)
        return ordered if len(self.starts) == len(self.order) else np.add.reduceat(ordered, self.starts, axis=1)

    def quantiles(self, weights: np.ndarray, *levels: float | np.ndarray) -> list[np.ndarray]:
        """NumPy's "averaged_inverted_cdf", whose 0.5 is the usual median. Levels outside (0, 1) give ±inf."""
        cumulative = self.totals(weights).cumsum(axis=1)
        total = cumulative[:, -1]
        padded = np.append(self.distinct, np.inf)
        results = []
        for level in levels:
            # A level that falls on a step, to within rounding, takes the mean of the values on both sides.
            below, above = (
                padded[np.count_nonzero(cumulative < (total * (level + slack))[:, None], axis=1)]
                for slack in (-1e-11, 1e-11)
            )
            results.append(np.where(total > 0, np.where(level > 0, (below + above) / 2, -np.inf), np.nan))
        return results

    def ranks(self, weights: np.ndarray) -> np.ndarray:
        """(R, B) the weight below each value, with ties at their midpoint."""
        totals = self.totals(weights)
        return (totals.cumsum(axis=1) - totals / 2).take(self.position, axis=1)


class Selection:
    """What a cut on (B,) scores selects, at every threshold from the highest down."""

    def __init__(self, score: np.ndarray, positive: np.ndarray) -> None:
        self.ranking = Ranking(-score)
        self.positive = positive

    def curves(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(R, thresholds) recall, precision and false-positive rate."""
        true = self.ranking.totals(weights * self.positive).cumsum(axis=1)
        false = self.ranking.totals(weights * ~self.positive).cumsum(axis=1)
        precision = np.divide(true, true + false, out=np.ones_like(true), where=true + false > 0)
        return true / true[:, -1:], precision, false / false[:, -1:]

    def areas(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """PR-AUC, as average precision, since trapezoids flatter it; and ROC-AUC."""
        recall, precision, false_rate = self.curves(weights)
        gained = np.diff(recall, axis=1, prepend=0)
        roc_auc = (np.diff(false_rate, axis=1, prepend=0) * (recall - gained / 2)).sum(axis=1)
        return (gained * precision).sum(axis=1), roc_auc
