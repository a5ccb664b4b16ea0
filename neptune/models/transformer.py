"""The point transformer. Axes: P points, M tokens, B events, W the width of a token."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neptune.events import Detector, Events
from neptune.events.ragged import offsets_from_counts
from neptune.models.backbone import Backbone, Encoding
from neptune.models.points import TransformerConfig, make_points, sample_points
from neptune.models.readout import FitReadout, MeanReadout
from neptune.models.tokenizer import FourierPositions, Groups, LightCurveTokenizer, PaperPositions, PaperTokenizer
from neptune.ops.segments import OneEvent, segments_of


class Block(nn.Module):
    """A pre-norm transformer block. It knows no order and no position: those are in the tokens."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.attention_out = nn.Linear(config.width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.mlp_in = nn.Linear(config.width, config.feed_forward)
        self.mlp_out = nn.Linear(config.feed_forward, config.width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, tokens: Tensor, segments: OneEvent) -> Tensor:
        return self.after_attention(tokens, segments.attend(self.before_attention(tokens)))

    def before_attention(self, tokens: Tensor) -> Tensor:
        return self.qkv(self.attention_norm(tokens)).unflatten(1, (3, self.heads, -1))

    def after_attention(self, tokens: Tensor, mixed: Tensor) -> Tensor:
        tokens = tokens + self.dropout(self.attention_out(mixed.flatten(1)))
        hidden = self.dropout(functional.gelu(self.mlp_in(self.mlp_norm(tokens))))
        return tokens + self.dropout(self.mlp_out(hidden))

    def start_as_identity(self) -> None:
        for parameter in (*self.attention_out.parameters(), *self.mlp_out.parameters()):
            nn.init.zeros_(parameter)


def _compile_for_training(module: nn.Module, name: str) -> None:
    """Validation and single events stay eager: each would need a graph of its own, and never earn it back."""
    eager = getattr(module, name)
    compiled = torch.compile(eager, dynamic=True)

    def choose(*arguments: object) -> object:
        return (compiled if module.training and OneEvent not in map(type, arguments) else eager)(*arguments)

    setattr(module, name, choose)


class PointTransformer(Backbone):
    Config = TransformerConfig
    config: TransformerConfig
    joins_inputs = True
    extras_mean: Tensor
    extras_scale: Tensor

    def __init__(self, config: TransformerConfig, detector: Detector) -> None:
        super().__init__(config, detector)
        self.medium = detector.medium
        self.extras = config.extras
        paper = config.tokenizer == "paper"
        self.tokenizer = PaperTokenizer(config) if paper else LightCurveTokenizer(config)
        self.positions = PaperPositions(config) if paper else FourierPositions(config)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.register_buffer("extras_mean", torch.zeros(config.num_features))
        self.register_buffer("extras_scale", torch.ones(config.num_features))
        self.set_readout(config.averaged)

    def set_readout(self, averaged: bool) -> None:
        """Replace the readout with an untrained one."""
        self.config = config = replace(self.config, averaged=averaged)
        fitted = config.fit_steps and not averaged
        self.readout = FitReadout(config.width, config.fit_steps) if fitted else MeanReadout(config.width)
        self.width = self.readout.width

    def expand(self, new_blocks: int) -> None:
        """Block expansion: freeze the embedding and the blocks, and put blocks on top that start as the identity.

        The embedding must be frozen too. Trained on simulation, it would forget what the data looks like.
        """
        for module in (self.tokenizer, self.positions, self.blocks):
            module.requires_grad_(False)
        for _ in range(new_blocks):
            block = Block(self.config)
            block.start_as_identity()
            self.blocks.append(block)
        self.config = replace(self.config, depth=len(self.blocks))

    def compile_layers(self) -> None:
        # Attention stays outside, so one graph serves every block and batch, and compiling takes about a minute.
        for block in self.blocks:
            for name in ("before_attention", "after_attention"):
                _compile_for_training(block, name)
        if self.config.reads_geometry:
            _compile_for_training(self.tokenizer, "forward")
        for step in self.readout.steps if isinstance(self.readout, FitReadout) else ():
            _compile_for_training(step, "forward")

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        return self.config.cost(num_hits)

    def inputs(self, events: Events) -> Mapping[str, np.ndarray]:
        return make_points(events, self.config, self.medium)

    def fit_scaling(self, events: Events) -> None:
        if count := len(self.extras):
            extras = torch.from_numpy(self.inputs(events)["features"][:, -count:])
            deviation = extras.std(0, correction=0)
            self.extras_mean[-count:] = extras.mean(0)
            self.extras_scale[-count:] = torch.where(deviation > 1e-6, deviation, 1.0)

    def group(self, inputs: Mapping[str, Tensor]) -> tuple[Groups, OneEvent]:
        """Choose the tokens and their neighbours."""
        offsets = inputs["offsets"].numpy()
        device = inputs["coordinates"].device
        sampling = sample_points(inputs, offsets, self.config)
        moved = {name: torch.as_tensor(value).to(device, non_blocking=True) for name, value in sampling.items()}
        groups = Groups.of({**inputs, **moved})
        return groups, segments_of(offsets_from_counts(np.minimum(np.diff(offsets), self.config.max_tokens)), device)

    def embed_tokens(self, groups: Groups, coordinates: Tensor, visible: Tensor | None = None) -> Tensor:
        """(M, W) tokens before the blocks, placed at the (M, 4) `coordinates`."""
        groups = groups._replace(features=(groups.features - self.extras_mean) / self.extras_scale)
        return self.tokenizer(groups, visible).float() + self.positions(coordinates)

    def encode(self, tokens: Tensor, segments: OneEvent) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, segments)
        return self.norm(tokens)

    def summarize(self, groups: Groups, segments: OneEvent) -> Encoding:
        coordinates = groups.coordinates[groups.centers]
        tokens = self.encode(self.embed_tokens(groups, coordinates), segments)
        return self.readout(tokens, coordinates, groups.cells, segments)

    def forward(self, inputs: Mapping[str, Tensor]) -> Encoding:
        return self.summarize(*self.group(inputs))
