"""Evaluations as a page."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from neptune.drawing.page import Page
from neptune.evaluation import figures
from neptune.evaluation.metrics import Evaluation
from neptune.evaluation.report.tables import describe, notes, task_names, task_tables

_EXPLANATIONS = {
    "direction": "The angle between the predicted and the true direction. A failed event counts as 180°.",
    "position": "The distance between the predicted and the true vertex. A failed event counts as infinitely far.",
    "energy": "The resolution is half the 16–84% width of predicted / true, and the bias its median less 1. "
    "Correlations are of the logarithms. Failed events widen the resolution.",
    "regression": "The resolution is half the 16–84% width of predicted − true, and the bias its median, both in the "
    "label's unit. Failed events widen the resolution.",
    "classes": "Accuracy is the share of events that get their true class, and balanced accuracy the mean of that "
    "share over the classes. A failed event counts as wrong.",
    "classification": "PR-AUC is the average precision. A failed event gets the lowest score.",
}


def evaluation_page(results: Sequence[Evaluation]) -> Page:
    page = Page("Evaluation", describe(results))
    page.notes(notes(results))
    for task in task_names(results):
        page.heading(task)
        page.text(_EXPLANATIONS[next(result[task].kind for result in results if task in result.tasks)])
        page.tables(task_tables(results, task))
        page.figures(_figures(results, task))
    return page


def _figures(results: Sequence[Evaluation], task: str) -> Iterator[tuple[Figure, str]]:
    methods = [result for result in results if task in result.tasks]
    kind = methods[0][task].kind
    has_profile = bool(methods[0][task].profile)
    bands = "Points are medians with their errors; bands reach from the 20% to the 80% quantile."
    if kind == "classification":
        yield figures.selection_figure(results, task, "recall", "precision"), "Precision against recall."
        yield figures.selection_figure(results, task, "false_positive_rate", "recall"), "The ROC curve."
        if has_profile:
            yield figures.resolution_figure(results, task), "PR-AUC within each bin."
    elif kind == "classes":
        if has_profile:
            yield figures.resolution_figure(results, task), "Accuracy within each bin."
        for method in methods:
            yield figures.confusion_figure(method, task), f"{method.name}: what each true class is taken for."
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
