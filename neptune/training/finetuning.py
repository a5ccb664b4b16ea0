"""Training for a task on labelled events, from a pretrained model or from scratch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from neptune.errors import NeptuneError
from neptune.events import Detector, EventStore
from neptune.models.frame import shared_origin
from neptune.models.heads import build_head
from neptune.models.model import Model
from neptune.models.tasks import TASKS, Target
from neptune.progress import note
from neptune.readers import ReadOptions, open_data
from neptune.settings import with_changes
from neptune.training import setup
from neptune.training.config import Stage, TrainOptions
from neptune.training.data import TrainingData
from neptune.training.labelled import labelled, mean_weight, target_of
from neptune.training.loop import Trainer
from neptune.training.matching import matched_augmentation
from neptune.training.objectives import Objective, Supervised, find_objective
from neptune.training.objectives.joint import Joint
from neptune.training.processes import Processes
from neptune.training.recalibration import fit_intervals, observe

_CONTINUED_RATE = 0.15
"""Of the preset's learning rate, for a model that has the task already. The full rate would undo what it knows."""


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(TrainOptions):
    task: str
    """direction, double-cascade, energy, vertex, cascade, bundle, or any label column. With targets, just a name."""
    targets: list[Target] = field(default_factory=list)
    """What to predict, in place of a named task's targets. Easiest in YAML."""
    pretrained: str | None = None
    """A folder, shipped name (neptune-small) or hf:OWNER/NAME to start from. The default is to start afresh."""
    unlabeled: str | None = None
    """Your real data, whose labels are never read. Augmentation is widened until it covers the data's noise."""
    unlabeled_weight: float = 0.0
    """Above 0, such as 1, pretraining's loss on that data is kept with this weight. A step takes twice as long."""
    mode: Literal["expand", "full", "probe"] | None = None
    """expand (the default after pretraining) freezes it and adds layers; full trains all; probe only the heads."""
    new_blocks: int | None = None
    """How many layers expand adds. The default is two fit layers, or without those a block for every four."""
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


def _targets(options: FinetuneOptions, stores: Sequence[EventStore]) -> tuple[Target, ...]:
    """The targets, each with its columns filled in."""
    targets = options.targets or TASKS.get(options.task) or [target_of(options.task, stores)]
    if unknown := {name for stage in options.stages for name in stage.label_weights} - {t.label for t in targets}:
        raise NeptuneError(f"A stage weights {min(unknown)!r}, which is not the label of any target.")
    return tuple(build_head(target).target for target in targets)


def _open_unlabeled(options: FinetuneOptions, detector: Detector) -> EventStore:
    """The options that say how to read files apply to it, and those that choose among the labelled events do not."""
    assert options.unlabeled is not None
    reading = {name: getattr(options, name) for name in ("geometry", "pulses", "columns", "medium", "units", "times")}
    store = open_data(options.unlabeled, ReadOptions(**reading))
    if not len(store):
        raise NeptuneError(f"{store.name} has no events to learn from. Check the file, or leave out --unlabeled.")
    if shared_origin(detector, store.detector) is None:
        raise NeptuneError(
            f"--unlabeled {store.name} is from another detector ({store.detector.name}) than the labelled events "
            f"({detector.name}). Simulate that detector, or pass the geometry that they share as --geometry."
        )
    return store


def _model(options: FinetuneOptions, start: setup.Start, targets: Sequence[Target], detector: Detector) -> Model:
    provenance = start.provenance("finetune")
    backbone, detector = start.backbone(options, detector)
    if start.pretrained is not None:
        # Freezing protects what data has taught. A model from simulation, or from another detector, has none of that.
        from_data = not start.pretrained.targets or start.pretrained.provenance.get("adaptation", {}).get("helped")
        from_data = from_data and backbone is start.pretrained.backbone
        usual = backbone.finetuning_modes[0] if from_data or options.new_blocks is not None else "full"
        backbone.adapt(options.mode or usual, options.new_blocks)
    model = Model(backbone, detector, options.task, targets, with_changes(start.preset.head, options.head, "head"))
    model.preset, model.provenance = start.preset_name, provenance
    return model


