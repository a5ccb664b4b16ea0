import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import neptune
from neptune.evaluation.metrics import evaluate
from neptune.events import Events
from neptune.models.locating import shipped_models
from neptune.shifts.noise import add_noise
from neptune.simulation import SimulationConfig, simulate

ROOT = Path(__file__).resolve().parents[2]
NAMES = ["hexcnn", "small", "small-direction", "small-double-cascade", "small-energy"]


def simulated(**settings):
    return add_noise(Events.concatenate(list(simulate(SimulationConfig(seed=7, workers=1, **settings)))), 600)


def metric(name, events, task, metric):
    return evaluate(events, neptune.load_model(name).predict(events))[task].metrics[metric].value


def test_the_models_are_small_and_name_no_folder():
    assert list(shipped_models()) == [f"neptune-{name}" for name in NAMES]
    files = [file for folder in shipped_models().values() for file in folder.iterdir()]
    assert sum(file.stat().st_size for file in files) < 20 * 2**20
    for folder in shipped_models().values():
        assert '"/' not in json.dumps(json.loads((folder / "config.json").read_text())["provenance"])


def test_a_mistyped_name_lists_the_real_ones(refusal, tmp_path):
    assert "neptune-small-direction" in refusal("predict", "neptune-direction", "data", "--out", tmp_path / "p.parquet")


def test_directions_of_bright_noisy_tracks():
    tracks = simulated(kind="track", events=200, min_energy=1e5, starting_share=0)
    assert metric("neptune-small-direction", tracks, "direction", "median_deg") < 1.2
    assert np.isfinite(neptune.load_model("neptune-small").embed(tracks[:5])).all()


def test_energies_and_directions_of_noisy_showers():
    showers = simulated(kind="cascade", events=200, min_energy=3e4, max_energy=2e5, contained=True)
    for name in ("neptune-small-energy", "neptune-hexcnn"):
        assert metric(name, showers, "deposited_energy", "resolution") < 0.25
    for name in ("neptune-small-direction", "neptune-hexcnn"):
        assert metric(name, showers, "direction", "median_deg") < 15  # The hex-CNN has 12, give or take 1.


def test_double_cascades_among_showers_as_bright():
    showers = simulated(kind="double-cascade", events=200, min_energy=5e5, double_share=0.5, contained=True)
    model = neptune.load_model("neptune-small-double-cascade")
    (scores,) = evaluate(showers, model.predict(showers)).tasks.values()
    assert scores.metrics["pr_auc"].value > scores.metrics["charge_pr_auc"].value + 0.2


def test_the_tutorial_improves_the_model_on_the_data(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^neptune (.*)$", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE):
        cli(*shlex.split(line))
    assert Path("differences/compare.html").exists()
    data = neptune.read_events("data")
    before, after = (evaluate(data, f"{name}.parquet")["direction"].metrics for name in ("shipped", "adapted"))
    assert after["median_deg"].value < before["median_deg"].value
    assert after["coverage_68"].value == pytest.approx(0.68, abs=0.07)
