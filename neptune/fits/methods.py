"""Every fit as a function from events to predictions."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

import numpy as np
import pyarrow as pa

from neptune.cores import available_cores
from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.frames import DIRECTION_LABELS
from neptune.events.predictions import NO_HITS, OK, direction_columns, prediction_table
from neptune.fits.cascade import DOUBLE_COLUMNS, SINGLE_COLUMNS, CascadeFit
from neptune.fits.config import DEFAULTS, LikelihoodConfig, Method
from neptune.fits.hypothesis import direction_of
from neptune.fits.linefit import TOO_FEW_MODULES, line_fit
from neptune.fits.model import LightModel
from neptune.fits.observation import LINE_POINT, MIN_MODULES, VERTEX, Observation, observe
from neptune.fits.starts import Starts
from neptune.fits.track import TRACK_COLUMNS, TrackFit
from neptune.optics.compiling import start_numba

NOT_CONVERGED = "not_converged"
_COLUMNS = {"track": TRACK_COLUMNS, "cascade": SINGLE_COLUMNS, "two-cascade": DOUBLE_COLUMNS}
_BATCH_EVENTS = 1000
"""So many observations are held at a time."""


def fitter(
    method: Method, config: LikelihoodConfig = DEFAULTS, start: pa.Table | None = None
) -> Callable[[Events], pa.Table]:
    """The fit of that name. An event's result depends neither on the other events nor on the number of threads.

    Args:
        start: Predictions to start from, joined on `event_id`. The fit seeds whatever they lack.
    """
    if method not in get_args(Method):
        raise NeptuneError(f"There is no fit {method!r}. Choose from: {', '.join(get_args(Method))}.")
    return line_fit if method == "linefit" else _LikelihoodFit(method, config, Starts(start))


def _fit_event(method: str, model: LightModel, seen: Observation | None) -> dict[str, float] | str:
    """The results, or the status."""
    if seen is None:
        return TOO_FEW_MODULES
    fit = TrackFit(model, seen) if method == "track" else CascadeFit(model, seen)
    if len(fit.surface.readings.lit) < MIN_MODULES:
        return TOO_FEW_MODULES
    best, gain = fit.single(), 0.0
    if isinstance(fit, CascadeFit) and method == "two-cascade" and np.isfinite(best.cost):
        best, gain = fit.double(best)
    if not best.converged or not fit.surface.charges(best.source, fit.surface.readings.lit).any():
        return NOT_CONVERGED
    results = fit.results(best, gain) if isinstance(fit, CascadeFit) else fit.results(best)
    return results | dict(zip(DIRECTION_LABELS, direction_of(best.source), strict=True))


class _LikelihoodFit:
    def __init__(self, method: str, config: LikelihoodConfig, starts: Starts) -> None:
        self._method, self._config, self._starts = method, config, starts
        self._model: LightModel | None = None

    def __call__(self, events: Events) -> pa.Table:
        if self._model is None or self._model.detector is not events.detector:
            self._model = LightModel(events.detector, self._config)
        fit = partial(_fit_event, self._method, self._model)
        results: list[dict[str, float] | str] = []
        start_numba()
        pool = ThreadPoolExecutor(self._config.workers or available_cores())
        try:
            for batch in events.split(np.ones(len(events)), _BATCH_EVENTS):
                results += pool.map(fit, observe(batch, self._model, self._starts.of(batch), self._method))
        finally:
            pool.shutdown(cancel_futures=True)

        def column(name: str) -> np.ndarray:
            return np.array([np.nan if isinstance(result, str) else result[name] for result in results], float)

        columns = direction_columns(np.column_stack([column(name) for name in DIRECTION_LABELS]))
        columns |= {name: column(name) for name in _COLUMNS[self._method]}
        point = (*LINE_POINT, "fit_t") if self._method == "track" else (*VERTEX, "vertex_t")
        for name, zero in zip(point, (*events.detector.origin, events.time_offset), strict=True):
            columns[name] += zero
        status = np.array([result if isinstance(result, str) else OK for result in results], np.str_)
        return prediction_table(events, np.where(events.num_hits == 0, NO_HITS, status), columns)
