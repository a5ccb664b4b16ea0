"""Pretraining on unlabelled events: a new encoder, or more for a finished model."""

from dataclasses import dataclass, field, replace

import numpy as np

from neptune.errors import NeptuneError
from neptune.models.model import Model
from neptune.progress import note
from neptune.training import setup
from neptune.training.config import MaskConfig, Stage, TrainOptions
from neptune.training.data import TrainingData
from neptune.training.loop import Trainer
from neptune.training.objectives import HeldOutHits, MaskedCoordinates, Objective, find_objective
from neptune.training.objectives.adapting import Adapting, LikelihoodAlone
from neptune.training.processes import Processes
from neptune.training.verdict import Verdict, half_angles, widen_radius

_ADAPTING_RATE = 0.3
"""Of the preset's learning rate."""
_LIKELIHOOD_SHARE = 0.15
"""The share of an adaptation in which the likelihood learns alone."""


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainOptions):
    pretrained: str | None = None
    """A model to adapt to the data: a folder, a shipped name or hf:OWNER/NAME. Its heads still predict afterwards."""
    mask: MaskConfig = field(default_factory=MaskConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained is not None and (self.backbone or self.objective or self.mask.kind not in (None, "points")):
            raise NeptuneError(
                "--pretrained adapts a model as it is. Leave out --backbone, --objective and --mask.kind."
            )


def _new_encoder(options: PretrainOptions, model: Model) -> tuple[PretrainOptions, Objective]:
    kind = options.mask.kind or ("temporal" if model.backbone.cherenkov_delay is None else "points")
    options = replace(options, mask=replace(options.mask, kind=kind))
    built_in = HeldOutHits if kind == "points" else MaskedCoordinates
    objective = (find_objective(options.objective) if options.objective else built_in)(model, options)
    model.finds_tracks = isinstance(objective, HeldOutHits)
    return options, objective


def _with_its_heads(model: Model, old: Model, name: str) -> Model:
    if model.backbone.cherenkov_delay is None or not (
        old.finds_tracks or (old.targets and "dir_x" in old.column_names)
    ):
        raise NeptuneError(
            f"Adapting improves the direction that fit layers find, and {name} has no such direction. "
            "Adapt a model that has, or use `neptune finetune --unlabeled`."
        )
    model = Model(model.backbone, model.detector, old.task, old.targets, old.head_config)
    model.load_state_dict(old.state_dict())
    model.finds_tracks = old.finds_tracks
    return model


def _keep_the_better(trainer: Trainer) -> None:
    objective, data = trainer.objective, trainer.data
    assert isinstance(objective, Adapting)
    parts = data.unaugmented(data.validation[: trainer.options.validation_events])
    before, after = (
        np.vstack([half_angles(model, part) for part in parts]) for model in (objective.before, objective.model)
    )
    verdict = Verdict.of(before[:, 0], after[:, 0])
    objective.model.provenance["adaptation"] = verdict._asdict() | {"helped": verdict.helped}
    if verdict.helped:
        widen_radius(objective.model, after)
    else:
        objective.model.load_state_dict(objective.before.state_dict())


def pretrainer(options: PretrainOptions, processes: Processes | None = None) -> Trainer:
    """Everything up to the first step. No label is read."""
    start, data_sets = setup.Start.of(options, options.pretrained), setup.open_data_sets(options)
    options = start.resolve(options, 1.0 if start.pretrained is None else _ADAPTING_RATE)
    provenance, model = start.provenance("pretrain"), Model(*start.backbone(options, setup.model_detector(data_sets)))
    if start.pretrained is not None:
        model = _with_its_heads(model, start.pretrained, str(options.pretrained))
    model.preset, model.provenance = start.preset_name, provenance
    sources, processes = setup.map_stores(data_sets, (), model.backbone), processes or Processes(options)
    data = TrainingData(sources, model, options.augment, options.seed, options.data_weights)
    if start.pretrained is None:
        options, objective = _new_encoder(options, model)
        model.backbone.fit_scaling(setup.as_one(setup.scaling_sample(data, options)))
        return Trainer(processes, objective, data, options)
    alone = LikelihoodAlone(share=_LIKELIHOOD_SHARE, learning_rate=3 * start.preset.learning_rate)
    stages = [alone, Stage(share=1 - _LIKELIHOOD_SHARE)]
    return Trainer(processes, Adapting(model, options), data, options, stages, _keep_the_better)


def pretrain(options: PretrainOptions) -> Model:
    """Train, write the checkpoint to `options.out`, and return the model."""
    model = setup.train(options, pretrainer)
    if adaptation := model.provenance.get("adaptation"):
        note(str(Verdict(*(adaptation[name] for name in Verdict._fields))))
    elif setup.learnt_nothing(model):
        note(
            "Warning: this pretraining has learnt nothing. On held-out events it never beat the best constant guess. "
            "Give it more events or --epochs before you finetune it."
        )
    return model
