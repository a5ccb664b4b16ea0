"""What a run needs in order to resume, in one safetensors file that is replaced in a single step."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from neptune.errors import NeptuneError
from neptune.models.checkpoint import CARD
from neptune.models.locating import CONFIG, WEIGHTS, unfinished_folder
from neptune.outputs import SIGNATURE, output_file

STEP_LOG = "steps.jsonl"
_STATE, _MARKER, _STOPPED, _BEST = "state.safetensors", ".neptune", "stopped", "best"
_OURS = (_STATE, STEP_LOG, _STOPPED, *(f"{_BEST}/{name}" for name in (WEIGHTS, CONFIG, CARD)), _MARKER)


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    epoch: int = 0
    batch: int = 0
    """Steps taken in this epoch."""
    events: int = 0
    """Events passed, over all epochs."""
    learning_rate: float = 0.0
    loss_sum: float = 0.0
    loss_steps: int = 0
    """The training loss since the last validation."""
    skipped: int = 0
    """Steps in a row whose loss was not finite."""
    rate_factor: float = 1.0
    """Below 1 once the run has diverged."""
    best_loss: float | None = None
    best_at: tuple[int, ...] = (0, 0, 0, 0)
    """The step, epoch, batch and events of the best weights."""
    history: list[dict[str, float]] = field(default_factory=list)

    def at_best(self) -> "Position":
        history = [record for record in self.history if record["step"] <= self.best_at[0]]
        step, epoch, batch, events = self.best_at
        known: dict[str, Any] = {"best_loss": self.best_loss, "best_at": self.best_at, "history": history}
        return Position(step, epoch, batch, events, rate_factor=self.rate_factor, **known)


class RunFolder:
    """OUT.unfinished. Only the first process touches it, and only the files in it that neptune wrote."""

    def __init__(self, out: Path) -> None:
        self.path = unfinished_folder(out)
        self.state, self.log, self.stopped, self.best = (
            self.path / name for name in (_STATE, STEP_LOG, _STOPPED, _BEST)
        )

    def check(self) -> None:
        if (
            self.path.exists()
            and not (self.path / _MARKER).exists()
            and (self.path.is_file() or any(self.path.iterdir()))
        ):
            raise NeptuneError(
                f"This run would keep its state in {self.path}, which holds something else, or the run of an older "
                "neptune. Move it away, or choose another --out."
            )

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _MARKER).touch()
        self.stopped.unlink(missing_ok=True)

    def remove(self) -> None:
        for name in _OURS:
            (self.path / name).unlink(missing_ok=True)
        for folder in (self.best, self.path):
            with suppress(OSError):
                folder.rmdir()


class RunState:
    def __init__(self, identity: dict[str, Any], module: nn.Module, optimizers: Sequence[Optimizer]) -> None:
        """`identity` has JSON values that a run must share with the one that it resumes."""
        self.identity = json.loads(json.dumps(identity, default=str))
        self.module, self.optimizers = module, optimizers
        self.position = Position()
        self.keep_as_best()

    def keep_as_best(self) -> None:
        self.best = {name: weight.to("cpu", copy=True) for name, weight in self.module.state_dict().items()}
        self.position.best_at = self.position.step, self.position.epoch, self.position.batch, self.position.events

    def go_back(self, rate_factor: float) -> None:
        """To the best weights, to go on from there at a lower rate."""
        self.module.load_state_dict(self.best)
        for optimizer in self.optimizers:
            optimizer.state.clear()
        self.position = self.position.at_best()
        self.position.rate_factor *= rate_factor

    def save(self, path: Path) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in self.module.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{name}": tensor for name, tensor in moments.items()}
        metadata = {"identity": json.dumps(self.identity), "position": json.dumps(asdict(self.position))}
        # Copies, since an objective may hold one model under two names, which safetensors refuses.
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        with output_file(path, overwrite=True) as staged, staged.open("wb") as file:
            file.write(save(copies, metadata | {"about": SIGNATURE}))
            file.flush()
            os.fsync(file.fileno())  # A node that loses power must not keep the name without the bytes.

    def read(self, path: Path, overwrite: bool) -> tuple[Position, dict[str, Tensor]] | None:
        """The saved state, if there is one of this same run."""
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                saved, position = (
                    json.loads(file.metadata()["identity"]),
                    Position(**json.loads(file.metadata()["position"])),
                )
                changed = [name for name, value in self.identity.items() if saved.get(name) != value]
                if changed == ["learning_rate"] and position.rate_factor < 1:
                    changed, position.rate_factor = [], 1.0  # The user has chosen the lower rate.
                if changed:
                    raise ValueError(f"it was started with another {', '.join(changed)}")
                return position, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (ValueError, KeyError, TypeError, SafetensorError) as error:
            if overwrite:
                path.unlink()
                return None
            raise NeptuneError(
                f"The unfinished run in {path.parent} cannot be resumed: {error}. "
                "Repeat its command, or pass --overwrite to start again."
            ) from None

    def restore(self, position: Position, tensors: Mapping[str, Tensor]) -> None:
        def section(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.position, self.best = position, section("best/")
        self.module.load_state_dict(section("weights/"))
        for number, optimizer in enumerate(self.optimizers):
            moments: dict[int, dict[str, Tensor]] = {}
            for key, tensor in section(f"optimizer{number}/").items():
                index, name = key.split("/")
                moments.setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
