"""What training minimises."""

from neptune.training.objectives.base import OBJECTIVES, Losses, Objective, find_objective, register_objective, tally
from neptune.training.objectives.held_out_hits import HeldOutHits
from neptune.training.objectives.masked_coordinates import MaskedCoordinates
from neptune.training.objectives.supervised import Supervised

__all__ = [
    "OBJECTIVES",
    "HeldOutHits",
    "Losses",
    "MaskedCoordinates",
    "Objective",
    "Supervised",
    "find_objective",
    "register_objective",
    "tally",
]
