import json
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml

from neptune.errors import NeptuneError, StoppedEarly
from neptune.evaluation.study.cleaning import clean_hits
from neptune.evaluation.study.config import Method, Scenario, StudyOptions
from neptune.evaluation.study.running import run_study
from neptune.evaluation.study.samples import Samples
from neptune.events import EventStore, write_store
from neptune.events.columns import directions
from neptune.events.frames import angle_between
from neptune.events.splits import split_of
from neptune.fits.linefit import LineFitConfig, line_fit
from neptune.models.checkpoint import load_model
from neptune.outputs import claim
from neptune.shifts.noise import add_noise
from neptune.simulation import SimulationConfig, simulate
from toy import toy_events

RECIPES = Path(__file__).parents[2] / "simulate_noise"
SIZES = {"labels": [40], "unlabelled_events": 30, "steps": 2, "batch_events": 8, "training": {"preset": "tiny"}}
NOISE = {"name": "Noise <b>", "vary": "noise_hz", "strengths": [0, 600]}
METHODS = [
    {"name": "Supervised"},
    {"name": "Pretrained", "pretrain": {}, "augment": True},
    {"name": "Oracle", "oracle": True},
    {"name": "Line fit", "fit": "linefit", "clean": True},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("study") / "events", [toy_events(200)], {})


@pytest.fixture(scope="module")
def study(data, cli):
    """A finished study's command line, folder, and rows by method and strength."""
    config, out = data.path.with_name("study.yaml"), data.path.with_name("out")
    config.write_text(
        yaml.safe_dump(SIZES | {"data": str(data.path), "seeds": 2, "methods": METHODS, "shifts": [NOISE]})
    )
    cli(*(line := ["study", "--config", config, "--out", out]))
    rows = json.loads((out / "study.json").read_text())["rows"]
    return line, out, {(row["method"], row["strength"]): row for row in rows}


def options(data, out, methods, **changes):
    settings = {"data": str(data.path), "seeds": 1, "shifts": [Scenario(name="Noise", shift={"noise_hz": 600})]}
    return StudyOptions(out=out, methods=[Method(**method) for method in methods], **SIZES | settings | changes)


def median(row, side="data"):
    return row[side]["metrics"]["median_deg"]


