from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from neptune.errors import NeptuneError
from neptune.events import write_store
from neptune.events.frames import angle_between
from neptune.events.random import EventRandom
from neptune.models.frame import to_model_frame
from neptune.models.transformer.track_geometry import HitGeometry
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise import add_noise
from neptune.simulation.site import open_detector
from neptune.training.config import MaskConfig
from neptune.training.finetuning import FinetuneOptions, finetune, finetuner
from neptune.training.objectives.held_out_hits import ArrivalTimes, HeldOutHits
from neptune.training.pretraining import PretrainOptions, pretrain, pretrainer
from toy import toy_events
from untrained import untrained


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


def test_arrival_times_are_a_density():
    torch.manual_seed(0)
    times = torch.sinh(torch.linspace(-14, 14, 200_001, dtype=torch.float64)) / 100
    points = torch.column_stack([torch.tensor([0.5, 0.2, 1.0]).expand(len(times), 3), times])
    hits = HitGeometry.of(points, torch.zeros(1, 4), torch.tensor([[0.0, 0, 1]]), 0.9)
    with torch.no_grad():
        losses = ArrivalTimes(1).double()(hits, points, torch.ones_like(times)[:, None], torch.zeros(1, 3))
    assert torch.trapezoid((-losses).exp(), times).item() == pytest.approx(1, abs=2e-3)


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

    @torch.no_grad()
    def median_error(model):
        errors = [
            angle_between(model.backbone(model.batch(batch).arrays()).axis.numpy(), truth[rows])
            for rows, batch in model.batches(test)
        ]
        return np.median(np.concatenate(errors))

    settings = {"preset": "tiny", "steps": 80, "batch_events": 16, "augment": AugmentConfig(enabled=False)}
    chosen = PretrainOptions(data=[str(folder / "data")], out=tmp_path / "encoder", **settings)
    before, model = median_error(pretrainer(chosen).objective.model), pretrain(chosen)
    assert median_error(model) < min(0.7 * before, np.radians(3))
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
