import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from one_step import one_step
from safetensors.torch import load_file

import neptune
from neptune.errors import NeptuneError, StoppedEarly
from neptune.events import write_store
from neptune.events.frames import angle_between
from neptune.events.mapped import MappedEvents
from neptune.events.selection import split_of
from neptune.models import heads, presets
from neptune.models.backbone import Backbone, Encoding
from neptune.models.tasks import Target
from neptune.shifts.augment import AugmentConfig
from neptune.shifts.noise import add_noise
from neptune.training import state
from neptune.training.config import Stage
from neptune.training.finetuning import FinetuneOptions, finetune, finetuner
from neptune.training.loop import Trainer
from neptune.training.masking import MaskConfig
from neptune.training.pretraining import PretrainOptions, pretrain, pretrainer
from neptune.training.schedule import plan_steps
from toy import toy_events
from untrained import SMALL_PAPER, numbers


@pytest.fixture(scope="module")
def events():
    return toy_events(400)


@pytest.fixture(scope="module")
def store(events, tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("toy") / "store", [events], {})


@pytest.fixture
def options(store, tmp_path):
    def make(out="model", **changes):
        defaults = {"data": [str(store.path)], "task": "direction", "preset": "tiny", "steps": 6, "batch_events": 8}
        return FinetuneOptions(out=tmp_path / out, **(defaults | changes))

    return make


@pytest.fixture(scope="module")
def encoder(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("encoder") / "encoder"
    pretrain(PretrainOptions(data=[str(store.path)], out=out, preset="tiny", steps=5, batch_events=8))
    return out


def with_labels(events, **columns):
    labels = {name: events.labels[name] for name in events.labels.column_names}
    return replace(events, labels=pa.table(labels | {k: pa.array(v, from_pandas=True) for k, v in columns.items()}))


def steps_of(trainer):
    return list(plan_steps(trainer.data, trainer.options, trainer.stages, trainer.state.position))


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_mapped_events_equal_the_stores(events, store):
    mapped = MappedEvents(store.select(np.arange(0, 400, 2)), ("energy",)).take(np.array([7, 0, 199, 7]))
    expected = events[[14, 0, 398, 14]]
    for name in ("offsets", "x", "t", "charge", "sensor", "event_id", "time_offset"):
        np.testing.assert_array_equal(getattr(mapped, name), getattr(expected, name))
    np.testing.assert_array_equal(mapped.label("energy"), expected.label("energy"))


def test_an_overwritten_store_is_not_read_from_the_cache(events, tmp_path):
    for part in (events[:5], events[5:10]):
        mapped = MappedEvents(write_store(tmp_path / "store", [part], {}, overwrite=True))
        np.testing.assert_array_equal(mapped.take(np.arange(5)).t, part.t)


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
    for trainer in (masked, finetuner(options(task="cascade", **settings))):
        for step in steps_of(trainer):
            trainer.apply(step, trainer.gradients(step, trainer.step_batches(step))[0])
        assert [name for name, weight in trainer.objective.named_parameters() if not weight.grad.any()] == []


def test_expansion_starts_as_the_identity_and_keeps_the_old_weights(options, encoder, events):
    old = neptune.load_model(encoder)
    grown = finetuner(options(pretrained=str(encoder))).objective.model
    assert len(grown.backbone.blocks) == len(old.backbone.blocks) + 1
    np.testing.assert_array_equal(grown.embed(events[:9]), old.embed(events[:9]))

    chosen = options(pretrained=str(encoder))
    finetune(chosen)
    before, after = weights(encoder), weights(chosen.out)
    assert {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])} == {"norm", "readout"}
    assert after[f"backbone.blocks.{len(old.backbone.blocks)}.mlp_out.weight"].any()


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


@pytest.mark.parametrize("how", ["signal", "crash", "crash while saving"])
def test_a_stopped_run_resumes_to_the_same_weights(options, monkeypatch, how):
    settings = {"steps": 12, "batch_events": 64, "save_minutes": 0, "task": "cascade", "backbone": {"dropout": 0.1}}
    settings |= {"adaptive_label_weights": True}
    finetune(unbroken := options("unbroken", **settings))
    broken = options("broken", **settings)
    apply, save_file = Trainer.apply, state.save_file

    def interrupted_apply(trainer, *arguments):
        apply(trainer, *arguments)
        if trainer.state.position.step == 8:
            if how == "crash":
                raise MemoryError
            if how == "signal":
                os.kill(os.getpid(), signal.SIGUSR1)

    def interrupted_save(tensors, path, metadata):
        if how == "crash while saving" and json.loads(metadata["position"])["step"] == 8:
            path.write_bytes(b"half")
            raise MemoryError
        save_file(tensors, path, metadata)

    with monkeypatch.context() as patch, pytest.raises(StoppedEarly if how == "signal" else MemoryError):
        patch.setattr(Trainer, "apply", interrupted_apply)
        patch.setattr(state, "save_file", interrupted_save)
        finetune(broken)
    assert not broken.out.exists()
    with pytest.raises(NeptuneError, match="has not finished"):
        neptune.load_model(broken.out)
    with pytest.raises(NeptuneError, match="another seed"):
        finetune(replace(broken, seed=5))

    taken = []
    monkeypatch.setattr(Trainer, "apply", lambda *arguments: taken.append(apply(*arguments)))
    finetune(broken)
    assert len(taken) == (3 if how == "signal" else 5)
    for folder in (".", "last"):
        torch.testing.assert_close(weights(broken.out / folder), weights(unbroken.out / folder), atol=0, rtol=0)
    assert (broken.out / "log.jsonl").read_text() == (unbroken.out / "log.jsonl").read_text()
    assert not state.unfinished_folder(broken.out).exists()


