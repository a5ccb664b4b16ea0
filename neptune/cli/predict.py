"""neptune predict."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.predictions import write_predictions
from neptune.memory import keep_freed_memory
from neptune.outputs import check_file
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("model", "data")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    model: str
    """A shipped name such as neptune-small-direction, a checkpoint folder, an .onnx file, or a Hugging Face Hub id."""
    data: str
    """A store, or anything that `convert` reads."""
    out: Path
    """The Parquet file to write."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """auto is bf16 on a GPU and float32 on a CPU."""
    overwrite: bool = False
    """Replace a finished output."""


def _load(options: Options) -> Callable[[Events], pa.Table]:
    if options.model.lower().endswith(".onnx"):
        from neptune.models.onnx_runtime import OnnxModel

        if options.device == "cuda" or options.precision == "bf16":
            raise NeptuneError("An ONNX file runs on the CPU in float32. Leave out --device and --precision.")
        return OnnxModel(Path(options.model)).predict

    import torch

    from neptune.models.checkpoint import load_model

    if options.device == "cuda" and not torch.cuda.is_available():
        raise NeptuneError("torch finds no GPU. Install a CUDA build of torch, or leave out --device.")
    model = load_model(options.model).to("cuda" if options.device != "cpu" and torch.cuda.is_available() else "cpu")
    model.precision = options.precision
    model.require_predictor()
    return model.predict


def run(options: Options) -> None:
    keep_freed_memory()
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own allocator would fault in fresh pages for every chunk.
    check_file(options.out, options.overwrite)
    predict = _load(options)
    write_predictions(options.out, open_data(options.data, options), predict, options.overwrite)
