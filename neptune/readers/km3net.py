"""KM3NeT's offline ROOT files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.events import check_hit_limit
from neptune.events.ragged import offsets_from_counts, owners
from neptune.extras import require
from neptune.readers import km3net_truth
from neptune.readers.grouping import batch_bounds
from neptune.readers.layout import find_rows
from neptune.readers.source import Batch, Columns, Job, NotEventsError
from neptune.readers.tables import listed, reading

_AXES = [f"{kind}.{axis}" for kind in ("dir", "pos") for axis in "xyz"]
_TRANSIT_NS = (-15.0, 25.0)
"""When a hit may start, relative to the simulated photon that made it."""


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
        if not file["E"].num_entries:
            _refuse_online(path, file)
        yield file["E"]


def _refuse_online(path: Path, file: Any) -> None:
    """Online files have an offline tree too, which is empty."""
    trees = {name: file[name].num_entries for name in file.keys(cycle=False, filter_name="KM3NET_*", recursive=False)}
    if trees.get("KM3NET_EVENT"):
        raise NeptuneError(
            f"{path} holds {trees['KM3NET_EVENT']:,} events in KM3NeT's online format, which neptune does not read. "
            "Convert it to the offline format with Jpp's JConvertEvt, or to HDF5 with km3pipe."
        )
    if any(trees.values()) and "Head" not in file:
        raise NotEventsError(f"{path} is in KM3NeT's online format, with time slices but no events. Leave it out.")


def _header(tree: Any) -> dict[str, str]:
    """What the simulation says about itself."""
    folder = tree.file.root_directory
    return dict(folder["Head"].all_members.get("map<string,string>", {})) if "Head" in folder else {}


class _Entries:
    """The branches of a range of events."""

    def __init__(self, tree: Any, start: int, stop: int) -> None:
        self._tree, self._range = tree, {"entry_start": start, "entry_stop": stop}

    def __contains__(self, name: str) -> bool:
        return name in self._tree

    def values(self, name: str) -> np.ndarray:
        return self._tree[name].array(library="np", **self._range)

    def lists(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        import awkward as ak

        lists = self._tree[name].array(**self._range)
        return ak.to_numpy(ak.flatten(lists)), ak.to_numpy(ak.num(lists))

    def hits(self, name: str) -> np.ndarray:
        return self.lists(f"hits.{name}")[0]

    def items(self, name: str, *indices: int) -> list[np.ndarray]:
        """For each index, (B,) that entry of each event's list: NaN where the list is shorter."""
        values, counts = self.lists(name)
        padded, starts = np.append(values.astype(np.float64), np.nan), offsets_from_counts(counts)[:-1]
        return [padded[np.where(counts > index, starts + index, -1)] for index in indices]

    def of_primary(self, *names: str) -> list[np.ndarray]:
        """(B,) values that older generators attach to the first track by name, the same way in each event."""
        import awkward as ak

        start, stop = self._range.values()
        missing = np.full(stop - start, np.nan)
        if "mc_trks.usr" not in self or "mc_trks.usr_names" not in self:
            return [missing] * len(names)
        (tracks,) = self._tree["mc_trks.usr_names"].array(entry_start=start, entry_stop=start + 1).tolist()
        if not tracks or not set(names) <= set(tracks[0]):
            return [missing] * len(names)
        first = ak.fill_none(ak.firsts(self._tree["mc_trks.usr"].array(**self._range)), [], axis=0)
        values = ak.to_numpy(ak.fill_none(ak.pad_none(first, len(tracks[0]), clip=True), np.nan))
        return [values[:, tracks[0].index(name)] for name in names]


