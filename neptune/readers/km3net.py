"""KM3NeT's offline ROOT files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neptune.errors import NeptuneError
from neptune.events.events import check_hit_limit
from neptune.events.ragged import offsets_from_counts, owners, reduce_events
from neptune.extras import require
from neptune.readers.grouping import batch_bounds
from neptune.readers.layout import find_rows
from neptune.readers.source import Batch, Columns, Job, NotEventsError
from neptune.readers.tables import listed, reading

_TIMESLICE_NS = 1e8
_CC, _NC = 2, 3
_WEIGHTS = ("weight_generation", "weight_differential", "weight", "weight_normalisation")
"""The entries of `w`. The third is the event rate."""


@contextmanager
def event_tree(path: Path) -> Iterator[Any]:
    uproot = require("uproot", "km3net", f"Reading {path}")
    # uproot meets damaged bytes with errors of many kinds.
    errors = (ValueError, LookupError, AssertionError, EOFError, uproot.DeserializationError)
    with path.open("rb") as stream, reading(path, *errors), uproot.open(stream, array_cache=None) as file:
        if file.file.fEND > path.stat().st_size:
            raise EOFError(f"it should have {file.file.fEND:,} bytes")
        if "E" not in file or "hits.t" not in file["E"]:
            raise NotEventsError(
                f"{path} is a ROOT file without KM3NeT's offline tree E (found: {listed(file.keys(cycle=False))}). "
                "Convert it to the offline format, or export its hits as a table."
            )
        yield file["E"]


class _Entries:
    """The branches of a range of events."""

    def __init__(self, tree: Any, start: int, stop: int) -> None:
        self._tree, self._range = tree, {"entry_start": start, "entry_stop": stop}

    def values(self, name: str) -> np.ndarray:
        return self._tree[name].array(library="np", **self._range)

    def _lists(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        import awkward as ak

        lists = self._tree[name].array(**self._range)
        return ak.to_numpy(ak.flatten(lists)), ak.to_numpy(ak.num(lists))

    def hits(self, name: str) -> np.ndarray:
        return self._lists(f"hits.{name}")[0]

    def items(self, name: str, *indices: int) -> list[np.ndarray]:
        """For each index, (B,) that entry of each event's list: NaN where the list is shorter."""
        values, counts = self._lists(name)
        padded, starts = np.append(values.astype(np.float64), np.nan), offsets_from_counts(counts)[:-1]
        return [padded[np.where(counts > index, starts + index, -1)] for index in indices]


def read_km3net(path: Path, job: Job) -> Iterator[Batch]:
    with event_tree(path) as tree:
        series = job.choose_pulses(path, ("all", "triggered"))
        uproot = require("uproot", "km3net", f"Reading {path}")
        counts = tree["hits"].array(uproot.AsDtype(">i4"), library="np").astype(np.int64)
        ids = tree["id"].array(library="np").astype(np.int64)
        check_hit_limit(counts, ids, str(path))
        if not len(ids):
            yield Batch(ids=ids, counts=counts, hits={"t": np.zeros(0)}, medium="water")
        for start, stop in batch_bounds(counts):
            entries = _Entries(tree, start, stop)
            batch = Batch(ids=ids[start:stop], counts=counts[start:stop], hits={}, medium="water")
            _add_hits(batch, entries, path, job)
            batch.truth = _truth(entries, batch)
            if series == "triggered":
                keep = batch.extras["triggered"]
                batch.counts = np.bincount(owners(offsets_from_counts(batch.counts))[keep], minlength=stop - start)
                batch.hits, batch.extras = ({k: v[keep] for k, v in d.items()} for d in (batch.hits, batch.extras))
            yield batch


def _add_hits(batch: Batch, entries: _Entries, path: Path, job: Job) -> None:
    hits = {"t": entries.hits("t"), "module": entries.hits("dom_id"), "pmt": entries.hits("channel_id")}
    positions = {axis: entries.hits(f"pos.{axis}").astype(np.float32) for axis in "xyz"}
    directions = [entries.hits(f"dir.{axis}") for axis in "xyz"]
    is_calibrated = any(values.any() for values in positions.values()) or not len(hits["t"])
    geometry = job.geometry
    if geometry is not None and geometry.dom_id is not None:
        assert geometry.detector.directions is not None and geometry.time_offsets is not None
        det_id = entries.values("det_id")
        # Simulated detectors have no id, or a negative one.
        if (is_other := (det_id > 0) & (det_id != geometry.det_id)).any():
            raise NeptuneError(
                f"{path} comes from detector {det_id[is_other][0]}, but {geometry.detector.name} describes detector "
                f"{geometry.det_id}. Pass the .detx of this detector and run as --geometry."
            )
        hits["row"] = rows = find_rows([geometry.dom_id, geometry.detector.pmt], [hits["module"], hits["pmt"]])
        if not is_calibrated:  # A calibrated file's times already include the offsets.
            hits["t"] = hits["t"] + geometry.time_offsets[rows]
            directions = list(geometry.detector.directions[rows].T)
    elif not is_calibrated:
        raise NeptuneError(
            f"{path} is uncalibrated: its hits have no positions. Pass the .detx of detector "
            f"{entries.values('det_id')[0]} as --geometry."
        )
    batch.hits = hits | positions if is_calibrated else hits
    batch.extras = {f"pmt_dir_{axis}": values for axis, values in zip("xyz", directions, strict=True)}
    batch.extras |= {"tot": entries.hits("tot"), "triggered": entries.hits("trig") != 0}


def _truth(entries: _Entries, batch: Batch) -> Columns:
    frame = entries.values("frame_index").astype(np.int64)
    truth: Columns = {"source_run_id": entries.values("run_id").astype(np.int64), "source_frame_index": frame}
    truth["source_trigger_counter"] = entries.values("trigger_counter").astype(np.int64)
    (energy,) = entries.items("mc_trks.E", 0)
    if np.isnan(energy).all():
        return truth
    branches = {"pid": "type", "vertex_t": "t"}
    branches |= {
        f"{ours}_{axis}": f"{theirs}.{axis}" for ours, theirs in (("dir",) * 2, ("vertex", "pos")) for axis in "xyz"
    }
    truth |= {"energy": energy} | {label: entries.items(f"mc_trks.{name}", 0)[0] for label, name in branches.items()}
    # Hits count time from the start of their timeslice, and mc_t from the start of the run.
    time = truth["vertex_t"] + entries.values("mc_t") - np.maximum(frame - 1, 0) * _TIMESLICE_NS
    first_hit = reduce_events(np.minimum, batch.hits["t"], offsets_from_counts(batch.counts), np.nan)
    truth["vertex_t"] = np.where(np.abs(time - first_hit) > 1e6, np.nan, time)
    truth["bjorken_y"], current = entries.items("w2list", 8, 10)
    truth["is_cc"] = pa.array(current == _CC, mask=~np.isin(current, (_CC, _NC)))
    truth |= dict(zip(_WEIGHTS, entries.items("w", *range(len(_WEIGHTS))), strict=True))
    truth["weight"] = np.where(truth["weight"] == 0, np.nan, truth["weight"])  # No flux was applied.
    return truth
