"""Running an exported model on onnxruntime. Nothing here imports torch, unless a plugin makes the inputs."""

import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.extras import require
from neptune.models.frame import recentered
from neptune.models.hexcnn.config import HexConfig
from neptune.models.hexcnn.inputs import EXPORTED_EVENTS, HexInputs, in_groups
from neptune.models.inference import Job, answer_table, event_conditions
from neptune.models.tasks import Target
from neptune.models.transformer.config import TransformerConfig
from neptune.models.transformer.points import point_maker
from neptune.settings import from_values

FORMAT_VERSION = 2
METADATA_KEY = "neptune"
"""The entry of the ONNX metadata that holds the checkpoint's `config.json`."""
_BATCH_EVENTS = 256

Inputs = Callable[[Events], Iterator[Mapping[str, np.ndarray]]]


def _config[Config](kind: type[Config], description: Mapping[str, Any]) -> Config:
    """A subclass of a built-in backbone may have further settings, which its inputs do not need."""
    values, names = description["architecture"]["config"], {entry.name for entry in fields(kind)}  # type: ignore[arg-type]
    return from_values(kind, {name: values[name] for name in values.keys() & names}, "backbone")


def _inputs(description: Mapping[str, Any], detector: Detector) -> tuple[Inputs, int]:
    """`Backbone.export_inputs`, and how many events each run of the graph takes."""
    centered = recentered(detector, tuple(detector.origin))
    maker = description["inputs"] if description["onnx_format_version"] > 1 else description["architecture"]["backbone"]
    if maker == "transformer":
        points = point_maker(_config(TransformerConfig, description), centered)
        return lambda events: points.each_event(points(events)), 1
    if maker == "hexcnn":
        return partial(in_groups, HexInputs(_config(HexConfig, description), centered)), EXPORTED_EVENTS
    from neptune.models.checkpoint import build_model

    backbone = build_model(description).backbone
    return backbone.export_inputs, backbone.exported_events


class GraphInputs:
    """Makes what an exported graph takes, from events in the model's frame."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.detector = Detector.from_json(description["detector"])
        self._make, self._events = _inputs(description, self.detector)

    def __call__(self, events: Events) -> Iterator[dict[str, np.ndarray]]:
        """The inputs of each run of the graph: a hex-CNN takes several events at once, a transformer one at a time."""
        conditions = event_conditions(events)
        for start, inputs in zip(range(0, len(events), self._events), self._make(events), strict=True):
            yield {**inputs, "conditions": conditions[start : start + self._events]}


class OnnxModel:
    """An exported model, with the `predict` of the torch one."""

    def __init__(self, path: str | Path, threads: int | None = None) -> None:
        """`threads` defaults to numba's setting, which respects a scheduler's share of the machine."""
        import numba

        runtime = require("onnxruntime", "onnx", f"Running {path}")
        options = runtime.SessionOptions()
        self._threads = threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        # One event is too small to share between cores, so each core takes its own.
        options.intra_op_num_threads = 1
        try:
            self._session = runtime.InferenceSession(Path(path).read_bytes(), options, ["CPUExecutionProvider"])
            self._read(json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY]))
        except NeptuneError as error:
            raise NeptuneError(f"{path} cannot be used: {str(error).rstrip('.')}.") from None
        except Exception as error:  # onnxruntime's errors share no base class.
            raise NeptuneError(
                f"{path} is missing, cut off, edited, or not written by `neptune export` ({type(error).__name__}). "
                "Export the model again."
            ) from None

    def _read(self, description: Mapping[str, Any]) -> None:
        if description["onnx_format_version"] > FORMAT_VERSION:
            raise NeptuneError("It was written by a newer neptune; upgrade to run it")
        self._inputs = GraphInputs(description)
        self._targets = [from_values(Target, target, "target") for target in description["targets"]]
        self._input_names = [entry.name for entry in self._session.get_inputs()]
        self._columns = list(map(str, description["columns"]))
        if len(set(self._columns)) != self._session.get_outputs()[0].shape[1]:
            raise NeptuneError("Its list of columns does not fit its network; export the model again")

    def predict(self, events: Events) -> pa.Table:
        """One row for every event, in order."""

        def run(batch: Events) -> np.ndarray:
            feeds = ({name: arrays[name] for name in self._input_names} for arrays in self._inputs(batch))
            return np.concatenate([result[0] for result in apply(partial(self._session.run, None), feeds)])

        with ThreadPoolExecutor(self._threads) as pool:
            apply: Any = pool.map if len(events) > 1 else map
            job = Job.of(events, self._inputs.detector, 1 + events.num_hits // 10_000, _BATCH_EVENTS, run)
            return answer_table(job, self._columns, self._targets)
