"""The network for small budgets: hexagonal convolutions over the lit cells only, about one in ten.

Besides its cells it carries a guess at the event's centre and axis. Each layer tells the cells where they lie from
that guess and lets them vote on a correction, which spares it learning geometry from few events.
Axes: M lit modules, C lit cells, B events. Lengths are in LENGTH_M and times in TIME_NS.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events.frames import GROUP_SPEED_M_PER_NS, LIGHT_SPEED_M_PER_NS
from neptune.models.backbone import Encoding
from neptune.models.hexcnn.config import HexConfig, Layer
from neptune.models.hexcnn.grid import kernel_offsets
from neptune.models.hexcnn.inputs import DELAY_NS, PLACE_COLUMNS, SUMMARY_COLUMNS, TIME_NS, UNITS

GROUP_INDEX = LIGHT_SPEED_M_PER_NS / GROUP_SPEED_M_PER_NS
GEOMETRY_COLUMNS = 9
DEPTH_WAVES = 8
"""Ice is layered, so depth is also given as waves, from 1,260 m down to 160 m long."""


class State(NamedTuple):
    cells: Tensor
    """(C, width)."""
    context: Tensor
    """(B, 2 width) what is known of the whole event."""
    shift: Tensor
    """(B, 4) from the first guess at the centre to the current one."""
    axis: Tensor
    """(B, 3), short while it is unsure."""


def _sum_rows(values: Tensor, owner: Tensor, count: int) -> Tensor:
    if values.is_cuda and values.dtype != torch.float64 and not values.requires_grad:
        # A GPU adds in any order, which in float64 is too slight to change an answer from one call to the next.
        return _sum_rows(values.double(), owner, count).to(values.dtype)
    total = values.new_zeros(count, values.shape[1])
    if torch.compiler.is_exporting():
        # index_add becomes ONNX's ScatterND, which leaves repeated indices to the runtime's threads.
        return total.scatter_add(0, owner[:, None].expand_as(values), values)
    return total.index_add(0, owner, values)


def _length(vectors: Tensor, softening: float, dim: int) -> Tensor:
    return (vectors.square().sum(dim, keepdim=True) + softening**2).sqrt()


def _waves(z: Tensor) -> Tensor:
    phase = z[:, None] * torch.arange(1, DEPTH_WAVES + 1, device=z.device) / 2
    return torch.cat([phase.sin(), phase.cos()], dim=1)


def _geometry(point: Tensor, axis: Tensor, delay: float) -> tuple[Tensor, Tensor, Tensor]:
    """For (4, C) points counted from the centre: (9, C) features, and (3, C) unit vectors from it and from the axis."""
    offset, time = point[:3], point[3:]
    along = (offset * axis).sum(0, keepdim=True)
    across = offset - along * axis
    radius, distance = _length(offset, 0.1, 0), _length(across, 0.1, 0)
    outward, sideways = offset / radius, across / distance
    # How late the light is if it came from a shower at the centre, and from a track through it.
    delays = torch.cat([time - GROUP_INDEX * radius, time - along - delay * distance]) * (TIME_NS / DELAY_NS)
    delays = delays * (1 + delays.square()) ** -0.3 / 2
    features = [radius.log(), distance.log(), radius / 2 - 1, along / 2, 2 * along / radius, outward[2:], sideways[2:]]
    return torch.cat([*features, delays]), outward, sideways


class SparseHexConv(nn.Module):
    """A hexagonal convolution of (C, channels) lit cells, to which dark cells contribute zero."""

    def __init__(self, channels: int, layer: Layer) -> None:
        super().__init__()
        taps = len(kernel_offsets(layer.size, layer.orientation, layer.length))
        self.kernel = nn.Linear(taps * channels, layer.filters, bias=False)

    def forward(self, cells: Tensor, neighbors: Tensor) -> Tensor:
        return self.kernel(functional.embedding(neighbors, functional.pad(cells, (0, 0, 1, 0)), 0).flatten(1))


class SparseLayer(nn.Module):
    """A residual convolution, then a vote of the cells on the event's centre and axis."""

    def __init__(self, layer: Layer, cherenkov_delay: Any) -> None:
        super().__init__()
        self.delay = cherenkov_delay
        width, narrow = layer.filters, max(layer.filters // 8, 1)
        self.narrow = nn.Linear(width, narrow)
        self.conv = SparseHexConv(narrow, layer)
        self.own = nn.Linear(width + GEOMETRY_COLUMNS, 2 * width)
        self.from_context = nn.Linear(2 * width, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.scale = nn.Parameter(torch.full((width,), 0.5))
        self.vote = nn.Linear(width, 6)
        self.to_context = nn.Sequential(nn.Linear(3 * width + 4, 2 * width), nn.SiLU(), nn.Linear(2 * width, 2 * width))
        self.step = nn.Linear(2 * width, 3)
        with torch.no_grad():
            self.vote.weight *= 0.3

    def forward(self, state: State, inputs: Mapping[str, Tensor]) -> State:
        cells, context, shift, axis = state
        event = inputs["cell_event"]
        guess = torch.cat([shift, axis / _length(axis, 0.05, 1)], dim=1).T.index_select(1, event)
        geometry, outward, sideways = _geometry(inputs["cell_point"].T.contiguous() - guess[:4], guess[4:], self.delay)

        normal, known = functional.layer_norm(cells, cells.shape[1:]), functional.layer_norm(context, context.shape[1:])
        value, gate = self.own(torch.cat([normal, geometry.T], dim=1)).chunk(2, dim=1)
        around = self.conv(self.narrow(normal), inputs["neighbors"]) + self.from_context(known).index_select(0, event)
        cells = torch.addcmul(cells, self.scale, self.mix(functional.silu(gate + around) * value))

        trust, earlier, *pulls = self.vote(cells).T.contiguous().float().split(1)
        weight = torch.sigmoid(trust) * inputs["cell_weight"]
        moves = [pulls[0] * outward + pulls[1] * sideways, earlier, pulls[2] * outward + pulls[3] * sideways]
        ballots = torch.cat([torch.ones_like(weight), *moves]).T
        sums = _sum_rows(torch.cat([ballots, cells], dim=1) * weight.T, event, context.shape[0])
        total, move, turn, pooled = sums.split([1, 4, 3, cells.shape[1]], dim=1)
        total = total + 0.1
        move, turn = move / total, turn / total

        sizes = [total.log() - 3, _length(axis, 0.01, 1), _length(turn, 0.01, 1), axis[:, 2:] / _length(axis, 0.05, 1)]
        context = context + self.to_context(torch.cat([known, pooled / total, *sizes], dim=1))
        move_step, turn_step, keep = (2 * torch.sigmoid(self.step(context).float())).split(1, dim=1)
        return State(cells, context, shift + 0.3 * move_step * move, keep * axis + turn_step * turn)


class SparseNetwork(nn.Module):
    """A small network per module, the mean of each cell's modules, and the layers."""

    mean: Tensor
    std: Tensor
    summary_mean: Tensor
    summary_std: Tensor
    units: Tensor

    def __init__(self, config: HexConfig) -> None:
        super().__init__()
        width, columns = Layer(*config.main[0]).filters, config.features + PLACE_COLUMNS
        self.per_module = nn.Sequential(nn.Linear(columns, width), nn.SiLU())
        self.per_cell = nn.Linear(width + 2 * DEPTH_WAVES, width)
        self.per_event = nn.Linear(SUMMARY_COLUMNS + 2 * DEPTH_WAVES + 3, 2 * width)
        self.layers = nn.ModuleList(SparseLayer(Layer(*row), config.cherenkov_delay) for row in config.main)
        self.width = 2 * width + SUMMARY_COLUMNS + 11
        for name, size in {"": columns, "summary_": SUMMARY_COLUMNS}.items():
            self.register_buffer(f"{name}mean", torch.zeros(size))
            self.register_buffer(f"{name}std", torch.ones(size))
        self.register_buffer("units", torch.tensor(UNITS), persistent=False)

    def forward(self, inputs: Mapping[str, Tensor]) -> Encoding:
        start, point = inputs["center"] / self.units, inputs["cell_point"]
        modules = self.per_module((inputs["modules"] - self.mean) / self.std) * inputs["module_share"][:, None]
        depth = _waves(point[:, 2] + start[:, 2].index_select(0, inputs["cell_event"]))
        cells = self.per_cell(torch.cat([4 * _sum_rows(modules, inputs["module_cell"], point.shape[0]), depth], dim=1))
        summary = (inputs["summary"] - self.summary_mean) / self.summary_std
        context = self.per_event(torch.cat([summary, _waves(start[:, 2]), start[:, :3] / 3], dim=1))

        state = State(cells, context, torch.zeros_like(start), inputs["velocity"])
        for layer in self.layers:
            state = layer(state, inputs)
        center, axis = start + state.shift, state.axis / _length(state.axis, 1e-3, 1)
        # Labels of tracks lie along the axis, where it passes the origin or enters the detector.
        ahead = (center[:, :3] * axis).sum(1, keepdim=True)
        place = [center[:, :3] / 3, (center[:, :3] - ahead * axis) / 3, ahead / 3, center[:, 3:] / 3]
        return Encoding(torch.cat([state.context, summary, axis, *place], dim=1), axis, center * self.units)

    def fit_scaling(self, inputs: Mapping[str, Tensor]) -> None:
        for prefix, name in {"": "modules", "summary_": "summary"}.items():
            std, mean = torch.std_mean(inputs[name], dim=0, correction=0)
            setattr(self, f"{prefix}mean", mean)
            setattr(self, f"{prefix}std", torch.where(std > 0.01, std, 1))
