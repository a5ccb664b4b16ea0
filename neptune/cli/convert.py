"""neptune convert."""

from dataclasses import dataclass
from pathlib import Path

from neptune.progress import note
from neptune.readers import ReadOptions, convert

POSITIONAL = ("files",)
COMMON = ("geometry", "pulses", "truth", "columns", "select")


@dataclass(frozen=True, kw_only=True)
class _Common:
    files: list[str]
    """Files, folders, globs or stores. The format of each is found from its content."""
    out: Path
    """The store to write."""
    overwrite: bool = False
    """Replace a finished output."""


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions, _Common):
    pass


def run(options: Options) -> None:
    store = convert(options.files, options.out, options, overwrite=options.overwrite)
    read = store.provenance
    series = "".join(f", pulse series {name}" for name in read["pulses"] if name)
    note(f"Wrote {len(store):,} events to {options.out}, from {' and '.join(read['formats'])}{series}.")
    if not store.detector.complete:
        note("The store knows only the sensors that were hit. Adding noise needs all of them: pass --geometry.")
