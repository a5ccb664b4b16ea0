"""Per-event scores of each kind of task, and the statistics and curves that sum them up. Axes: B events."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import erf

from neptune.evaluation.statistics import Ranking, Selection, Statistic, correlation, mean

STATED_COVERAGE = 0.68
RAYLEIGH_68 = float(np.sqrt(-2 * np.log(1 - STATED_COVERAGE)))
"""The radius that holds 68% of a round two-dimensional Gaussian, in its sigmas."""
Curves = dict[str, np.ndarray]
_CURVE_POINTS = 300


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Every array is (B,)."""

    failed: np.ndarray
    """Where the method gave no answer."""
    pull: np.ndarray | None = None
    """The error over the stated one, so that the 68% interval ends at ±1. NaN where none is stated."""
    stated_error: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)})

    def statistic(self, *, brief: bool) -> Statistic:
        """The metrics. `brief` leaves out the costly ones that mean little within a bin."""
        raise NotImplementedError

    def curves(self, weights: np.ndarray) -> Curves:
        """What the figures draw, in a size that does not grow with B."""
        raise NotImplementedError

    def coverage(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Over the events that state an interval: counting failures here would flatter intervals that are too wide."""
        if self.pull is None:
            return {}
        return {"coverage_68": mean(np.abs(self.pull) <= 1, weights * ~np.isnan(self.pull))}


def _pull_curves(pull: np.ndarray, level: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> Curves:
    """`level` is the confidence at which each event's interval would just reach the truth."""
    stated = ~np.isnan(pull)
    shares = weights[stated] / weights[stated].sum()
    levels = np.linspace(0, 1, 51)
    return {
        "pull_edges": edges,
        "pull_density": np.histogram(pull[stated], edges, weights=shares)[0] / np.diff(edges),
        "stated_coverage": levels,
        "coverage": np.append(0, np.histogram(level[stated], levels, weights=shares)[0].cumsum()),
    }


@dataclass(frozen=True, kw_only=True)
class Distances(Scores):
    """How far off a direction or a position is."""

    error: np.ndarray
    """The worst possible value where the method failed: 180°, or infinity."""
    unit: str

    def statistic(self, *, brief: bool) -> Statistic:
        ranking = Ranking(self.error)

        def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
            values = dict(zip(("median", "q20", "q80"), ranking.quantiles(weights, 0.5, 0.2, 0.8), strict=True))
            if self.unit == "deg":
                values["mean"] = mean(self.error, weights)
            return {f"{name}_{self.unit}": value for name, value in values.items()} | self.coverage(weights)

        return measure

    def curves(self, weights: np.ndarray) -> Curves:
        levels = np.linspace(0.005, 0.995, 100)
        curves = {"share": levels, "error": np.concatenate(Ranking(self.error).quantiles(weights[None], *levels))}
        if self.pull is None:
            return curves
        sigmas = self.pull * RAYLEIGH_68
        return curves | _pull_curves(sigmas, -np.expm1(-(sigmas**2) / 2), weights, np.linspace(0, 5, 41))


@dataclass(frozen=True, kw_only=True)
class Residuals(Scores):
    """A regression. Where the method failed, `predicted` and `residual` hold fillers that get no weight."""

    true: np.ndarray
    """log10 for an energy, as is `predicted`."""
    predicted: np.ndarray
    residual: np.ndarray
    """predicted / true - 1 for an energy, and predicted - true otherwise."""

    def statistic(self, *, brief: bool) -> Statistic:
        signed = Ranking(self.residual)
        rankings = [] if brief else [Ranking(self.true), Ranking(self.predicted)]

        def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
            answered = weights * ~self.failed
            # Failures are infinitely wrong, half of them each way: they widen the band and leave the bias alone.
            lost = mean(self.failed, weights)
            levels = ((level - lost / 2) / (1 - lost) for level in (0.16, 0.2, 0.8, 0.84))
            q16, q20, q80, q84, median = signed.quantiles(answered, *levels, 0.5)
            resolution = np.where(lost < 1, (q84 - q16) / 2, np.inf)
            values = {"resolution": resolution, "bias": median, "q20": q20, "q80": q80} | self.coverage(weights)
            if brief:
                return values
            values["pearson"] = correlation(self.true, self.predicted, answered)
            values["spearman"] = correlation(rankings[0].ranks(answered), rankings[1].ranks(answered), answered)
            if self.pull is not None:
                stated = np.isfinite(self.pull)
                pull, counted = np.where(stated, self.pull, 0), weights * stated
                values["pull_mean"] = mean(pull, counted)
                values["pull_std"] = np.sqrt(mean((pull - values["pull_mean"][:, None]) ** 2, counted))
            return values

        return measure

    def curves(self, weights: np.ndarray) -> Curves:
        low, high = np.quantile(self.true, [0.001, 0.999])
        margin = 0.05 * (high - low) or 0.5
        edges = np.linspace(low - margin, high + margin, 51)
        # Outliers pile up in the outermost bins, where they can be seen.
        true, predicted = (np.clip(values, edges[0], edges[-1]) for values in (self.true, self.predicted))
        shares = np.histogram2d(true, predicted, (edges, edges), weights=weights * ~self.failed / weights.sum())[0]
        curves = {"edges": edges, "true_against_predicted": shares}
        if self.pull is None:
            return curves
        return curves | _pull_curves(self.pull, erf(np.abs(self.pull) / np.sqrt(2)), weights, np.linspace(-5, 5, 51))


@dataclass(frozen=True, kw_only=True)
class Classes(Scores):
    """A classification, beside the cut on total charge that it has to beat."""

    positive: np.ndarray
    score: np.ndarray
    """-inf where the method failed, so that no cut selects the event."""
    charge: np.ndarray

    def _selections(self) -> dict[str, Selection]:
        return {"": Selection(self.score, self.positive), "charge_": Selection(self.charge, self.positive)}

    def statistic(self, *, brief: bool) -> Statistic:
        selections = self._selections()

        def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
            values = {"positive_fraction": mean(self.positive, weights)}
            for prefix, selection in selections.items():
                values[f"{prefix}pr_auc"], values[f"{prefix}roc_auc"] = selection.areas(weights)
            return values

        return measure

    def curves(self, weights: np.ndarray) -> Curves:
        return {
            prefix + name: curve
            for prefix, selection in self._selections().items()
            for name, curve in selection_curves(selection, weights).items()
        }


@dataclass(frozen=True, kw_only=True)
class Confusions(Scores):
    """A choice among several classes. `true` and `predicted` are places in `names`."""

    true: np.ndarray
    predicted: np.ndarray
    """One past the last class where the method failed."""
    names: tuple[str, ...]

    def statistic(self, *, brief: bool) -> Statistic:
        right = self.true == self.predicted

        def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
            values = {"accuracy": mean(right, weights)}
            if not brief:
                recalls = [mean(right[rows], weights[:, rows]) for rows in self.true == np.unique(self.true)[:, None]]
                values["balanced_accuracy"] = np.nansum(recalls, axis=0) / np.isfinite(recalls).sum(axis=0)
            return values

        return measure

    def curves(self, weights: np.ndarray) -> Curves:
        shares = np.zeros((len(self.names), len(self.names) + 1))
        np.add.at(shares, (self.true, self.predicted), weights / weights.sum())
        return {"classes": np.array(self.names), "true_against_predicted": shares}


def selection_curves(selection: Selection, weights: np.ndarray) -> Curves:
    """Points spread evenly along the ROC curve, with their precision."""
    recall, precision, false_rate = (curve[0] for curve in selection.curves(weights[None]))
    walked = recall + false_rate
    points = np.unique(np.searchsorted(walked, np.linspace(0, walked[-1], _CURVE_POINTS)))
    named = {"recall": recall, "precision": precision, "false_positive_rate": false_rate}
    return {name: curve.take(points, mode="clip") for name, curve in named.items()}
