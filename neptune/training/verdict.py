"""Whether adapting a model to data has helped, judged with no label by two random halves of held-out events."""

import math
from typing import NamedTuple

import numpy as np

from neptune.events import Events
from neptune.events.events import numeric_column
from neptune.events.frames import DIRECTION_LABELS, angle_between
from neptune.events.halves import halves
from neptune.models.heads.base import COVERAGE
from neptune.models.model import Model

_FLOOR = math.radians(0.3)
"""Angles are averaged as the logarithm of themselves plus this, so that neither extreme takes over."""
_LEAST_GAIN = 0.05
_STANDARD_ERRORS = 3
_FEWEST_EVENTS = 50
_RIGHT_PULL = 0.85
"""Where radii are right, 68% of halves lie within so many of theirs. It is below 1 since they share some errors."""


def half_angles(model: Model, events: Events) -> np.ndarray:
    """(B, 2) the angle between the halves' directions, and the radius that the model expects for it. NaN if none."""
    tables = [model.predict(half) for half in halves(events)]
    first, second = (np.column_stack([numeric_column(t, name, len(t)) for name in DIRECTION_LABELS]) for t in tables)
    radii = (numeric_column(table, "angular_error_68", len(table)) for table in tables)
    return np.column_stack([angle_between(first, second), np.hypot(*radii)])


def widen_radius(model: Model, angles: np.ndarray) -> None:
    """Until the halves of `half_angles` agree as well as the direction's radius says. It is never narrowed."""
    for index, calibration in model.predictor.calibrations.items() if model.predictor else ():
        if model.targets[int(index)].columns == DIRECTION_LABELS:
            pull = np.nanquantile(angles[:, 0] / angles[:, 1], COVERAGE)
            calibration.get_buffer("constant").add_(max(math.log(pull / _RIGHT_PULL), 0))


class Verdict(NamedTuple):
    before_deg: float
    after_deg: float
    """The typical angle between the halves."""
    gain: float
    gain_error: float
    """By which share that angle has shrunk."""
    events: int

    @classmethod
    def of(cls, before: np.ndarray, after: np.ndarray) -> "Verdict":
        """From two models' (B,) angles."""
        logs = np.log(np.array([before, after]) + _FLOOR)
        logs = logs[:, np.isfinite(logs).all(axis=0)]
        if (count := logs.shape[1]) < 2:
            return cls(180.0, 180.0, 0.0, 1.0, count)
        typical, changes = np.degrees(np.exp(logs.mean(axis=1)) - _FLOOR).tolist(), logs[1] - logs[0]
        return cls(*typical, float(-np.expm1(changes.mean())), float(changes.std(ddof=1) / count**0.5), count)  # type: ignore[call-arg]

    @property
    def helped(self) -> bool:
        return self.events >= _FEWEST_EVENTS and self.gain > max(_LEAST_GAIN, _STANDARD_ERRORS * self.gain_error)

    def __str__(self) -> str:
        figures = (
            f"On {self.events:,} held-out events, the directions from two halves of an event differed by "
            f"{self.before_deg:.2f}° before, and by {self.after_deg:.2f}° after: a gain of {self.gain:.0%} ± "
            f"{self.gain_error:.0%}."
        )
        outcome = "Adapting helped." if self.helped else "That is no clear gain, so the model is kept as it was."
        return f"{figures} {outcome}"
