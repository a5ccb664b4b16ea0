"""The point transformer. Axes: P points, M tokens, B events, W the width of a token."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neptune.events import Detector, Events
from neptune.events.frames import cherenkov_delay
from neptune.events.ragged import offsets_from_counts
from neptune.models.backbone import Backbone, Encoding
from neptune.models.batch import Batch
from neptune.models.transformer.blocks import Block
from neptune.models.transformer.config import TransformerConfig
from neptune.models.transformer.fit_layers import FitReadout, MeanReadout
from neptune.models.transformer.points import point_maker
from neptune.models.transformer.tokenizers import TOKENIZERS
from neptune.ops.compiling import compile_for_training
from neptune.ops.kernels import kernels_wanted
from neptune.ops.sampling import Backend
from neptune.ops.segments import DeviceSegments, HostSegments, Segments


class PointTransformer(Backbone):
    Config = TransformerConfig
    config: TransformerConfig
    joins_inputs = takes_any_detector = replayable = True
    finetuning_modes = ("expand", "full", "probe")
    extras_mean: Tensor
    extras_scale: Tensor

    def __init__(self, config: TransformerConfig, detector: Detector) -> None:
        if config.cherenkov_delay is None:
            config = replace(config, cherenkov_delay=cherenkov_delay(detector.medium))
        super().__init__(config, detector)
        self.points = point_maker(config, detector)
        self.extras, self.max_rows = config.extras, config.max_tokens
        # Most noise is isolated, and so is left out where tokens see their neighbours.
        self.noise_share = 0.2 if self.points.reads_geometry else 1.0
        self.tokenizer = TOKENIZERS[config.tokenizer](config, self.points.num_features)
        self.positions = self.tokenizer.positions(config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.register_buffer("extras_mean", torch.zeros(self.points.num_features))
        self.register_buffer("extras_scale", torch.ones(self.points.num_features))
        self.replayable = self.replayable and self.tokenizer.fixed_shapes
        self.set_readout(config.averaged)

    def set_readout(self, averaged: bool) -> None:
        """Replace the readout with an untrained one."""
        self.config = config = replace(self.config, averaged=averaged)
        self.cherenkov_delay = delay = config.cherenkov_delay if config.fit_steps and not averaged else None
        self.readout = MeanReadout(config.width) if delay is None else FitReadout(config.width, config.fit_steps, delay)
        self.width = self.readout.width
        if isinstance(self.readout, FitReadout):
            self.readout.add_layers(config.added_steps)

    def adapt(self, mode: str, new_blocks: int | None = None) -> None:
        """Expansion freezes all that has been pretrained, which on simulation would forget what the data looks like.

        It adds fit layers if those are trained, and otherwise blocks that start as the identity.
        """
        super().adapt(mode)
        if mode == "expand" and isinstance(self.readout, FitReadout):
            self.requires_grad_(False)
            self.readout.add_layers(2 if new_blocks is None else new_blocks)
            self.config = replace(self.config, added_steps=len(self.readout.added))
        elif mode == "expand":
            for module in (self.tokenizer, self.positions, self.blocks):
                module.requires_grad_(False)
            for _ in range(max(1, len(self.blocks) // 4) if new_blocks is None else new_blocks):
                self.blocks.append(block := Block(self.config))
                block.start_as_identity()
            self.config = replace(self.config, depth=len(self.blocks))
        if mode != "probe" and self.config.averaged:
            self.set_readout(averaged=False)

    def compile_layers(self) -> None:
        """Attention stays outside, so one graph serves every block and batch. A CPU has its kernels instead."""
        if self.norm.weight.is_cpu:
            return
        for block in self.blocks:
            compile_for_training(block, "before_attention", "after_attention")
        if self.tokenizer.fixed_shapes:
            compile_for_training(self, "embed_tokens")
        self.readout.compile_layers()

    def cost(self, num_hits: np.ndarray) -> np.ndarray:
        return self.points.cost(num_hits)

    def inputs(self, events: Events) -> Mapping[str, np.ndarray]:
        return self.points(events)

    def all_points(self, events: Events) -> Mapping[str, np.ndarray]:
        """`inputs` with no point left out for being isolated."""
        return self.points(events, keep_all=True)

    def export_inputs(self, events: Events) -> Iterator[Mapping[str, np.ndarray]]:
        return self.points.each_event(self.inputs(events))

    def standalone_inputs(self) -> str | None:
        return "transformer" if type(self).inputs is PointTransformer.inputs else None

    def fit_scaling(self, events: Events) -> None:
        if count := len(self.extras):
            extras = torch.from_numpy(self.inputs(events)["features"][:, -count:])
            deviation = extras.std(0, correction=0)
            self.extras_mean[-count:] = extras.mean(0)
            self.extras_scale[-count:] = torch.where(deviation > 1e-6, deviation, 1.0)

    def arrange(self, batch: Batch, carried: tuple[str, ...] = ()) -> Batch:
        """Choose the tokens, and give each a row with what it sees. The points' `carried` arrays come along."""
        assert batch.offsets is not None
        points = batch.arrays()
        on_host = points["charge"].is_cpu
        backend: Backend = "auto" if kernels_wanted() or not on_host else "numpy"
        points |= self.points.sample(points, batch.offsets, backend)
        tokens = self._gather(points) | {name: points[name][points["centers"]] for name in carried}
        offsets = offsets_from_counts(np.minimum(np.diff(batch.offsets), self.max_rows))
        return Batch(tokens, offsets, batch.labels, None if on_host else points["token_offsets"].int())

    def _gather(self, points: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`cells` are sums over the points nearest to each token: of charge, log(1 + charge) and 1."""
        charge, centers = points["charge"], points["centers"]
        # In float64 these sums are exact, so the order of a GPU's additions does not show.
        terms = torch.stack([charge, charge.log1p(), torch.ones_like(charge)], 1).double()
        cells = terms.new_zeros(centers.shape[0], 3).scatter_add(0, points["nearest"][:, None].expand(-1, 3), terms)
        if self.extras:
            points = {**points, "features": (points["features"] - self.extras_mean) / self.extras_scale}
        return self.tokenizer.gather(points) | {"coordinates": points["coordinates"][centers], "cells": cells.float()}

    def segments(self, tokens: Mapping[str, Tensor]) -> Segments:
        if "device_offsets" in tokens:
            return DeviceSegments(tokens["device_offsets"], len(tokens["cells"]), self.max_rows)
        return HostSegments(tokens["offsets"].numpy()) if "offsets" in tokens else Segments()

    def embed_tokens(self, tokens: Mapping[str, Tensor], segments: Segments) -> Tensor:
        """(M, W) tokens before the blocks."""
        return self.tokenizer(tokens, segments).float() + self.positions(tokens["coordinates"])

    def encode(self, tokens: Tensor, segments: Segments) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, segments)
        return self.norm(tokens)

    def forward(self, inputs: Mapping[str, Tensor]) -> Encoding:
        """From points, from the tokens of `arrange`, or from one event's `export_inputs`."""
        if "cells" not in inputs:
            inputs = self._gather(inputs) if "centers" in inputs else self.arrange(Batch.of(inputs)).arrays()
        segments = self.segments(inputs)
        tokens = self.encode(self.embed_tokens(inputs, segments), segments)
        return self.readout(tokens, inputs["coordinates"], inputs["cells"], segments)
