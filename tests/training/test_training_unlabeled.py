from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

import neptune
from neptune.errors import NeptuneError
from neptune.events import write_store
from neptune.events.frames import angle_between
from neptune.events.halves import halves
from neptune.events.random import EventRandom
from neptune.models.frame import to_model_frame
from neptune.models.transformer.track_geometry import HitGeometry
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise import add_noise
from neptune.simulation.site import open_detector
from neptune.training.config import MaskConfig
from neptune.training.finetuning import FinetuneOptions, finetune, finetuner
from neptune.training.objectives.held_out_hits import HeldOutHits
from neptune.training.objectives.light import ArrivalTimes, Brightness
from neptune.training.pretraining import PretrainOptions, pretrain, pretrainer
from neptune.training.verdict import Verdict
from toy import toy_events
from untrained import numbers, untrained


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unlabeled")
    data = add_noise(toy_events(300, seed=1), 2000)
    write_store(folder / "simulation", [toy_events(300)], {})
    write_store(folder / "data-with-labels", [data], {})
    write_store(folder / "data", [replace(data, labels=pa.table({}))], {})
    write_store(folder / "sea", [toy_events(5, detector=open_detector("arca", None))], {})
    return folder


@pytest.fixture
def options(folder, tmp_path):
    def make(unlabeled, data="simulation", out="model", **changes):
        settings = {"task": "direction", "preset": "tiny", "steps": 3, "batch_events": 8, "out": tmp_path / out}
        settings["unlabeled_weight"] = 1
        return FinetuneOptions(data=[str(folder / data)], unlabeled=str(folder / unlabeled), **settings | changes)

    return make


@pytest.mark.parametrize("parts", [1, 4])
def test_arrival_times_are_a_density(parts):
    torch.manual_seed(0)
    times = torch.sinh(torch.linspace(-14, 14, 200_001, dtype=torch.float64)) / 100
    points = torch.column_stack([torch.tensor([0.5, 0.2, 1.0]).expand(len(times), 3), times])
    hits = HitGeometry.of(points, torch.zeros(1, 4), torch.tensor([[0.0, 0, 1]]), 0.9)
    with torch.no_grad():
        losses = ArrivalTimes(1, parts).double()(
            hits, points, torch.ones_like(times)[:, None], torch.zeros(1, parts + 2)
        )
    assert torch.trapezoid((-losses).exp(), times).item() == pytest.approx(1, abs=2e-3)


def test_charges_have_a_density():
    values, point = torch.linspace(-20, 20, 4001), torch.tensor([[0.5, 0.2, 1.0, 0.0]])
    hits = HitGeometry.of(point, torch.zeros(1, 4), torch.tensor([[0.0, 0, 1]]), 0.9)
    with torch.no_grad():
        _, losses = Brightness(1)(hits, point, values[:, None], torch.ones(1, 8))
    assert torch.trapezoid((-losses).exp(), values).item() == pytest.approx(1, abs=1e-3)


def test_the_sampled_dark_modules_stand_for_all_those_near_the_shown_points():
    model, repeats = untrained(task=None), 400
    events = to_model_frame(toy_events(1)[np.zeros(repeats, int)], np.zeros(3))
    objective = HeldOutHits(model, SimpleNamespace(mask=MaskConfig(ratio=1e-9)))
    dark = objective.prepare(events, np.zeros(3), EventRandom(np.arange(repeats), 0))["dark"].numpy()
    positions, lit = events.detector.module_positions, np.unique(events.detector.module_index[events.sensor])
    distances = np.linalg.norm(positions[lit, None] - positions, axis=2)
    near = np.setdiff1d(np.argsort(distances, axis=1)[:, :128], lit)
    assert dark[..., 6].sum(1).mean() == pytest.approx(len(near), rel=0.05)
    assert np.linalg.norm(dark[dark[..., 6] > 0][:, None, :3] - positions[lit], axis=2).min() > 1


def test_a_point_is_either_seen_or_predicted():
    model = untrained(task=None)
    events = to_model_frame(toy_events(40), np.zeros(3))
    whole = model.backbone.inputs(events)
    for ratio in (0.25, 0.999):
        batch = HeldOutHits(model, SimpleNamespace(mask=MaskConfig(ratio=ratio))).prepare(
            events, np.zeros(3), EventRandom(np.arange(40), 0)
        )
        hidden = batch["hidden"][batch["hidden"][..., 5] == 1][:, :4]
        both = np.vstack([batch["coordinates"], hidden])
        assert sorted(map(tuple, both)) == sorted(map(tuple, whole["coordinates"]))
        assert np.diff(batch["offsets"]).min() >= 1
        assert len(hidden) / len(both) > 0.8 * min(ratio, 0.6)


