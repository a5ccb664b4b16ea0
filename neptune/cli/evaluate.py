"""neptune evaluate."""

from dataclasses import dataclass
from pathlib import Path

from neptune.errors import NeptuneError
from neptune.outputs import check_folder
from neptune.progress import note, progress
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("data", "predictions")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    data: str
    """The labelled events: a store, or anything that `convert` reads."""
    predictions: list[str]
    """One file for each method, from `predict` or `fit`, or your own Parquet or CSV table with their columns."""
    out: Path | None = None
    """The folder for evaluation.html and evaluation.json. Without it, only the tables are printed."""
    weights: str | None = None
    """The label that weights events, such as `weight`. By default, each event counts once."""
    energy: str | None = None
    """The label to bin in. By default a predicted energy's own, else `energy`, `deposited_energy` or total charge."""
    missing_as_failed: bool = False
    """Count events that a file has no row for as failed. By default, such a file is refused."""
    overwrite: bool = False
    """Replace a finished output."""

    def __post_init__(self) -> None:
        if not self.predictions:
            raise NeptuneError("No predictions were given. Name at least one file after DATA.")


def run(options: Options) -> None:
    # Here, so that --help does not wait for scipy.
    from neptune.evaluation.joining import Truth, method_names
    from neptune.evaluation.metrics import evaluate
    from neptune.evaluation.report import JSON_NAME, print_results, write_report

    if options.out:
        check_folder(options.out, options.overwrite, JSON_NAME)
    truth = Truth(open_data(options.data, options))
    results = []
    with progress("Scoring", len(options.predictions)) as advance:
        for path, name in zip(options.predictions, method_names(options.predictions), strict=True):
            result = evaluate(
                truth,
                path,
                name=name,
                weights=options.weights,
                energy=options.energy,
                missing_as_failed=options.missing_as_failed,
            )
            results.append(result)
            advance(1)
    print_results(results)
    if options.weights is None and truth.knows("weight"):
        note("These figures are unweighted. The events have weights: pass --weights weight to use them.")
    if options.out:
        with progress("Drawing", None):
            page = write_report(results, options.out, overwrite=options.overwrite)
        note(f"Wrote {page} and {options.out / JSON_NAME}.")