def _data(
    options: FinetuneOptions, model: Model, data_sets: Sequence[Sequence[EventStore]]
) -> tuple[TrainingData, float]:
    """The events that have labels, and their mean weight."""
    labels = [name for target in model.targets for name in target.columns] + list(filter(None, [options.event_weights]))
    sources = setup.map_stores(data_sets, labels, model.backbone)
    mapped = [source.events for source in sources]
    usable = labelled(model, mapped)
    sources = [replace(source, usable=mask) for source, mask in zip(sources, usable, strict=True)]
    weight = 1.0 if options.event_weights is None else mean_weight(mapped, usable, options.event_weights)
    return TrainingData(sources, model, options.augment, options.seed, options.data_weights), weight


def _fit_scaling(model: Model, pretrained: Model | None, data: TrainingData, options: FinetuneOptions) -> None:
    """What a pretrained model knows already stays: the scale of its inputs, and heads for the same targets."""
    sample, predictor = setup.scaling_sample(data, options), model.require_predictor()
    if pretrained is None:
        model.backbone.fit_scaling(setup.as_one(sample))
    elif (pretrained.targets, pretrained.head_config) == (model.targets, model.head_config):
        known = pretrained.require_predictor()
        if known.prediction.first.in_features == model.backbone.width:
            predictor.load_state_dict(known.state_dict())
            return
    for head, *parts in zip(predictor.heads, *(model.truths(*part) for part in sample), strict=True):
        truth = torch.from_numpy(np.concatenate(parts))
        if len(truth := truth[truth.isfinite().all(1)]):
            head.fit_scaling(truth)


def _objective(options: FinetuneOptions, model: Model, event_weight: float, unlabeled: EventStore | None) -> Objective:
    objective = (find_objective(options.objective) if options.objective else Supervised)(model, options)
    if not isinstance(objective, Supervised):
        raise NeptuneError(
            f"The objective {options.objective} is for pretrain. Finetuning needs a subclass of Supervised."
        )
    objective.mean_event_weight.fill_(event_weight)
    if unlabeled is None or not options.unlabeled_weight:
        return objective
    backbone = model.backbone
    if backbone.cherenkov_delay is None or not any(weight.requires_grad for weight in backbone.parameters()):
        raise NeptuneError("--unlabeled_weight trains fit layers, and this run trains none. Leave it out.")
    as_it_is = replace(options.augment, enabled=False)
    return Joint(objective, options, TrainingData(setup.map_stores([[unlabeled]], (), backbone), model, as_it_is, 0))


def _calibrate(trainer: Trainer) -> None:
    model, options = trainer.objective.model, trainer.options
    assert isinstance(options, FinetuneOptions)
    if model.require_predictor().calibrations:
        # Users apply the model to events as they are, and to noisier ones.
        versions = dict.fromkeys([options.augment, replace(options.augment, enabled=False)])
        seen = [trainer.held_out(options.calibration_events, augment, partial(observe, model)) for augment in versions]
        fit_intervals(model, [batch for version in seen for batch in version])


def finetuner(options: FinetuneOptions, processes: Processes | None = None) -> Trainer:
    """Everything up to the first step: the settings are resolved, and then the model, data and objective built."""
    start, data_sets = setup.Start.of(options, options.pretrained), setup.open_data_sets(options)
    stores, detector = [store for stores in data_sets for store in stores], setup.model_detector(data_sets)
    targets = _targets(options, stores)
    unlabeled = None if options.unlabeled is None else _open_unlabeled(options, detector)
    augment = options.augment
    if unlabeled is not None and augment.enabled:
        augment = matched_augmentation(augment, stores, unlabeled)
        note(f"To cover {unlabeled.name}, augmentation adds up to {augment.max_noise_hz:,.0f} Hz of noise.")
    continued = start.pretrained is not None and start.pretrained.targets == targets
    resolved = start.resolve(replace(options, augment=augment), _CONTINUED_RATE if continued else 1.0)

    model = _model(resolved, start, targets, detector)
    data, event_weight = _data(resolved, model, data_sets)
    _fit_scaling(model, start.pretrained, data, resolved)
    objective = _objective(resolved, model, event_weight, unlabeled)
    return Trainer(processes or Processes(resolved), objective, data, resolved, resolved.stages, _calibrate)


def finetune(options: FinetuneOptions) -> Model:
    """Train, calibrate, write the checkpoint to `options.out`, and return the model."""
    return setup.train(options, finetuner)
