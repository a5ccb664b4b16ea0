"""Writing a model as one ONNX file, with its scaling and calibration inside and every size dynamic."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.extras import require
from neptune.models.checkpoint import build_model, describe
from neptune.models.frame import to_model_frame
from neptune.models.model import Model
from neptune.models.onnx_runtime import EXPORTABLE, FORMAT_VERSION, METADATA_KEY, GraphInputs
from neptune.models.tokenizer import Groups
from neptune.models.transformer import PointTransformer
from neptune.ops.segments import OneEvent
from neptune.outputs import output_file


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.backbone, self.predictor = model.backbone, model.require_predictor()

    def forward(self, arrays: dict[str, Tensor]) -> Tensor:
        """(B, columns) in the model's frame."""
        if isinstance(self.backbone, PointTransformer):
            encoding = self.backbone.summarize(Groups.of(arrays), OneEvent())
        else:
            encoding = self.backbone(arrays)
        columns = self.predictor.columns(self.predictor(encoding), arrays["conditions"])
        return torch.stack([column.double() for column in columns.values()], 1)


def _example(model: Model) -> Events:
    """Three random events, large enough that no size of theirs is a special case to the exporter."""
    rng = np.random.default_rng(0)
    offsets = np.array([0, 700, 1000, 1100])
    events = Events.from_hits(
        model.detector,
        offsets,
        rng.integers(len(model.detector), size=offsets[-1]),
        rng.uniform(0, 2000, offsets[-1]),
        extras={name: np.zeros(offsets[-1]) for name in model.backbone.extras},
    )
    return to_model_frame(events, model.detector.origin)


def export_onnx(model: Model, path: str | Path, *, overwrite: bool = False) -> None:
    for package in ("onnx", "onnxscript"):
        require(package, "onnx", "Exporting")
    from neptune.models.onnx_tracing import trace

    description: dict[str, Any] = describe(model) | {
        "columns": model.column_names(),
        "onnx_format_version": FORMAT_VERSION,
    }
    if description["architecture"]["backbone"] not in EXPORTABLE:
        raise NeptuneError(f"Only these backbones can be exported: {', '.join(EXPORTABLE)}. Use torch.onnx for yours.")
    copy = build_model(description)  # On the CPU and uncompiled, wherever the caller's model is.
    copy.load_state_dict(model.state_dict())
    arrays = {name: torch.from_numpy(x) for name, x in next(GraphInputs(description)(_example(model))).items()}
    with output_file(Path(path), overwrite) as staged:
        program = trace(_Graph(copy).eval(), arrays, "columns")
        program.model.metadata_props[METADATA_KEY] = json.dumps(description, default=str)
        program.save(staged, external_data=False)
