"""Pretraining an encoder on unlabelled events."""

from dataclasses import dataclass, field, replace

from neptune.models.model import Model
from neptune.progress import note
from neptune.training import setup
from neptune.training.config import MaskConfig, TrainOptions
from neptune.training.data import TrainingData
from neptune.training.loop import Trainer
from neptune.training.objectives import HeldOutHits, MaskedCoordinates, find_objective
from neptune.training.processes import Processes


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainOptions):
    mask: MaskConfig = field(default_factory=MaskConfig)


def pretrainer(options: PretrainOptions, processes: Processes | None = None) -> Trainer:
    """Everything up to the first step. No label is read."""
    start = setup.Start.of(options, None)
    options, data_sets = start.resolve(options), setup.open_data_sets(options)
    model = Model(*start.backbone(options, setup.model_detector(data_sets)))
    model.preset, model.provenance = start.preset_name, start.provenance("pretrain")
    kind = options.mask.kind or ("temporal" if model.backbone.cherenkov_delay is None else "points")
    options = replace(options, mask=replace(options.mask, kind=kind))
    built_in = HeldOutHits if kind == "points" else MaskedCoordinates
    objective = (find_objective(options.objective) if options.objective else built_in)(model, options)
    sources = setup.map_stores(data_sets, (), model.backbone)
    data = TrainingData(sources, model, options.augment, options.seed, options.data_weights)
    model.backbone.fit_scaling(setup.as_one(setup.scaling_sample(data, options)))
    return Trainer(processes or Processes(options), objective, data, options)


def pretrain(options: PretrainOptions) -> Model:
    """Train, write the checkpoint to `options.out`, and return the encoder."""
    model = setup.train(options, pretrainer)
    if setup.learnt_nothing(model):
        note(
            "Warning: this pretraining has learnt nothing. On held-out events it never beat the best constant guess. "
            "Give it more events or --epochs before you finetune it."
        )
    return model
