"""What a model predicts: targets, and the named sets of them."""

import re
from dataclasses import dataclass
from typing import Literal

from neptune.errors import NeptuneError

_COORDINATE = re.compile(r"(?:^|_)(?:vertex|pos|position)_([xyzt])$")


@dataclass(frozen=True, kw_only=True)
class Target:
    """One quantity to predict."""

    label: str
    """Its name, which for a single number is also the label column."""
    columns: tuple[str, ...] = ()
    """The label columns, such as muon_dir_x, muon_dir_y, muon_dir_z. A direction's default is dir_x, dir_y, dir_z."""
    head: str = "gaussian"
    """gaussian, class, direction (von Mises-Fisher), gaussian-direction, or a name given to `register_head`."""
    log: bool = False
    """Regress the logarithm, for positive labels that span decades."""
    coordinate: Literal["auto", "none", "x", "y", "z", "t"] = "auto"
    """Positions and times move with the model's frame. auto: those named like vertex_x, entry_pos_t, position_z."""
    classes: tuple[str, ...] = ()
    """The values of a label with several classes. Without them, a class label is true or false."""
    weight: float = 1.0
    """Its importance in the loss."""

    def __post_init__(self) -> None:
        if not self.weight >= 0:
            raise NeptuneError(f"The weight of the target {self.label!r} may not be negative.")
        if self.log and self.axis is not None:
            raise NeptuneError(f"The target {self.label!r} is a coordinate, which has no logarithm. Set log: false.")

    @property
    def axis(self) -> int | None:
        """0 to 3 for x, y, z and t, and None for a label that is no coordinate."""
        match = _COORDINATE.search(self.label)
        name = match.group(1) if match and self.coordinate == "auto" else self.coordinate
        return "xyzt".index(name) if len(name) == 1 else None


def direction_prefix(target: Target) -> str:
    """What the other columns of a direction begin with: muon_dir_x has muon_zenith and muon_angular_error_68."""
    first = target.columns[0]
    return first.removesuffix("dir_x") if first.endswith("dir_x") else f"{target.label}_"


def _coordinates(prefix: str, weight: float) -> tuple[Target, ...]:
    return tuple(Target(label=f"{prefix}_{axis}", weight=weight) for axis in "xyzt")


_DIRECTION = Target(label="direction", head="direction")
_MAIN_DIRECTION = Target(label="direction", head="direction", weight=3.0)
_BUNDLE_ENERGIES = ("entry_energy", "bundle_energy_at_entry", "muon_energy_first_mctree", "bundle_energy_in_mctree")

TASKS: dict[str, tuple[Target, ...]] = {
    "direction": (_DIRECTION,),
    "double-cascade": (Target(label="is_double_cascade", head="class"),),
    "energy": (Target(label="energy", log=True),),
    "vertex": _coordinates("vertex", 1.0),
    "cascade": (Target(label="deposited_energy", log=True), *_coordinates("vertex", 0.25), _MAIN_DIRECTION),
    "bundle": (
        *(Target(label=label, log=True, weight=0.5) for label in _BUNDLE_ENERGIES),
        *(Target(label=label, weight=0.25) for label in ("Length", "LengthInDetector")),
        *_coordinates("center_pos", 0.25),
        *_coordinates("entry_pos", 0.25),
        _MAIN_DIRECTION,
    ),
}
