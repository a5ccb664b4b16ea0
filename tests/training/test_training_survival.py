"""Runs that are stopped, moved, starved of disk or led astray."""

import json
import os
import resource
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from runs import weights, with_labels

import neptune
from neptune.errors import NeptuneError, StoppedEarly
from neptune.events import write_store
from neptune.events.splits import split_of
from neptune.models.locating import unfinished_folder
from neptune.outputs import claim
from neptune.training import finetuning, setup, state
from neptune.training.config import Stage
from neptune.training.finetuning import finetune
from neptune.training.update import Updater


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def count_steps(monkeypatch, after=lambda _: None):
    taken, take = [], Updater.__call__

    def counted(*arguments):
        taken.append(take(*arguments))
        after(len(taken))
        return taken[-1]

    monkeypatch.setattr(Updater, "__call__", counted)
    return taken


def stopped(options):
    with pytest.raises(StoppedEarly):
        finetune(replace(options, max_minutes=0))
    return options


@pytest.mark.parametrize("how", ["signal", "crash", "crash while saving"])
def test_a_stopped_run_resumes_to_the_same_weights_with_any_number_of_workers(options, monkeypatch, how):
    settings = {"steps": 12, "batch_events": 32, "save_minutes": 0, "task": "cascade", "backbone": {"dropout": 0.1}}
    settings |= {"adaptive_label_weights": True, "log_steps": 1}
    finetune(unbroken := options("unbroken", **settings))
    broken, save = options("broken", **settings), state.save

    def interrupt(step):
        if step == 8 and how == "crash":
            raise MemoryError
        if step == 8 and how == "signal":
            os.kill(os.getpid(), signal.SIGUSR1)

    def interrupted_save(tensors, metadata):
        if how == "crash while saving" and json.loads(metadata["position"])["step"] == 8:
            raise MemoryError
        return save(tensors, metadata)

    with monkeypatch.context() as patch, pytest.raises(StoppedEarly if how == "signal" else MemoryError):
        count_steps(patch, interrupt)
        patch.setattr(state, "save", interrupted_save)
        finetune(broken)
    assert not broken.out.exists()
    with pytest.raises(NeptuneError, match="has not finished"):
        neptune.load_model(broken.out)
    with pytest.raises(NeptuneError, match="another seed"):
        finetune(replace(broken, seed=5))

    taken = count_steps(monkeypatch)
    finetune(replace(broken, workers=2 * (how == "signal")))
    assert len(taken) == (3 if how == "signal" else 5)
    for folder in (".", "last"):
        torch.testing.assert_close(weights(broken.out / folder), weights(unbroken.out / folder), atol=0, rtol=0)
    assert (broken.out / "log.jsonl").read_text() == (unbroken.out / "log.jsonl").read_text()
    logs = [lines(run.out / "steps.jsonl") for run in (broken, unbroken)]
    for name in ("step", "loss", "gradient_norm", "learning_rate"):
        assert [line[name] for line in logs[0]] == [line[name] for line in logs[1]]
    assert len(logs[0]) == 12 and all(0 < line["data_wait_share"] < 1 for line in logs[0])
    assert not unfinished_folder(broken.out).exists()


def test_the_wall_time_limit_saves_and_exits_with_its_own_status(store, tmp_path, cli):
    with pytest.raises(SystemExit) as stop:
        cli("pretrain", "--data", store.path, "--preset", "tiny", "--max_minutes", 0, "--out", tmp_path / "encoder")
    assert stop.value.code == 75
    assert {"state.safetensors", "stopped"} < set(os.listdir(tmp_path / "encoder.unfinished"))  # noqa: PTH208


@pytest.mark.parametrize(("module", "name", "steps_left"), [(setup, "map_stores", 6), (finetuning, "fit_intervals", 0)])
def test_a_signal_during_set_up_or_calibration_asks_to_be_queued_again(options, monkeypatch, module, name, steps_left):
    with monkeypatch.context() as patch, pytest.raises(StoppedEarly):
        patch.setattr(module, name, lambda *_: os.kill(os.getpid(), signal.SIGUSR1))
        finetune(options())
    assert (unfinished_folder(options().out) / "stopped").exists()
    taken = count_steps(monkeypatch)
    finetune(options())
    assert len(taken) == steps_left


