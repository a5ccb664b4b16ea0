"""neptune fit."""

from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import EventStore
from neptune.events.predictions import write_predictions
from neptune.events.table_files import check_table
from neptune.fits.config import DEFAULTS, LikelihoodConfig, Method
from neptune.fits.linefit import LineFitConfig, line_fit
from neptune.progress import note
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("data",)
COMMON = ("tables", "start", "geometry")
_BATCH_EVENTS = 256
"""An interruption loses at most so many fits."""


@dataclass(frozen=True, kw_only=True)
class _Common:
    data: str
    """A store, or anything that `convert` reads."""
    method: Method
    """linefit: a track's direction from the hits' positions and times alone. track, cascade, two-cascade: the
    likelihood of a muon, of a shower, or of two showers in a line."""
    out: Path
    """The table of predictions to write: .parquet, .csv, .db or .h5."""
    start: Path | None = None
    """Predictions to start a likelihood fit from: a direction, a vertex or both. The fit seeds the rest."""
    overwrite: bool = False
    """Replace a finished output."""


@dataclass(frozen=True, kw_only=True)
class Options(LikelihoodConfig, ReadOptions, _Common):
    """After an interruption, the same command resumes a likelihood fit."""

    linefit: LineFitConfig = field(default_factory=LineFitConfig)
    """Which hits --method linefit rejects."""


def _read_start(path: Path, store: EventStore) -> pa.Table:
    from neptune.evaluation.joining import align
    from neptune.evaluation.predictions import read_predictions
    from neptune.evaluation.truth import Truth

    table = align(Truth(store), read_predictions(path), str(path), missing_as_failed=True, among_others=True)
    statuses = table["status"].to_pylist()
    if statuses and "ok" not in statuses:
        raise NeptuneError(f"{path} has a result for no event of {store.name}. Give predictions made from this data.")
    if lacking := len(statuses) - statuses.count("ok"):
        note(f"{path} has no result for {lacking:,} events. The fit seeds those itself.")
    return table


def _fit_likelihood(options: Options, config: LikelihoodConfig, store: EventStore) -> None:
    from neptune.fits.methods import fitter
    from neptune.fits.resuming import resumable

    fit = fitter(options.method, config, _read_start(options.start, store) if options.start else None)
    inputs = [path for path in (options.start, config.exclude) if path and path.is_file()]
    inputs += sorted([*config.tables.glob("*.npz"), *config.tables.glob("*.json")]) if config.tables else []
    with resumable(fit, options.out, f"{options.method} {replace(config, workers=None)}", inputs) as remembering:
        write_predictions(options.out, store, remembering, options.overwrite, _BATCH_EVENTS)


def run(options: Options) -> None:
    check_table(options.out, options.overwrite)
    config = LikelihoodConfig(**{field.name: getattr(options, field.name) for field in fields(LikelihoodConfig)})
    if options.method != "linefit":
        _fit_likelihood(options, config, open_data(options.data, options))
        return
    if options.start or replace(config, workers=None) != DEFAULTS:
        raise NeptuneError("The line fit takes only the --linefit options. Drop the others, or use --method track.")
    fit = partial(line_fit, config=options.linefit)
    write_predictions(options.out, open_data(options.data, options), fit, options.overwrite)
