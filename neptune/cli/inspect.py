"""neptune inspect."""

from dataclasses import dataclass, field
from pathlib import Path

from neptune.errors import NeptuneError
from neptune.evaluation import SAMPLED_EVENTS
from neptune.outputs import check_folder
from neptune.progress import note, progress
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("data",)
COMMON = ("predictions", "show", "geometry", "select")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    data: str
    """A store, or anything that `convert` reads."""
    out: Path | None = None
    """The folder for inspect.html, with distributions and the event display, and inspect.json."""
    predictions: list[str] = field(default_factory=list)
    """A file from `predict` or `fit`, whose directions the display draws. Repeat the option for several."""
    show: str | None = None
    """The ids of the events to display, with commas between. By default twelve, from the brightest to the dimmest."""
    max_events: int = SAMPLED_EVENTS
    """Distributions and the noise rate come from at most this many events, drawn at random."""
    seed: int = 0
    """The same seed draws the same events."""
    overwrite: bool = False
    """Replace a finished output."""

    def __post_init__(self) -> None:
        if self.max_events < 1 or self.seed < 0:
            raise NeptuneError(
                f"--max_events must be positive and --seed not negative, got {self.max_events} and {self.seed}."
            )
        if (self.predictions or self.show) and not self.out:
            raise NeptuneError(
                "--predictions and --show are for the event display, which is on the page. Add --out DIR."
            )


def run(options: Options) -> None:
    # Here, so that --help does not wait for scipy.
    from neptune.evaluation.inspection import JSON_NAME, inspect, rows_of_ids
    from neptune.evaluation.joining import align
    from neptune.evaluation.predictions import method_names, read_predictions
    from neptune.evaluation.truth import Truth

    if options.out:
        check_folder(options.out, options.overwrite, JSON_NAME)
    truth = Truth(open_data(options.data, options))
    shown = rows_of_ids(truth, ids) if (ids := (options.show or "").replace(",", " ").split()) else None
    predictions = {
        name: align(truth, read_predictions(path), path, missing_as_failed=True)
        for path, name in zip(options.predictions, method_names(options.predictions), strict=True)
    }
    inspection = inspect(truth, options.max_events, options.seed)
    inspection.print()
    if options.out:
        from neptune.evaluation.inspection_page import write_inspection

        with progress("Drawing", None):
            page = write_inspection(
                inspection, options.out, shown=shown, predictions=predictions, overwrite=options.overwrite
            )
        note(f"Wrote {page} and {options.out / JSON_NAME}.")
