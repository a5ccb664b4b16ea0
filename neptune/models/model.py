"""A model: a backbone, the heads of a task, and the detector that it knows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.models.backbone import Backbone, Encoding
from neptune.models.inference import Batches, event_conditions, frame_shift
from neptune.models.predictor import Answer, HeadConfig, Predictor
from neptune.models.tasks import Target

Precision = Literal["auto", "float32", "bf16"]
_BATCH_TOKENS = {"cpu": 8192, "cuda": 131_072}
"""On a CPU, larger batches gain nothing more."""


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    """auto is bf16 on GPUs that have it, and float32 elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native if precision == "auto" else precision == "bf16")


def as_tensors(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    """Move a backbone's inputs. `offsets` stay on the host, where shapes are decided."""
    return {
        name: torch.from_numpy(array).to("cpu" if name.endswith("offsets") else device, non_blocking=True)
        for name, array in arrays.items()
    }


class Model(nn.Module):
    """What `load_model` returns. Move it with `.to("cuda")` like any module."""

    def __init__(
        self,
        backbone: Backbone,
        detector: Detector,
        task: str | None = None,
        targets: Sequence[Target] = (),
        head: HeadConfig | None = None,
    ) -> None:
        """Without targets this is a pretrained encoder, which only embeds."""
        super().__init__()
        self.backbone = backbone
        self.detector = detector
        self.task = task
        self.targets = tuple(targets)
        self.head_config = head or HeadConfig()
        self.predictor = Predictor(backbone.width, targets, self.head_config) if targets else None
        self.precision: Precision = "auto"
        self.provenance: dict[str, Any] = {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def require_predictor(self) -> Predictor:
        if self.predictor is None:
            raise NeptuneError(
                "This model is a pretrained encoder, and has no task to predict. "
                "Train one with `neptune finetune --pretrained`, or use its embed()."
            )
        return self.predictor

    def forward(self, inputs: Mapping[str, Tensor]) -> list[Answer]:
        """Each target's answer, from the tensors of `backbone.inputs`."""
        return self.require_predictor()(self.backbone(inputs))

    def truths(self, events: Events, origin: np.ndarray) -> list[np.ndarray]:
        """Each target's (B, L) labels in the model's frame, for events that are in it."""
        return [
            head.truth(events.labels, len(events))
            - np.reshape(frame_shift(head.target, origin, events.time_offset), (-1, 1))
            for head in self.require_predictor().heads
        ]

    def column_names(self) -> list[str]:
        """The columns that the heads give."""
        predictor = self.require_predictor()
        with self._inference():
            features = torch.zeros(1, self.backbone.width, device=self.device)
            return list(predictor.columns(predictor(Encoding(features)), features.new_zeros(1, 2)))

    def predict(self, events: Events) -> pa.Table:
        """One row for every event, in order: `event_id`, `status` and the task's columns, in the file's frame."""
        predictor = self.require_predictor()

        def run(batch: Events) -> dict[str, np.ndarray]:
            answers = predictor(self._encode(batch))
            columns = predictor.columns(answers, torch.from_numpy(event_conditions(batch)).to(self.device))
            values = torch.stack([column.double() for column in columns.values()]).cpu().numpy()
            return dict(zip(columns, values, strict=True))

        names = self.column_names()
        with self._inference():
            return self.batches(events).predict(run, names, self.targets)

    def embed(self, events: Events) -> np.ndarray:
        """(B, width) float32 summaries. An event without hits gets a row of NaN."""
        vectors = np.full((len(events), self.backbone.width), np.nan, dtype=np.float32)
        with self._inference():
            for rows, batch in self.batches(events):
                vectors[rows] = self._encode(batch).features.float().cpu().numpy()
        return vectors

    def batches(self, events: Events) -> Batches:
        budget = _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS["cpu"])
        return Batches(events, self.detector, self.backbone.cost(events.num_hits), budget)

    def _encode(self, batch: Events) -> Encoding:
        with autocast(self.device, self.precision):
            return self.backbone(as_tensors(self.backbone.inputs(batch), self.device))

    @contextmanager
    def _inference(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)
