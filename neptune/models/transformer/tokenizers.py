"""Points to tokens. Axes: P points, M tokens, K neighbours, F features, W the width of a token."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.models.devices import in_float32
from neptune.models.transformer.config import TransformerConfig
from neptune.ops.dense import dense
from neptune.ops.segments import Segments

_NEAR_M = 60.0
"""Offsets to neighbours are linear below this length, and saturate above it."""


def _mlp(widths: tuple[int, ...], *between: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [kind(before) if kind is nn.LayerNorm else kind() for kind in between] if layers else []
        layers.append(nn.Linear(before, after))
    return nn.Sequential(*layers)


def signed_log(values: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it, so that a stray hit stays a modest input."""
    return values.sign() * values.abs().log1p()


class Positions(nn.Module):
    """(M, 4) coordinates in metres to (M, W)."""

    loss_units_m: tuple[float, ...]
    """The units in which masked pretraining measures a miss on each axis."""
    needs_marker: bool
    """Whether a hidden coordinate's stand-in could be mistaken for a real one."""


class PaperPositions(Positions):
    """An MLP on coordinates in km and µs."""

    units: Tensor
    loss_units_m, needs_marker = (1e3, 1e3, 1e3, 1e3 * GROUP_SPEED_M_PER_NS), False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = _mlp((4, 64, 256, 768, width), nn.GELU, nn.LayerNorm)
        self.register_buffer("units", torch.tensor(self.loss_units_m))

    def forward(self, coordinates: Tensor) -> Tensor:
        with in_float32(coordinates):
            first = self.mlp[0](coordinates / self.units)
        return self.mlp[1:](first)


class FourierPositions(Positions):
    """Coordinates, and waves along each of them that are short enough to resolve the layers of the ice."""

    wave_numbers: Tensor
    # In km and µs the loss would be quadratic for every miss, so that unpredictable noise hits would dominate it.
    loss_units_m, needs_marker = (50.0,) * 4, True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("wave_numbers", 2 * torch.pi / torch.tensor([2600.0, 1000.0, 390.0, 150.0]))
        self.project = nn.Linear(4 * (1 + 2 * len(self.wave_numbers)), width)

    def forward(self, coordinates: Tensor) -> Tensor:
        # Channels first, since torch is slow on a last axis of 4.
        columns, numbers = coordinates.T.contiguous(), self.wave_numbers[:, None, None]
        phases, damping = columns * numbers, (numbers[:1] / numbers).sqrt()
        waves = torch.cat([signed_log(columns[None] / 200) * 2, phases.sin() * damping, phases.cos() * damping])
        return self.project(waves.flatten(0, 1).T)


class Tokenizer(nn.Module, ABC):
    positions: type[Positions]
    """The position embedding that goes with it."""
    fixed_shapes: bool
    """Whether `gather` gives one row for each token, and nothing waits for the device."""

    @abstractmethod
    def gather(self, points: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What `forward` needs, from points and their sampling. No weight is used."""

    @abstractmethod
    def forward(self, tokens: Mapping[str, Tensor], segments: Segments) -> Tensor:
        """(M, W)."""


class PaperTokenizer(Tokenizer):
    """An MLP on each point's charge. Where points were sampled, a token is the maximum over its neighbours."""

    positions, fixed_shapes = PaperPositions, False

    def __init__(self, config: TransformerConfig, features: int) -> None:
        super().__init__()
        self.point = _mlp((features, 256, 512, 768, config.width), nn.ReLU)
        self.group = _mlp((config.width,) * 3, nn.ReLU)

    def gather(self, points: Mapping[str, Tensor]) -> dict[str, Tensor]:
        features, slots = points["features"], points["neighbors"]
        if "sampled" in points:
            return {"distinct": features, "slots": slots, "sampled": points["sampled"]}
        # Most points are nobody's neighbour, and photon counts repeat: run the MLP once per distinct input.
        used, slots = slots.unique(return_inverse=True)
        features = features[used]
        if features.shape[1] == 1:
            distinct, repeats = features[:, 0].unique(return_inverse=True)
            features, slots = distinct[:, None], repeats[slots]
        tokens = points["token_offsets"].diff()
        sampled = (points["offsets"].diff().to(tokens.device) > tokens).repeat_interleave(tokens)
        return {"distinct": features, "slots": slots, "sampled": sampled[:, None]}

    def forward(self, tokens: Mapping[str, Tensor], segments: Segments) -> Tensor:
        each = self.point(tokens["distinct"]).float()
        if torch.compiler.is_exporting():
            pooled = each[tokens["slots"]].amax(1)
        else:
            pooled = functional.embedding_bag(tokens["slots"], each, mode="max")
        return torch.where(tokens["sampled"], self.group(pooled), pooled)


class LightCurveTokenizer(Tokenizer):
    """An MLP on each point's light curve, its cell's charge, and what its neighbours saw and where they lie.

    Neighbours are pooled while they are still narrow, and in every event: a hit that has none is probably noise.
    """

    positions, fixed_shapes = FourierPositions, True

    def __init__(self, config: TransformerConfig, features: int) -> None:
        super().__init__()
        self.edge = nn.Linear(features + 10, 32)
        self.point = _mlp((features + 3 + 32, config.width, config.width), nn.GELU)

    def gather(self, points: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`points` may have `visible`, (P, 4) zeros at the coordinates that pretraining hides and otherwise ones."""

        def around(values: Tensor) -> Tensor:
            return functional.embedding(points["neighbors"], values)

        centers = points["centers"]
        offsets = around(points["coordinates"]) - points["coordinates"][centers, None]
        if "visible" in points:
            offsets = offsets * around(points["visible"]) * points["visible"][centers, None]
        features = points["features"]
        return {"features": features[centers], "near_features": around(features), "near_offsets": offsets / _NEAR_M}

    def forward(self, tokens: Mapping[str, Tensor], segments: Segments) -> Tensor:
        near = tokens["near_features"], tokens["near_offsets"]
        if segments.kernel_offsets is None:
            pooled = self._pool(*near)
        else:
            from neptune.models.transformer.tokenizer_numba import pool_neighbors

            (pooled,) = pool_neighbors(segments.kernel_offsets, self.edge.weight, self.edge.bias, *near)
        first, _, last = self.point
        known = torch.cat([tokens["features"], tokens["cells"].log1p() / 2, 2 * pooled], 1)
        return dense(last, dense(first, known, segments, gelu=True), segments)  # type: ignore[arg-type]

    def _pool(self, features: Tensor, offsets: Tensor) -> Tensor:
        space, time = offsets[..., :3].square().sum(2, keepdim=True), offsets[..., 3:].square()
        inverse = (1 + space + time).rsqrt()
        unit = offsets * inverse
        interval = (time - space) * inverse.square()
        edges = torch.cat([features, unit, 2 * unit[..., :3] * unit[..., 3:], interval, inverse, -inverse.log()], 2)
        return self.edge(edges).relu().mean(1)


TOKENIZERS = {"light-curve": LightCurveTokenizer, "paper": PaperTokenizer}
