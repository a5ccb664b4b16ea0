"""What `pretrain --pretrained` wins back under faults that augmentation does not cover. It resumes in --out.

The last column is the oracle: the same model, finetuned for as long on the faulty events with their labels.
"""

import argparse
from pathlib import Path

import numpy as np

import neptune
from neptune.evaluation.metrics import evaluate
from neptune.events import Events, write_store
from neptune.events.ragged import offsets_from_counts
from neptune.simulation import SimulationConfig, simulate
from neptune.training.finetuning import FinetuneOptions, finetune
from neptune.training.pretraining import PretrainOptions, pretrain

MODEL = "neptune-small-direction"
FAULTS = {
    "none": "None",
    "early": "In each event, 30% of the modules are 250 ns early",
    "crosstalk": "Half of the lit modules fire another on their string",
    "slip": "In each event, a quarter of the strings are 200 ns late",
    "walk": "Modules are late by 150 ns over the root of their charge",
}


def faulty(events, fault):
    rng = np.random.default_rng(0)
    event, sensor, time, charge = events.event_index, events.sensor, events.time, events.charge
    _, first, module = np.unique(event * len(events.detector) + sensor, return_index=True, return_inverse=True)
    if fault == "early":
        time = time - 250 * (rng.random(len(first)) < 0.3)[module]
    if fault == "slip":
        time = time + 200 * (rng.random((len(events), 86)) < 0.25)[event, sensor // 60]
    if fault == "walk":
        time = time + 150 / np.sqrt(np.bincount(module, charge).clip(0.5))[module]
    if fault == "crosstalk":
        rows = first[rng.random(len(first)) < 0.5]
        others = sensor[rows] // 60 * 60 + rng.integers(60, size=len(rows))
        event, sensor = np.r_[event, event[rows]], np.r_[sensor, others]
        time, charge = np.r_[time, time[rows] + 10], np.r_[charge, np.ones(len(rows))]
    order, offsets = np.argsort(event, kind="stable"), offsets_from_counts(np.bincount(event))
    hits = sensor[order], time[order], charge[order]
    return Events.from_hits(events.detector, offsets, *hits, event_id=events.event_id, labels=events.labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    data, test = (
        Events.concatenate(list(simulate(SimulationConfig(kind="track", events=count, seed=seed))))
        for count, seed in ((12_000, 151), (2500, 152))
    )
    print("| Fault | Shipped | Adapted | Oracle |\n|---|---|---|---|")
    for fault in options.faults:
        folder, scored = options.out / fault, faulty(test, fault)
        write_store(folder / "data", [faulty(data, fault)], {}, overwrite=True)
        settings = {"data": str(folder / "data"), "pretrained": MODEL, "steps": options.steps, "batch_events": 32}
        if not (folder / "adapted").exists():
            pretrain(PretrainOptions(out=folder / "adapted", validation_events=1000, **settings))
        if fault != "none" and not (folder / "oracle").exists():
            finetune(FinetuneOptions(out=folder / "oracle", task="direction", validation_events=300, **settings))
        cells = []
        for name in [MODEL, folder / "adapted", *[folder / "oracle"] * (fault != "none")]:
            metrics = evaluate(scored, neptune.load_model(name).predict(scored))["direction"].metrics
            cells.append(f"{metrics['median_deg']}°, {metrics['coverage_68'].value:.0%}")
        print(f"| {FAULTS[fault]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
