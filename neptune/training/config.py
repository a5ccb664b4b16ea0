"""The settings that pretraining and finetuning share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from neptune.errors import NeptuneError
from neptune.models.devices import DeviceName, Precision
from neptune.models.heads import LossKind
from neptune.readers import ReadOptions
from neptune.shifts.augment import AugmentConfig
from neptune.training.optimizers import OptimizerName

FREE_ON_RESUME = (
    *("out", "overwrite", "save_minutes", "max_minutes", "trackers", "log_steps"),
    *("compile", "micro_batch_tokens", "device", "workers"),
)
"""Options that change nothing in what is learnt, beyond rounding."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A part of the run with settings of its own. Whatever is null stays as the run has it."""

    share: float = 1.0
    """Its length, relative to the other stages'."""
    loss: LossKind = "robust"
    """robust minimises the log of the miss; squared and likelihood are the hex-CNN paper's two losses."""
    train: Literal["all", "uncertainty"] = "all"
    """Which weights move."""
    learning_rate: float | None = None
    """A constant rate, in place of the cosine schedule."""
    dropout: float | None = None
    """The rate of the backbone's dropout layers."""
    head_dropout: float | None = None
    """The rate in the prediction and uncertainty networks."""
    module_dropout: float | None = None
    """Replaces augment.module_dropout."""
    label_weights: dict[str, float] = field(default_factory=dict)
    """Replaces the weights of the targets with these labels."""
    first_data_only: bool = False
    """Train on the first data set alone, as on a baseline simulation after its variations."""

    def __post_init__(self) -> None:
        rates = (self.dropout, self.head_dropout, self.module_dropout)
        if not self.share > 0 or not all(0 <= (rate or 0) < 1 for rate in rates):
            raise NeptuneError("A stage's share must be positive, and its dropout rates must lie in [0, 1).")


@dataclass(frozen=True, kw_only=True)
class MaskConfig:
    """What the encoder is denied."""

    kind: Literal["points", "spatial", "temporal", "spatio-temporal"] | None = None
    """Whole points, or some coordinates of them. The default is points, or temporal without fit layers."""
    ratio: float | None = None
    """The chance that a point is masked. The default is 0.25 for points, and otherwise 0.75."""

    def __post_init__(self) -> None:
        if self.ratio is not None and not 0 < self.ratio <= 1:
            raise NeptuneError(f"mask.ratio must be above 0 and at most 1, got {self.ratio}.")
        if self.kind == "points" and self.ratio == 1:
            raise NeptuneError("mask.ratio 1 would leave no point to fit. Lower it, or choose another mask.kind.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ReadOptions):
    data: list[str] | str
    """One or more data sets: stores, or anything that `convert` reads."""
    out: Path
    """The checkpoint folder to write. The same command resumes a run that was stopped."""
    data_weights: list[float] = field(default_factory=list)
    """Each data set's share of the events in an epoch. By default every event counts once."""
    preset: str | None = None
    """tiny, small (the default), medium, paper; and for finetune hexcnn, hexcnn-paper, hexcnn-precut."""
    backbone: dict[str, Any] = field(default_factory=dict)
    """Changes to the preset, such as --backbone.depth 4."""
    epochs: float = 10
    """Passes over the training events."""
    steps: int | None = None
    """A number of optimiser steps, in place of epochs."""
    batch_tokens: int | None = None
    """About how many tokens one step takes, over all processes. The default is the preset's."""
    batch_events: int | None = None
    """A fixed number of events in a step, in place of batch_tokens."""
    micro_batch_tokens: int | None = None
    """Gradients accumulate over passes of at most this many tokens. The default is 8,192 a core, or 65,536 on a GPU."""
    optimizer: OptimizerName | None = None
    """muon gives weight matrices to Muon and the rest to AdamW. The default is the preset's."""
    learning_rate: float | None = None
    """The peak rate, between a warm-up and a cosine decay. The default is the preset's."""
    warmup: float = 0.03
    """The share of the run in which the rate rises."""
    weight_decay: float = 0.01
    """The decay of weight matrices."""
    clip: float = 1.0
    """The largest norm of the gradient."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    objective: str | None = None
    """The name of a plugin's objective, in place of the built-in one."""
    device: DeviceName = "auto"
    """auto takes a GPU if there is one."""
    workers: int | None = None
    """Loader processes. The default is none on a CPU, and on a GPU the spare cores, up to 14."""
    precision: Precision = "auto"
    """auto is bf16 on a GPU and float32 on a CPU."""
    compile: bool | None = None
    """Use torch.compile, which by default long runs on a GPU do. false also turns off the replay of CUDA graphs."""
    validation_events: int = 2000
    """How many events of the validation split choose the best model."""
    trackers: list[str] = field(default_factory=list)
    """accelerate's trackers to log to, such as tensorboard or wandb."""
    log_steps: int = 20
    """How often the loss, the rate, the gradient's norm and the wait for data are logged."""
    save_minutes: float = 10
    """How often the state to resume from is saved."""
    max_minutes: float | None = None
    """Save and stop after this long, ahead of a scheduler's limit."""
    seed: int = 0
    """The same seed gives the same model."""
    overwrite: bool = False
    """Replace a finished output, or an unfinished run that had other settings."""

    def __post_init__(self) -> None:
        if hasattr(super(), "__post_init__"):
            super().__post_init__()  # type: ignore[misc]
        if isinstance(self.data, str | Path):
            object.__setattr__(self, "data", [str(self.data)])
        positive = ("epochs", "steps", "batch_tokens", "batch_events", "micro_batch_tokens", "learning_rate", "clip")
        for name in (*positive, "validation_events", "log_steps"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise NeptuneError(f"--{name} must be positive, got {value}.")
        if min(self.seed, self.weight_decay, self.workers or 0) < 0 or not 0 <= self.warmup < 1:
            raise NeptuneError("--seed, --weight_decay and --workers may not be negative; --warmup must lie in [0, 1).")
        if not self.data:
            raise NeptuneError("--data names no data set. Give a store or a file.")
        if self.data_weights and (len(self.data_weights) != len(self.data) or min(self.data_weights) <= 0):
            raise NeptuneError(f"--data_weights needs one positive number for each of the {len(self.data)} data sets.")
