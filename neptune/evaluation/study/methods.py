"""From a study's methods to the functions that predict, trained where they need it."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from neptune.caches import caches_in
from neptune.errors import NeptuneError
from neptune.evaluation.study.config import Method, settings_from
from neptune.evaluation.study.samples import Domain, Samples
from neptune.evaluation.study.work import Work
from neptune.events import Events
from neptune.fits.config import LikelihoodConfig
from neptune.fits.methods import fitter
from neptune.models.checkpoint import load_model
from neptune.models.presets import find_preset
from neptune.progress import note
from neptune.training.config import FREE_ON_RESUME
from neptune.training.finetuning import FinetuneOptions, finetune
from neptune.training.pretraining import PretrainOptions, pretrain
from neptune.training.setup import DEFAULT_PRESET

Predict = Callable[[Events], Any]
"""From events to their predictions: an Arrow table, a pandas frame or a dict of arrays."""


@dataclass(frozen=True)
class Run:
    """One seed of one method."""

    identity: Any
    """What its predictions depend on. None if that is unknown, so that its scores cannot be kept."""
    load: Callable[[], Predict]
    trainings: tuple[Work, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How a finished model was trained."""


def _loaded(name: str | Path) -> Predict:
    return load_model(name).to("cuda" if torch.cuda.is_available() else "cpu").predict


def _checkpoint_run(name: str) -> Run:
    model = load_model(name)
    model.require_predictor()
    digest = hashlib.sha256(repr((model.backbone.config, model.targets)).encode())
    for weight in model.state_dict().values():
        digest.update(weight.numpy().tobytes())
    return Run(digest.hexdigest(), partial(_loaded, name), provenance=model.provenance)


def fixed_runs(method: Method, function: Predict | None, simulation: Mapping[str, Any]) -> list[Run]:
    """The runs of a method that needs no training, and otherwise none."""
    if function is not None:
        if method != Method(name=method.name, clean=method.clean, only=method.only):
            raise NeptuneError(f"The method {method.name!r} is a function, so only clean applies. Drop its other keys.")
        return [Run(None, lambda: function)]
    if method.fit:
        medium = {name: simulation[name] for name in ("tables", "efficiency") if name in simulation}
        config = settings_from(LikelihoodConfig, medium | method.likelihood, f"The method {method.name!r}")
        return [Run([method.fit, asdict(replace(config, workers=None))], partial(fitter, method.fit, config))]
    return [_checkpoint_run(name) for name in method.checkpoints]


class Recipe:
    """How one method trains. Its settings are checked here, ahead of any long work."""

    def __init__(self, method: Method, samples: Samples) -> None:
        self.method, self.samples, self.study = method, samples, samples.options
        study = self.study
        values = study.training | method.finetune
        self.pretraining = None
        if method.pretrain is not None:
            # The encoder decides the network.
            network = {key: values.pop(key) for key in ("preset", "backbone") if key in values}
            steps = study.pretraining_steps or study.steps
            self.pretraining = self._options(PretrainOptions, study.training | network | method.pretrain, steps=steps)
        encoder, unlabeled = None if self.pretraining is None else "encoder", "events" if method.unlabeled else None
        ours = {"steps": study.steps, "task": study.task, "pretrained": encoder, "unlabeled": unlabeled}
        self.finetuning = self._options(FinetuneOptions, values, **ours)
        preset = find_preset((self.pretraining or self.finetuning).preset or DEFAULT_PRESET)
        if self.pretraining is not None and preset.backbone != "transformer":
            raise NeptuneError(f"The method {method.name!r} has no tokens to mask. Pretrain tiny, small or paper.")

    def _options(self, kind: type, values: dict[str, Any], **ours: Any) -> Any:
        # With overwrite, a stopped run still resumes, and starts again only if it cannot.
        ours |= {"data": "events", "out": "model", "batch_events": self.study.batch_events, "overwrite": True}
        options: Any = settings_from(kind, values, f"The method {self.method.name!r}", **ours)
        return replace(options, augment=replace(options.augment, enabled=self.method.augment))

    def run(self, simulation: Domain, data: Domain, labels: int, seed: int) -> Run:
        """Labels come from `simulation`, unless this is an oracle."""
        method, inputs = self.method, {}
        if self.pretraining is not None:
            domain = data if method.pretrain_on == "data" else simulation
            unlabelled = self.samples.sample(domain, "unlabelled", self.study.unlabelled_events, method.clean)
            inputs["pretrained"] = self._training("encoder", pretrain, self.pretraining, seed, {"data": unlabelled})
        encoders = tuple(inputs.values())
        if method.unlabeled:
            inputs["unlabeled"] = self.samples.sample(data, "unlabelled", self.study.unlabelled_events, method.clean)
        inputs["data"] = self.samples.sample(data if method.oracle else simulation, "labelled", labels, method.clean)
        model = self._training("model", finetune, self.finetuning, seed, inputs)
        return Run(model, lambda: _loaded(model.result()), (*encoders, model))

    def _training(
        self, kind: str, train: Callable[[Any], Any], options: Any, seed: int, inputs: dict[str, Work]
    ) -> Work:
        """`inputs` are the options that name other work."""
        options = replace(options, seed=seed)

        def make(path: Path) -> None:
            paths = {name: str(work.result()) for name, work in inputs.items()}
            note(f"Training the {kind} of {self.method.name!r}, seed {options.seed}.")
            # Arrow copies of every shifted sample would otherwise pile up in the user's home.
            cache = path.with_name("arrow")
            with caches_in(cache):
                train(replace(options, out=path, **paths))
            shutil.rmtree(cache, ignore_errors=True)

        settings = {name: value for name, value in asdict(options).items() if name not in FREE_ON_RESUME}
        return Work.named(self.study.out, kind, [settings, inputs], make)
