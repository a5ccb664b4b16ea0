"""What a report says, in the terminal and on the page."""

from collections.abc import Iterator, Sequence

from neptune.drawing.page import Table
from neptune.evaluation.metrics.results import Bin, Evaluation, axis_title
from neptune.evaluation.predictions import ANSWERED
from neptune.readers.tables import listed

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
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "coverage_68": "Coverage of the 68% interval",
    "pull_mean": "Pull: mean",
    "pull_std": "Pull: standard deviation",
}
_BY_DECADE = ("median_deg", "median_m", "resolution", "pr_auc", "accuracy", "coverage_68")
_FIFTHS = ("smallest", "second", "third", "fourth", "largest")


def task_names(results: Sequence[Evaluation]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result.tasks))


def describe(results: Sequence[Evaluation]) -> str:
    samples = dict.fromkeys(f"{result.events:,} events of {result.data}, {_weighting(result)}" for result in results)
    return f"{'; '.join(samples)}. Errors are one standard deviation of a bootstrap over events."


def _weighting(result: Evaluation) -> str:
    if not result.weights:
        return "unweighted"
    facts = [f"as precise as {result.effective_events:,.0f} unweighted events"]
    facts += [f"{result.runs:,} runs count as one"] * (result.runs > 1)
    facts += [] if result.rate_hz is None else [f"these events have a rate of {result.rate_hz:.3g} Hz"]
    flux = f" times the flux {result.flux}" if result.flux else ""
    return f"weighted by {result.weights!r}{flux} ({'; '.join(facts)})"


def notes(results: Sequence[Evaluation]) -> Iterator[str]:
    for result in results:
        if failures := [f"{count:,} {status}" for status, count in result.statuses.items() if status not in ANSWERED]:
            yield f"{result.name}: failed events count against it: {listed(failures, 8)}."
        yield from (f"{result.name}: {note}" for note in result.notes)


def task_tables(results: Sequence[Evaluation], task: str) -> Iterator[Table]:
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
