"""The start that pretraining and finetuning share: the output, the data, and the network to begin with."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from safetensors.torch import save

from neptune.errors import NeptuneError, StoppedEarly
from neptune.events import Detector, Events, EventStore
from neptune.events.events import WINDOW_LABELS
from neptune.events.mapped import MappedEvents
from neptune.models.backbone import Backbone
from neptune.models.checkpoint import load_model
from neptune.models.frame import ANY_DETECTOR, module_table, recentered, shared_origin
from neptune.models.locating import WEIGHTS, locate
from neptune.models.model import Model
from neptune.models.presets import BACKBONES, Preset, find_preset
from neptune.outputs import check_apart, check_folder, claim, input_paths
from neptune.progress import note
from neptune.readers.opening import open_by_detector
from neptune.settings import with_changes
from neptune.stopping import stopping_at_once
from neptune.training.config import TrainOptions
from neptune.training.data import Source, TrainingData
from neptune.training.loop import Trainer
from neptune.training.processes import Processes, with_launcher_settings
from neptune.training.state import RunFolder

DEFAULT_PRESET = "small"
_SAMPLE_EVENTS = 4096
_SAMPLE_TOKENS = 1_000_000


def train[Options: TrainOptions](options: Options, build: Callable[[Options, Processes], Trainer]) -> Model:
    """Claim the output, and then build the trainer and run it."""
    with stopping_at_once(), ExitStack() as stack:
        options = with_launcher_settings(options)
        processes, folder = Processes(options), RunFolder(options.out)

        def take_output() -> None:
            inputs = list(input_paths(options))
            stack.enter_context(claim(options.out, inputs))
            check_folder(options.out, options.overwrite, WEIGHTS)
            folder.check()

        processes.on_first(take_output)
        try:
            return build(options, processes).run()
        except StoppedEarly:
            if processes.rank == 0:  # `accelerate launch` hides the exit status from a job script.
                folder.create()
                folder.stopped.touch()
            raise


def open_data_sets(options: TrainOptions) -> list[list[EventStore]]:
    """Each data set's stores."""
    data_sets = [open_by_detector(data, options) for data in options.data]
    for store in (store for stores in data_sets for store in stores):
        if not len(store):
            raise NeptuneError(f"{store.name} has no events to train on. Check the file and the selection.")
        if options.augment.enabled and not store.detector.complete:
            note(f"{store.name}: with no --geometry, noise is added only to the modules that were hit at some time.")
    return data_sets


def model_detector(data_sets: Sequence[Sequence[EventStore]]) -> Detector:
    """The fullest table among the data sets', unless one of them holds several detectors."""
    for first, *others in data_sets:
        if any(shared_origin(first.detector, other.detector) is None for other in others):
            return ANY_DETECTOR
    tables = [store.detector for stores in data_sets for store in stores]
    detector = max(tables, key=lambda table: (table.complete, table.num_modules))
    return module_table(detector, detector.origin)


