from itertools import pairwise

import numpy as np
import pytest
import torch

from neptune.events.ragged import offsets_from_counts
from neptune.ops.attention import PlainAttention, fused_attention
from neptune.ops.segments import DeviceSegments, HostSegments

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
@pytest.mark.parametrize("channels", [8, 40])
def test_plain_attention_and_the_kernel_equal_the_formula(counts, channels):
    offsets = offsets_from_counts(np.array(counts))
    qkv = torch.randn(offsets[-1], 3, 2, channels, requires_grad=True)
    for attention in (PlainAttention(offsets, CPU), HostSegments(offsets).attend):
        assert_matches(attention, qkv, offsets, atol=1e-5, rtol=1e-4)


def test_the_kernel_takes_extreme_scores_and_passes_nan_on():
    offsets = np.array([0, 20, 50])
    qkv = 30 * torch.randn(50, 3, 1, 8)
    qkv[3, 1, 0, 0] = torch.nan
    mixed = HostSegments(offsets).attend(qkv)
    assert mixed[:20].isnan().all()
    torch.testing.assert_close(mixed[20:].double(), by_hand(qkv.double(), offsets)[20:], atol=0.02, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.05), (torch.float32, 1e-4)])
@pytest.mark.parametrize("longest", [100, 512])
def test_fused_attention_equals_the_formula(longest, dtype, tolerance):
    offsets = offsets_from_counts(np.array([longest, 1, 30, 77]))
    qkv = torch.randn(offsets[-1], 3, 4, 32, device="cuda", dtype=dtype, requires_grad=True)
    bounds = torch.tensor(offsets, dtype=torch.int32, device="cuda")
    assert_matches(lambda qkv: fused_attention(qkv, bounds, longest), qkv, offsets, atol=tolerance, rtol=tolerance)


def test_sums_in_order_have_the_right_gradients():
    segments = DeviceSegments(torch.tensor([0, 1, 4, 6], dtype=torch.int32), 6, 3)
    values = torch.randn(6, 2, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(segments.sum(values), torch.stack([part.sum(0) for part in values.split([1, 3, 2])]))
    assert torch.autograd.gradcheck(lambda values: segments.spread(segments.sum(values).square()), values)


def test_weighted_means():
    values, weights = torch.tensor([[1.0], [3.0], [7.0]]), torch.tensor([[3.0], [1.0], [5.0]])
    assert HostSegments(np.array([0, 2, 3])).mean(values, weights).tolist() == [[1.5], [7.0]]
