"""Pretraining an encoder on unlabelled events."""

from dataclasses import dataclass, field, replace

from neptune.errors import NeptuneError
from neptune.models.model import Model
from neptune.models.presets import find_preset
from neptune.models.transformer import PointTransformer
from neptune.training import setup
from neptune.training.config import TrainOptions
from neptune.training.data import TrainingData
from neptune.training.holdout import HeldOutPoints
from neptune.training.loop import Trainer, start_accelerator
from neptune.training.masking import MaskConfig, MaskedPoints


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainOptions):
    mask: MaskConfig = field(default_factory=MaskConfig)


def pretrainer(options: PretrainOptions) -> Trainer:
    """Everything up to the first step. No label is read."""
    preset = find_preset(options.preset or setup.DEFAULT_PRESET)
    if preset.backbone != "transformer":
        raise NeptuneError(f"The preset {options.preset} has no tokens to mask. Pretrain tiny, small or paper.")
    options = setup.with_preset_defaults(options, preset)
    accelerator = start_accelerator(options)
    stores = setup.open_stores(options)
    detector = setup.model_detector(stores)
    backbone = setup.new_backbone(preset, options, detector)
    assert isinstance(backbone, PointTransformer)
    fits = backbone.config.fit_steps > 0
    mask = replace(options.mask, kind=options.mask.kind or ("points" if fits else "temporal"))
    if mask.kind == "points" and not fits:
        raise NeptuneError("mask.kind points trains the network's fit, and this one has none. Choose another kind.")
    backbone.set_readout(averaged=mask.kind != "points")
    sources = setup.map_stores(accelerator, stores, (), backbone)
    data = TrainingData(sources, None, options.data_weights, detector, backbone.cost, options.seed)
    backbone.fit_scaling(setup.scaling_sample(data, options)[0][0])
    model = Model(backbone, detector)
    model.provenance = {"command": "pretrain", "preset": options.preset or setup.DEFAULT_PRESET}
    ratio = () if mask.ratio is None else (mask.ratio,)
    objective = HeldOutPoints(model, *ratio) if mask.kind == "points" else MaskedPoints(model, str(mask.kind), *ratio)
    return Trainer(accelerator, objective, data, replace(options, mask=mask))


def pretrain(options: PretrainOptions) -> Model:
    """Train, write the checkpoint to `options.out`, and return the encoder."""
    trainer = pretrainer(options)
    trainer.run()
    return trainer.objective.model
