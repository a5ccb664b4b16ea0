"""A model: a backbone, the heads of a task, and the detector that it knows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.events import HIT_TRUTH
from neptune.events.frames import DIRECTION_LABELS
from neptune.models.backbone import Backbone, Encoding
from neptune.models.batch import Batch
from neptune.models.devices import Precision, autocast
from neptune.models.heads.predictor import Answer, HeadConfig, Predictor
from neptune.models.inference import Job, answer_table, batches, event_conditions, frame_shift
from neptune.models.tasks import Target

_TOKENS_PER_THREAD = 8192
"""Larger batches gain nothing more on a CPU."""
_TOKENS_ON_GPU = 262_144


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
        """Without targets this is a pretrained encoder."""
        super().__init__()
        if truth := set(backbone.extras) & set(HIT_TRUTH):
            raise NeptuneError(
                f"Only a simulation knows {min(truth)}, so no model may take it. Change backbone.extras."
            )
        self.backbone = backbone
        self.detector = detector
        self.task = task
        self.head_config = head or HeadConfig()
        self.predictor = Predictor(backbone.width, targets, self.head_config) if targets else None
        self.targets = tuple(head.target for head in self.predictor.heads) if self.predictor else ()
        self.precision: Precision = "auto"
        self.finds_tracks = False
        """Whether pretraining has taught it a direction, which `predict` gives if it has no heads."""
        self.preset: str | None = None
        """The preset whose training settings suit this model."""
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

    def columns(self, inputs: Mapping[str, Tensor], conditions: Tensor) -> Tensor:
        """(B, columns) float64 answers in the model's frame. `conditions` are from `event_conditions`."""
        if self.predictor is None and self.finds_tracks:
            return self.backbone(inputs).axis.double()
        columns = self.require_predictor().columns(self(inputs), conditions)
        return torch.stack([column.double() for column in columns.values()], 1)

    @cached_property
    def column_names(self) -> list[str]:
        """Those of `columns`. It is an error if there are none."""
        if self.predictor is None and self.finds_tracks:
            return list(DIRECTION_LABELS)
        predictor = self.require_predictor()
        with self.answering():
            features = torch.zeros(1, self.backbone.width, device=self.device)
            return list(predictor.columns(predictor(Encoding(features)), features.new_zeros(1, 2)))

    def truths(self, events: Events, origin: np.ndarray) -> list[np.ndarray]:
        """Each target's (B, L) labels in the model's frame, for events that are in it."""
        return [
            head.truth(events.labels, len(events))
            - np.reshape(frame_shift(head.target, origin, events.time_offset), (-1, 1))
            for head in self.require_predictor().heads
        ]

    def batch(self, events: Events) -> Batch:
        """The backbone's inputs and the calibration's conditions, of events in the model's frame."""
        return Batch.of(self.backbone.inputs(events), conditions=event_conditions(events))

    def batches(self, events: Events) -> Iterator[tuple[np.ndarray, Events]]:
        """The positions and the events of batches that suit the device, in the model's frame."""
        return batches(events, self.detector, self.backbone.cost(events.num_hits), self._budget())

    def job(self, events: Events) -> Job[Batch]:
        """The part of `predict` that needs no weights, and that a loader process can do."""
        return Job.of(events, self.detector, self.backbone.cost(events.num_hits), self._budget(), self.batch)

    def start(self, job: Job[Batch]) -> Job[Tensor]:
        """Run the network. A GPU goes on with it after this returns."""
        device = self.device

        def run(batch: Batch) -> Tensor:
            batch = batch.to(device)
            return self.columns(batch.arrays(), batch["conditions"])

        with self.answering():
            return job.map(run)

    def finish(self, job: Job[Tensor]) -> pa.Table:
        return answer_table(job.map(lambda answers: answers.numpy(force=True)), self.column_names, self.targets)

    def predict(self, events: Events) -> pa.Table:
        """One row for every event, in order: `event_id`, `status` and the task's columns, in the file's frame."""
        return self.finish(self.start(self.job(events)))

    def embed(self, events: Events) -> np.ndarray:
        """(B, width) float32 summaries. An event without hits gets a row of NaN."""
        vectors = np.full((len(events), self.backbone.width), np.nan, dtype=np.float32)
        with self.answering():
            for rows, _, batch in self.job(events).parts:
                vectors[rows] = self.backbone(batch.to(self.device).arrays()).features.float().cpu().numpy()
        return vectors

    def _budget(self) -> int:
        return _TOKENS_PER_THREAD * torch.get_num_threads() if self.device.type == "cpu" else _TOKENS_ON_GPU

    @contextmanager
    def answering(self) -> Iterator[None]:
        """No dropout, no gradients, and the model's precision."""
        device, was_training = self.device, self.training
        # cuDNN would round float32 convolutions to ten bits.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if device.type == "cuda" else nullcontext()
        try:
            if was_training:
                self.eval()
            with torch.inference_mode(), autocast(device, self.precision), exact:
                yield
        finally:
            if was_training:
                self.train()