def test_scores_are_those_of_the_models_on_the_test_split(study, data):
    _, out, rows = study
    events = data.read()
    test = add_noise(events[split_of(events.event_id) == "test"], 600, seed=2)
    row, medians = rows["Supervised", 600], []
    for name in row["checkpoints"]:
        table = load_model(out / name).predict(test)
        true, found = (np.column_stack([t[f"dir_{axis}"] for axis in "xyz"]) for t in (test.labels, table))
        medians.append(np.sort(np.degrees(angle_between(true, found))))
    for value, errors in zip(median(row)["seeds"], medians, strict=True):
        assert errors[(len(test) - 1) // 2] - 1e-3 <= value <= errors[len(test) // 2] + 1e-3
    seeds = np.array(median(row)["seeds"])
    assert median(row)["error"] == pytest.approx(statistics.stdev(seeds) / 2**0.5) != 0
    assert row["data_over_simulation"]["value"] == pytest.approx(np.mean(seeds / median(row, "simulation")["seeds"]))
    assert row["data_over_oracle"]["value"] == pytest.approx(np.mean(seeds / median(rows["Oracle", 600])["seeds"]))


def test_only_the_oracle_trains_on_shifted_labels(study):
    _, out, rows = study

    def trained_on(provenance):
        return EventStore.open(out / "study-work" / provenance["settings"]["data"][0])

    for method, noise_hz in {"Supervised": 0, "Pretrained": 0, "Oracle": 600}.items():
        provenance = load_model(out / rows[method, 600]["checkpoints"][0]).provenance
        labelled = trained_on(provenance)
        assert (labelled.provenance["shift"]["noise_hz"], len(labelled)) == (noise_hz, 40)
        assert (provenance["settings"]["steps"], provenance["settings"]["batch_events"]) == (2, 8)
        assert provenance["settings"]["augment"]["enabled"] == (method == "Pretrained")
        if method == "Pretrained":
            unlabelled = trained_on(provenance["pretrained"])
            assert (unlabelled.provenance["shift"]["noise_hz"], unlabelled.label_names) == (600, [])
            ids = np.concatenate([labelled.read().event_id, unlabelled.read().event_id])
            assert len(set(ids)) == 70 and "test" not in split_of(ids)
    assert rows["Oracle", 0]["checkpoints"] == rows["Supervised", 600]["checkpoints"]


def test_the_page_is_one_file_and_keeps_names_as_text(study):
    page = (study[1] / "study.html").read_text()
    assert "Noise &lt;b&gt;" in page and "<b>" not in page
    assert page.count('src="data:image/svg') == page.count("src=") == 3


def test_finished_work_is_reused_until_its_settings_change(study, cli, capsys):
    line, out, _ = study
    before = {path: path.stat().st_mtime_ns for path in out.glob("study-work/*")}
    cli(*line)
    assert {path: path.stat().st_mtime_ns for path in out.glob("study-work/*")} == before
    assert "12, of which 12 are" in capsys.readouterr().err
    for change, message in {"--seeds=3": "18, of which 12", "--steps=3": "12, of which 0"}.items():
        cli(*line, change, "--dry_run")
        assert message in capsys.readouterr().err


def test_a_stopped_study_resumes(study, data, tmp_path, capsys):
    with pytest.raises(StoppedEarly):
        run_study(options(data, tmp_path, [{"name": "Supervised", "finetune": {"max_minutes": 0}}]))
    [row] = run_study(options(data, tmp_path, [{"name": "Supervised"}]))
    assert "Resuming from step 1" in capsys.readouterr().err
    assert row.data.metrics["median_deg"].seeds == median(study[2]["Supervised", 600])["seeds"][:1]


def test_checkpoints_and_functions_are_only_stressed(study, data, tmp_path):
    def truth(events):
        return pa.table({"event_id": events.event_id} | {f"dir_{a}": events.label(f"dir_{a}") for a in "xyz"})

    trained, model = study[2]["Supervised", 600], tmp_path / "model"
    settings = options(data, tmp_path / "out", [{"name": "Mine", "checkpoints": [str(model)]}])
    for name, expected in zip(trained["checkpoints"], median(trained)["seeds"], strict=True):
        shutil.copytree(study[1] / name, model, dirs_exist_ok=True)
        mine, exact = run_study(settings, {"Truth": truth})
        assert mine.data.metrics["median_deg"].value == expected
        assert exact.data.metrics["median_deg"].value < 1e-3
    assert not list(tmp_path.glob("out/study-work/model-*"))


def test_finished_methods_meet_all_events_and_their_ratio_has_an_error(tmp_path):
    def frame(events):
        return line_fit(events, config=careless).to_pandas()

    careless = LineFitConfig(isolation_m=np.inf, causality_ns=np.inf)
    store = write_store(tmp_path / "events", [toy_events(140)], {})
    shifts = [Scenario(name="Noise", vary="noise_hz", strengths=[0, 300])]
    same, noisy = run_study(options(store, tmp_path / "out", [], shifts=shifts), {"Mine": frame})
    assert same.data.events == noisy.data.events == 140
    assert (same.data_over_simulation.value, same.data_over_simulation.error) == (1, 0)

    events = store.read()
    clean, shifted = (
        angle_between(directions(events.labels), directions(line_fit(version, config=careless)))
        for version in (events, add_noise(events, 300, seed=2))
    )
    draws = np.random.default_rng(1).integers(140, size=(2000, 140))
    ratios = np.median(shifted[draws], axis=1) / np.median(clean[draws], axis=1)
    assert noisy.data_over_simulation.value == pytest.approx(np.median(shifted) / np.median(clean))
    assert noisy.data_over_simulation.error == pytest.approx(ratios.std(), rel=0.25)


def test_a_checkpoint_is_not_scored_on_what_it_was_trained_on(data, tmp_path, cli):
    cli(
        "finetune",
        "--data",
        data.path,
        "--task",
        "direction",
        "--preset",
        "tiny",
        "--steps",
        1,
        "--out",
        tmp_path / "m",
    )
    other = write_store(tmp_path / "other", [toy_events(30, seed=9)], {})
    methods = [{"name": "Mine", "checkpoints": [str(tmp_path / "m")]}]
    [seen], [unseen] = (run_study(options(store, tmp_path / "out", methods)) for store in (data, other))
    assert (seen.data.events, unseen.data.events) == (np.sum(split_of(np.arange(200)) == "test"), 30)


def simulated(out, role="test", **simulation):
    settings = {"kind": "cascade", "min_energy": 1e3, "max_energy": 2e3, "trigger": "none", "workers": 1} | simulation
    samples = Samples(StudyOptions(out=out, simulation=settings, labels=[5], shifts=[Scenario(name="None")]))
    return settings, samples.sample(samples.domain("", {}, {}), role, 5, False)


def test_the_test_sample_is_that_of_no_small_seed(tmp_path):
    settings, sample = simulated(tmp_path)
    energies = set(EventStore.open(sample.result()).read().label("energy"))
    for seed in range(4):
        assert energies.isdisjoint(next(simulate(SimulationConfig(**settings, events=5, seed=seed))).label("energy"))


def test_simulation_files_are_known_by_content(tmp_path):
    def names():
        return simulated(tmp_path / "out", geometry=str(geometry), tables=str(tables))[1].path.name

    (tables := tmp_path / "tables").mkdir()
    (geometry := tmp_path / "array.csv").write_text("first")
    (tables / "muon.npz").write_text("first")
    seen = [names()]
    for changed in (geometry, tables / "muon.npz"):
        changed.write_text("second")
        seen.append(names())
    geometry = geometry.rename(tmp_path / "moved.csv")
    assert len(set(seen)) == 3 and names() == seen[-1]


def test_a_study_has_one_writer_and_spares_its_data(data, tmp_path):
    with pytest.raises(NeptuneError, match="lies inside the input"):
        run_study(options(data, data.path / "study", METHODS[-1:]))
    with claim(tmp_path / "out"), ThreadPoolExecutor(1) as pool, pytest.raises(NeptuneError, match="Another command"):
        pool.submit(run_study, options(data, tmp_path / "out", METHODS[-1:])).result()


def test_a_plugins_shift_can_be_varied():
    scenario = Scenario(name="S", shift={"custom": {"a": 1}}, vary="custom.b", strengths=[2])
    assert scenario.at(2) == ({"custom": {"a": 1, "b": 2}}, {})


def test_several_label_counts_and_classification(data, tmp_path):
    methods = [{"name": "Cleaned", "clean": True}]
    rows = run_study(options(data, tmp_path, methods, labels=[60, 30], task="double-cascade"))
    assert [(row.labels, row.metric) for row in rows] == [(30, "pr_auc"), (60, "pr_auc")]
    few, many = (load_model(tmp_path / row.checkpoints[0]).provenance["training_events"] for row in rows)
    assert few <= 30 < many
    assert "against the number of labels" in (tmp_path / "study.html").read_text()


def test_unlabelled_data_sets_the_noise_and_a_method_keeps_to_its_shifts(data, tmp_path):
    shifts = [Scenario(name="Loud", shift={"noise_hz": 2000}), Scenario(name="Quiet", shift={"noise_hz": 10})]
    methods = [{"name": "Default", "augment": True, "unlabeled": True, "only": ["Loud"]}, METHODS[-1]]
    rows = run_study(options(data, tmp_path, methods, shifts=shifts, seeds=1))
    assert [(row.shift, row.method) for row in rows] == [
        ("Loud", "Default"),
        ("Loud", "Line fit"),
        ("Quiet", "Line fit"),
    ]
    settings = load_model(tmp_path / rows[0].checkpoints[0]).provenance["settings"]
    assert settings["augment"]["max_noise_hz"] == pytest.approx(3000, rel=0.2)


def test_a_medium_is_simulated_anew(tmp_path):
    scenario = Scenario(name="Dim", vary="medium.efficiency", strengths=[0.2])
    simulation = {"kind": "cascade", "min_energy": 1e4, "max_energy": 1e4, "contained": True, "trigger": "none"}
    samples = Samples(
        StudyOptions(out=tmp_path, simulation=simulation | {"workers": 1}, labels=[12], shifts=[scenario])
    )
    usual, dim = (
        EventStore.open(samples.sample(samples.domain("", *settings), "labelled", 12, False).result()).read()
        for settings in (({}, {}), scenario.at(0.2))
    )
    assert len(usual) == len(dim) == 12
    assert np.median(dim.total_charge) / np.median(usual.total_charge) == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ({"finetune": {"steps": 5}}, {}, "sets steps"),
        ({"finetune": {"clip": -1}}, {}, "'M': --clip must be positive"),
        ({"finetune": {"preset": "hexcnn"}, "pretrain": {}}, {}, "no tokens"),
        ({"fit": "linefit", "oracle": True}, {}, "mixes"),
        ({"fit": "track", "likelihood": {"starts": 0}}, {}, "'M': --starts"),
        ({"only": ["Typo"]}, {}, "not the name of a shift"),
        ({}, {"labels": [1000]}, "needs 1,000"),
        ({}, {"shifts": [Scenario(name="S", shift={"noise": 1})]}, "'S'.*noise"),
        ({}, {"shifts": [Scenario(name="S", medium={"scattering": 1.1})]}, "new simulation"),
        ({}, {"shifts": [Scenario(name="S", shift={"muon_share": 1})]}, "overlay"),
    ],
)
def test_mistakes_are_refused_before_any_work(data, tmp_path, method, changes, message):
    with pytest.raises(NeptuneError, match=message):
        run_study(options(data, tmp_path / "out", [{"name": "M", **method}], **changes))
    assert not (tmp_path / "out").exists()


def test_cleaning_agrees_with_brute_force():
    events = add_noise(toy_events(10), 1000)
    cleaned = clean_hits(events)
    assert len(cleaned.t) < len(events.t)
    for event, result in ((events[i], cleaned[i]) for i in range(len(events))):
        xyz = np.column_stack([event.x, event.y, event.z])
        near = (np.linalg.norm(xyz - xyz[:, None], axis=2) <= 150) & (np.abs(event.t - event.t[:, None]) <= 1000)
        kept = (near & (event.sensor != event.sensor[:, None])).any(axis=1)
        np.testing.assert_array_equal(result.sensor, event.sensor[kept])


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("study_*.yaml")), ids=lambda path: path.name)
def test_every_recipe_can_be_planned(recipe, tmp_path, cli, capsys):
    cli("study", "--config", recipe, "--out", tmp_path / "out", "--dry_run")
    assert "of which 0 are finished" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
