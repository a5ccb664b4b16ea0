import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from one_step import one_step
from runs import weights, with_labels
from safetensors.torch import load_file

import neptune
from neptune.errors import NeptuneError
from neptune.events import write_store
from neptune.events.frames import angle_between
from neptune.events.splits import split_of
from neptune.models import presets
from neptune.models.tasks import Target
from neptune.models.transformer.fit_layers import Guess
from neptune.ops.segments import Segments
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise import add_noise
from neptune.training.config import MaskConfig, Stage
from neptune.training.finetuning import finetune, finetuner
from neptune.training.pretraining import PretrainOptions, pretrain, pretrainer
from toy import toy_events
from untrained import SMALL_PAPER, numbers, untrained


@pytest.fixture(scope="module")
def encoder(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("encoder") / "encoder"
    pretrain(PretrainOptions(data=[str(store.path)], out=out, preset="tiny", steps=5, batch_events=8))
    return out


def steps_of(trainer):
    return list(trainer.steps())


def test_a_checkpoint_names_no_folder(encoder, store):
    assert str(store.path.parent) not in (encoder / "config.json").read_text() + (encoder / "README.md").read_text()


def test_training_learns_through_noise(options):
    test = add_noise(toy_events(200, seed=1), 300)
    truth = np.column_stack([test.label(f"dir_{axis}") for axis in "xyz"])
    before = finetuner(options()).objective.model.predict(test)
    after = finetune(options(task="direction", steps=120, batch_events=16)).predict(test)
    errors = [np.median(angle_between(numbers(table)[:, :3], truth)) for table in (before, after)]
    assert errors[1] < min(0.7 * errors[0], np.radians(12))


def test_masking_beats_the_constant_guess(store, tmp_path):
    settings = {"preset": "tiny", "steps": 200, "batch_events": 16, "augment": AugmentConfig(enabled=False)}
    settings["mask"] = MaskConfig(kind="temporal")
    pretrain(PretrainOptions(data=[str(store.path)], out=tmp_path / "encoder", **settings))
    last = json.loads((tmp_path / "encoder/log.jsonl").read_text().splitlines()[-1])
    assert last["validation_loss"] < 0.9 * last["validation_constant_guess_loss"]


@pytest.mark.parametrize("preset", ["tiny", "paper"])
def test_every_weight_gets_a_gradient(options, store, tmp_path, preset):
    settings = {"preset": preset, "backbone": SMALL_PAPER if preset == "paper" else {}, "steps": 3}
    masked = pretrainer(PretrainOptions(data=[str(store.path)], out=tmp_path / "encoder", **settings))
    coordinates = pretrainer(replace(masked.options, mask=MaskConfig(kind="spatial")))
    for trainer in (masked, coordinates, finetuner(options(task="cascade", **settings))):
        for step in steps_of(trainer):
            trainer.updater(step, trainer.loader.step_batches(step))
        assert [name for name, weight in trainer.objective.named_parameters() if not weight.grad.any()] == []


def test_expansion_keeps_all_that_pretraining_has_learnt(options, encoder):
    finetune(chosen := options(pretrained=str(encoder)))
    before, after = weights(encoder), weights(chosen.out)
    assert all(torch.equal(before[name], after[name]) for name in before)
    last = presets.PRESETS["tiny"].config.fit_steps - 1
    assert not torch.equal(
        after["backbone.readout.added.1.token.weight"], after[f"backbone.readout.steps.{last}.token.weight"]
    )
    # What a model has from simulation alone needs no protecting.
    assert all(
        weight.requires_grad
        for weight in finetuner(options("again", pretrained=str(chosen.out))).objective.parameters()
    )


def test_expansion_without_fit_layers_adds_blocks_that_start_as_the_identity(events):
    model = untrained("paper", task=None, **SMALL_PAPER)
    before = model.embed(events[:9])
    model.backbone.adapt("expand")
    np.testing.assert_array_equal(model.embed(events[:9]), before)
    learning = {name.rsplit(".", 2)[0] for name, weight in model.backbone.named_parameters() if weight.requires_grad}
    assert learning == {"blocks.1", "norm"}


def test_added_layers_get_nothing_from_a_token_that_the_frozen_ones_distrust(monkeypatch):
    backbone = untrained().backbone
    backbone.adapt("expand")
    readout, ignored = backbone.readout, torch.arange(40)[:, None] >= 30
    start = [
        torch.randn(1, size, dtype=dtype)
        for size, dtype in ((4, torch.float64), (3, torch.float64), (48, torch.float32))
    ]
    # The frozen layers' verdict is held fixed, since they may look at whatever they have learnt to.
    monkeypatch.setattr(
        readout.steps[-1], "forward", lambda *_: (Guess(*start), torch.where(ignored, -1e4, 0.3).expand(-1, 9))
    )
    inputs = [torch.randn(40, 64), 100 * torch.randn(40, 4), 1 + torch.rand(40, 3)]

    def summary(changed):
        with torch.no_grad():
            parts = [torch.where(changed, 2 * values, values) for values in inputs]
            return readout(*parts, Segments()).features

    untouched = summary(torch.tensor(False))
    assert torch.equal(summary(ignored), untouched) and not torch.equal(summary(~ignored), untouched)


@pytest.mark.parametrize("mode", ["full", "probe"])
def test_other_modes(options, encoder, mode):
    chosen = options(pretrained=str(encoder), mode=mode)
    model = finetune(chosen)
    before, after = weights(encoder), weights(chosen.out)
    trained = [name for name, _ in neptune.load_model(encoder).named_parameters()]
    assert {torch.equal(before[name], after[name]) for name in trained} == {mode == "probe"}
    assert len(model.backbone.blocks) == presets.PRESETS["tiny"].config.depth


def test_two_processes_and_accumulation_give_the_gradients_of_one(store, tmp_path):
    for name in ("one", "accumulated", "two"):
        (tmp_path / name).mkdir()
    one_step(str(store.path), tmp_path / "one", 1)
    one_step(str(store.path), tmp_path / "accumulated", 1, micro_batch_tokens=100)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    script = [Path(__file__).with_name("one_step.py"), store.path, tmp_path / "two", "2"]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, *launch, *script], env=os.environ | loopback, check=True, timeout=300)
    expected = load_file(tmp_path / "one/gradients.safetensors")
    losses = {}
    for name in ("one", "accumulated", "two"):
        torch.testing.assert_close(load_file(tmp_path / name / "gradients.safetensors"), expected, atol=1e-4, rtol=1e-3)
        losses[name] = neptune.load_model(tmp_path / name / "model/last").provenance["result"]["validation_loss"]
    assert losses["two"] == pytest.approx(losses["one"], rel=0.01)


