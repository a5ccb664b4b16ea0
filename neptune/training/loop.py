"""The one training loop."""

import json
import math
import shutil
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, gather_object
from torch import Tensor, nn

from neptune.errors import NeptuneError, StoppedEarly
from neptune.events.ragged import offsets_from_counts
from neptune.events.random import EventRandom
from neptune.memory import keep_freed_memory
from neptune.models.checkpoint import WEIGHTS, write_checkpoint
from neptune.models.model import as_tensors, autocast
from neptune.outputs import output_folder
from neptune.progress import note, progress
from neptune.shifts.augment import AugmentConfig
from neptune.training.config import Stage, TrainOptions
from neptune.training.data import Draw, TrainingData
from neptune.training.objectives import Objective
from neptune.training.optimizers import build_optimizers
from neptune.training.schedule import Step, plan_steps
from neptune.training.state import RunState

Batch = tuple[Draw, Mapping[str, np.ndarray]]

FREE_ON_RESUME = ("out", "overwrite", "save_minutes", "max_minutes", "trackers", "compile", "micro_batch_tokens")
_LOADER_THREADS = 4
"""They build batches ahead of a GPU. On a CPU they would only take cores from the network."""


def start_accelerator(options: TrainOptions) -> Accelerator:
    from accelerate.tracking import get_available_trackers

    installed = [str(tracker) for tracker in get_available_trackers()] if options.trackers else []
    if missing := [name for name in options.trackers if name not in installed]:
        raise NeptuneError(f"The tracker {missing[0]!r} is unknown to accelerate, or not installed: pip install it.")
    return Accelerator(
        cpu=not torch.cuda.is_available(),
        mixed_precision="no",  # The loop applies autocast itself, in the same way as prediction.
        log_with=options.trackers or None,
        project_dir=f"{options.out.resolve()}.trackers",
        kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
    )


