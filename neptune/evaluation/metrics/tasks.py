"""Finding the tasks that a table of predictions answers, and scoring each event."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.evaluation.metrics.scores import Classes, Confusions, Distances, Residuals, Scores
from neptune.evaluation.predictions import ANSWERED, RADIUS
from neptune.evaluation.truth import Truth
from neptune.events.columns import ANGLE_LABELS, VERTEX_LABELS, directions, numeric_column, vectors
from neptune.events.frames import DIRECTION_LABELS, angle_between
from neptune.events.predictions import SOURCE_PREFIX
from neptune.readers.tables import spelled

Kind = Literal["direction", "position", "energy", "regression", "classification", "classes"]
MAIN_METRICS = {
    "direction": ("median_deg", "median angular error [°]"),
    "position": ("median_m", "median distance [m]"),
    "energy": ("resolution", "resolution of predicted / true"),
    "regression": ("resolution", "resolution of predicted − true"),
    "classification": ("pr_auc", "PR-AUC"),
    "classes": ("accuracy", "share given the right class"),
}
"""For each kind of task, the metric that figures and studies show, and its title."""
DIAGNOSTIC_PREFIX = "fit_"
"""Columns with this prefix describe a fit, and predict no label."""
_NO_ANSWERS = ("event_id", "mjd", "ra", "dec")
"""What predictions repeat from their event, or derive from its time and their direction."""
_INTERVAL_SUFFIXES = ("_sigma", "_lower", "_upper")
_SCORE = re.compile(r"(?P<label>.+?)_score(?:_(?P<value>.+))?")
_SMALLEST_RATIO = 1e-6
"""Stands in for a ratio of zero or less, which has no logarithm."""
_MAX_CLASSES = 30
"""Text with more values than this is a name or an id, and no class."""
_FEWEST_PULLS = 10
_PULLS_OF_DEGREES = (0.2, 3.0)
"""A radius is taken for degrees if that puts the median of error over radius in this range. Right is 0.78."""
_DEFAULT_CLASS = "is_double_cascade"


@dataclass(frozen=True)
class Task:
    name: str
    kind: Kind
    labelled: np.ndarray
    """(B,) the events that can be scored."""
    scores: Scores


def output_columns(predictions: pa.Table) -> list[str]:
    """The numeric columns that a method wrote."""
    return [
        field.name
        for field in predictions.schema
        if field.name not in _NO_ANSWERS and not field.name.startswith((SOURCE_PREFIX, "__")) and is_number(field)
    ]


def is_number(field: pa.Field) -> bool:
    return pa.types.is_floating(field.type) or pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)


def find_tasks(truth: Truth, predictions: pa.Table, source: str) -> Iterator[Task]:
    """One task at a time, to bound memory. `predictions` are aligned with the events."""
    ok = pc.is_in(predictions["status"], pa.array(ANSWERED)).to_numpy()
    columns = [name for name in output_columns(predictions) if not name.startswith(DIAGNOSTIC_PREFIX)]
    if set(DIRECTION_LABELS) <= set(columns) or set(ANGLE_LABELS) <= set(columns):
        yield _direction(truth, predictions, "", ok, source)
        parts = {name + suffix for name in (*DIRECTION_LABELS, *ANGLE_LABELS) for suffix in ("", *_INTERVAL_SUFFIXES)}
        columns = [name for name in columns if name not in parts]
    if set(muon := [f"muon_{name}" for name in DIRECTION_LABELS]) <= set(columns):
        yield _direction(truth, predictions, "muon_", ok, source)
        columns = [name for name in columns if name not in (*muon, *(f"muon_{angle}" for angle in ANGLE_LABELS))]
    if set(VERTEX_LABELS) <= set(columns):
        yield _vertex(truth, predictions, ok)

    named = {name: _SCORE.fullmatch(name) for name in columns if name not in truth.label_names}
    classes = {name: (match["label"], match["value"]) for name, match in named.items() if match}
    if "score" in columns and not classes:
        classes["score"] = (_DEFAULT_CLASS, None)
    others = {name + suffix for name in columns for suffix in _INTERVAL_SUFFIXES}
    others |= {"score", RADIUS, f"muon_{RADIUS}", *(label for label, _ in classes.values())}
    for label in dict.fromkeys([*predictions.column_names, *(label for label, _ in classes.values())]):
        scored = {value: name for name, (other, value) in classes.items() if other == label and value}
        if task := _named_classes(truth, label, predictions, scored, ok):
            yield task
            # One class against the others needs events of both.
            present = set(_class_names(truth.column(label)).drop_null().unique().to_pylist())
            others |= {name for value, name in scored.items() if not {value} < present}
    for name in columns:
        if name in classes and (name == "score" or name not in others):
            yield _classification(truth, *classes[name], _column(predictions, name), ok)
        elif name not in others:
            yield _regression(truth, name, predictions, ok)


def _column(table: pa.Table, name: str) -> np.ndarray:
    return numeric_column(table, name, len(table))


def _pull(error: np.ndarray, stated: np.ndarray, failed: np.ndarray) -> dict[str, np.ndarray]:
    """The `pull` of scores, if the method states any error."""
    usable = ~failed & (stated >= 0)
    return {"pull": np.where(usable, np.where(error == 0, 0, error / stated), np.nan)} if usable.any() else {}


def _direction(truth: Truth, predictions: pa.Table, prefix: str, ok: np.ndarray, source: str) -> Task:
    """The primary's direction, or with a `prefix` another particle's."""
    names = [prefix + name for name in DIRECTION_LABELS]
    true, predicted = (directions(table, prefix) for table in (truth.table([*names, *ANGLE_LABELS]), predictions))
    failed, labelled = ~ok | np.isnan(predicted).any(axis=1), ~np.isnan(true).any(axis=1)
    error = np.where(failed, 180.0, np.degrees(angle_between(true, predicted)))
    stated = np.degrees(_column(predictions, prefix + RADIUS))
    # Our own tables have both forms of the direction. They are in radians, however poor their model.
    is_ours = {*DIRECTION_LABELS, *ANGLE_LABELS} <= set(predictions.column_names)
    if not is_ours and len(pulls := (error / stated)[labelled & ~failed & (stated > 0)]) >= _FEWEST_PULLS:
        low, high = _PULLS_OF_DEGREES
        if low < np.degrees(np.median(pulls)) < high:
            raise NeptuneError(
                f"{source}: {prefix + RADIUS} is {1 / np.median(pulls):.0f} times the typical error, so it seems to be "
                f"in degrees. Name the column {prefix + RADIUS}_deg, give it in radians, or drop it."
            )
    scores = Distances(failed=failed, error=error, unit="deg", stated_error=stated, **_pull(error, stated, failed))
    return Task(f"{prefix}direction", "direction", labelled, scores)


def _vertex(truth: Truth, predictions: pa.Table, ok: np.ndarray) -> Task:
    true, predicted = vectors(truth.table(VERTEX_LABELS), VERTEX_LABELS), vectors(predictions, VERTEX_LABELS)
    failed = ~ok | ~np.isfinite(predicted).all(axis=1)
    error = np.where(failed, np.inf, np.linalg.norm(predicted - true, axis=1))
    return Task("vertex", "position", np.isfinite(true).all(axis=1), Distances(failed=failed, error=error, unit="m"))


def _regression(truth: Truth, name: str, predictions: pa.Table, ok: np.ndarray) -> Task:
    true, predicted = truth.label(name), _column(predictions, name)
    failed = ~ok | ~np.isfinite(predicted)
    labelled = np.isfinite(true)
    if name.endswith("azimuth"):
        true = predicted - ((predicted - true + np.pi) % (2 * np.pi) - np.pi)
    words = name.lower()
    is_energy = "energy" in words and "log" not in words and not (true < 0).any()
    labelled &= (true > 0) | (not is_energy)
    error, stated, stated_error = _intervals(predictions, name, true, predicted, is_energy)
    residual = predicted / true - 1 if is_energy else predicted - true
    if is_energy:
        true, predicted = np.log10(true), np.log10(np.maximum(predicted, _SMALLEST_RATIO * true))
    scores = Residuals(
        failed=failed,
        true=np.nan_to_num(true),
        predicted=np.where(failed, 0, predicted),
        residual=np.where(failed, 0, residual),
        stated_error=stated_error,
        **_pull(error, stated, failed),
    )
    return Task(name, "energy" if is_energy else "regression", labelled, scores)


def _intervals(
    predictions: pa.Table, name: str, true: np.ndarray, predicted: np.ndarray, is_energy: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The error, how far the 68% interval reaches towards the truth, and its half-width.

    Bounds are taken in the logarithm for an energy, and for any label whose bounds are symmetric there. The
    half-width is then a fraction.
    """
    sigma, lower, upper = (_column(predictions, name + suffix) for suffix in _INTERVAL_SUFFIXES)
    bounded = np.isfinite(lower + upper)
    if not bounded.any():
        return predicted - true, sigma, sigma / np.abs(predicted) if is_energy else sigma
    lopsided, lopsided_in_log = (
        np.abs(v[bounded]) for v in (lower + upper - 2 * predicted, 2 * np.sqrt(lower * upper) - 2 * predicted)
    )
    if is_energy or ((lower[bounded] > 0).all() and lopsided_in_log.sum() < 0.01 * lopsided.sum()):
        floor = _SMALLEST_RATIO * np.maximum(true, predicted)
        true, predicted, lower, upper = (np.log(np.maximum(v, floor)) for v in (true, predicted, lower, upper))
    return predicted - true, np.where(predicted > true, predicted - lower, upper - predicted), (upper - lower) / 2


