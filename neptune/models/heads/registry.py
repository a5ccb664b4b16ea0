"""The heads by name."""

from neptune.errors import NeptuneError
from neptune.models.heads.base import Head
from neptune.models.heads.classes import ClassHead
from neptune.models.heads.direction import DirectionHead, GaussianDirectionHead
from neptune.models.heads.gaussian import GaussianHead
from neptune.models.tasks import Target

HEADS: dict[str, type[Head]] = {
    "gaussian": GaussianHead,
    "direction": DirectionHead,
    "gaussian-direction": GaussianDirectionHead,
    "class": ClassHead,
}


def register_head(name: str, head: type[Head]) -> None:
    """Make `Target(head=name)` use your class. Do it before training, and before loading the checkpoint."""
    HEADS[name] = head


def build_head(target: Target) -> Head:
    if target.head not in HEADS:
        raise NeptuneError(
            f"There is no head {target.head!r}. Choose from {', '.join(HEADS)}, or load yours with --plugin."
        )
    return HEADS[target.head](target)