class Trainer:
    def __init__(
        self,
        accelerator: Accelerator,
        objective: Objective,
        data: TrainingData,
        options: TrainOptions,
        stages: Sequence[Stage] = (),
    ) -> None:
        """`options` have the preset's defaults filled in. Frozen weights must be frozen by now."""
        self.accelerator, self.data, self.options = accelerator, data, options
        keep_freed_memory()
        self.stages = stages or [Stage()]
        self.device = accelerator.device
        self.objective = objective.to(self.device)
        self.micro_tokens = options.micro_batch_tokens or (4096 if self.device.type == "cpu" else 65_536)
        if options.compile:
            objective.model.backbone.compile_layers()
        self.parallel = accelerator.prepare(objective)
        self.weights = [weight for weight in objective.parameters() if weight.requires_grad]
        assert options.optimizer is not None
        self.optimizers = build_optimizers(options.optimizer, self.weights, options.weight_decay)
        self._dropouts = {
            layer: layer.p for layer in objective.modules() if isinstance(layer, nn.modules.dropout._DropoutNd)
        }

        self.settings = {name: value for name, value in asdict(options).items() if name not in FREE_ON_RESUME}
        identity = self.settings | {"set of events": data.fingerprint + objective.fingerprint}
        self.state = RunState(options.out, identity, objective, self.optimizers)

    def say(self, message: str) -> None:
        if self.accelerator.is_main_process:
            note(message)

    def batches(self, draw: Draw, augment: AugmentConfig) -> list[Batch]:
        """This process's share of a draw, in pieces that fit in memory."""
        mine = self.data.share(draw, self.accelerator.process_index, self.accelerator.num_processes)
        batches: list[Batch] = []
        for piece in self.data.cut(mine, self.micro_tokens):
            by_source = [
                (part, self.objective.prepare(events, origin, EventRandom(part.ticket, self.options.seed, 1)))
                for events, origin, part in self.data.load(piece, augment)
            ]
            joins = len(by_source) > 1 and self.objective.model.backbone.joins_inputs
            batches += [_joined(by_source)] if joins else by_source
        return batches

    def step_batches(self, step: Step) -> list[Batch]:
        augment = self.options.augment
        if step.stage.module_dropout is not None:
            augment = replace(augment, module_dropout=step.stage.module_dropout)
        # A process with no event must still join the others' exchange of gradients: it runs one at no weight.
        return self.batches(step.draw, augment) or [
            (part[:0], self.objective.prepare(events, origin, EventRandom(part.ticket, 0)))
            for events, origin, part in self.data.load(step.draw[:1], augment)
        ]

    def gradients(self, step: Step, batches: Sequence[Batch], stop: bool = False) -> tuple[dict[str, float], bool]:
        """Leave the clipped gradient of the step's mean loss. Return its metrics, and whether any process must stop."""
        self.objective.train()
        self._set_dropout(step.stage)
        self.objective.zero_grad()
        seed = np.random.SeedSequence([self.options.seed, self.state.position.step, self.accelerator.process_index])
        generator = (
            torch.cuda.default_generators[self.device.index or 0]
            if self.device.type == "cuda"
            else torch.default_generator
        )
        generator.manual_seed(int(seed.generate_state(1)[0]))
        # Gradients are averaged over processes, whose shares of the events differ.
        scale = self.accelerator.num_processes / len(step.draw)
        tallies: dict[str, Tensor] = {}
        losses = []
        for index, (part, arrays) in enumerate(batches):
            with self.accelerator.no_sync(self.parallel) if index < len(batches) - 1 else nullcontext():
                # DistributedDataParallel would move a dict's tensors, and offsets must stay on the host.
                batch = MappingProxyType(as_tensors(arrays, self.device))
                with autocast(self.device, self.options.precision):
                    per_event, metrics = self.parallel(batch, step.stage)
                (per_event[: len(part)].sum() * scale).backward()
            losses.append(per_event.detach()[: len(part)])
            tallies = {name: tallies.get(name, 0) + sums * bool(len(part)) for name, sums in metrics.items()}
        if step.stage.train == "uncertainty":
            for name, weight in self.objective.named_parameters():
                if ".uncertainty." not in name:
                    weight.grad = None
        norm = nn.utils.clip_grad_norm_(self.weights, self.options.clip, foreach=True)
        tallies["stop"] = torch.stack([norm.new_tensor(float(stop)), norm])
        *totals, (stops, norms) = self.accelerator.reduce(torch.stack(list(tallies.values())), "sum").tolist()
        if not math.isfinite(norms + sum(total for total, _ in totals)):
            raise self._not_finite(step, batches, losses)
        return {name: total / count for name, (total, count) in zip(tallies, totals, strict=False) if count}, stops > 0

    def _set_dropout(self, stage: Stage) -> None:
        predictor = self.objective.model.predictor
        in_head = set(predictor.modules()) if predictor and stage.head_dropout is not None else set()
        in_backbone = set(self.objective.model.backbone.modules()) if stage.dropout is not None else set()
        for layer, rate in self._dropouts.items():
            layer.p = (
                stage.head_dropout if layer in in_head else stage.dropout if layer in in_backbone else rate
            ) or 0.0

    def _not_finite(self, step: Step, batches: Sequence[Batch], losses: Sequence[Tensor]) -> NeptuneError:
        culprits = [
            event
            for (part, _), loss in zip(batches, losses, strict=True)
            for event in self.data.event_ids(part[~loss.isfinite().cpu().numpy()])
        ]
        culprits = sorted(gather_object(culprits) or self.data.event_ids(step.draw))
        self._save()
        return NeptuneError(
            f"The loss or its gradient is not finite at step {self.state.position.step + 1}, on the events with ids "
            f"{', '.join(map(str, culprits[:50]))}{', ...' * (len(culprits) > 50)}. The last good state is in "
            f"{self.state.path.parent}. Check those events' hits and labels, or lower --learning_rate."
        )

    def apply(self, step: Step, metrics: Mapping[str, float]) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = step.learning_rate
            optimizer.step()
        self.objective.after_step(metrics)
        position = self.state.position
        position.step, position.epoch, position.batch = position.step + 1, step.epoch, step.batch
        position.events = step.events
        if "loss" in metrics:
            position.loss_sum, position.loss_steps = position.loss_sum + metrics["loss"], position.loss_steps + 1

    def held_out(self, limit: int, augment: AugmentConfig, work: Callable[[dict[str, Tensor]], Any]) -> list[Any]:
        """Apply `work` to batches of validation events, augmented alike every time. Every process gets all results."""
        self.objective.eval()
        results = []
        with torch.no_grad(), autocast(self.device, self.options.precision):
            for draw in self.data.cut(
                self.data.validation[:limit], 4 * self.micro_tokens * self.accelerator.num_processes
            ):
                results += [work(as_tensors(arrays, self.device)) for _, arrays in self.batches(draw, augment)]
        return gather_object(results)

    def validate(self, step: Step) -> None:
        def tallies(batch: dict[str, Tensor]) -> dict[str, list[float]]:
            metrics = self.objective(batch, step.stage).metrics
            return dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))

        results = self.held_out(self.options.validation_events, self.options.augment, tallies)
        sums = {name: np.sum([result[name] for result in results], axis=0) for name in results[0]}
        metrics = self.objective.summarize(
            {name: float(total / count) for name, (total, count) in sums.items() if count}
        )
        position = self.state.position
        loss = metrics.get("loss", math.inf)
        if position.best_loss is None or loss <= position.best_loss or math.isnan(position.best_loss):
            position.best_loss, position.best_step = loss, position.step
            self.state.best = {name: weight.cpu().clone() for name, weight in self.objective.model.state_dict().items()}
        record = {
            "step": position.step,
            "epoch": position.events / self.data.epoch_size,
            "learning_rate": step.learning_rate,
            "train_loss": position.loss_sum / max(position.loss_steps, 1),
            **{f"validation_{name}": value for name, value in metrics.items()},
        }
        position.history.append(record)
        position.loss_sum, position.loss_steps = 0.0, 0
        self.accelerator.log(record, step=position.step)
        baseline = (
            f" (best constant guess {metrics['constant_guess_loss']:.4f})" if "constant_guess_loss" in metrics else ""
        )
        self.say(
            f"epoch {record['epoch']:.2f}: training loss {record['train_loss']:.4f}, held-out loss {loss:.4f}{baseline}"
        )

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            self.state.save()
        self.accelerator.wait_for_everyone()

    def loaded(self, steps: Iterable[Step]) -> Iterator[tuple[Step, list[Batch]]]:
        if self.device.type == "cpu":
            yield from ((step, self.step_batches(step)) for step in steps)
            return
        with ThreadPoolExecutor(_LOADER_THREADS) as pool:
            ahead: deque[tuple[Step, Future[list[Batch]]]] = deque()
            for step in steps:
                ahead.append((step, pool.submit(self.step_batches, step)))
                if len(ahead) > 2 * _LOADER_THREADS:
                    ready, batches = ahead.popleft()
                    yield ready, batches.result()
            yield from ((ready, batches.result()) for ready, batches in ahead)

    def run(self, finish: Callable[["Trainer"], None] | None = None) -> None:
        """Train, and write the best model to `out` and the last to `out/last`. `finish` is applied to each first."""
        options, state = self.options, self.state
        if state.resume(options.overwrite):
            self.say(f"Resuming from step {state.position.step:,}.")
        self.accelerator.init_trackers("neptune", {name: str(value) for name, value in self.settings.items()})
        validations = min(max(round(options.epochs), 4), 20) if options.steps is None else 5
        started = saved = time.monotonic()
        total = options.steps or math.ceil(options.epochs * self.data.epoch_size)
        shown = state.position.step if options.steps else state.position.events
        step = None
        with (
            _stop_requests() as stop_requested,
            progress("Training", total, completed=shown, visible=self.accelerator.is_main_process) as advance,
        ):
            for step, batches in self.loaded(plan_steps(self.data, options, self.stages, replace(state.position))):
                out_of_time = options.max_minutes is not None and time.monotonic() - started > 60 * options.max_minutes
                metrics, stop = self.gradients(step, batches, stop_requested.is_set() or out_of_time)
                self.apply(step, metrics)
                due = int(step.done * validations) > int(shown / total * validations)
                advance(round(step.done * total) - shown)
                shown = round(step.done * total)
                if due:
                    self.validate(step)
                if stop and step.done < 1:
                    self._save()
                    raise StoppedEarly(
                        f"Stopped at step {state.position.step:,}, {step.done:.0%} of the way, and saved in "
                        f"{state.path.parent}. Run the same command to go on."
                    )
                if self.accelerator.is_main_process and (due or time.monotonic() - saved > 60 * options.save_minutes):
                    state.save()
                    saved = time.monotonic()
        if (step is not None and state.position.loss_steps) or not state.best:
            assert step is not None
            self.validate(step)
        self._publish(finish)

    def _publish(self, finish: Callable[["Trainer"], None] | None) -> None:
        model, position, main = self.objective.model, self.state.position, self.accelerator.is_main_process
        model.provenance |= {"settings": _without_folders(self.settings), "training_events": self.data.epoch_size}
        records = {record["step"]: record for record in position.history}
        with output_folder(self.options.out, self.options.overwrite, marker=WEIGHTS) if main else nullcontext() as out:
            for name, step in (("last", position.step), (".", position.best_step)):
                if step != position.step:
                    model.load_state_dict(self.state.best)
                if finish is not None and (name == "last" or step != position.step):
                    finish(self)
                model.provenance["result"] = records[step]
                if out is not None:
                    (out / name).mkdir(exist_ok=True)
                    write_checkpoint(model, out / name)
            if out is not None:
                (out / "log.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in position.history))
        if main:
            shutil.rmtree(self.state.path.parent, ignore_errors=True)
        self.say(f"Wrote {self.options.out}, from step {position.best_step:,} of {position.step:,}.")
        model.eval()
        self.accelerator.wait_for_everyone()
        for tracker in self.accelerator.trackers:
            tracker.finish()


def _joined(batches: Sequence[Batch]) -> Batch:
    """One pass for several data sets. A pass for each would be mostly overhead."""
    draws, parts = zip(*batches, strict=True)
    arrays = {
        name: offsets_from_counts(np.concatenate([np.diff(part[name]) for part in parts]))
        if name.endswith("offsets")
        else np.concatenate([part[name] for part in parts])
        for name in parts[0]
    }
    return Draw(np.concatenate([d.index for d in draws]), np.concatenate([d.ticket for d in draws])), arrays


def _without_folders(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checkpoints get published, and should not show how their author's disks are laid out."""

    def bare(value: Any) -> Any:
        if isinstance(value, list):
            return [bare(item) for item in value]
        return Path(value).name if isinstance(value, str | Path) and Path(value).is_absolute() else value

    return {name: bare(value) for name, value in settings.items()}


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Slurm's warning, a polite kill and Ctrl-C into a flag. A second Ctrl-C stops at once."""
    requested = threading.Event()
    names = ("SIGUSR1", "SIGTERM", "SIGINT") if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.getsignal(number) for number in signal.Signals if number.name in names}

    def request(number: int, _: object) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(number, previous[signal.SIGINT])

    for number in previous:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
