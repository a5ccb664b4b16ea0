"""neptune predict."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.predictions import prediction_writer, write_predictions
from neptune.events.table_files import check_table
from neptune.memory import keep_freed_memory
from neptune.readers import ReadOptions, open_data

POSITIONAL = ("model", "data")


@dataclass(frozen=True, kw_only=True)
class Options(ReadOptions):
    model: str
    """A shipped name such as neptune-small-direction, a checkpoint folder, an .onnx file, or hf:OWNER/NAME."""
    data: str
    """A store, or anything that `convert` reads."""
    out: Path
    """The table to write: .parquet, .csv, .db or .h5."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """auto is float32. bf16 is faster on a GPU, and moves some answers by degrees."""
    workers: int | None = None
    """Loader processes. The default is none on a CPU, and on a GPU the spare cores, up to 14."""
    overwrite: bool = False
    """Replace a finished output."""

    def __post_init__(self) -> None:
        if (self.workers or 0) < 0:
            raise NeptuneError(f"--workers may not be negative, got {self.workers}.")


def _with_onnx(options: Options) -> None:
    from neptune.models.onnx_runtime import OnnxModel

    if options.device == "cuda" or options.precision == "bf16":
        raise NeptuneError("An ONNX file runs on the CPU in float32. Leave out --device and --precision.")
    model = OnnxModel(Path(options.model))
    write_predictions(options.out, open_data(options.data, options), model.predict, options.overwrite)


def _with_torch(options: Options) -> None:
    from neptune.models.checkpoint import load_model
    from neptune.models.devices import uses_gpu
    from neptune.models.streaming import predict_store

    model = load_model(options.model).to("cuda" if uses_gpu(options.device) else "cpu")
    model.precision = options.precision
    if not model.finds_tracks:
        model.require_predictor()
    store = open_data(options.data, options)
    with prediction_writer(options.out, len(store), options.overwrite) as write:
        for table, checksums in predict_store(model, store, options.workers):
            write(table, checksums)


def run(options: Options) -> None:
    keep_freed_memory()
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own allocator would fault in fresh pages for every chunk.
    check_table(options.out, options.overwrite)
    (_with_onnx if options.model.lower().endswith(".onnx") else _with_torch)(options)
