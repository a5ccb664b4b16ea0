"""Evaluations side by side: in the terminal, as JSON and as a page."""

from collections.abc import Sequence
from pathlib import Path

from neptune.drawing.page import print_summary
from neptune.drawing.serializing import write_json
from neptune.evaluation.metrics import Evaluation
from neptune.evaluation.report.tables import describe, notes, task_names, task_tables
from neptune.outputs import output_folder

JSON_NAME = "evaluation.json"
PAGE_NAME = "evaluation.html"


def print_results(results: Sequence[Evaluation]) -> None:
    """Print every task's tables."""
    tables = [table for task in task_names(results) for table in task_tables(results, task)]
    print_summary([describe(results)], tables, notes(results))


def write_report(results: Sequence[Evaluation], folder: str | Path, *, overwrite: bool = False) -> Path:
    """Write the JSON and the page into `folder`, and give the page's path."""
    from neptune.evaluation.report.page import evaluation_page  # Here, so that printing does not wait for matplotlib.

    page = evaluation_page(results)
    with output_folder(Path(folder), overwrite, marker=JSON_NAME) as staged:
        page.write(staged / PAGE_NAME)
        write_json(staged / JSON_NAME, {"methods": results})
    return Path(folder) / PAGE_NAME
