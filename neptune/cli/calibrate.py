"""neptune calibrate."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.outputs import check_apart, check_folder
from neptune.progress import note, progress
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("model", "data")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    model: str
    """A checkpoint folder, a shipped name, or hf:OWNER/NAME."""
    data: str
    """Labelled events that the model was not trained on, with the noise of those that it will be applied to."""
    out: Path
    """The checkpoint folder to write."""
    events: int = 20_000
    """The most events to use. They are spread evenly over the data."""
    overwrite: bool = False
    """Replace a finished output."""

    def __post_init__(self) -> None:
        if self.events < 1:
            raise NeptuneError(f"--events must be positive, got {self.events}.")


def run(options: Options) -> None:
    from neptune.models.checkpoint import load_model, save_model
    from neptune.models.locating import WEIGHTS, locate
    from neptune.training.recalibration import recalibrate

    check_apart(options.out, [folder := locate(options.model)])
    check_folder(options.out, options.overwrite, WEIGHTS)
    model = load_model(folder)
    store = open_data(options.data, options)
    store = store.select(np.linspace(0, len(store) - 1, min(options.events, len(store))).round().astype(np.int64))

    def chunks() -> Iterator[Events]:
        with progress("Calibrating", len(store)) as advance:
            for chunk in store.chunks():
                yield chunk
                advance(len(chunk))

    recalibrate(model, chunks(), store.name)
    model.provenance["recalibrated_on"] = {"data": Path(store.name).name, "events": len(store)}
    save_model(model, options.out, overwrite=options.overwrite)
    note(f"Wrote {options.out}, calibrated on {len(store):,} events.")
