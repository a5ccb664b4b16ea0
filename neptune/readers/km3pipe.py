"""HDF5 from km3pipe, as OrcaSong reads it: the tables hits, event_info, mc_tracks and reco/tracks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neptune.readers import hdf5, km3net_truth
from neptune.readers.clock import with_offsets
from neptune.readers.hit_table import HitTable
from neptune.readers.source import Batch, Columns, Job

_HIT_COLUMNS = ("time", "dom_id", "channel_id", "tot", "triggered")
_PLACE = tuple(f"{kind}_{axis}" for kind in ("pos", "dir") for axis in "xyz")
_Names = dict[str, tuple[str, ...]]
_TRACK: _Names = {name: (name,) for name in _PLACE} | {"t": ("t", "time"), "energy": ("energy", "E")}
_TRUE_TRACK = _TRACK | {"type": ("pdgid", "type"), "by": ("by", "bjorkeny"), "cc": ("cc",), "is_cc": ("is_cc",)}
_EVENT: _Names = {
    "run_id": ("run_id",),
    "frame_index": ("frame_index",),
    "trigger_counter": ("trigger_counter",),
    "event_id": ("event_id",),
    "mc_time": ("mc_time", "mc_t"),
    "seconds": ("timestamp", "utc_seconds"),
    "nanoseconds": ("nanoseconds", "utc_nanoseconds"),
    **{f"w{number}": (f"weight_w{number}",) for number in (1, 2, 3, 4)},
}
"""Our names for the columns, and what km3pipe's versions call them."""


def is_km3pipe(file: Any) -> bool:
    return "event_info" in file and "hits" in file and {"time", "dom_id"} <= set(hdf5.column_names(file["hits"]))


def _first_rows(file: Any, name: str, key: str, wanted: _Names, groups: np.ndarray) -> Columns:
    """(B,) each wanted column at the first row of each of the ascending `groups`; NaN where there is none."""
    columns = {ours: np.full(len(groups), np.nan) for ours in wanted}
    names = hdf5.column_names(file[name]) if name in file else []
    if key not in names:
        return columns
    found = {ours: own for ours, usual in wanted.items() if (own := next((n for n in usual if n in names), None))}
    is_missing = np.ones(len(groups), dtype=bool)
    for table in hdf5.pieces(file[name], [key, *found.values()]):
        ids, first = np.unique(table[key], return_index=True)
        place = np.minimum(np.searchsorted(groups, ids), len(groups) - 1)
        is_new = (groups[place] == ids) & is_missing[place]
        is_missing[place[is_new]] = False
        for ours, own in found.items():
            columns[ours][place[is_new]] = table[own][first[is_new]]
    return columns


def _header(file: Any) -> dict[str, str]:
    rows = file["raw_header"][:] if "raw_header" in file else ()
    return {row["parameter"].decode(): row["field_values"].decode(errors="replace") for row in rows}


def read_km3pipe(path: Path, job: Job) -> Iterator[Batch]:
    job.refuse_truth_name()
    series = job.choose_pulses(path, km3net_truth.SERIES)
    with hdf5.open_hdf5(path) as file:
        names = hdf5.column_names(file["hits"])
        key = "group_id" if "group_id" in names else "event_id"
        is_calibrated = "pos_z" in names and hdf5.read_rows(file["hits"], ["pos_z"], slice(1000))["pos_z"].any()
        names = [name for name in names if name in (key, *_HIT_COLUMNS, *(_PLACE if is_calibrated else ()))]
        table = HitTable.open(partial(hdf5.scan, path, "hits"), names, {"event_id": key}, str(path))
        census = table.census()
        if key in hdf5.column_names(file["event_info"]):
            census = census.including(hdf5.read_rows(file["event_info"], [key])[key].astype(np.int64))
        if not len(groups := census.ids):
            return
        tables = [("event_info", _EVENT), ("mc_tracks", _TRUE_TRACK), ("reco/tracks", _TRACK)]
        per_event = [_first_rows(file, name, key, wanted, groups) for name, wanted in tables]
        header = _header(file)
    for ids, counts, hits in table.events(census):
        rows = np.searchsorted(groups, ids)
        info, track, fit = ({name: values[rows] for name, values in columns.items()} for columns in per_event)
        own_ids = ids if np.isnan(per_event[0]["event_id"]).any() else info["event_id"].astype(np.int64)
        batch = table.columns.batch(own_ids, counts, hits, {})
        if "triggered" in batch.extras:
            batch.extras["triggered"] = batch.extras["triggered"] != 0
        batch = replace(batch, medium="water", kind="km3net", is_calibrated=bool(is_calibrated))
        batch = with_offsets(batch, str(path), job, is_raw=True)  # Now, since the window follows from the hits.
        batch.truth = _labels(batch, info, track, fit, header)
        yield km3net_truth.only_triggered(batch) if series == ["triggered"] and "triggered" in names else batch


def _labels(batch: Batch, info: Columns, track: Columns, fit: Columns, header: dict[str, str]) -> Columns:
    known = [name for name in ("run_id", "frame_index", "trigger_counter") if not np.isnan(info[name]).any()]
    labels = {f"source_{name}": info[name].astype(np.int64) for name in known} | km3net_truth.window_labels(batch)
    first = labels["window_start"]
    labels |= km3net_truth.date_labels(info["seconds"], info["nanoseconds"], first)
    if not np.isnan(fit["dir_z"]).all():
        labels |= km3net_truth.fit_labels(fit)
    if np.isnan(track["energy"]).all():
        return labels
    is_neutrino = np.isin(np.abs(track["type"]), (12, 14, 16))
    track["cc"] = np.where(np.isnan(track["cc"]) & is_neutrino, 3 - track["is_cc"], track["cc"])
    track["by"] = np.where(is_neutrino, track["by"], np.nan)
    zero = km3net_truth.simulation_zero(info["mc_time"], info["frame_index"])
    return labels | km3net_truth.true_labels(track, [info[f"w{n}"] for n in (1, 2, 3, 4)], zero, first, header)
