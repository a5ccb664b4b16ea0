"""neptune shift."""

from dataclasses import dataclass, fields
from pathlib import Path

from neptune.events import write_store
from neptune.events.store import MANIFEST
from neptune.outputs import check_folder
from neptune.progress import note
from neptune.readers import ReadOptions, open_data
from neptune.shifts.compose import read_muons, shifted_chunks
from neptune.shifts.config import ShiftConfig

POSITIONAL = ("data",)
COMMON = ("noise_hz", "detector_noise", "dead_modules", "efficiency", "clock_offset_ns", "geometry")


@dataclass(frozen=True, kw_only=True)
class _Files:
    data: str
    """A store, or anything that `convert` reads."""
    out: Path
    """The store to write."""
    muons: str | None = None
    """The events that --muon_share overlays, such as simulated bundles in the same detector."""
    overwrite: bool = False
    """Replace a finished output."""


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions, ShiftConfig, _Files):
    pass


def write_shifted(options: Options, provenance: dict[str, object]) -> int:
    """Write the store, and return its number of events."""
    check_folder(options.out, options.overwrite, MANIFEST)
    store = open_data(options.data, options)
    reading = ReadOptions(geometry=options.geometry, medium=options.medium)
    muons = None if options.muons is None else read_muons(open_data(options.muons, reading))
    provenance = provenance | {"input": store.provenance}
    return len(write_store(options.out, shifted_chunks(store, options, muons), provenance, overwrite=options.overwrite))


def run(options: Options) -> None:
    settings = {field.name: getattr(options, field.name) for field in fields(ShiftConfig)}
    count = write_shifted(options, {"command": "shift", **settings, "muons": options.muons})
    note(f"Wrote {count:,} shifted events to {options.out}.")