def _class_names(column: pa.ChunkedArray) -> pa.Array:
    """As text, in the spelling of column names."""
    encoded = column.cast(pa.string()).combine_chunks().dictionary_encode()
    return pa.array(map(spelled, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _named_classes(
    truth: Truth, name: str, predictions: pa.Table, score_columns: dict[str, str], ok: np.ndarray
) -> Task | None:
    """A label of text, such as `topology`, against a column of that name or else the class with the highest score."""
    is_named = name in predictions.column_names and not is_number(predictions.field(name))
    if name == "status" or name.startswith(SOURCE_PREFIX) or not (is_named or len(score_columns) > 1):
        return None
    if not pa.types.is_string((column := truth.column(name)).type):
        return None
    if is_named:
        predicted = _class_names(predictions[name])
    else:
        scores = vectors(predictions, score_columns.values())
        best = pa.array(scores.argmax(axis=1), mask=np.isnan(scores).any(axis=1))
        predicted = pa.array(list(score_columns)).take(best)
    both = pa.concat_arrays([_class_names(column), predicted])
    names = sorted(both.drop_null().unique().to_pylist())
    if len(names) > _MAX_CLASSES:
        return None
    true, found = pc.index_in(both, pa.array(names, pa.string())).fill_null(-1).to_numpy().reshape(2, -1)
    failed = ~ok | (found < 0)
    confusions = Confusions(failed=failed, true=true, predicted=np.where(failed, len(names), found), names=tuple(names))
    return Task(name, "classes", true >= 0, confusions)


def _classification(truth: Truth, name: str, value: str | None, score: np.ndarray, ok: np.ndarray) -> Task:
    """A true-or-false label, or one `value` of a label against all its others."""
    if value is not None and name in truth.label_names:
        is_value = pc.equal(_class_names(truth.column(name)), value)
        true, name = is_value.cast(pa.float64()).to_numpy(), f"{name}={value}"
    else:
        true = truth.label(name)
    labelled = ~np.isnan(true)
    if len(others := true[labelled & (true != 0) & (true != 1)]):
        raise NeptuneError(
            f"{truth.name}: the label {name!r} has a score, so it must be 0 or 1, but it holds {others[0]:g}. "
            "Make it a boolean, with null where it is unknown."
        )
    failed = ~ok | np.isnan(score)
    charge = truth.total_charge if labelled.any() else np.zeros(len(truth))
    scores = Classes(failed=failed, positive=true == 1, score=np.where(failed, -np.inf, score), charge=charge)
    return Task(name, "classification", labelled, scores)
