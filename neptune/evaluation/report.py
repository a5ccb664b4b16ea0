"""Evaluations side by side: in the terminal, as JSON and as a page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from neptune.evaluation.metrics import Bin, Evaluation, axis_title
from neptune.evaluation.page import Page, Table, print_summary
from neptune.evaluation.serializing import write_json
from neptune.outputs import output_folder
from neptune.readers.tables import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

JSON_NAME = "evaluation.json"
PAGE_NAME = "evaluation.html"
_TITLES = {
    "median_deg": "Median angular error [°]",
    "q20_deg": "20% quantile [°]",
    "q80_deg": "80% quantile [°]",
    "mean_deg": "Mean [°]",
    "median_m": "Median distance [m]",
    "q20_m": "20% quantile [m]",
    "q80_m": "80% quantile [m]",
    "resolution": "Resolution",
    "bias": "Bias",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "pr_auc": "PR-AUC",
    "charge_pr_auc": "PR-AUC of total charge alone",
    "positive_fraction": "PR-AUC of chance",
    "roc_auc": "ROC-AUC",
    "charge_roc_auc": "ROC-AUC of total charge alone",
    "coverage_68": "Coverage of the 68% interval",
    "pull_mean": "Pull: mean",
    "pull_std": "Pull: standard deviation",
}
_BY_DECADE = ("median_deg", "median_m", "resolution", "pr_auc", "coverage_68")
_EXPLANATIONS = {
    "direction": "The angle between the predicted and the true direction. A failed event counts as 180°.",
    "position": "The distance between the predicted and the true vertex. A failed event counts as infinitely far.",
    "energy": "The resolution is half the 16–84% width of predicted / true, and the bias its median less 1. "
    "Correlations are of the logarithms. Failed events widen the resolution.",
    "regression": "The resolution is half the 16–84% width of predicted − true, and the bias its median, both in the "
    "label's unit. Failed events widen the resolution.",
    "classification": "PR-AUC is the average precision. A failed event gets the lowest score.",
}
_FIFTHS = ("smallest", "second", "third", "fourth", "largest")


def print_results(results: Sequence[Evaluation]) -> None:
    """Print every task's tables."""
    tables = [table for task in _task_names(results) for table in _tables(results, task)]
    print_summary([_describe(results)], tables, _notes(results))


def write_report(results: Sequence[Evaluation], folder: str | Path, *, overwrite: bool = False) -> Path:
    """Write the JSON and the page into `folder`, and give the page's path."""
    page = Page("Evaluation", _describe(results))
    page.notes(_notes(results))
    for task in _task_names(results):
        page.heading(task)
        page.text(_EXPLANATIONS[next(result[task].kind for result in results if task in result.tasks)])
        page.tables(_tables(results, task))
        page.figures(_figures(results, task))
    with output_folder(Path(folder), overwrite, marker=JSON_NAME) as staged:
        page.write(staged / PAGE_NAME)
        write_json(staged / JSON_NAME, {"methods": results})
    return Path(folder) / PAGE_NAME


def _task_names(results: Sequence[Evaluation]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.tasks))


def _describe(results: Sequence[Evaluation]) -> str:
    samples = dict.fromkeys(
        f"{result.events:,} events of {result.data}, "
        + (
            f"weighted by {result.weights!r} (as precise as {result.effective_events:,.0f} unweighted events)"
            if result.weights
            else "unweighted"
        )
        for result in results
    )
    return f"{'; '.join(samples)}. Errors are one standard deviation of a bootstrap over events."


def _notes(results: Sequence[Evaluation]) -> Iterator[str]:
    for result in results:
        if failures := [f"{count:,} {status}" for status, count in result.statuses.items() if status != "ok"]:
            yield f"{result.name}: failed events count against it: {listed(failures, 8)}."
        yield from (f"{result.name}: {note}" for note in result.notes)


def _tables(results: Sequence[Evaluation], task: str) -> Iterator[Table]:
    methods = [result for result in results if task in result.tasks]
    scored = [result[task] for result in methods]
    names = [result.name for result in methods]
    subject = task + " (weighted)" * any(result.weights for result in methods)

    keys = [key for key in _TITLES if any(key in result.metrics for result in scored)]
    rows: list[list[object]] = [[_TITLES[key], *(result.metrics.get(key, "–") for result in scored)] for key in keys]
    rows.append(["Failed events", *(f"{result.failed:,} of {result.events:,}" for result in scored)])
    yield Table(subject, ["", *names], rows)

    decades = {(part.low, part.high): part.events for result in scored for part in result.by_decade}
    for key in _BY_DECADE if decades else ():
        if key in keys:
            columns = [(method.name, method[task].by_decade, key) for method in methods]
            if key == "pr_auc":
                columns.append(("total charge alone", scored[0].by_decade, "charge_pr_auc"))
            rows = [
                [
                    f"{low:.0e} to {high:.0e}",
                    f"{events:,}",
                    *(_in_bin(bins, low, metric) for _, bins, metric in columns),
                ]
                for (low, high), events in sorted(decades.items())
            ]
            header = [axis_title(scored[0].axis), "events", *(name for name, _, _ in columns)]
            yield Table(f"{subject}: {_TITLES[key]}, by decade", header, rows)

    # Equal errors cannot be cut into fifths, and leave fewer bins.
    if any(len(result.by_error) == 5 for result in scored):
        rows = [
            [name, *(r.by_error[rank].metrics["coverage_68"] if len(r.by_error) == 5 else "–" for r in scored)]
            for rank, name in enumerate(_FIFTHS)
        ]
        yield Table(f"{subject}: {_TITLES['coverage_68']}, by stated error", ["fifth", *names], rows)


def _in_bin(bins: list[Bin], low: float, key: str) -> object:
    return next((part.metrics.get(key, "–") for part in bins if part.low == low), "–")


def _figures(results: Sequence[Evaluation], task: str) -> Iterator[tuple["Figure", str]]:
    from neptune.evaluation import figures  # Here, so that printing does not wait for matplotlib.

    methods = [result for result in results if task in result.tasks]
    kind = methods[0][task].kind
    has_profile = bool(methods[0][task].profile)
    bands = "Points are medians with their errors; bands reach from the 20% to the 80% quantile."
    if kind == "classification":
        yield figures.selection_figure(results, task, "recall", "precision"), "Precision against recall."
        yield figures.selection_figure(results, task, "false_positive_rate", "recall"), "The ROC curve."
        if has_profile:
            yield figures.resolution_figure(results, task), "PR-AUC within each bin."
    elif kind in ("direction", "position"):
        if has_profile:
            yield figures.resolution_figure(results, task), f"Resolution. {bands}"
        yield figures.error_figure(results, task), "The whole distribution of errors, failed events included."
    else:
        if has_profile:
            yield figures.resolution_figure(results, task), "Resolution: half the 16–84% width."
            yield figures.bias_figure(results, task), f"Bias. {bands}"
        for method in methods:
            metrics = method[task].metrics
            caption = f"{method.name}: Pearson {metrics['pearson']}, Spearman {metrics['spearman']}."
            yield figures.correlation_figure(method, task), caption
    if any("coverage" in method[task].curves for method in methods):
        yield figures.pull_figure(results, task), "Pulls. Right uncertainties follow the dashed line."
        yield figures.coverage_figure(results, task), "Coverage. Below the diagonal, the stated errors are too small."
