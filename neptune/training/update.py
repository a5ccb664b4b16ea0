"""One step of training: the gradient of its batches, and the move of the weights. Nothing here waits for a GPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from neptune.models.batch import Batch
from neptune.models.devices import autocast
from neptune.training.config import Stage, TrainOptions
from neptune.training.objectives import Objective
from neptune.training.optimizers import build_optimizers
from neptune.training.processes import Processes
from neptune.training.replay import Recorder, Replayed, Shapes
from neptune.training.schedule import Step


class StepResult(NamedTuple):
    """Of one step, still on the device."""

    step: Step
    figures: Tensor
    """The sum and the count of the loss, the gradient's norm, whether the step was taken, and the requests to stop."""
    losses: list[tuple[Tensor, Tensor]]
    """For each batch its events' ids, and their losses followed by those of any padding."""


class Updater:
    def __init__(self, objective: Objective, options: TrainOptions, processes: Processes) -> None:
        """Frozen weights must be frozen by now."""
        self.objective, self.options, self.processes = objective, options, processes
        self.device = processes.device
        self.weights = [weight for weight in objective.parameters() if weight.requires_grad]
        assert options.optimizer is not None
        self.optimizers = build_optimizers(options.optimizer, self.weights, options.weight_decay)
        self.shapes: Shapes | None = None
        """If they are set, steps are replayed."""
        self._rate, self._scale, self._taken_rate, self._skipped = torch.zeros(4, device=self.device).unbind()
        self._stage: Stage | None = None

    def enter(self, stage: Stage) -> None:
        """Lay out `sums`: the gradients of the weights that move, the tallies, the total loss, and requests to stop."""
        self._stage, self._moving = stage, [weight for weight in self.objective.enter(stage) if weight.requires_grad]
        sizes = [weight.numel() for weight in self._moving]
        self.sums = torch.zeros(sum(sizes) + 2 * len(self.objective.step_metrics) + 2, device=self.device)
        self._gradient, self._tallies = self.sums[: sum(sizes)], self.sums[sum(sizes) : -2].view(-1, 2)
        self.objective.zero_grad()
        for weight, gradient in zip(self._moving, self._gradient.split(sizes), strict=True):
            weight.grad = gradient.view_as(weight)
        for optimizer in self.optimizers:
            optimizer.found_inf = self._skipped  # type: ignore[attr-defined]
            for group in optimizer.param_groups:
                group |= {"lr": self._taken_rate, "capturable": False}
        self._pass: Callable[[Batch], tuple[Tensor, ...]] = self.one_pass
        self._recorder: Recorder | None = None
        if self.shapes is not None:
            self._recorder = Recorder()
            self._pass = Replayed(self.one_pass, self.shapes, self._recorder)
        self._replay_move: Callable[[], Tensor] | None = None

    def one_pass(self, batch: Batch) -> tuple[Tensor, ...]:
        """What an arranged batch adds to `sums`, and its events' losses."""
        with autocast(self.device, self.options.precision, training=True):
            per_event, metrics = self.objective(batch)
        total = per_event.sum()
        gradients = torch.autograd.grad(total, self._moving, allow_unused=True, materialize_grads=True)
        tallies = [metrics[name] for name in self.objective.step_metrics]
        parts = [gradient.flatten() for gradient in (*gradients, *tallies, total.detach())]
        return torch.cat(parts), per_event.detach()

    def gather(self, step: Step, batches: Sequence[Batch], stop: bool = False) -> list[tuple[Tensor, Tensor]]:
        """Fill `sums` for all processes."""
        if step.stage != self._stage:
            self.enter(step.stage)
        if not self.objective.training:
            self.objective.train()
        seed = np.random.SeedSequence([self.options.seed, step.epoch, step.batch, self.processes.rank])
        on_gpu = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index or 0] if on_gpu else torch.default_generator
        generator.manual_seed(int(seed.generate_state(1)[0]))
        self.sums.zero_()
        losses = []
        for batch in batches:
            added, per_event = self._pass(self.objective.arrange(batch.to(self.device)))
            self.sums[:-1].add_(added)
            losses.append((batch["event_id"], per_event.clone()))
        if stop:
            self.sums[-1:].fill_(1)
        self.processes.add_up(self.sums)
        return losses

    @torch.no_grad()
    def move(self) -> Tensor:
        """Clip the mean gradient and follow it, unless it or the loss is not finite. Return `StepResult.figures`."""
        norm = torch.linalg.vector_norm(self._gradient) * self._scale
        taken = (norm + self.sums[-2]).isfinite()
        factor = self._scale * (self.options.clip / (norm + 1e-6)).clamp(max=1)
        self._gradient.copy_(torch.where(taken, self._gradient * factor, 0))
        self._skipped.copy_(~taken)
        self._taken_rate.copy_(self._rate * taken)
        for optimizer in self.optimizers:
            optimizer.step()
        tallies = torch.where(taken, self._tallies, 0)
        self.objective.after_step(dict(zip(self.objective.step_metrics, tallies, strict=True)))
        return torch.stack([*tallies[self.objective.step_metrics.index("loss")], norm, taken, self.sums[-1]])

    def __call__(self, step: Step, batches: Sequence[Batch], stop: bool = False) -> StepResult:
        losses = self.gather(step, batches, stop)
        self._rate.fill_(step.learning_rate)
        self._scale.fill_(1 / len(step.draw))
        if self._replay_move is not None:
            return StepResult(step, self._replay_move().clone(), losses)
        if self._recorder is None:
            return StepResult(step, self.move(), losses)
        figures: list[Tensor] = []  # The run before the recording is this step's own.

        def move() -> Tensor:
            for group in (group for optimizer in self.optimizers for group in optimizer.param_groups):
                group["capturable"] = bool(figures)  # torch warns of that setting in a run that is not recorded.
            figures.append(self.move())
            return figures[-1]

        self._replay_move = self._recorder.record(move)
        return StepResult(step, figures[0], losses)
