"""Whether a random forest can tell two samples apart, in a 5-fold cross-validation. Axes: E events, F features."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from neptune.evaluation.metrics.scores import Curves, selection_curves
from neptune.evaluation.statistics import Estimate, Selection, effective_size

FOLDS = 5
_TREES = 100
_EVENTS_PER_TREE = 4000
"""Each tree sees at most this many, so that the cost of growing it is bounded while the forest uses all events."""
_SIGNIFICANT_ERRORS = 2


@dataclass(frozen=True)
class Feature:
    name: str
    importance: Estimate
    """Its share of the forests' gain in purity, with the spread over folds."""
    auc: Estimate
    """Of this feature alone. Above 0.5, it is larger in the second sample."""


@dataclass(frozen=True)
class ForestTest:
    auc: Estimate
    """The mean over the folds. Its error is their standard deviation, but no less than a fold's sampling error."""
    fold_aucs: list[float]
    differs: bool
    """Whether the AUC exceeds 0.5 by more than twice its error."""
    features: list[Feature]
    """The most important first."""
    curves: Curves


def assign_folds(first_ids: np.ndarray, second_ids: np.ndarray, seed: int) -> np.ndarray:
    """(E,) folds of both samples' events, each sample dealt evenly, and equal ids together.

    A sample is often the other with a shift. A forest that met an event's twin in training would take it for the
    wrong sample, and so hide a difference.
    """
    ids, event = np.unique(np.concatenate([first_ids, second_ids]), return_inverse=True)
    membership = np.isin(ids, second_ids).astype(int) - np.isin(ids, first_ids)
    order = np.lexsort((np.random.default_rng(seed).random(len(ids)), membership))
    return np.argsort(order)[event] % FOLDS


def forest_test(
    features: Mapping[str, np.ndarray],
    is_second: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray | None = None,
    seed: int = 0,
    advance: Callable[[int], None] = lambda count: None,
) -> ForestTest:
    """Train and test on (E,) features, which may hold NaN. Both samples get the same total weight.

    Args:
        advance: Called after each fold.
    """
    weights = np.ones(len(is_second)) if weights is None else weights
    weights = weights / np.where(is_second, weights[is_second].sum(), weights[~is_second].sum())
    # Ranks fit float32 whatever the values are, and make "missing" an ordinary value below all others.
    table = np.column_stack(
        [np.unique(np.where(np.isnan(values), -np.inf, values), return_inverse=True)[1] for values in features.values()]
    ).astype(np.float32)

    score = np.empty(len(table))
    aucs, importances = [], []
    for fold in range(FOLDS):
        held = folds == fold
        forest = RandomForestClassifier(
            _TREES,
            min_samples_leaf=5,
            max_samples=min(int(np.count_nonzero(~held)), _EVENTS_PER_TREE),
            n_jobs=-1,
            random_state=(seed + fold) % 2**32,
        ).fit(table[~held], is_second[~held], sample_weight=weights[~held] / weights.mean())
        # Threads would add up the trees' votes in any order, and so break ties differently from run to run.
        score[held] = forest.set_params(n_jobs=1).predict_proba(table[held])[:, 1]
        aucs.append(_auc(score[held], is_second[held], weights[held]))
        importances.append(forest.feature_importances_)
        advance(1)

    auc = float(np.mean(aucs))
    sizes = np.array([effective_size(weights[side]) for side in (is_second, ~is_second)])
    error = max(float(np.std(aucs, ddof=1)), _sampling_error(auc, *sizes / FOLDS))
    ranked = []
    for name, column, shares in zip(features, table.T, np.transpose(importances), strict=True):
        alone = _auc(column, is_second, weights)
        importance = Estimate(float(shares.mean()), float(shares.std(ddof=1)))
        ranked.append(Feature(name, importance, Estimate(alone, _sampling_error(alone, *sizes))))
    return ForestTest(
        auc=Estimate(auc, error),
        fold_aucs=aucs,
        differs=auc - 0.5 > _SIGNIFICANT_ERRORS * error,
        features=sorted(ranked, key=lambda feature: -feature.importance.value),
        curves=selection_curves(Selection(score, is_second), weights),
    )


def _auc(score: np.ndarray, is_second: np.ndarray, weights: np.ndarray) -> float:
    return float(Selection(score, is_second).areas(weights[None])[1][0])


def _sampling_error(auc: float, first: float, second: float) -> float:
    """Hanley and McNeil's error of an AUC, made symmetric in the samples. Five folds can agree by luck."""
    auc = min(auc, 1.0)
    pairs = (auc / (2 - auc) + 2 * auc**2 / (1 + auc)) / 2 - auc**2
    return math.sqrt(max(auc * (1 - auc) + (first + second - 2) * pairs, 0) / (first * second))
