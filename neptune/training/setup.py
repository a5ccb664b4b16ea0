"""The start that pretraining and finetuning share: checks, data and a new backbone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore
from neptune.events.mapped import MappedEvents
from neptune.models.backbone import Backbone
from neptune.models.checkpoint import WEIGHTS
from neptune.models.frame import module_table, recentered
from neptune.models.presets import BACKBONES, Preset
from neptune.outputs import check_folder
from neptune.progress import note
from neptune.readers import open_data
from neptune.settings import with_changes
from neptune.training.config import TrainOptions
from neptune.training.data import TrainingData

DEFAULT_PRESET = "small"
_SAMPLE_EVENTS = 4096
_SAMPLE_TOKENS = 1_000_000


def with_preset_defaults[Options: TrainOptions](options: Options, preset: Preset) -> Options:
    return replace(
        options,
        optimizer=options.optimizer or preset.optimizer,
        learning_rate=options.learning_rate or preset.learning_rate,
        batch_tokens=options.batch_tokens or preset.batch_tokens,
    )


def open_stores(options: TrainOptions) -> list[EventStore]:
    check_folder(options.out, options.overwrite, WEIGHTS)
    stores = [open_data(data, options) for data in options.data]
    for store in stores:
        if not len(store):
            raise NeptuneError(f"{store.name} has no events to train on. Check the file and the selection.")
        if options.augment.enabled and not store.detector.complete:
            note(f"{store.name}: with no --geometry, noise is added only to the modules that were hit at some time.")
    return stores


def model_detector(stores: Sequence[EventStore]) -> Detector:
    """The fullest table among the data sets'."""
    detector = max((store.detector for store in stores), key=lambda table: (table.complete, table.num_modules))
    return module_table(detector, detector.origin)


def new_backbone(preset: Preset, options: TrainOptions, detector: Detector) -> Backbone:
    config = with_changes(preset.config, options.backbone, "backbone")
    torch.manual_seed(options.seed)
    return BACKBONES[preset.backbone](config, recentered(detector, tuple(detector.origin)))


def map_stores(
    accelerator: Accelerator, stores: Sequence[EventStore], labels: Sequence[str], backbone: Backbone
) -> list[MappedEvents]:
    for store in stores:
        if missing := [name for name in backbone.extras if name not in store.extras]:
            raise NeptuneError(
                f"{store.name} has no hit column {missing[0]!r} (its extra columns: "
                f"{', '.join(store.extras) or 'none'}). Change backbone.extras."
            )
    with accelerator.local_main_process_first():  # It fills the Arrow cache, and the others find it there.
        return [MappedEvents(store, tuple(labels), backbone.extras) for store in stores]


def scaling_sample(data: TrainingData, options: TrainOptions) -> list[tuple[Events, np.ndarray]]:
    """Some training events of each data set as the network will see them, with their origin."""
    draw = data.cut(data.epoch(0)[:_SAMPLE_EVENTS], _SAMPLE_TOKENS)[0]
    return [(events, origin) for events, origin, _ in data.load(draw, options.augment)]