@dataclass(frozen=True)
class Start:
    """What a run begins with: a preset, and perhaps a pretrained model."""

    preset_name: str
    pretrained: Model | None = None

    @classmethod
    def of(cls, options: TrainOptions, pretrained: str | None) -> "Start":
        if pretrained is None:
            return cls(options.preset or DEFAULT_PRESET)
        model = load_model(folder := locate(pretrained))
        check_apart(options.out, [folder])
        name = model.preset or options.preset or DEFAULT_PRESET
        if options.preset not in (None, name):
            raise NeptuneError(f"{pretrained} has the preset {name}. Leave out --preset.")
        if learnt_nothing(model):
            note(f"Warning: {pretrained} never beat a constant guess in its pretraining, so it will not help.")
        return cls(name, model)

    @property
    def preset(self) -> Preset:
        return find_preset(self.preset_name)

    def resolve[Options: TrainOptions](self, options: Options, rate_factor: float = 1.0) -> Options:
        """The options with the preset's defaults filled in."""
        return replace(
            options,
            optimizer=options.optimizer or self.preset.optimizer,
            learning_rate=options.learning_rate or rate_factor * self.preset.learning_rate,
            batch_tokens=options.batch_tokens or self.preset.batch_tokens,
        )

    def backbone(self, options: TrainOptions, detector: Detector) -> tuple[Backbone, Detector]:
        """A new network or the pretrained one, and the detector that it will know."""
        kind = BACKBONES[self.preset.backbone] if self.pretrained is None else type(self.pretrained.backbone)
        if detector is ANY_DETECTOR and not kind.takes_any_detector:
            raise NeptuneError(
                f"The preset {self.preset_name} serves one detector, and --data holds several. Give one."
            )
        centered = recentered(detector, tuple(detector.origin))
        torch.manual_seed(options.seed)
        if self.pretrained is None:
            return kind(with_changes(self.preset.config, options.backbone, "backbone"), centered), detector
        backbone, known = self.pretrained.backbone, self.pretrained.detector
        origin = None if ANY_DETECTOR.family in (detector.family, known.family) else shared_origin(known, detector)
        if origin is not None:
            return backbone, module_table(detector, origin) if detector.complete and not known.complete else known
        moved = kind(backbone.config, centered)
        moved.load_state_dict(backbone.state_dict())
        return moved, detector

    def provenance(self, command: str) -> dict[str, object]:
        """Call it before the pretrained weights change."""
        known: dict[str, object] = {"command": command, "preset": self.preset_name}
        if self.pretrained is not None:
            weights = save({name: tensor.contiguous() for name, tensor in self.pretrained.state_dict().items()})
            known |= {
                "pretrained": self.pretrained.provenance,
                "pretrained_weights": hashlib.sha256(weights).hexdigest(),
            }
        return known


def learnt_nothing(model: Model) -> bool:
    result = model.provenance.get("result", {})
    return (
        "validation_constant_guess_loss" in result
        and result["validation_loss"] >= result["validation_constant_guess_loss"]
    )


def map_stores(data_sets: Sequence[Sequence[EventStore]], labels: Sequence[str], backbone: Backbone) -> list[Source]:
    sources = []
    for number, stores in enumerate(data_sets):
        for store in stores:
            if missing := [name for name in backbone.extras if name not in store.extras]:
                raise NeptuneError(
                    f"{store.name} has no hit column {missing[0]!r} (its extra columns: "
                    f"{', '.join(store.extras) or 'none'}). Change backbone.extras."
                )
            sources.append(
                Source(events=MappedEvents(store, (*labels, *WINDOW_LABELS), backbone.extras), data_set=number)
            )
    return sources


def scaling_sample(data: TrainingData, options: TrainOptions) -> list[tuple[Events, np.ndarray]]:
    """Some training events of each source as the network will see them, with their origin."""
    draw = data.cut(data.epoch(0)[:_SAMPLE_EVENTS], _SAMPLE_TOKENS)[0]
    return [(events, origin) for events, origin, _ in data.load(draw, options.augment)]


def as_one(sample: Sequence[tuple[Events, np.ndarray]]) -> Events:
    """The events of all sources. Where their tables of sensors differ, those are put end to end."""
    parts = [events for events, _ in sample]
    tables = [events.detector for events in parts]
    if all(np.array_equal(table.positions, tables[0].positions) for table in tables):
        return Events.concatenate(parts)
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(table, name) for table in tables]) for name in ("positions", "module", "pmt")
    }
    strings = np.concatenate([table.string + (number << 32) for number, table in enumerate(tables)])
    joined = replace(tables[0], string=strings, directions=None, kind=None, dead=None, **columns)
    starts = np.cumsum([0, *map(len, tables)], dtype=np.int32)
    return Events.concatenate(
        [replace(x, detector=joined, sensor=x.sensor + start) for x, start in zip(parts, starts, strict=False)]
    )
