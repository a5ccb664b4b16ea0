from itertools import pairwise

import numpy as np
import pytest
import torch

from neptune.events.ragged import offsets_from_counts
from neptune.ops.attention import FusedAttention, PlainAttention
from neptune.ops.segments import Segments

CPU = torch.device("cpu")


def by_hand(qkv, offsets):
    parts = []
    for start, stop in pairwise(offsets):
        query, key, value = qkv[start:stop].unbind(1)
        weights = torch.einsum("ihd,jhd->hij", query, key).div(query.shape[-1] ** 0.5).softmax(-1)
        parts.append(torch.einsum("hij,jhd->ihd", weights, value))
    return torch.cat(parts)


def assert_matches(attention, qkv, offsets, **tolerance):
    exact = qkv.detach().double().requires_grad_()
    ours, expected = attention(qkv), by_hand(exact, offsets)
    torch.testing.assert_close(ours.double(), expected, **tolerance)
    probe = torch.randn_like(ours)
    gradients = torch.autograd.grad(ours, qkv, probe)[0], torch.autograd.grad(expected, exact, probe.double())[0]
    torch.testing.assert_close(gradients[0].double(), gradients[1], **tolerance)


@pytest.mark.parametrize("counts", [[1, 1], [5, 5, 5], [512, 1, 30, 33, 7, 140, 129, 2]])
def test_plain_attention_equals_the_formula(counts):
    offsets = offsets_from_counts(np.array(counts))
    qkv = torch.randn(offsets[-1], 3, 2, 8, requires_grad=True)
    assert_matches(PlainAttention(offsets, CPU), qkv, offsets, atol=1e-5, rtol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("longest", [100, 512])  # torch changes kernel above 128.
def test_fused_attention_equals_plain(longest):
    offsets, device = offsets_from_counts(np.array([longest, 1, 30, 77])), torch.device("cuda")
    qkv = torch.randn(offsets[-1], 3, 4, 32, device=device, dtype=torch.bfloat16, requires_grad=True)
    if not FusedAttention.takes(qkv):
        pytest.skip("this GPU or build has no flash attention")
    fused = FusedAttention(offsets, device)
    assert_matches(fused, qkv, offsets, atol=0.05, rtol=0.05)
    torch.testing.assert_close(fused(qkv).float(), PlainAttention(offsets, device)(qkv.float()), atol=0.03, rtol=0.03)


def test_torch_accepts_the_fused_call_without_a_gpu():
    offsets, device = np.array([0, 40, 170]), torch.device("meta")
    qkv = torch.empty(170, 3, 4, 32, device=device, dtype=torch.bfloat16, requires_grad=True)
    mixed = FusedAttention(offsets, device)(qkv)
    assert mixed.shape == (170, 4, 32) and torch.autograd.grad(mixed.sum(), qkv)[0].shape == qkv.shape


def test_weighted_means():
    values, weights = torch.tensor([[1.0], [3.0], [7.0]]), torch.tensor([[3.0], [1.0], [5.0]])
    assert Segments(np.array([0, 2, 3]), CPU).mean(values, weights).tolist() == [[1.5], [7.0]]
