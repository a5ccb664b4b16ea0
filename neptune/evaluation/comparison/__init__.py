"""Finding where two samples differ, without labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.evaluation import SAMPLED_EVENTS
from neptune.evaluation.comparison.forest import FOLDS, ForestTest, assign_folds, forest_test
from neptune.evaluation.dead_modules import module_names
from neptune.evaluation.inspection import INCOMPLETE_DETECTOR
from neptune.evaluation.inspection.survey import Survey, survey
from neptune.evaluation.metrics.tasks import output_columns
from neptune.evaluation.statistics import Estimate, effective_size
from neptune.evaluation.truth import Truth, chunks_of
from neptune.evaluation.weights import Weights, event_weights, has_weights
from neptune.evaluation.weights.fluxes import Flux
from neptune.events import Events, EventStore
from neptune.events.columns import numeric_column
from neptune.models.tasks import Target
from neptune.progress import progress
from neptune.readers.tables import listed

FEWEST_EVENTS = 25
SUMMARIES, OUTPUTS, EMBEDDINGS = "event summaries", "model outputs", "model embeddings"
_NOISE_FLOOR_HZ = 10.0
_NOISE_FLOOR_SHARE = 0.05
"""Stray light leaks into the noise rate, so smaller differences are not named however significant they are."""
Features = dict[str, np.ndarray]


class Model(Protocol):
    """What `neptune.load_model` gives."""

    @property
    def task(self) -> Any: ...
    def predict(self, events: Events) -> pa.Table: ...
    def embed(self, events: Events) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One side of a comparison. Arrays cover the events at `survey.rows`."""

    name: str
    survey: Survey
    weighted_by: str | None
    weights: np.ndarray
    features: dict[str, Features]
    """By set: summaries, and with a model its outputs and embeddings."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    samples: tuple[Sample, Sample]
    tests: dict[str, ForestTest]
    """By set of features."""

    @property
    def noise_difference_hz(self) -> Estimate:
        """The second sample's rate less the first's."""
        first, second = (sample.survey.noise_hz for sample in self.samples)
        return Estimate(second.value - first.value, math.hypot(first.error, second.error))

    def findings(self) -> list[str]:
        """The result in words."""
        return [*self._forest_findings(), *self._noise_findings(), *self._detector_findings()]

    def _forest_findings(self) -> Iterator[str]:
        for name, test in self.tests.items():
            if test.differs:
                least = test.features[0].importance.value / 4
                causes = listed([feature.name for feature in test.features[:3] if feature.importance.value >= least])
                yield f"The {name} differ: AUC {test.auc}, mostly through {causes}."
            else:
                yield f"The {name} cannot be told apart: AUC {test.auc}."

    def _noise_findings(self) -> Iterator[str]:
        difference = self.noise_difference_hz
        quiet, noisy = self.samples if difference.value > 0 else self.samples[::-1]
        floor_hz = max(_NOISE_FLOOR_HZ, _NOISE_FLOOR_SHARE * quiet.survey.noise_hz.value)
        if abs(difference.value) > max(3 * difference.error, floor_hz):
            yield (
                f"{noisy.name} has more noise: {noisy.survey.noise_hz} Hz per module, against {quiet.survey.noise_hz} "
                f"Hz in {quiet.name}. To add the difference: neptune noise --rate_hz {abs(difference.value):.0f}"
            )

    def _detector_findings(self) -> Iterator[str]:
        for sample, other in (self.samples, self.samples[::-1]):
            alive = other.survey.occupancy > 0
            alive[other.survey.dead.rows] = False
            alive_there = set(map(tuple, module_names(other.survey.detector)[alive].tolist()))
            if lost := [str(name) for name in sample.survey.dead.names if name in alive_there]:
                yield (
                    f"{sample.name} has dead modules that are live in {other.name}: {len(lost):,} in all. "
                    f"As (string, module): {listed(lost, 12)}."
                )
            if not sample.survey.detector.complete:
                yield f"{sample.name}: {INCOMPLETE_DETECTOR}"
        first, second = (sample.survey.detector for sample in self.samples)
        if (
            first.complete
            and second.complete
            and (first.num_modules, first.medium) != (second.num_modules, second.medium)
        ):
            yield f"The samples have different detectors: {first} and {second}. That alone may separate them."


def compare(
    first: Events | EventStore,
    second: Events | EventStore,
    *,
    model: Model | None = None,
    names: Sequence[str] = ("first", "second"),
    weights: str | None = None,
    flux: str | float | Flux | None = None,
    max_events: int = SAMPLED_EVENTS,
    seed: int = 0,
) -> Comparison:
    """Test whether two samples differ, and estimate each one's noise rate and dead modules.

    Args:
        model: Also test its outputs, if it has a task, and its embeddings.
        weights: The label or expression that weights events, in whichever sample has it.
        flux: Likewise; see `event_weights`. Labels serve for nothing but these weights.
        max_events: Of each sample, the forests see at most this many, drawn at random.
    """
    truths = [Truth(first), Truth(second)]
    can_weight = [has_weights(truth, weights) for truth in truths]
    if (weights is not None or flux is not None) and not any(can_weight):
        wanted = f"the labels of --weights {weights!r}" if weights else "a simulation's weights, as --flux needs"
        raise NeptuneError(f"Neither {names[0]} nor {names[1]} has {wanted}. Give another label as --weights.")
    for truth, name in zip(truths, names, strict=True):
        if (count := min(len(truth), max_events)) < FEWEST_EVENTS:
            raise NeptuneError(
                f"{name} gives {count} events, and the test needs {FEWEST_EVENTS}. Use more files, a looser --select "
                "or a larger --max_events; `neptune inspect` takes any number."
            )
    weighted = [
        event_weights(truth, weights, flux) if has else event_weights(truth)
        for truth, has in zip(truths, can_weight, strict=True)
    ]
    a, b = (_sample(*side, model, max_events, seed) for side in zip(truths, names, weighted, strict=True))
    folds = assign_folds(truths[0].event_id[a.survey.rows], truths[1].event_id[b.survey.rows], seed)
    is_second = np.arange(len(folds)) >= len(a.weights)
    with progress("Growing forests", FOLDS * len(a.features)) as advance:
        tests = {
            name: forest_test(
                _joined([a.features[name], b.features[name]]),
                is_second,
                folds,
                np.concatenate([a.weights, b.weights]),
                seed,
                advance,
            )
            for name in a.features
        }
    return Comparison(samples=(a, b), tests=tests)


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> Features:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _sample(truth: Truth, name: str, weighted: Weights, model: Model | None, max_events: int, seed: int) -> Sample:
    sample = survey(truth, max_events, seed)
    weights = weighted.values[sample.rows]
    label = f"{weighted.label} × {weighted.flux}" if weighted.flux else weighted.label
    if (size := effective_size(weights)) < FEWEST_EVENTS:
        raise NeptuneError(
            f"{name}: weighted by {label!r}, its events count for {size:.0f} unweighted ones, and the test needs "
            f"{FEWEST_EVENTS}. Raise --max_events, or leave out the heaviest events with --select."
        )
    features = {SUMMARIES: sample.summaries} | (_model_features(model, sample) if model is not None else {})
    return Sample(name=name, survey=sample, weighted_by=label, weights=weights, features=features)


def _model_features(model: Model, sample: Survey) -> dict[str, Features]:
    outputs, embeddings = [], []
    with progress(f"Applying the model to {sample.truth.name}", len(sample.rows)) as advance:
        for chunk in chunks_of(sample.truth.data, sample.rows):
            if model.task is not None:
                outputs.append(_outputs(model.predict(chunk), chunk.detector.origin))
            embeddings.append({f"embedding_{axis}": values for axis, values in enumerate(model.embed(chunk).T)})
            advance(len(chunk))
    return ({OUTPUTS: _joined(outputs)} if outputs else {}) | {EMBEDDINGS: _joined(embeddings)}


def _outputs(table: pa.Table, origin: np.ndarray) -> Features:
    """Without the file's frame, and without times, which have no zero that two samples share."""
    outputs = {}
    for name in output_columns(table):
        axis = Target(label=name).axis
        # Bounds only repeat a value and its sigma.
        if (axis is None or axis < len(origin)) and not name.endswith(("_lower", "_upper")):
            outputs[name] = numeric_column(table, name, len(table)) - (0 if axis is None else origin[axis])
    return outputs
