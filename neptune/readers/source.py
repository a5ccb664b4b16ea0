"""What a format hands over: batches of events as its file has them, which `assembly` turns into `Events`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.ragged import offsets_from_counts, owners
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
    simulator: Literal["prometheus", "nubench"] | None = None
    """What made the events, where that bears on the medium and the file does not name it."""
    kind: str | None = None
    """The kind of all modules, where the format has only one."""
    is_calibrated: bool = False
    """The format itself says that the times include each PMT's offset."""
    icecube_origin_z: float | None = None
    """Where IceCube's origin lies in the file's frame, if the format is one of IceCube's."""
    geometry: Geometry | None = None
    """The geometry that comes with the file. The user's goes first."""


def joined_series(batches: Sequence[Batch]) -> Batch:
    """The same events with the hits of all these series. A further column that one lacks is NaN there."""
    first = batches[0]
    if len(batches) == 1:
        return first
    order = np.argsort(np.concatenate([owners(offsets_from_counts(b.counts)) for b in batches]), kind="stable")
    roles = [role for role in first.hits if all(role in batch.hits for batch in batches)]
    extras = {
        name: np.concatenate([b.extras.get(name, np.full(len(b.hits["t"]), np.nan)) for b in batches])[order]
        for name in dict.fromkeys(name for batch in batches for name in batch.extras)
    }
    hits = {role: np.concatenate([batch.hits[role] for batch in batches])[order] for role in roles}
    return replace(first, counts=np.sum([batch.counts for batch in batches], axis=0), hits=hits, extras=extras)


@dataclass(kw_only=True, eq=False)
class Job:
    """What the readers of one conversion share."""

    options: ReadOptions
    geometry: Geometry | None = None
    truth: pa.Table | None = None
    """The user's table of labels, with ids in `event_id`; see `truth.index_truth`."""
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

    def refuse_truth_name(self) -> None:
        """For a format without named tables."""
        if self.truth_name is not None:
            raise NeptuneError(f"{self.truth_name} is not a file of labels by event id. Check --truth.")

    def choose_pulses(self, source: str | Path, series: Collection[str], preferred: Sequence[str] = ()) -> list[str]:
        """The user's choice of pulse series, or else the first that the format prefers, or else the first."""
        choice = self.options.pulses
        if choice is None:
            choice = next(name for name in (*preferred, *series) if name in series)
            if len(series) > 1:
                self.say(source, f"holds the pulse series {listed(series)}. Reading {choice}; choose with --pulses.")
        chosen = [choice] if choice in series else list(dict.fromkeys(map(str.strip, choice.split(","))))
        if unknown := [name for name in chosen if name not in series]:
            raise NeptuneError(
                f"{source} has no pulse series {unknown[0]!r}. Set --pulses to one or more of: {listed(series)}."
            )
        self.record_pulses(",".join(chosen))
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
