"""What a format hands over: batches of events as its file has them, which `assembly` turns into `Events`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.progress import note
from neptune.readers.geometry import Geometry
from neptune.readers.options import ReadOptions
from neptune.readers.tables import listed

Columns = dict[str, Any]
"""Named Arrow or NumPy arrays of one length."""


class NotEventsError(NeptuneError):
    """A whole file that holds something else than events. A folder may contain such files."""


@dataclass(kw_only=True)
class Batch:
    """Whole events, with their hits grouped by event."""

    counts: np.ndarray
    """(B,) hits per event."""
    ids: np.ndarray | None = None
    """(B,) the file's own ids, as int64 or text, if it has any."""
    hits: dict[str, np.ndarray]
    """(N,) `t`, and those of charge, x, y, z, string, module, pmt, sensor_id and row (of the geometry) that exist."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    truth: Columns = field(default_factory=dict)
    """(B,) labels under the file's names."""
    is_standard: bool = False
    """The labels already follow our conventions."""
    angles: str = "origin"
    """The convention of angles whose names do not tell it."""
    medium: str | None = None
    icecube_origin_z: float | None = None
    """Where IceCube's origin lies in the file's frame, if the format is one of IceCube's."""
    geometry: Geometry | None = None
    """The geometry that comes with the file. The user's goes first."""


@dataclass(kw_only=True, eq=False)
class Job:
    """What the readers of one conversion share."""

    options: ReadOptions
    geometry: Geometry | None = None
    truth: pa.Table | None = None
    """The user's table of labels, with distinct ids in `event_id`."""
    is_single: bool = True
    """There is one input, so that events of `truth` which it lacks are its events without hits."""
    pulses: list[str] = field(default_factory=list)
    """The series that were read."""
    cache: dict[Any, Any] = field(default_factory=dict)
    """What a reader keeps from one file for the next."""
    _said: set[str] = field(default_factory=set)

    def say(self, source: str | Path, message: str) -> None:
        """Tell the user, but only for the first file of which it is true."""
        if message not in self._said:
            self._said.add(message)
            note(f"{source}: {message}")

    @property
    def truth_name(self) -> str | None:
        """--truth, if it names a table within the input."""
        return self.options.truth if self.truth is None else None

    def choose_pulses(self, source: str | Path, series: Collection[str], preferred: Sequence[str] = ()) -> str:
        """The user's choice of pulse series, or else the first that the format prefers, or else the first."""
        chosen = self.options.pulses
        if chosen is None:
            chosen = next(name for name in (*preferred, *series) if name in series)
            if len(series) > 1:
                self.say(source, f"holds the pulse series {listed(series)}. Reading {chosen}; choose with --pulses.")
        elif chosen not in series:
            raise NeptuneError(f"{source} has no pulse series {chosen!r}. Set --pulses to one of: {listed(series)}.")
        self.record_pulses(chosen)
        return chosen

    def record_pulses(self, name: str) -> None:
        if name not in self.pulses:
            self.pulses.append(name)


@dataclass(frozen=True)
class Input:
    """One file, or the files that together hold one set of events."""

    name: str
    format: str
    read: Callable[[Job], Iterator[Batch]]
    provenance: Mapping[str, Any] | None = None
    """How a store's events were made."""
    ids: Callable[[Job], Iterator[np.ndarray]] | None = None
    """The batches' ids, in any order, where the format can give them without reading the hits."""
