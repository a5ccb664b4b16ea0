"""What a run needs in order to resume, in one safetensors file that is replaced in a single step."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from neptune.errors import NeptuneError


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    epoch: int = 0
    batch: int = 0
    """Steps taken in this epoch."""
    events: int = 0
    """Events passed, over all epochs."""
    loss_sum: float = 0.0
    loss_steps: int = 0
    """The training loss since the last validation."""
    best_loss: float | None = None
    best_step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


def unfinished_folder(out: Path) -> Path:
    """Where a run keeps its state. It lies beside the output, which does not exist until the run ends."""
    out = out.resolve()
    return out.with_name(f"{out.name}.unfinished")


class RunState:
    def __init__(self, out: Path, settings: dict[str, Any], module: nn.Module, optimizers: Sequence[Optimizer]) -> None:
        """`settings` are JSON values that a run must share with the one that it resumes."""
        self.path = unfinished_folder(out) / "state.safetensors"
        self.settings = json.loads(json.dumps(settings, default=str))
        self.module, self.optimizers = module, optimizers
        self.position = Position()
        self.best: dict[str, Tensor] = {}

    def save(self) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in self.module.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{name}": tensor for name, tensor in moments.items()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        staged = self.path.with_suffix(".partial")
        metadata = {"settings": json.dumps(self.settings), "position": json.dumps(asdict(self.position))}
        # Copies, since an objective may hold one model under two names, which safetensors refuses.
        save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, staged, metadata)
        with staged.open("rb+") as file:
            os.fsync(file.fileno())  # A node that loses power must not keep the name without the bytes.
        staged.replace(self.path)

    def resume(self, overwrite: bool) -> bool:
        """Load the saved state, if there is one of this same run."""
        if not self.path.exists():
            return False
        try:
            with safe_open(self.path, "pt") as file:
                saved = json.loads(file.metadata()["settings"])
                if changed := [name for name, value in self.settings.items() if saved.get(name) != value]:
                    raise ValueError(f"it was started with another {', '.join(changed)}")
                self.position = Position(**json.loads(file.metadata()["position"]))
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (ValueError, SafetensorError) as error:
            if overwrite:
                return False
            raise NeptuneError(
                f"The unfinished run in {self.path.parent} cannot be resumed: {error}. "
                "Repeat its command, or pass --overwrite to start again."
            ) from None

        def section(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.module.load_state_dict(section("weights/"))
        self.best = section("best/")
        for number, optimizer in enumerate(self.optimizers):
            moments: dict[int, dict[str, Tensor]] = {}
            for key, tensor in section(f"optimizer{number}/").items():
                index, name = key.split("/")
                moments.setdefault(int(index), {})[name] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return True