def read_km3net(path: Path, job: Job) -> Iterator[Batch]:
    with event_tree(path) as tree:
        series, header = job.choose_pulses(path, km3net_truth.SERIES), _header(tree)
        uproot = require("uproot", "km3net", f"Reading {path}")
        counts = tree["hits"].array(uproot.AsDtype(">i4"), library="np").astype(np.int64)
        ids = tree["id"].array(library="np").astype(np.int64)
        check_hit_limit(counts, ids, str(path))
        if not len(ids):
            yield Batch(ids=ids, counts=counts, hits={"t": np.zeros(0)}, medium="water")
        for start, stop in batch_bounds(counts):
            entries = _Entries(tree, start, stop)
            batch = Batch(ids=ids[start:stop], counts=counts[start:stop], hits={}, medium="water", kind="km3net")
            _add_hits(batch, entries, path, job)
            batch.truth = _labels(entries, batch, header)
            yield km3net_truth.only_triggered(batch) if series == ["triggered"] else batch


def km3net_ids(path: Path, job: Job) -> Iterator[np.ndarray]:
    with event_tree(path) as tree:
        yield tree["id"].array(library="np").astype(np.int64)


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
    batch.hits, batch.is_calibrated = hits | positions if is_calibrated else hits, True
    batch.extras = {f"pmt_dir_{axis}": values for axis, values in zip("xyz", directions, strict=True)}
    batch.extras |= {"tot": entries.hits("tot"), "triggered": entries.hits("trig") != 0}


def _labels(entries: _Entries, batch: Batch, header: dict[str, str]) -> Columns:
    frame = entries.values("frame_index").astype(np.int64)
    labels: Columns = {"source_run_id": entries.values("run_id").astype(np.int64), "source_frame_index": frame}
    labels["source_trigger_counter"] = entries.values("trigger_counter").astype(np.int64)
    labels |= km3net_truth.window_labels(batch)
    first = labels["window_start"]
    if "t.fSec" in entries:
        labels |= km3net_truth.date_labels(entries.values("t.fSec"), entries.values("t.fNanoSec"), first)
    if "trks.E" in entries and not np.isnan(energy := entries.items("trks.E", 0)[0]).all():
        fit = {name.replace(".", "_"): entries.items(f"trks.{name}", 0)[0] for name in (*_AXES, "t")}
        labels |= km3net_truth.fit_labels(fit | {"energy": energy})
    if np.isnan(energy := entries.items("mc_trks.E", 0)[0]).all():
        return labels
    track = {name.replace(".", "_"): entries.items(f"mc_trks.{name}", 0)[0] for name in (*_AXES, "t", "type")}
    track["by"], track["cc"] = entries.items("w2list", 8, 10)
    if np.isnan(track["cc"]).all():
        track["by"], track["cc"] = entries.of_primary("by", "cc")
    zero = km3net_truth.simulation_zero(entries.values("mc_t"), frame)
    _mark_signal(batch, entries, zero)
    weights = entries.items("w", *range(len(km3net_truth.WEIGHTS)))
    return labels | km3net_truth.true_labels(track | {"energy": energy}, weights, zero, first, header)


def _mark_signal(batch: Batch, entries: _Entries, zero: np.ndarray) -> None:
    """Add `is_signal`, where the file names the PMT of each hit as it does that of each simulated photon."""
    if "mc_hits.pmt_id" not in entries:
        return
    photon_pmt, photons = entries.lists("mc_hits.pmt_id")
    if not len(photon_pmt) or not (pmt := entries.hits("pmt_id")).any():
        return
    hit_event, photon_event = (owners(offsets_from_counts(counts)) for counts in (batch.counts, photons))
    # Only hits on a PMT that saw a photon can match. Both are numbered by the first such photon.
    group = find_rows([photon_event, photon_pmt], [hit_event, pmt])
    photon_group = find_rows([photon_event, photon_pmt], [photon_event, photon_pmt])
    lit = np.flatnonzero(group >= 0)
    # Complex numbers sort by their real part, then by their imaginary part.
    arrivals = np.sort(photon_group + 1j * (entries.lists("mc_hits.t")[0] + zero[photon_event]))
    early, late = (np.searchsorted(arrivals, group[lit] + 1j * (batch.hits["t"][lit] - edge)) for edge in _TRANSIT_NS)
    is_matched = early > late
    if np.count_nonzero(is_matched) > 0.2 * len(lit):  # Otherwise the two clocks do not agree.
        batch.extras["is_signal"] = np.zeros(len(pmt), dtype=bool)
        batch.extras["is_signal"][lit[is_matched]] = True