def test_the_wall_time_limit_saves_and_exits_with_its_own_status(store, tmp_path, cli):
    with pytest.raises(SystemExit) as stop:
        cli("pretrain", "--data", store.path, "--preset", "tiny", "--max_minutes", 0, "--out", tmp_path / "encoder")
    assert stop.value.code == 75
    assert (tmp_path / "encoder.unfinished/state.safetensors").exists()


def test_a_non_finite_loss_names_the_event_and_keeps_a_good_state(options, events, tmp_path):
    culprit = int(np.flatnonzero(split_of(events.event_id) == "train")[5])
    poisoned = replace(events, x=np.where(events.event_index == culprit, np.float32(3e38), events.x))
    data = write_store(tmp_path / "poisoned", [poisoned], {})
    with pytest.raises(NeptuneError, match=rf"not finite at step \d+, on the events with ids {culprit}\."):
        finetune(options(data=[str(data.path)], steps=50))
    assert all(
        tensor.isfinite().all() for tensor in load_file(tmp_path / "model.unfinished/state.safetensors").values()
    )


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
    assert np.mean(data.source_of(first_epoch)) == pytest.approx(0.75, abs=0.01)
    assert not np.array_equal(first_epoch.index, second_epoch.index)
    assert set(split_of(data.event_ids(first_epoch))) == {"train"}
    assert set(split_of(data.event_ids(data.validation[:]))) == {"validation"}
    assert len({*first_epoch.ticket, *second_epoch.ticket}) == 2 * len(first_epoch)
    tokens = [data.costs[data.share(first_epoch, rank, 4).index].sum() for rank in range(4)]
    assert max(tokens) < 1.02 * min(tokens)


def test_stages_set_the_rate_the_data_and_what_trains(options, store):
    stages = [Stage(share=1, learning_rate=0.01), Stage(share=3, train="uncertainty", first_data_only=True)]
    trainer = finetuner(options(data=[str(store.path)] * 2, steps=8, batch_events=24, stages=stages))
    steps = steps_of(trainer)
    assert [step.learning_rate == 0.01 for step in steps] == [True] * 2 + [False] * 6
    assert [trainer.data.source_of(step.draw).any() for step in steps] == [True] * 2 + [False] * 6
    before = {name: weight.clone() for name, weight in trainer.objective.named_parameters()}
    trainer.apply(steps[3], trainer.gradients(steps[3], trainer.step_batches(steps[3]))[0])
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
        ((part, arrays),) = trainer.step_batches(step)
        batch = {name: torch.tensor(values) for name, values in arrays.items()}
        stages = (Stage(), Stage(label_weights={"energy": 0}))
        return *(trainer.objective(batch, stage).per_event for stage in stages), odd[part.index]

    both, vertex_only, unlabelled = losses()
    assert both.isfinite().all() and both.all()
    np.testing.assert_array_equal(both == vertex_only, unlabelled)
    torch.testing.assert_close(
        losses(event_weights="w")[0], both * torch.tensor(np.where(unlabelled, 1.5, 0.5)).float()
    )


def test_adaptive_weights_follow_the_inverse_error(options):
    objective = finetuner(options(task="vertex", adaptive_label_weights=True)).objective
    for _ in range(2000):
        objective.after_step({"mse_0": 0.04, "mse_1": 9.0, "mse_2": 0.25, "mse_3": 1.0})
    np.testing.assert_allclose(objective.label_weights(Stage()), [5, 1, 2, 1], rtol=1e-3)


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


@dataclass(frozen=True)
class SumConfig:
    width: int = 4


class ChargeSum(Backbone):
    Config = SumConfig

    def __init__(self, config, detector):
        super().__init__(config, detector)
        self.width, self.layer = config.width, torch.nn.Linear(1, config.width)

    def inputs(self, events):
        return {"charge": np.log(events.total_charge / events.num_hits, dtype=np.float32)[:, None]}

    def forward(self, inputs):
        return Encoding(self.layer(inputs["charge"]))


class Thousands(heads.Head):
    def loss(self, estimate, log_width, truth, kind):
        return (estimate - truth.float() / 1000).abs()[:, 0]

    def columns(self, estimate, radius):
        return {self.target.label: 1000 * estimate[:, 0]}


def test_a_users_own_backbone_and_head_train_save_and_load(options, events):
    presets.register_backbone("charge-sum", ChargeSum)
    heads.register_head("thousands", Thousands)
    targets, plain = [Target(label="energy", head="thousands")], AugmentConfig(enabled=False)
    finetune(chosen := options(preset="charge-sum", targets=targets, steps=150, learning_rate=0.02, augment=plain))
    energy = neptune.load_model(chosen.out).predict(events)["energy"].to_numpy()
    assert np.median(np.abs(energy / events.label("energy") - 1)) < 0.2