def test_moved_data_resumes_and_changed_data_does_not(options, store, events, tmp_path, monkeypatch):
    shutil.copytree(store.path, tmp_path / "here")
    chosen = stopped(options(data=[str(tmp_path / "here")], task="energy"))
    write_store(tmp_path / "here", [with_labels(events, energy=1000 * events.label("energy"))], {}, overwrite=True)
    with pytest.raises(NeptuneError, match="another set of events"):
        finetune(chosen)
    taken = count_steps(monkeypatch)
    finetune(replace(chosen, data=[str(store.path)], overwrite=True))
    assert len(taken) == 5


def test_a_bad_step_is_skipped_and_its_event_named(options, events, tmp_path):
    culprit = int(np.flatnonzero(split_of(events.event_id) == "train")[5])
    poisoned = replace(events, x=np.where(events.event_index == culprit, np.float32(3e38), events.x))
    data = write_store(tmp_path / "poisoned", [poisoned[:100]], {})
    finetune(chosen := options(data=[str(data.path)], steps=None, epochs=1))
    assert [line["event_ids"] for line in lines(chosen.out / "steps.jsonl") if "skipped" in line] == [[culprit]]
    assert all(weight.isfinite().all() for weight in weights(chosen.out / "last").values())


def test_a_run_that_diverges_keeps_its_best_model_and_goes_on_at_a_lower_rate(options):
    chosen = options(
        steps=30, warmup=0, learning_rate=1e30, stages=[Stage(share=1, learning_rate=1e-3), Stage(share=4)]
    )
    with pytest.raises(NeptuneError, match=r"no longer finite at step 1\d.*from step 6 at 0\.3 of the learning rate"):
        finetune(chosen)
    assert neptune.load_model(unfinished_folder(chosen.out) / "best").task == "direction"
    with pytest.raises(NeptuneError, match=r"from step 6 at 0\.09 of"):
        finetune(chosen)
    finetune(replace(chosen, learning_rate=1e-3))
    assert [line["step"] for line in lines(chosen.out / "log.jsonl")] == [6, 12, 18, 24, 30]
    assert not unfinished_folder(chosen.out).exists()


def test_a_full_disk_gets_a_message_and_loses_nothing(options, monkeypatch):
    chosen, limits = stopped(options()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(NeptuneError, match="no room"):
            finetune(chosen)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    taken = count_steps(monkeypatch)
    finetune(chosen)
    assert len(taken) == 5


def test_the_users_files_beside_a_run_stay(options):
    notes = unfinished_folder(options().out) / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(NeptuneError, match="holds something else"):
        finetune(options(overwrite=True))
    notes.unlink()
    stopped(options())
    notes.write_text("mine")
    finetune(options())
    assert list(notes.parent.iterdir()) == [notes]


def test_a_second_writer_is_refused_before_it_reads(options):
    from concurrent.futures import ThreadPoolExecutor

    with claim(options().out), ThreadPoolExecutor(1) as other, pytest.raises(NeptuneError, match="Another command"):
        other.submit(finetune, options(data=["unread"])).result()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("USE_FSDP", "true"),
        ("USE_DEEPSPEED", "true"),
        ("GRADIENT_ACCUMULATION_STEPS", "4"),
        ("MIXED_PRECISION", "fp16"),
    ],
)
def test_accelerates_settings_are_refused(options, monkeypatch, variable, value):
    monkeypatch.setenv(f"ACCELERATE_{variable}", value)
    with pytest.raises(NeptuneError, match="accelerate is set to"):
        finetune(options())


def test_accelerates_bf16_is_honoured(options, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert finetune(options(steps=1)).provenance["settings"]["precision"] == "bf16"
