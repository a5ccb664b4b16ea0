"""neptune study."""

from neptune.evaluation.study.config import StudyOptions as Options

COMMON = ("task", "data", "labels", "steps", "seeds", "dry_run")

__all__ = ["COMMON", "Options", "run"]


def run(options: Options) -> None:
    from neptune.drawing.page import print_summary
    from neptune.evaluation.study.report import PAGE, tables
    from neptune.evaluation.study.running import run_study

    if rows := run_study(options):
        print_summary([], tables(options, rows), [f"The report is {options.out / PAGE}."])
