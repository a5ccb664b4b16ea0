import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from neptune.errors import NeptuneError
from neptune.events import EventStore, write_store
from neptune.models import streaming
from neptune.models.devices import autocast, uses_gpu
from neptune.models.workers import in_order
from neptune.ops.sampling import triton_runs
from toy import toy_events
from untrained import untrained


@pytest.mark.parametrize(("capability", "usable"), [((7, 0), False), ((8, 6), True), ((12, 1), True)])
def test_a_card_that_torch_has_no_code_for_is_not_used(monkeypatch, capability, usable):
    answers = {"is_available": True, "get_device_capability": capability, "get_device_name": "V100"}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert uses_gpu("auto") == usable and not uses_gpu("cpu")
    if not usable:
        with pytest.raises(NeptuneError, match="no code for the V100"):
            uses_gpu("cuda")


@pytest.mark.filterwarnings("ignore:.*CUDA")
def test_answers_on_a_gpu_are_float32_by_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled, **__: enabled)
    assert [autocast(torch.device("cuda"), "auto", training) for training in (False, True)] == [False, True]


def test_triton_is_not_chosen_without_a_compiler(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert not triton_runs.__wrapped__()


def test_loader_processes_give_the_predictions_of_none(tmp_path, monkeypatch):
    monkeypatch.setattr("neptune.events.store.ROW_GROUP_HITS", 300)
    monkeypatch.setattr(streaming, "_FEW_EVENTS", 0)
    events, model = toy_events(60), untrained()
    parts = [write_store(tmp_path / str(n), [replace(events, event_id=n + np.arange(60))], {}) for n in (0, 60)]
    store = EventStore.joined(parts, "both").select(np.r_[3:20, 45:100:2])
    alone, helped = (list(streaming.predict_store(model, store, workers)) for workers in (0, 2))
    assert len(helped) > 3
    assert pa.concat_tables(table for table, _ in helped) == pa.concat_tables(table for table, _ in alone)
    np.testing.assert_array_equal(*(np.concatenate([sums for _, sums in run]) for run in (alone, helped)))


def test_a_workers_message_reaches_the_user_as_it_is():
    def refuse(item):
        raise NeptuneError("The store is damaged.")

    with pytest.raises(NeptuneError, match=r"^The store is damaged\.$"):
        list(in_order(refuse, [1], 1, torch.device("cpu")))


def test_workers_outlive_a_schedulers_signal_but_not_the_main_process():
    code = """
import os, signal, torch
from neptune.models.workers import in_order
signal.signal(signal.SIGTERM, lambda *_: None)
results = in_order(lambda item: os.getpid(), range(99), 1, torch.device("cpu"))
os.system(f"kill {next(results)}")
print(len([next(results) for _ in range(50)]))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).stdout == b"50\n"
