"""neptune evaluate."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neptune.errors import NeptuneError
from neptune.outputs import check_folder
from neptune.progress import note, progress
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("data", "predictions")
COMMON = ("split", "select", "flux", "weights")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    data: str
    """The labelled events: a store, or anything that `convert` reads."""
    predictions: list[str] = field(default_factory=list)
    """A file or folder for each method: from `predict` or `fit`, or your own Parquet, CSV, SQLite or HDF5 table with
    their columns. Without any, only the fits that came with the events are scored."""
    out: Path | None = None
    """The folder for evaluation.html and evaluation.json. Without it, only the tables are printed."""
    flux: str | float | None = None
    """Weight simulated neutrinos with a flux: a power law's index such as 2.5, or atmospheric, icecube-tracks,
    icecube-hese or icecube-estes. Add several with +."""
    weights: str | None = None
    """A label, or an expression of labels, that weights events. Without this or --flux, each event counts once. A
    simulation's weights that hold no flux get --flux, or else E^-2.5."""
    energy: str | None = None
    """The label to bin in. By default a predicted energy's own, else `energy`, `deposited_energy` or total charge."""
    file_fits: bool = True
    """Also score the fits that came with the events, as the labels fit_NAME_dir_x and so on."""
    missing_as_failed: bool = False
    """Count events that a file has no row for as failed. By default, such a file is refused."""
    overwrite: bool = False
    """Replace a finished output."""


def run(options: Options) -> None:
    # Here, so that --help does not wait for scipy.
    from neptune.evaluation.metrics import evaluate, evaluate_file_fits
    from neptune.evaluation.predictions import methods_in
    from neptune.evaluation.report import JSON_NAME, print_results, write_report
    from neptune.evaluation.truth import Truth
    from neptune.evaluation.weights import advice

    if options.out:
        check_folder(options.out, options.overwrite, JSON_NAME)
    methods = methods_in(options.predictions)
    truth = Truth(open_data(options.data, options))
    shared: dict[str, Any] = {"weights": options.weights, "flux": options.flux, "energy": options.energy}
    results = []
    with progress("Scoring", len(methods) + 1) as advance:
        for name, path in methods.items():
            results.append(evaluate(truth, path, name=name, missing_as_failed=options.missing_as_failed, **shared))
            advance(1)
        results += evaluate_file_fits(truth, **shared) if options.file_fits else []
        advance(1)
    if not results:
        raise NeptuneError(
            f"No predictions were given, and {truth.name} brings no fit to score against its labels. "
            "Name at least one file after DATA."
        )
    print_results(results)
    if not results[0].weights and (how := advice(truth)):
        note(f"These figures are unweighted. To use the events' weights, {how}.")
    if options.out:
        with progress("Drawing", None):
            page = write_report(results, options.out, overwrite=options.overwrite)
        note(f"Wrote {page} and {options.out / JSON_NAME}.")
