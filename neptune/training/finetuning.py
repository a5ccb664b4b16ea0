"""Training for a task on labelled events, from a pretrained model or from scratch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from neptune.errors import NeptuneError
from neptune.events import Detector, EventStore
from neptune.events.events import numeric_column
from neptune.models.backbone import Backbone
from neptune.models.checkpoint import load_model
from neptune.models.frame import module_table, recentered, shared_origin
from neptune.models.model import Model
from neptune.models.presets import Preset, find_preset
from neptune.models.readout import FitReadout
from neptune.models.tasks import TASKS, Target
from neptune.models.transformer import PointTransformer
from neptune.progress import note
from neptune.readers import ReadOptions, open_data
from neptune.settings import with_changes
from neptune.training import setup
from neptune.training.adaptation import WithUnlabeled, matched_augmentation
from neptune.training.config import Stage, TrainOptions
from neptune.training.data import TrainingData
from neptune.training.labelled import labelled, mean_weight
from neptune.training.loop import Trainer, start_accelerator
from neptune.training.objectives import Supervised
from neptune.training.recalibration import fit_intervals, observe

_MAX_CLASSES = 100
_CONTINUED_RATE = 0.15
"""Of the preset's learning rate, for a model that has the task already. The full rate would undo what it knows."""


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(TrainOptions):
    task: str
    """direction, double-cascade, energy, vertex, cascade, bundle, or any label column. With targets, just a name."""
    targets: list[Target] = field(default_factory=list)
    """What to predict, in place of a named task's targets. Easiest in YAML."""
    pretrained: str | None = None
    """A folder, Hub id or shipped name (neptune-small) to start from. Without it, training starts from scratch."""
    unlabeled: str | None = None
    """Your real data, whose labels are never read. Augmentation is widened until it covers the data's noise."""
    unlabeled_weight: float = 0.0
    """Above 0, such as 1, pretraining's loss on that data is kept with this weight. A step takes twice as long."""
    mode: Literal["expand", "full", "probe"] | None = None
    """expand (a transformer's default) freezes it and adds blocks; full trains everything; probe only the heads."""
    new_blocks: int | None = None
    """How many blocks expand adds. The default is one for every four, and at least one."""
    head: dict[str, Any] = field(default_factory=dict)
    """Changes to the preset's heads: --head.width and --head.layers."""
    stages: list[Stage] = field(default_factory=list)
    """Parts of the run with settings of their own. Easiest in YAML."""
    event_weights: str | None = None
    """A label that weights each event's loss."""
    adaptive_label_weights: bool = False
    """Weight each target by the inverse of its current root-mean-square error."""
    calibration_events: int = 10_000
    """How many events of the validation split calibrate the uncertainties."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained is None and (self.mode not in (None, "full") or self.new_blocks is not None):
            raise NeptuneError("--mode and --new_blocks say how to use a pretrained model. Pass it as --pretrained.")
        if self.pretrained is not None and self.backbone:
            raise NeptuneError("A pretrained model's backbone cannot be changed. Leave out --backbone.")
        if min(self.new_blocks or 0, self.calibration_events - 1) < 0:
            raise NeptuneError("--new_blocks may not be negative, and --calibration_events must be positive.")
        if not 0 <= self.unlabeled_weight < float("inf"):
            raise NeptuneError(f"--unlabeled_weight may not be negative, got {self.unlabeled_weight}.")
        if self.unlabeled_weight and self.unlabeled is None:
            raise NeptuneError("--unlabeled_weight weights a loss on your data. Pass the data as --unlabeled.")


def _targets(options: FinetuneOptions, store: EventStore) -> Sequence[Target]:
    """A label column becomes a classification if it holds text or true and false, and a regression otherwise."""
    if options.targets or options.task in TASKS:
        return options.targets or TASKS[options.task]
    label = options.task
    if label not in store.label_names:
        raise NeptuneError(
            f"{label!r} is neither a task ({', '.join(TASKS)}) nor a label of {store.name} "
            f"({', '.join(store.label_names) or 'it has none'}). Choose one of these for --task."
        )
    column = store.labels([label])[label].drop_null()
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        classes = sorted(pc.unique(column).to_pylist())
        if len(classes) > _MAX_CLASSES:
            raise NeptuneError(f"The label {label!r} has {len(classes):,} values; the limit is {_MAX_CLASSES} classes.")
        return [Target(label=label, head="class", classes=tuple(classes))]
    values = numeric_column(pa.table({label: column}), label, len(column))
    if np.isin(values, (0, 1)).all():
        return [Target(label=label, head="class")]
    return [Target(label=label, log=bool(0 < values.min() * 100 < values.max()) and Target(label=label).axis is None)]


def _adapt(pretrained: Model, detector: Detector, options: FinetuneOptions) -> tuple[Any, Detector]:
    """The pretrained backbone, frozen and grown as the mode says, and the detector that it will then know."""
    backbone = pretrained.backbone
    origin = shared_origin(pretrained.detector, detector)
    if origin is None:
        moved = type(backbone)(backbone.config, recentered(detector, tuple(detector.origin)))
        moved.load_state_dict(backbone.state_dict())
        backbone = moved
    elif detector.complete and not pretrained.detector.complete:
        detector = module_table(detector, origin)
    else:
        detector = pretrained.detector

    torch.manual_seed(options.seed)
    mode = options.mode or ("expand" if isinstance(backbone, PointTransformer) else "full")
    if mode == "probe":
        backbone.requires_grad_(False)
    elif isinstance(backbone, PointTransformer):
        if mode == "expand":
            depth = backbone.config.depth
            backbone.expand(max(1, depth // 4) if options.new_blocks is None else options.new_blocks)
        if backbone.config.averaged:
            backbone.set_readout(averaged=False)
    elif mode == "expand":
        raise NeptuneError(f"{options.pretrained} has no transformer blocks to expand. Use --mode full or probe.")
    return backbone, detector


def _has_fit_to_train(backbone: Backbone) -> bool:
    fit = backbone.readout if isinstance(backbone, PointTransformer) else None
    return isinstance(fit, FitReadout) and fit.trust.weight.requires_grad


def _open_unlabeled(options: FinetuneOptions, detector: Detector) -> EventStore:
    """The options that say how to read files apply to it, and those that choose among the labelled events do not."""
    assert options.unlabeled is not None
    reading = {name: getattr(options, name) for name in ("geometry", "pulses", "columns", "medium")}
    store = open_data(options.unlabeled, ReadOptions(**reading))
    if not len(store):
        raise NeptuneError(f"{store.name} has no events to learn from. Check the file, or leave out --unlabeled.")
    if shared_origin(detector, store.detector) is None:
        raise NeptuneError(
            f"--unlabeled {store.name} is from another detector ({store.detector.name}) than the labelled events "
            f"({detector.name}). Simulate that detector, or pass the geometry that they share as --geometry."
        )
    return store


def _calibrate(trainer: Trainer) -> None:
    model, options = trainer.objective.model, trainer.options
    assert isinstance(options, FinetuneOptions)
    if model.require_predictor().calibrations:
        # Users apply the model to events as they are, and to noisier ones.
        versions = dict.fromkeys([options.augment, replace(options.augment, enabled=False)])
        seen = [trainer.held_out(options.calibration_events, augment, partial(observe, model)) for augment in versions]
        fit_intervals(model, [batch for version in seen for batch in version])


def finetuner(options: FinetuneOptions) -> Trainer:
    """Everything up to the first step."""
    accelerator = start_accelerator(options)
    stores = setup.open_stores(options)
    targets = _targets(options, stores[0])
    if unknown := {name for stage in options.stages for name in stage.label_weights} - {t.label for t in targets}:
        raise NeptuneError(f"A stage weights {min(unknown)!r}, which is not the label of any target.")
    detector = setup.model_detector(stores)

    pretrained = None if options.pretrained is None else load_model(options.pretrained)
    preset_name = options.preset or setup.DEFAULT_PRESET
    if pretrained is not None:
        preset_name = pretrained.provenance.get("preset", preset_name)
        if options.preset not in (None, preset_name):
            raise NeptuneError(f"{options.pretrained} has the preset {preset_name}. Leave out --preset.")
    preset: Preset = find_preset(preset_name)
    if pretrained is not None and pretrained.targets == tuple(targets):
        preset = replace(preset, learning_rate=_CONTINUED_RATE * preset.learning_rate)
    options = setup.with_preset_defaults(options, preset)
    unlabeled = None if options.unlabeled is None else _open_unlabeled(options, detector)
    if unlabeled is not None and options.augment.enabled:
        options = replace(options, augment=matched_augmentation(options.augment, stores, unlabeled))
        note(f"To cover {unlabeled.name}, augmentation adds up to {options.augment.max_noise_hz:,.0f} Hz of noise.")
    if pretrained is None:
        backbone = setup.new_backbone(preset, options, detector)
    else:
        backbone, detector = _adapt(pretrained, detector, options)
    model = Model(backbone, detector, options.task, targets, with_changes(preset.head, options.head, "head"))
    model.provenance = {"command": "finetune", "preset": preset_name}
    predictor = model.require_predictor()

    labels = [name for target in targets for name in target.columns] + list(filter(None, [options.event_weights]))
    sources = setup.map_stores(accelerator, stores, labels, backbone)
    usable = labelled(model, sources)
    data = TrainingData(sources, usable, options.data_weights, detector, backbone.cost, options.seed)
    objective = Supervised(model, options.event_weights, options.adaptive_label_weights)

    sample = setup.scaling_sample(data, options)
    if pretrained is None:
        backbone.fit_scaling(sample[0][0])
    for head, *parts in zip(predictor.heads, *(model.truths(*part) for part in sample), strict=True):
        truth = torch.from_numpy(np.concatenate(parts))
        if len(truth := truth[truth.isfinite().all(1)]):
            head.fit_scaling(truth)
    if options.event_weights is not None:
        objective.mean_event_weight.fill_(mean_weight(sources, usable, options.event_weights))
    if pretrained is not None:
        model.provenance["pretrained"] = pretrained.provenance
        same_heads = (pretrained.targets, pretrained.head_config) == (model.targets, model.head_config)
        if same_heads and pretrained.require_predictor().prediction.first.in_features == backbone.width:
            predictor.load_state_dict(pretrained.require_predictor().state_dict())
    if unlabeled is None or not options.unlabeled_weight:
        return Trainer(accelerator, objective, data, options, options.stages)
    if not _has_fit_to_train(backbone):
        raise NeptuneError(
            "--unlabeled_weight trains the fit of tiny or small, and this run trains none. Leave it out."
        )
    pool = TrainingData(setup.map_stores(accelerator, [unlabeled], (), backbone), None, [], detector, backbone.cost, 0)
    return Trainer(accelerator, WithUnlabeled(objective, pool, options.unlabeled_weight), data, options, options.stages)


def finetune(options: FinetuneOptions) -> Model:
    """Train, calibrate, write the checkpoint to `options.out`, and return the model."""
    trainer = finetuner(options)
    trainer.run(finish=_calibrate)
    return trainer.objective.model
