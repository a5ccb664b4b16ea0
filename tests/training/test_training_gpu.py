"""Every CUDA path of the models against the CPU."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from runs import weights

import neptune
from neptune.errors import StoppedEarly
from neptune.events import Events, write_store
from neptune.events.frames import angle_between
from neptune.shifts.noise import add_noise
from neptune.training.finetuning import finetune
from toy import toy_events
from untrained import SMALL_PAPER, numbers, untrained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def degrees(first, second):
    return np.degrees(angle_between(*(np.column_stack([t[f"dir_{a}"] for a in "xyz"]) for t in (first, second))))


def gradients(trainer):
    """Of three steps from the same weights, so that graphs are both recorded and replayed."""
    results = []
    for step, _ in zip(trainer.steps(), range(3), strict=False):
        trainer.updater.gather(step, trainer.loader.step_batches(step))
        results.append(trainer.updater.sums.cpu().clone())
    return torch.stack(results)


@pytest.mark.parametrize(
    ("run", "compiled"),
    [("supervised", None), ("joint", None), ("points", None), ("temporal", None), ("joint", True)],
)
def test_replayed_gradients_are_the_cpus(trainer_of, run, compiled):
    expected = gradients(trainer_of(run))
    trainer = trainer_of(run, device="cuda", precision="float32", compile=compiled)
    assert trainer.updater.shapes is not None
    assert (gradients(trainer) - expected).norm() < 2e-3 * expected.norm()


def test_a_replayed_step_never_waits_for_the_device(trainer_of):
    trainer = trainer_of("supervised", device="cuda")
    step = next(trainer.steps())
    trainer.updater(step, batches := [batch.pin_memory() for batch in trainer.loader.step_batches(step)])
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome = trainer.updater(step, batches)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outcome.figures[3] == 1


def test_bf16_training_learns_as_the_cpu_does(options):
    test = add_noise(toy_events(300, seed=1), 300)
    errors = {
        device: np.median(
            degrees(finetune(options(device, device=device, steps=120, batch_events=16)).predict(test), test.labels)
        )
        for device in ("cpu", "cuda")
    }
    assert errors["cuda"] < min(1.3 * errors["cpu"], 12)


@pytest.mark.parametrize("preset", ["paper", "hexcnn", "hexcnn-precut"])
def test_networks_that_are_not_replayed_train(options, preset):
    model = finetune(
        options(device="cuda", preset=preset, backbone=SMALL_PAPER if preset == "paper" else {}, workers=1)
    )
    assert np.isfinite(model.provenance["result"]["validation_loss"])


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(options):
    settings = {"device": "cuda", "steps": 20, "task": "cascade", "backbone": {"dropout": 0.1}, "log_steps": 3}
    finetune(unbroken := options("unbroken", workers=0, **settings))
    with pytest.raises(StoppedEarly):
        finetune(options(workers=2, max_minutes=0, **settings))
    finetune(resumed := options(workers=3, **settings))
    torch.testing.assert_close(weights(resumed.out / "last"), weights(unbroken.out / "last"), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["neptune-small-direction", "neptune-hexcnn", "paper", "hexcnn-precut"])
def test_predictions_are_the_cpus_and_the_same_every_time(name):
    events = Events.concatenate(
        [toy_events(300, reach_m=20), add_noise(toy_events(200), 500), toy_events(5, reach_m=400)]
    )
    model = (
        neptune.load_model(name) if "neptune" in name else untrained(name, **(SMALL_PAPER if name == "paper" else {}))
    )
    expected, found = model.predict(events), model.to("cuda").predict(events)
    assert degrees(found, expected).max() < 0.1
    np.testing.assert_array_equal(numbers(model.predict(events)), numbers(found))


def test_predict_from_a_store_with_loader_processes(cli, tmp_path):
    events = toy_events(100)[np.arange(1500) % 100]
    write_store(tmp_path / "store", [replace(events, event_id=np.arange(1500))], {})
    for device in ("cpu", "cuda"):
        cli(
            "predict",
            "neptune-small-direction",
            tmp_path / "store",
            "--device",
            device,
            "--out",
            tmp_path / f"{device}.parquet",
        )
    assert degrees(*(pq.read_table(tmp_path / f"{device}.parquet") for device in ("cpu", "cuda"))).max() < 0.1
