"""A comparison in the terminal and as JSON."""

from typing import Any

import numpy as np

from neptune.drawing.page import Table, print_summary
from neptune.evaluation.comparison import Comparison

JSON_NAME = "compare.json"
_FEATURES_IN_TABLE = 8


def print_comparison(comparison: Comparison) -> None:
    tables = [samples_table(comparison), *(features_table(comparison, name) for name in comparison.tests)]
    print_summary([describe(comparison)], tables, comparison.findings())


def describe(comparison: Comparison) -> str:
    return " against ".join(sample.survey.truth.name for sample in comparison.samples)


def samples_table(comparison: Comparison) -> Table:
    columns = [
        {
            "Events": f"{len(sample.survey.num_hits):,}",
            "Events in the test": f"{len(sample.survey.rows):,}",
            "Weights": sample.weighted_by or "none",
            "Median hits": f"{np.median(sample.survey.num_hits):,.0f}",
            "Noise rate per module [Hz]": sample.survey.noise_hz,
            "Dead modules": sample.survey.dead,
        }
        for sample in comparison.samples
    ]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    return Table("Samples", ["", *(sample.name for sample in comparison.samples)], rows)


def features_table(comparison: Comparison, name: str) -> Table:
    test = comparison.tests[name]
    rows = []
    for feature in test.features[:_FEATURES_IN_TABLE]:
        excess = feature.auc.value - 0.5
        larger_in = comparison.samples[excess > 0].name if abs(excess) > 3 * feature.auc.error else "–"
        rows.append([feature.name, feature.importance, f"{0.5 + abs(excess):.3f}", larger_in])
    return Table(f"{name.capitalize()}: AUC {test.auc}", ["feature", "importance", "AUC alone", "larger in"], rows)


def as_json(comparison: Comparison) -> dict[str, Any]:
    samples = [
        {
            "name": sample.name,
            "data": sample.survey.truth.name,
            "events": len(sample.survey.num_hits),
            "sampled_events": len(sample.survey.rows),
            "weights": sample.weighted_by,
            "noise_hz": sample.survey.noise_hz,
            "dead_modules": sample.survey.dead,
        }
        for sample in comparison.samples
    ]
    return {
        "findings": comparison.findings(),
        "samples": samples,
        "noise_difference_hz": comparison.noise_difference_hz,
        "tests": comparison.tests,
    }
