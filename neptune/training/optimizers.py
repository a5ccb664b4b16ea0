"""AdamW, and Muon for the weight matrices of small networks."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

OptimizerName = Literal["adamw", "muon"]
_MIN_MATRIX_SIDE = 16
"""Narrower layers are inputs and outputs, whose rows or columns each mean something. They stay with AdamW."""


class _Stack(NamedTuple):
    """Matrices of about one size, laid wide and padded with zeros, which change nothing in their orthogonal form."""

    weights: list[Tensor]
    padded: Tensor
    views: list[Tensor]
    """Each weight's place in `padded`, in its own shape."""
    scales: Tensor


def _stacks(weights: Sequence[Tensor]) -> list[_Stack]:
    """A CPU minds the padding, and a GPU the number of stacks."""
    grains = (32, 64) if weights[0].is_cpu else (128, 1024)
    groups: dict[tuple[int, ...], list[Tensor]] = {}
    for weight in weights:
        key = tuple(-(-side // grain) for side, grain in zip(sorted(weight.shape), grains, strict=True))
        groups.setdefault(key, []).append(weight)
    stacks = []
    for group in groups.values():
        sides = [sorted(weight.shape) for weight in group]
        padded = group[0].new_zeros(len(group), *(-(-max(side) // 8) * 8 for side in zip(*sides, strict=True)))
        places = [matrix[:short, :long] for matrix, (short, long) in zip(padded, sides, strict=True)]
        views = [place if place.shape == weight.shape else place.T for place, weight in zip(places, group, strict=True)]
        stacks.append(_Stack(group, padded, views, padded.new_tensor([[[-0.3 * long**0.5]] for _, long in sides])))
    return stacks


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal, and scaled to suit AdamW's learning rates.

    torch.optim.Muon does this in bfloat16, which on most CPUs takes longer than the rest of a small network's step.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._stacks: dict[tuple[int, ...], list[_Stack]] = {}

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        if not (weights := tuple(weight for weight in group["params"] if weight.grad is not None)):
            return
        if (key := tuple(map(id, weights))) not in self._stacks:
            self._stacks = {key: _stacks(weights)}
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        for stack in self._stacks[key]:
            gradients: Any = [weight.grad for weight in stack.weights]
            momenta = [self.state[weight]["momentum"] for weight in stack.weights]
            torch._foreach_lerp_(momenta, gradients, 0.05)
            torch._foreach_copy_(stack.views, torch._foreach_lerp(gradients, momenta, 0.95))
            torch.mul(orthogonalized(stack.padded), stack.scales * group["lr"], out=stack.padded)
            torch._foreach_add_(stack.weights, stack.views)


def orthogonalized(matrices: Tensor) -> Tensor:
    """(n, rows, columns) wide matrices with every singular value moved near 1, by five Newton-Schulz steps."""
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    if matrices.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        matrices = matrices.bfloat16()
    for _ in range(5):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def build_optimizers(name: OptimizerName, weights: Sequence[Tensor], decay: float) -> list[torch.optim.Optimizer]:
    """Optimisers that share the weights between them. Biases and norms do not decay."""

    def is_muons(weight: Tensor) -> bool:
        return name == "muon" and weight.ndim == 2 and min(weight.shape) >= _MIN_MATRIX_SIDE

    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1 and not is_muons(weight)], "weight_decay": decay},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0.0},
    ]
    matrices = [weight for weight in weights if is_muons(weight)]
    return [torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True), *([Muon(matrices, decay)] if matrices else [])]
