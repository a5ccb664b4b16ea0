"""The options of every command that reads events."""

import math
import re
from dataclasses import dataclass
from typing import Literal, get_args

from neptune.errors import NeptuneError
from neptune.events.detector import MEDIA

Angles = Literal["auto", "origin", "travel", "flipped", "reversed"]
Times = Literal["auto", "keep", "add-offsets"]
UNITS = {
    "t": {"ns": 1.0, "ps": 1e-3, "us": 1e3, "ms": 1e6, "s": 1e9},
    "position": {"m": 1.0, "mm": 1e-3, "cm": 1e-2, "km": 1e3},
    "zenith": {"rad": 1.0, "deg": math.pi / 180},
    "azimuth": {"rad": 1.0, "deg": math.pi / 180},
    "energy": {"GeV": 1.0, "eV": 1e-9, "MeV": 1e-3, "TeV": 1e3, "PeV": 1e6},
}
"""What each unit that a file may use is worth in ours, which comes first."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read DATA. The options of every command that takes DATA inherit these."""

    geometry: str | None = None
    """The detector, as a .geo, .detx, .datx, CSV or Parquet file, or as icecube, upgrade, gen2, arca or orca. Without
    it, only the sensors that were hit are known."""
    pulses: str | None = None
    """The pulse series to read, where a file holds several. A,B joins two."""
    truth: str | None = None
    """A table of labels with one row per event: a CSV or Parquet file, or the name of a table within DATA."""
    columns: dict[str, str] | str | None = None
    """Your names for hit and label columns, as in 't=time_ns,charge=npe,energy=E_nu'."""
    angles: Angles = "auto"
    """Whether the file's zenith and azimuth point to the particle's origin, along its travel, or along its travel with
    the azimuth flipped by pi. reversed says that its dir_x, dir_y and dir_z point to the origin. auto follows the
    format."""
    units: str | None = None
    """The file's units, if not ns, m, rad and GeV, as in 't=us,position=km,angle=deg,energy=TeV'."""
    times: Times = "auto"
    """keep takes the hits' times as they are. add-offsets adds each PMT's offset from the .detx to a table of raw
    times. auto decides from the hits, and stops where it cannot."""
    medium: Literal["ice", "water"] | None = None
    """What surrounds the detector, where neither its files nor its hits tell."""
    select: str | None = None
    """A cut such as 'energy > 1e3 and num_hits >= 8', or a file of event ids."""
    split: Literal["train", "validation", "test"] | None = None
    """Keep one of the fixed splits, which hold 80, 10 and 10 percent of the events."""
    shard: str | None = None
    """I/N keeps part I of N, counted from 0, for job arrays."""

    def check_choices(self) -> None:
        """The command line has checked these already; a call from Python has not."""
        for name, choices in {"angles": get_args(Angles), "times": get_args(Times), "medium": (*MEDIA, None)}.items():
            if getattr(self, name) not in choices:
                raise NeptuneError(f"{name} is {getattr(self, name)!r}. Choose from: {', '.join(map(str, choices))}.")
        self.unit_factors()

    def unit_factors(self) -> dict[str, float]:
        """For each quantity whose unit the user stated, what turns it into ours."""
        factors = {}
        for pair in self.units.split(",") if self.units else ():
            name, _, unit = (side.strip().lower().replace("µ", "u") for side in pair.partition("="))
            for quantity in {"angle": ("zenith", "azimuth"), "time": ("t",)}.get(name, (name,)):
                known = {spelling.lower(): factor for spelling, factor in UNITS.get(quantity, {}).items()}
                if unit not in known:
                    choices = "; ".join(f"{key}={'|'.join(units)}" for key, units in UNITS.items())
                    raise NeptuneError(f"--units has {pair.strip()!r}. Choose from: {choices}; angle=rad|deg.")
                factors[quantity] = known[unit]
        return factors

    def column_map(self) -> dict[str, str]:
        """From our name to the file's."""
        if not isinstance(self.columns, str):
            return dict(self.columns or {})
        pairs = [[side.strip() for side in pair.split("=", 1)] for pair in self.columns.split(",")]
        if not all(len(pair) == 2 and all(pair) for pair in pairs):
            raise NeptuneError(f"--columns is {self.columns!r}. Write it as ours=yours, as in 't=time_ns,charge=npe'.")
        return {pair[0]: pair[1] for pair in pairs}

    def shard_of(self) -> tuple[int, int]:
        """Which part to keep, and of how many."""
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", (self.shard or "0/1").strip())
        if not match or int(match[1]) >= int(match[2]):
            raise NeptuneError(f"--shard is {self.shard!r}. Write it as I/N, with I from 0 to N - 1.")
        return int(match[1]), int(match[2])