def test_pretraining_finds_directions_without_labels(folder, tmp_path):
    test = add_noise(toy_events(200, seed=2), 2000)
    truth = np.column_stack([test.label(f"dir_{axis}") for axis in "xyz"])

    def median_error(model):
        return np.median(angle_between(numbers(model.predict(test))[:, :3], truth))

    settings = {"preset": "tiny", "steps": 80, "batch_events": 16, "augment": AugmentConfig(enabled=False)}
    chosen = PretrainOptions(data=[str(folder / "data")], out=tmp_path / "encoder", **settings)
    before, model = median_error(pretrainer(chosen).objective.model), pretrain(chosen)
    assert median_error(neptune.load_model(chosen.out)) < min(0.7 * before, np.radians(3))
    result = model.provenance["result"]
    assert result["validation_loss"] < result["validation_constant_guess_loss"] - 1


def test_noise_is_matched_to_what_the_simulation_lacks(options):
    def highest_hz(*names):
        return finetuner(options(*names)).options.augment.max_noise_hz

    assert highest_hz("data") == pytest.approx(1.5 * 2000, rel=0.1)
    assert highest_hz("data", "data-with-labels") == highest_hz("simulation") == AugmentConfig.max_noise_hz


def test_the_data_changes_the_model_and_its_labels_do_not(options):
    runs = [options("data", out="a"), options("data-with-labels", out="b"), options("data", unlabeled_weight=0)]
    without, with_labels, noise_only = (torch.cat([w.flatten() for w in finetune(o).parameters()]) for o in runs)
    assert torch.equal(without, with_labels)
    assert not torch.equal(without, noise_only)


def test_data_from_another_detector_is_refused(options):
    with pytest.raises(NeptuneError, match=r"--unlabeled .*sea is from another detector"):
        finetuner(options("sea"))


def test_data_sets_in_one_pass_give_the_gradients_of_a_pass_each(options, folder):
    both = replace(options("data", clip=1e9), data=[str(folder / "simulation"), str(folder / "data-with-labels")])
    trainer, gradients = finetuner(both), []
    step = next(trainer.steps())
    for passes in (1, 2):
        trainer.objective.model.backbone.joins_inputs = passes == 1
        batches = trainer.loader.step_batches(step)
        assert len(batches) == passes
        trainer.updater.gather(step, batches)
        gradients.append([weight.grad / len(step.draw) for weight in trainer.updater.weights])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_halves_share_out_whole_modules_and_keep_the_clock():
    events = toy_events(50)
    first, second = halves(events)
    assert 0.45 < len(first.t) / len(events.t) < 0.55 and np.array_equal(halves(events[7])[0].t, first[7].t)
    for whole, one, other in zip(events, first, second, strict=True):
        assert not set(one.sensor) & set(other.sensor) and not one.t[:1].any()
        np.testing.assert_allclose(np.sort([*one.time, *other.time]), whole.time, atol=1e-3)


def test_a_verdict_needs_a_gain_that_is_both_real_and_worth_having():
    rng = np.random.default_rng(0)
    angles, scatter = np.exp(rng.normal(-1, 0.3, 2000)), np.exp(rng.normal(0, 0.5, 2000))
    assert Verdict.of(angles, 0.8 * angles * scatter).gain == pytest.approx(0.2, abs=0.03)
    assert Verdict.of(angles, 0.8 * angles * scatter).helped
    for before, after in (
        (angles, 0.97 * angles),
        (angles[:10], 0.8 * (angles * scatter)[:10]),
        (angles, np.nan * angles),
    ):
        assert not Verdict.of(before, after).helped


def test_adapting_improves_a_model_on_faulty_data_and_its_heads_still_predict(options, tmp_path):
    clean = finetune(
        options("data", out="clean", task="cascade", steps=60, unlabeled_weight=0, augment=AugmentConfig(enabled=False))
    )
    write_store(tmp_path / "data", [replace(add_noise(toy_events(900, seed=3), 2000), labels=pa.table({}))], {})
    settings = {"data": [str(tmp_path / "data")], "pretrained": str(tmp_path / "clean"), "batch_events": 16}
    pretrain(PretrainOptions(out=tmp_path / "adapted", steps=100, augment=AugmentConfig(enabled=False), **settings))
    test, adapted = add_noise(toy_events(200, seed=2), 2000), neptune.load_model(tmp_path / "adapted")
    before, after = (model.predict(test) for model in (clean, adapted))
    truth = np.column_stack([test.label(f"dir_{axis}") for axis in "xyz"])
    errors = [np.median(angle_between(numbers(table)[:, :3], truth)) for table in (before, after)]
    assert adapted.provenance["adaptation"]["helped"] and errors[1] < 0.7 * errors[0]
    assert (
        np.median(np.abs(np.log(after["deposited_energy"].to_numpy() / before["deposited_energy"].to_numpy()))) < 0.15
    )


def test_adapting_keeps_a_model_that_it_does_not_improve(folder, tmp_path, capsys):
    settings = {"data": [str(folder / "data")], "steps": 3, "batch_events": 8, "out": tmp_path / "adapted"}
    kept, test = pretrain(PretrainOptions(pretrained="neptune-small-direction", **settings)), toy_events(5)
    assert kept.predict(test).equals(neptune.load_model("neptune-small-direction").predict(test))
    assert "kept as it was" in capsys.readouterr().err
    with pytest.raises(NeptuneError, match="no such direction"):
        pretrain(PretrainOptions(pretrained="neptune-hexcnn", overwrite=True, **settings))
