"""What a study compares, and under which shifts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from neptune.errors import NeptuneError
from neptune.evaluation.study.cleaning import CleaningConfig
from neptune.fits.config import Method as FitMethod
from neptune.readers import ReadOptions
from neptune.settings import from_values

_MEDIUM, _CUSTOM = "medium.", "custom."
_SET_BY_STUDY = {"data", "out", "task", "seed", "steps", "epochs", "batch_events", "batch_tokens", "pretrained"}
_SET_BY_STUDY |= {"select", "split", "shard", "data_weights", "events", "particles", "unlabeled"}


def settings_from[Settings](kind: type[Settings], given: Mapping[str, Any], name: str, **ours: Any) -> Settings:
    """A settings dataclass from a part of the study's file, called `name` in messages, and from the study's own."""
    if taken := given.keys() & _SET_BY_STUDY:
        raise NeptuneError(f"{name} sets {min(taken)}, which the study decides, to keep things equal. Leave it out.")
    try:
        return from_values(kind, {**given, **ours}, "settings")
    except ValueError as error:
        cause = error.__cause__ if isinstance(error.__cause__, NeptuneError) else error
        raise NeptuneError(f"{name}: {cause}") from None


@dataclass(frozen=True, kw_only=True)
class Method:
    """One way to get predictions. With a name alone, it is supervised training without augmentation."""

    name: str
    """Its name in the report."""
    augment: bool = False
    """Train, and pretrain, with augmentation."""
    clean: bool = False
    """Remove isolated hits from every event that the method sees."""
    oracle: bool = False
    """Train on the shifted events, with their labels. The first oracle is the reference for the others."""
    finetune: dict[str, Any] = field(default_factory=dict)
    """Options of `neptune finetune`, on top of the study's `training`."""
    pretrain: dict[str, Any] | None = None
    """Options of `neptune pretrain`, on top of the study's `training`. {} pretrains with the defaults."""
    pretrain_on: Literal["data", "simulation"] = "data"
    """Whose unlabelled events to pretrain on."""
    unlabeled: bool = False
    """Finetune with `--unlabeled`, on the data's unlabelled events."""
    checkpoints: list[str] = field(default_factory=list)
    """Finished models to stress, in place of training. Several count as the seeds of one method."""
    fit: FitMethod | None = None
    """A method of `neptune fit`, in place of training."""
    likelihood: dict[str, Any] = field(default_factory=dict)
    """That fit's options. Its tables are by default those that made the simulation."""
    only: list[str] = field(default_factory=list)
    """The names of the shifts to run it under. By default all."""

    def __post_init__(self) -> None:
        trains = self.augment or self.oracle or self.unlabeled or bool(self.finetune) or self.pretrain is not None
        if trains + bool(self.checkpoints) + bool(self.fit) > 1:
            raise NeptuneError(f"The method {self.name!r} mixes training, checkpoints and fit. Keep one of them.")
        if self.likelihood and self.fit in (None, "linefit"):
            raise NeptuneError(f"The method {self.name!r} has no likelihood to set. Give fit: track or cascade.")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """How "data" differs from simulation, at one strength or several."""

    name: str
    """Its name in the report."""
    shift: dict[str, Any] = field(default_factory=dict)
    """Options of `neptune shift` that make the data."""
    medium: dict[str, Any] = field(default_factory=dict)
    """Options of `neptune simulate` with which the data is simulated anew, such as scattering or hole_ice."""
    baseline: dict[str, Any] = field(default_factory=dict)
    """Options of `neptune shift` that make the simulation. The data does not inherit them."""
    vary: str | None = None
    """The option that takes each of the strengths: one of `shift`, medium.NAME, or custom.NAME of a plugin."""
    strengths: list[int | float] = field(default_factory=list)
    """The values of that option."""

    def __post_init__(self) -> None:
        if (self.vary is None) != (not self.strengths) or len(set(self.strengths)) < len(self.strengths):
            raise NeptuneError(f"The shift {self.name!r} needs both vary and distinct strengths, or neither.")

    def at(self, strength: float | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The data's `shift` and `medium`."""
        if self.vary is None:
            return self.shift, self.medium
        if self.vary.startswith(_MEDIUM):
            return self.shift, self.medium | {self.vary.removeprefix(_MEDIUM): strength}
        if self.vary.startswith(_CUSTOM):
            custom = self.shift.get("custom", {}) | {self.vary.removeprefix(_CUSTOM): strength}
            return self.shift | {"custom": custom}, self.medium
        return self.shift | {self.vary: strength}, self.medium


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ReadOptions):
    out: Path
    """The folder for the report and for all finished work. The same command resumes, or extends, a study."""
    title: str = "Robustness study"
    """The report's title."""
    task: str = "direction"
    """What methods train for; see `neptune finetune`."""
    simulation: dict[str, Any] = field(default_factory=dict)
    """Options of `neptune simulate` that make the events, such as kind."""
    data: str | None = None
    """Your own labelled events, in place of simulation. If any method trains on them, their test split is scored."""
    muons: str | None = None
    """The events that muon_share overlays. With simulation, bundles are simulated by default."""
    labels: list[int] = field(default_factory=lambda: [20_000])
    """How many labelled events each method gets, a ninth of them to validate. Several counts give a curve."""
    unlabelled_events: int = 20_000
    """How many other events there are to pretrain on."""
    test_events: int = 5000
    """How many events are scored. Of your own data, at most so many."""
    steps: int = 2000
    """The optimiser steps of every training on labels."""
    pretraining_steps: int | None = None
    """Those of every pretraining. By default the same."""
    batch_events: int = 128
    """The events in each step."""
    training: dict[str, Any] = field(default_factory=dict)
    """Options that `pretrain` and `finetune` share, such as preset, for every method."""
    seeds: int = 3
    """How often each method is trained."""
    seed: int = 0
    """Of the events and their shifts, which all methods and trainings share."""
    weights: str | None = None
    """A label or expression that weights the test events; see `neptune evaluate`."""
    flux: str | float | None = None
    """The flux with which simulated neutrinos are weighted."""
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    methods: list[Method] = field(default_factory=list)
    """What to compare. Easiest in YAML."""
    shifts: list[Scenario] = field(default_factory=list)
    """The ways in which data differs from simulation. Easiest in YAML."""
    dry_run: bool = False
    """Check the settings, say how much is left to train, and stop."""

    def __post_init__(self) -> None:
        if (self.data is None) == (not self.simulation):
            raise NeptuneError("A study needs one source of events: either simulation, as in {kind: track}, or data.")
        if self.data is None and (given := [n for n, v in vars(ReadOptions()).items() if getattr(self, n) != v]):
            raise NeptuneError(f"--{given[0]} says how to read data. For simulated events, use the key simulation.")
        counts = (self.unlabelled_events, self.test_events, self.steps, self.batch_events, self.seeds)
        if (
            min(*counts, min(self.labels, default=0), 1 if self.pretraining_steps is None else self.pretraining_steps)
            < 1
        ):
            raise NeptuneError("The numbers of labels, events, steps and seeds must be positive.")
        if self.seed < 0:
            raise NeptuneError(f"--seed may not be negative, got {self.seed}.")
        if not self.shifts:
            raise NeptuneError(
                "The study has no shifts. List some, as in shifts: [{name: Noise, shift: {noise_hz: 100}}]."
            )
        if unknown := {name for method in self.methods for name in method.only} - {shift.name for shift in self.shifts}:
            raise NeptuneError(f"A method is only for {min(unknown)!r}, which is not the name of a shift.")
        for key in ("methods", "shifts"):
            names = [entry.name for entry in getattr(self, key)]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise NeptuneError(f"Two {key} are called {repeated[0]!r}. Rename one.")
