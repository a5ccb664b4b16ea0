"""The accuracy of the shipped models, as their cards give it: without noise, and with 600 Hz."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from neptune import load_model
from neptune.evaluation.metrics import evaluate
from neptune.readers import ReadOptions, open_data
from neptune.shifts.noise import add_noise

NOISE_HZ = 600
SHOWN = {
    "direction": {"median_deg": ".2f", "coverage_68": ".0%"},
    "energy": {"resolution": ".0%", "bias": "+.0%", "coverage_68": ".0%"},
    "position": {"median_m": ".1f"},
    "classification": {"pr_auc": ".3f", "charge_pr_auc": ".3f"},
}
MATCHING_BINS = np.logspace(0, 8, 65)


def energy_matched(events):
    """Weights that give single showers the double ones' deposited energies, and 20 times their number."""
    double = events.label("is_double_cascade") == 1
    place = np.digitize(events.label("deposited_energy"), MATCHING_BINS)
    doubles, singles = (np.bincount(place[mask], minlength=len(MATCHING_BINS) + 1) for mask in (double, ~double))
    weights = np.where(double, singles[place] > 0, 20 * doubles[place] / np.maximum(singles[place], 1))
    return replace(events, labels=events.labels.append_column("matched", pa.array(weights)))


def cells(model, events, weights):
    result = evaluate(events, model.predict(events), weights=weights)
    return {
        f"{task} {name}": f"{found.value:{style}} ± {found.error:{style.lstrip('+')}}"
        for task, scores in result.tasks.items()
        for name, style in SHOWN.get(scores.kind, {}).items()
        if (found := scores.metrics.get(name))
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("samples", nargs="+", help="labelled events")
    parser.add_argument("--split", help="test, for the stores that the model was trained on")
    parser.add_argument("--select", help="a cut, as for every command")
    parser.add_argument("--events", type=int, default=1500, help="at most so many of each sample")
    parser.add_argument("--match_energy", action="store_true", help="for double cascades")
    given = parser.parse_args()
    model = load_model(given.model)
    for sample in given.samples:
        store = open_data(sample, ReadOptions(split=given.split, select=given.select))
        events = store.select(np.arange(min(len(store), given.events))).read()
        events, weights = (energy_matched(events), "matched") if given.match_energy else (events, None)
        for rate_hz in (0, NOISE_HZ):
            print(Path(sample).name, len(events), f"{rate_hz} Hz", cells(model, add_noise(events, rate_hz), weights))


if __name__ == "__main__":
    main()
