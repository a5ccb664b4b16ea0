from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from neptune.ops.dense import dense
from neptune.ops.segments import HostSegments, Segments


@pytest.mark.parametrize(("width", "outputs", "threads"), [(32, 48, 1), (21, 9, 3)])
def test_the_kernel_equals_torchs_layers_in_float64(width, outputs, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    segments = HostSegments(np.array([0, 500, 501, 1100, 1603]))
    for has_norm, extra, gelu, adds in product((False, True), (0, 5), (False, True), (False, True)):
        layers = nn.ModuleList([nn.Linear(width + extra, outputs), nn.LayerNorm(width)])
        for weight in layers[1].parameters():
            nn.init.normal_(weight)
        values, probe, results = (
            [3 * torch.randn(1603, size) + 1 for size in (width, extra, outputs)],
            torch.randn(1603, outputs),
            [],
        )
        for where, dtype in ((segments, torch.float32), (Segments(), torch.float64)):
            (layer, norm), (tokens, beside, onto) = layers.to(dtype), (x.to(dtype).requires_grad_() for x in values)
            steps = {
                "norm": norm if has_norm else None,
                "beside": beside if extra else None,
                "onto": onto if adds else None,
            }
            out = dense(layer, tokens, where, gelu=gelu, **steps)
            learnt = [tokens, beside, onto, *layers.parameters()]
            results.append([out, *torch.autograd.grad((out * probe).sum(), learnt, materialize_grads=True)])
            assert ("_Step" in out.grad_fn.name()) == (where is segments)
        for found, expected in zip(*results, strict=True):
            assert (found - expected).norm() <= 2e-6 * expected.norm()
