"""Writing a model as one ONNX file, with its scaling and calibration inside and every size dynamic."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.detector import builtin_icecube
from neptune.extras import require
from neptune.models.checkpoint import build_model, describe
from neptune.models.frame import to_model_frame
from neptune.models.model import Model
from neptune.models.onnx_runtime import FORMAT_VERSION, METADATA_KEY
from neptune.outputs import output_file


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, arrays: dict[str, Tensor]) -> Tensor:
        return self.model.columns({name: x for name, x in arrays.items() if name != "conditions"}, arrays["conditions"])


def _example(model: Model) -> dict[str, Tensor]:
    """The inputs for random events, large enough that no size of theirs is a special case to the exporter."""
    rng, offsets = np.random.default_rng(0), np.array([0, 700, 1000, 1100])
    detector = model.detector if len(model.detector) else builtin_icecube()
    events = Events.from_hits(
        detector,
        offsets,
        rng.integers(len(detector), size=offsets[-1]),
        rng.uniform(0, 2000, offsets[-1]),
        extras={name: np.zeros(offsets[-1]) for name in model.backbone.extras},
    )
    inputs = next(model.backbone.export_inputs(to_model_frame(events, detector.origin)))
    arrays = {name: torch.from_numpy(values) for name, values in inputs.items()}
    return arrays | {"conditions": torch.zeros(min(len(events), model.backbone.exported_events), 2)}


def _trace(model: Model) -> torch.onnx.ONNXProgram:
    arrays = _example(model)
    sizes = {name: {0: torch.export.Dim.AUTO} for name in arrays}
    names: dict[str, Any] = {"input_names": list(arrays), "output_names": ["columns"]}
    # The exporter reports on torch's own internals, which a user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # A last dict is taken for the keyword arguments, hence the empty one.
            program = torch.onnx.export(
                _Graph(model).eval(), (arrays, {}), dynamic_shapes=(sizes,), verbose=False, **names
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NeptuneError(
            f"torch cannot export {type(model.backbone).__name__} ({cause}). Its forward, and its heads, must use "
            "tensor operations alone."
        ) from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program


def export_onnx(model: Model, path: str | Path, *, overwrite: bool = False) -> None:
    for package in ("onnx", "onnxscript"):
        require(package, "onnx", "Exporting")
    description = describe(model) | {
        "columns": model.column_names,
        "inputs": model.backbone.standalone_inputs(),
        "onnx_format_version": FORMAT_VERSION,
    }
    copy = build_model(description).eval()  # On the CPU and uncompiled, wherever the caller's model is.
    copy.load_state_dict(model.state_dict())
    with output_file(Path(path), overwrite) as staged:
        program = _trace(copy)
        program.model.metadata_props[METADATA_KEY] = json.dumps(description, default=str)
        program.save(staged, external_data=False)