def test_the_best_model_is_kept_beside_the_last(options):
    chosen = options(steps=10, stages=[Stage(learning_rate=1e-3), Stage(learning_rate=0.1)])
    finetune(chosen)
    losses = [json.loads(line)["validation_loss"] for line in (chosen.out / "log.jsonl").read_text().splitlines()]
    best, last = (neptune.load_model(chosen.out / name).provenance["result"] for name in (".", "last"))
    assert best["validation_loss"] == min(losses) < last["validation_loss"] == losses[-1]
    assert not torch.equal(*(weights(chosen.out / name)["backbone.norm.weight"] for name in (".", "last")))


def test_data_sets_mix_by_weight_and_the_test_split_is_untouched(options, store, events, tmp_path):
    second = write_store(tmp_path / "second", [events[:50]], {})
    data = finetuner(options(data=[str(store.path), str(second.path)], data_weights=[1, 3])).data
    first_epoch, second_epoch = data.epoch(0)[:], data.epoch(1)[:]
    assert np.mean(data.data_set_of(first_epoch)) == pytest.approx(0.75, abs=0.01)
    assert not np.array_equal(first_epoch.index, second_epoch.index)
    assert set(split_of(first_epoch.index % 400)) == {"train"}
    assert set(split_of(data.validation[:].index % 400)) == {"validation"}
    assert len({*first_epoch.stream, *second_epoch.stream}) == 2 * len(first_epoch)
    tokens = [data.costs[data.share(first_epoch, rank, 4).index].sum() for rank in range(4)]
    assert max(tokens) < 1.02 * min(tokens)


def test_stages_set_the_rate_the_data_and_what_trains(options, store):
    stages = [Stage(share=1, learning_rate=0.01), Stage(share=3, train="uncertainty", first_data_only=True)]
    trainer = finetuner(options(data=[str(store.path)] * 2, steps=8, batch_events=24, stages=stages))
    steps = steps_of(trainer)
    assert [step.learning_rate == 0.01 for step in steps] == [True] * 2 + [False] * 6
    assert [trainer.data.data_set_of(step.draw).any() for step in steps] == [True] * 2 + [False] * 6
    before = {name: weight.clone() for name, weight in trainer.objective.named_parameters()}
    trainer.updater(steps[3], trainer.loader.step_batches(steps[3]))
    for name, weight in trainer.objective.named_parameters():
        assert torch.equal(weight, before[name]) == ("uncertainty" not in name), name


def test_missing_labels_and_event_weights(options, events, tmp_path):
    odd = events.event_id % 2 == 1
    sparse = with_labels(events, energy=np.where(odd, np.nan, events.label("energy")), w=np.where(odd, 3.0, 1.0))
    data = write_store(tmp_path / "sparse", [sparse], {})
    targets = [Target(label="energy", log=True), Target(label="vertex_x")]

    def losses(**changes):
        trainer = finetuner(options(data=[str(data.path)], targets=targets, batch_events=40, **changes))
        step = steps_of(trainer)[0]
        (batch,), results = trainer.loader.step_batches(step), []
        for stage in (Stage(), Stage(label_weights={"energy": 0})):
            trainer.objective.enter(stage)
            results.append(trainer.objective(batch).per_event)
        return *results, odd[batch["event_id"]]

    both, vertex_only, unlabelled = losses()
    assert both.isfinite().all() and both.all()
    np.testing.assert_array_equal(both == vertex_only, unlabelled)
    torch.testing.assert_close(
        losses(event_weights="w")[0], both * torch.tensor(np.where(unlabelled, 1.5, 0.5)).float()
    )


