"""neptune scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from neptune.errors import NeptuneError
from neptune.fits.config import LikelihoodConfig
from neptune.outputs import SIGNATURE, check_file, output_file
from neptune.progress import note
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("data",)
COMMON = ("event", "method", "tables", "geometry")
_PICTURES = (".png", ".pdf", ".svg")


@dataclass(frozen=True, kw_only=True)
class Options(LikelihoodConfig, ReadOptions):
    data: str
    """A store, or anything that `convert` reads."""
    out: Path
    """The picture to write: .png, .pdf or .svg."""
    event: int | None = None
    """The event's id. By default, the first event."""
    method: Literal["cascade", "track"] = "cascade"
    """Which likelihood to scan."""
    points: int = 21
    """Rows of each map. The time grows with their square."""
    overwrite: bool = False
    """Replace a finished output."""


def run(options: Options) -> None:
    from neptune.evaluation.sky_figure import sky_figure
    from neptune.events.columns import directions
    from neptune.fits.scan import scan_sky

    if options.out.suffix.lower() not in _PICTURES:
        raise NeptuneError(f"--out is {options.out}. Give it one of the endings {', '.join(_PICTURES)}.")
    check_file(options.out, options.overwrite)
    store = open_data(options.data, options)
    ids = store.labels([])["event_id"].to_numpy()
    rows = np.arange(len(ids)) if options.event is None else np.flatnonzero(ids == options.event)
    if not len(rows):
        known = f"Its ids run from {ids.min()} to {ids.max()}" if len(ids) else "It is empty"
        raise NeptuneError(f"{store.name} has no event {options.event or 0}. {known}.")
    event = store.select(rows[:1]).read()
    scan = scan_sky(event, options.method, options, options.points)
    truth = directions(event.label_table())[0]
    title = f"Event {event.event_id[0]}, {options.method} likelihood"
    with output_file(options.out, options.overwrite) as staged:
        sky_figure(scan, title, truth if np.isfinite(truth).all() else None).savefig(
            staged, dpi=100, metadata={"Title": SIGNATURE}
        )
    note(f"Wrote {options.out}.")
