"""neptune compare."""

from dataclasses import dataclass
from pathlib import Path

import neptune
from neptune.errors import NeptuneError
from neptune.evaluation import SAMPLED_EVENTS
from neptune.outputs import check_folder
from neptune.progress import note, progress
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("first", "second")
COMMON = ("model", "flux", "geometry", "select")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    first: str
    """One sample, such as the simulation: a store, or anything that `convert` reads."""
    second: str
    """The other, such as the data. The options for reading apply to both."""
    out: Path | None = None
    """The folder for compare.html and compare.json. Without it, only the tables are printed."""
    model: str | None = None
    """Also test this model's outputs and embeddings: a folder, a shipped name or a Hub id."""
    flux: str | float | None = None
    """Weight whichever sample is a simulation of neutrinos with this flux; see `neptune evaluate`."""
    weights: str | None = None
    """A label or expression that weights events, in whichever sample has it. By default, each event counts once."""
    max_events: int = SAMPLED_EVENTS
    """The test uses at most this many events of each sample, drawn at random."""
    seed: int = 0
    """The same seed gives the same result."""
    overwrite: bool = False
    """Replace a finished output."""

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise NeptuneError(f"--seed must be zero or positive, got {self.seed}.")


def run(options: Options) -> None:
    # Here, so that --help does not wait for scikit-learn.
    from neptune.evaluation.comparison import compare
    from neptune.evaluation.comparison.report import JSON_NAME, print_comparison
    from neptune.evaluation.predictions import method_names
    from neptune.evaluation.weights import advice

    if options.out:
        check_folder(options.out, options.overwrite, JSON_NAME)
    model = neptune.load_model(options.model) if options.model else None
    stores = [open_data(data, options) for data in (options.first, options.second)]
    comparison = compare(
        *stores,
        model=model,
        names=method_names([options.first, options.second]),
        weights=options.weights,
        flux=options.flux,
        max_events=options.max_events,
        seed=options.seed,
    )
    print_comparison(comparison)
    hints = [how for side in comparison.samples if (how := advice(side.survey.truth))]
    if len(hints) == 1 and not any(side.weighted_by for side in comparison.samples):
        note(f"One sample has weights, which were not used. If it needs them to match, {hints[0]}.")
    if options.out:
        from neptune.evaluation.comparison_page import write_comparison

        with progress("Drawing", None):
            page = write_comparison(comparison, options.out, overwrite=options.overwrite)
        note(f"Wrote {page} and {options.out / JSON_NAME}.")