def test_adaptive_weights_follow_the_inverse_error(options):
    objective = finetuner(options(task="vertex", adaptive_label_weights=True)).objective
    tallies = {f"mse_{index}": torch.tensor([2 * error, 2]) for index, error in enumerate([0.04, 9.0, 0.25, 1.0])}
    for _ in range(2000):
        objective.after_step(tallies)
    np.testing.assert_allclose(objective.label_weights(), [5, 1, 2, 1], rtol=1e-3)


def test_any_label_is_a_task(options, events, tmp_path):
    bright = events.label("energy") > 300
    data = write_store(tmp_path / "own", [with_labels(events, kind=np.where(bright, "big", "wee"), flag=bright)], {})
    tables = {
        task: finetune(options(task, data=[str(data.path)], task=task, steps=40)).predict(events)
        for task in ("kind", "flag", "deposited_energy")
    }
    assert np.mean((tables["kind"]["kind_score_big"].to_numpy() > 0.5) == bright) > 0.8
    assert np.mean((tables["flag"]["score"].to_numpy() > 0.5) == bright) > 0.8
    assert np.corrcoef(tables["deposited_energy"]["deposited_energy"], events.label("deposited_energy"))[0, 1] > 0.8


def test_codes_are_classes_and_come_from_every_data_set(options, events, tmp_path):
    for name, code in {"electrons": 12, "muons": 14.0}.items():
        write_store(tmp_path / name, [with_labels(events[:60], pid=np.full(60, code), kind=[name] * 60)], {})
    both = [str(tmp_path / "electrons"), str(tmp_path / "muons")]
    for task, classes in {"pid": ("12", "14"), "kind": ("electrons", "muons")}.items():
        assert finetuner(options(data=both, task=task)).objective.model.targets[0].classes == classes
        with pytest.raises(NeptuneError, match=f"'{task}' is {classes[0]} for every event"):
            finetuner(options(data=both[:1], task=task))


def test_extras_are_scaled_over_every_data_set(options, events, tmp_path):
    other_table = replace(events.detector, positions=events.detector.positions + 0.5)
    for name, detector, level in (("low", events.detector, 0), ("high", other_table, 100)):
        extras = {"gain": np.full(len(events.t), level, np.float32)}
        write_store(tmp_path / name, [replace(events, detector=detector, extras=extras)], {})
    settings = {"backbone": {"extras": ["gain"]}, "augment": AugmentConfig(enabled=False)}
    backbone = finetuner(
        options(data=[str(tmp_path / "low"), str(tmp_path / "high")], **settings)
    ).objective.model.backbone
    assert (backbone.extras_mean[-1], backbone.extras_scale[-1]) == pytest.approx((50, 50), abs=3)


def test_truth_cannot_be_an_input(options):
    with pytest.raises(NeptuneError, match="Only a simulation knows is_signal"):
        finetuner(options(backbone={"extras": ["is_signal"]}))


def test_a_model_can_have_two_directions(options, events, tmp_path):
    columns = {f"muon_dir_{axis}": -events.label(f"dir_{axis}") for axis in "xyz"}
    data = write_store(tmp_path / "two", [with_labels(events, **columns)], {})
    targets = [
        Target(label="direction", head="direction"),
        Target(label="muon", head="direction", columns=tuple(columns)),
    ]
    trainer = finetuner(chosen := options(data=[str(data.path)], targets=targets))
    (batch,) = trainer.loader.step_batches(next(trainer.steps()))
    assert torch.equal(batch["truth_0"], -batch["truth_1"])
    finetune(chosen)
    names = {prefix + name for prefix in ("", "muon_") for name in ("dir_z", "zenith", "angular_error_68")}
    assert names < set(neptune.load_model(chosen.out).predict(events[:3]).column_names)


def test_a_folder_of_stores_with_different_detectors_trains_as_one(options, tmp_path):
    from neptune.events.arrays import builtin_detector

    for name in ("icecube", "arca"):
        write_store(tmp_path / "arrays" / name, [toy_events(40, detector=builtin_detector(name))], {})
    with pytest.raises(NeptuneError, match="into one folder"):
        finetuner(options(data=[str(tmp_path / "arrays" / name) for name in ("icecube", "arca")]))
    finetune(chosen := options(data=[str(tmp_path / "arrays")]))
    model = neptune.load_model(chosen.out)
    assert model.provenance["training_events"] > 50
    assert model.predict(toy_events(2, detector=builtin_detector("gen2")))["status"].to_pylist() == ["ok"] * 2


def test_a_pretraining_that_learnt_nothing_says_so_and_so_does_finetuning(options, store, tmp_path, capsys):
    settings = {"preset": "tiny", "steps": 1, "learning_rate": 1e-9, "mask": MaskConfig(kind="spatial", ratio=1.0)}
    pretrain(PretrainOptions(data=[str(store.path)], out=tmp_path / "encoder", **settings))
    assert "has learnt nothing" in capsys.readouterr().err
    finetuner(options(pretrained=str(tmp_path / "encoder")))
    assert "never beat a constant guess" in capsys.readouterr().err
