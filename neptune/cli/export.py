"""neptune export."""

from dataclasses import dataclass
from pathlib import Path

from neptune.errors import NeptuneError
from neptune.outputs import check_file
from neptune.progress import note

POSITIONAL = ("model",)


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str
    """A checkpoint folder, a shipped name, or hf:OWNER/NAME."""
    out: Path
    """The .onnx file to write."""
    overwrite: bool = False
    """Replace a finished output."""


def run(options: Options) -> None:
    if options.out.suffix.lower() != ".onnx":
        raise NeptuneError(f"`neptune predict` knows an exported model by its ending. Name {options.out} with .onnx.")
    check_file(options.out, options.overwrite)

    from neptune.models.checkpoint import load_model
    from neptune.models.onnx_export import export_onnx

    export_onnx(load_model(options.model), options.out, overwrite=options.overwrite)
    note(f"Wrote {options.out}.")
