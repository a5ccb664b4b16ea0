"""The one training loop: when steps are taken, validated and saved, and what becomes of a run that goes wrong."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from neptune.errors import NeptuneError, StoppedEarly
from neptune.memory import keep_freed_memory
from neptune.models.batch import Batch
from neptune.models.checkpoint import save_model, write_checkpoint
from neptune.models.locating import WEIGHTS
from neptune.models.model import Model
from neptune.ops.sampling import triton_runs
from neptune.outputs import output_folder
from neptune.progress import progress
from neptune.readers import ReadOptions
from neptune.shifts.augment import AugmentConfig
from neptune.stopping import stopping_later
from neptune.training.config import FREE_ON_RESUME, Stage, TrainOptions
from neptune.training.data import TrainingData
from neptune.training.loader import Loader
from neptune.training.objectives import Objective
from neptune.training.processes import Processes
from neptune.training.schedule import Step, plan_steps
from neptune.training.state import STEP_LOG, RunFolder, RunState
from neptune.training.update import StepResult, Updater
from neptune.training.watching import StepLog

MOST_SKIPPED_STEPS = 10
"""So many steps in a row without a finite loss stop a run."""
_RATE_AFTER_DIVERGING = 0.3
_EVENTS_WORTH_COMPILING = 2_000_000
_KNOWN_BY_CONTENT = ("data", "unlabeled", "pretrained", *(entry.name for entry in fields(ReadOptions)))
"""Options that name and read files. A run that resumes compares what they gave, so that files may move."""


class Trainer:
    def __init__(
        self,
        processes: Processes,
        objective: Objective,
        data: TrainingData,
        options: TrainOptions,
        stages: Sequence[Stage] = (),
        finish: Callable[["Trainer"], None] = lambda _: None,
    ) -> None:
        """`options` have the preset's defaults filled in. `finish` is applied to each model before it is written."""
        keep_freed_memory()
        self.processes, self.data, self.options, self.stages, self._finish = processes, data, options, stages, finish
        self.settings = {name: value for name, value in asdict(options).items() if name not in FREE_ON_RESUME}
        identity = {name: value for name, value in self.settings.items() if name not in _KNOWN_BY_CONTENT}
        identity["set of events"] = hashlib.sha256((data.fingerprint + objective.fingerprint).encode()).hexdigest()
        identity["pretrained model"] = objective.model.provenance.get("pretrained_weights")
        objective.model.precision = options.precision
        self.objective = objective.to(processes.device)
        self.loader, self.updater = Loader(objective, data, options, processes), Updater(objective, options, processes)
        self.folder, self.state = RunFolder(options.out), RunState(identity, objective, self.updater.optimizers)
        on_gpu = processes.device.type == "cuda"
        if on_gpu and objective.replays() and options.compile is not False:
            self.updater.shapes = self.loader.fix_shapes()
        if options.compile or (options.compile is None and on_gpu and self._is_long() and triton_runs()):
            objective.compile_layers()

    def _is_long(self) -> bool:
        first = next(self.steps())
        events = (
            self.options.steps * len(first.draw) if self.options.steps else self.options.epochs * self.data.epoch_size
        )
        return events > _EVENTS_WORTH_COMPILING

    def steps(self) -> Iterator[Step]:
        """The steps that are left."""
        return plan_steps(self.data, self.options, self.stages, replace(self.state.position))

    def held_out[T](self, limit: int, augment: AugmentConfig, work: Callable[[Batch], T]) -> list[T]:
        """Apply `work` to batches of validation events, augmented alike every time. Every process gets all results."""
        self.objective.eval()
        results = []
        with self.objective.model.answering():
            for draw in self.data.cut(self.data.validation[:limit], 4 * self.loader.tokens * self.processes.count):
                results += [work(batch.to(self.processes.device)) for batch in self.loader.batches(draw, augment)]
        return self.processes.gather(results)

    def measure(self) -> dict[str, float]:
        """The objective's metrics on the validation events."""

        def tallies(batch: Batch) -> dict[str, list[float]]:
            metrics = self.objective(self.objective.arrange(batch)).metrics
            return dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))

        results = self.held_out(self.options.validation_events, self.options.augment, tallies)
        sums = {name: np.sum([result[name] for result in results], axis=0) for name in results[0]} if results else {}
        return self.objective.summarize({name: float(total / count) for name, (total, count) in sums.items() if count})

    def validate(self) -> None:
        metrics, position = self.measure(), self.state.position
        loss = metrics.get("loss", math.inf)
        if loss <= (math.inf if position.best_loss is None else position.best_loss) and position.loss_steps:
            position.best_loss = loss
            self.state.keep_as_best()
        record = {
            "step": position.step,
            "epoch": position.events / self.data.epoch_size,
            "learning_rate": position.learning_rate,
            "train_loss": position.loss_sum / max(position.loss_steps, 1),
            **{f"validation_{name}": value for name, value in metrics.items()},
        }
        position.history.append(record)
        position.loss_sum, position.loss_steps = 0.0, 0
        self.processes.accelerator.log(record, step=position.step)
        constant = metrics.get("constant_guess_loss")
        self.processes.say(
            f"epoch {record['epoch']:.2f}: training loss {record['train_loss']:.4f}, held-out loss {loss:.4f}"
            + ("" if constant is None else f" (best constant guess {constant:.4f})")
        )

    def settle(self, results: Sequence[StepResult], log: StepLog) -> bool:
        """Wait for steps to end, and count them. Return whether any process was asked to stop."""
        position, stop = self.state.position, False
        for (step, _, losses), (total, count, norm, taken, stops) in zip(
            results, torch.stack([result.figures for result in results]).tolist(), strict=True
        ):
            position.step, position.epoch, position.batch = position.step + 1, step.epoch, step.batch
            position.events, position.skipped, stop = (
                step.events,
                0 if taken else position.skipped + 1,
                stop or stops > 0,
            )
            position.learning_rate = step.learning_rate
            if taken:
                position.loss_sum, position.loss_steps = (
                    position.loss_sum + total / (count or 1),
                    position.loss_steps + 1,
                )
                log.count(total / (count or 1), norm, len(step.draw))
                continue
            ids = sorted(self.processes.gather([i for ids, loss in losses for i in _not_finite(ids, loss)]))
            log.write({"step": position.step, "skipped": True, "event_ids": ids})
            culprits = f" on the events with ids {', '.join(map(str, ids[:10]))}{', ...' * (len(ids) > 10)}" * bool(ids)
            self.processes.say(f"Step {position.step:,} is skipped: its loss or gradient is not finite{culprits}.")
            if position.skipped >= MOST_SKIPPED_STEPS:
                self._diverged()
        return stop

    def _diverged(self) -> NoReturn:
        reached = self.state.position.step
        self.state.go_back(_RATE_AFTER_DIVERGING)
        self.save()
        kept, position = "", self.state.position
        if position.best_loss is not None:
            self._finish(self)
            self.processes.on_first(lambda: save_model(self.objective.model, self.folder.best, overwrite=True))
            kept = f" The best model so far is in {self.folder.best}."
        raise NeptuneError(
            f"The loss is no longer finite at step {reached:,}. Run the same command to go on from step "
            f"{position.step:,} at {position.rate_factor:.2g} of the learning rate, or add a lower --learning_rate. If "
            f"the same events are named each time, check their hits and labels.{kept}"
        )

    def save(self) -> None:
        self.processes.on_first(lambda: self.state.save(self.folder.state))

    def _save_if_possible(self) -> None:
        try:
            if self.processes.rank == 0:
                self.state.save(self.folder.state)
        except (NeptuneError, OSError) as error:
            self.processes.say(f"The state could not be saved, and training goes on: {error}")

    def _resume(self) -> None:
        if len(set(self.processes.gather([json.dumps(self.state.identity)]))) > 1:
            raise NeptuneError("The processes have different events or options. Give every node the same files.")
        if saved := self.processes.on_first(lambda: self.state.read(self.folder.state, self.options.overwrite)):
            self.state.restore(*saved)
            self.processes.say(f"Resuming from step {self.state.position.step:,}.")
        self.processes.on_first(self.folder.create)

    def _train(self) -> None:
        options, position = self.options, self.state.position
        validations = min(max(round(options.epochs), 4), 20) if options.steps is None else 5
        total = options.steps or math.ceil(options.epochs * self.data.epoch_size)
        shown = position.step if options.steps else position.events
        log, started = StepLog(self.folder.log, self.processes, position.step), time.monotonic()
        saved = started
        pending: list[StepResult] = []
        with (
            stopping_later() as requested,
            closing(self.loader.ahead(self.steps())) as loaded,  # type: ignore[type-var]
            progress("Training", total, completed=shown, visible=self.processes.rank == 0) as advance,
        ):
            for step, batches in log.timed(loaded):
                out_of_time = options.max_minutes is not None and time.monotonic() - started > 60 * options.max_minutes
                pending.append(self.updater(step, batches, requested.is_set() or out_of_time))
                done = round(step.done * total)
                due = done * validations // total > shown * validations // total
                logged = due or (position.step + len(pending)) % options.log_steps == 0
                advance(done - shown)
                shown = done
                if self.processes.device.type == "cuda" and not logged:
                    continue  # Looking at a GPU's step would leave it idle until the next has been launched.
                stop, pending = self.settle(pending, log), []
                if logged:
                    log.summarize(position.step, step.learning_rate)
                if due:
                    self.validate()
                if due or time.monotonic() - saved > 60 * options.save_minutes:
                    self._save_if_possible()
                    saved = time.monotonic()
                if stop or (step.done == 1 and any(self.processes.gather([requested.is_set()]))):
                    self.save()
                    raise StoppedEarly(
                        f"Stopped at step {position.step:,}, {step.done:.0%} of the way, and saved in "
                        f"{self.folder.path}. Run the same command to go on."
                    )
        # A stage that takes the first data set alone can find nothing in the run's last draw.
        if pending:
            self.settle(pending, log)
        if position.loss_steps:
            self.validate()

    def run(self) -> Model:
        """Train, and write the best model to `out` and the last to `out/last`."""
        self._resume()
        self.processes.accelerator.init_trackers("neptune", {name: str(x) for name, x in self.settings.items()})
        self._train()
        if self.state.position.best_loss is None:
            self._diverged()
        self._publish()
        for tracker in self.processes.accelerator.trackers:
            tracker.finish()
        return self.objective.model.eval()

    def _publish(self) -> None:
        model, position = self.objective.model, self.state.position
        model.provenance |= {"settings": _without_folders(self.settings), "training_events": self.data.epoch_size}
        model.provenance["trained_on"] = list(dict.fromkeys(s.store.whole().fingerprint for s in self.data.sources))
        records, best = {record["step"]: record for record in position.history}, position.best_at[0]
        versions = {}
        for name, step in (("last", position.step), (".", best)):
            if step != position.step:
                self.objective.load_state_dict(self.state.best)
            if name == "last" or step != position.step:
                self._finish(self)
            versions[name] = records.get(step, {}), {key: x.clone() for key, x in model.state_dict().items()}

        def write() -> None:
            with output_folder(self.options.out, self.options.overwrite, marker=WEIGHTS) as out:
                for name, (model.provenance["result"], weights) in versions.items():
                    model.load_state_dict(weights)
                    (out / name).mkdir(exist_ok=True)
                    write_checkpoint(model, out / name)
                (out / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in position.history))
                shutil.copy(self.folder.log, out / STEP_LOG)
            self.folder.remove()

        with stopping_later():
            self.processes.on_first(write)
        model.provenance["result"] = records[best]
        self.processes.say(f"Wrote {self.options.out}, from step {best:,} of {position.step:,}.")


def _not_finite(ids: torch.Tensor, losses: torch.Tensor) -> list[int]:
    return ids[~losses[: len(ids)].isfinite().cpu()].tolist()


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Checkpoints get published, and should not show how their author's disks are laid out."""

    def bare(value: Any) -> Any:
        if isinstance(value, list):
            return [bare(item) for item in value]
        return Path(value).name if isinstance(value, str | Path) and Path(value).is_absolute() else value

    return {name: bare(value) for name, value in settings.items()}
