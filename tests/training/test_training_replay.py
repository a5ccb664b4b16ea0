"""What lets a GPU replay a step, checked without one."""

import pickle
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from neptune.models.batch import Batch
from neptune.ops import segments
from neptune.ops.attention import PlainAttention
from neptune.training.finetuning import finetuner
from neptune.training.replay import padded

RUNS = ["supervised", "joint", "points", "temporal"]


def first_batches(trainer):
    """The first batch as it is, and padded."""
    shapes, step = trainer.loader.fix_shapes(), next(trainer.steps())
    (batch,) = map(trainer.objective.arrange, trainer.loader.step_batches(step))
    trainer.updater.enter(step.stage)
    return batch, padded(batch, shapes.holding(batch))


@pytest.mark.parametrize("run", RUNS)
def test_padding_and_a_gpus_operations_give_the_gradient_of_the_kernels(trainer_of, monkeypatch, run):
    trainer = trainer_of(run)
    assert trainer.objective.replays()
    batch, fixed = first_batches(trainer)
    assert len(fixed["cells"]) > len(batch["cells"]) and fixed.device_offsets.diff().min() >= 1
    monkeypatch.setattr(
        segments, "fused_attention", lambda qkv, ends, _: PlainAttention(ends.long().numpy(), "cpu")(qkv)
    )
    (expected, losses), (found, padded_losses) = map(trainer.updater.one_pass, (batch, fixed))
    assert (found - expected).norm() < 1e-4 * expected.norm()
    torch.testing.assert_close(
        padded_losses, torch.cat([losses, torch.zeros(len(padded_losses) - len(losses))]), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("run", RUNS)
def test_a_step_traces_as_one_graph_that_never_waits_for_the_device(trainer_of, monkeypatch, run):
    """Tensors on the meta device have no values, so that anything that would wait for one fails."""
    monkeypatch.setattr("neptune.training.update.autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    trainer = trainer_of(run)
    _, fixed = first_batches(trainer)
    fixed = replace(fixed.to("meta"), device_offsets=fixed.device_offsets.to("meta"))
    trainer.processes.device = torch.device("meta")
    updater = type(trainer.updater)(trainer.objective.to("meta"), trainer.options, trainer.processes)
    updater.enter(next(trainer.steps()).stage)

    def step():
        updater.sums[:-1].add_(updater.one_pass(fixed)[0])
        return updater.move()

    operations = {str(node.target) for node in make_fx(step)().graph.nodes}
    assert {"aten._efficient_attention_backward.default", "aten._fused_adamw_.tensor_lr"} <= operations


def test_the_compiler_takes_the_whole_network_without_a_break(trainer_of):
    trainer = trainer_of("supervised", backbone={"fit_steps": 1})
    _, fixed = first_batches(trainer)
    tokens = {name: values.to("meta") for name, values in fixed.arrays().items()}
    encoding = torch.compile(trainer.objective.model.backbone.to("meta"), fullgraph=True, backend="eager")(tokens)
    assert len(encoding.features) == len(fixed["event_id"])


@pytest.mark.parametrize(
    "size", [{"batch_events": 3}, {"batch_events": 100}, {"batch_events": None, "batch_tokens": 900}]
)
def test_an_epoch_needs_at_most_eight_shapes(trainer_of, size):
    trainer = trainer_of("supervised", steps=None, epochs=1, **size)
    shapes = trainer.loader.fix_shapes()
    batches = [batch for step in trainer.steps() for batch in trainer.loader.step_batches(step)]
    assert sum(len(batch["event_id"]) for batch in batches) == trainer.data.epoch_size
    assert set(map(shapes.holding, batches)) <= set(shapes.all) and len(shapes.all) == 8


def test_a_step_of_small_takes_few_operations(options):
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, arguments=(), settings=None):
            self.count += 1
            return function(*arguments, **settings or {})

    trainer = finetuner(options(preset="small", batch_events=30))
    step = next(trainer.steps())
    trainer.updater(step, batches := trainer.loader.step_batches(step))
    with Counter() as counter:
        trainer.updater(step, batches)
    assert len(batches) == 1 and counter.count < 5400 / 2


def test_a_batch_survives_being_sent_to_another_process():
    arrays = {"offsets": np.array([0, 1, 3]), "a": np.arange(6.0).reshape(2, 3).T, "b": np.array([True, False, True])}
    batch = Batch.of(arrays, empty=np.zeros((2, 0), np.int32))
    sent = pickle.loads(pickle.dumps(batch))
    torch.testing.assert_close((sent.arrays(), sent.labels), (batch.arrays(), batch.labels))
