"""KM3NeT's labels and conventions, which its ROOT files and km3pipe's HDF5 share. Axes: B events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from neptune.events.events import WINDOW_LABELS
from neptune.events.ragged import offsets_from_counts, owners, reduce_events
from neptune.readers.labels import mjd_from_unix
from neptune.readers.source import Batch, Columns

SERIES = ("all", "triggered")
WEIGHTS = ("weight_generation", "weight_differential", "weight", "weight_normalisation")
"""The entries of `w`. The third is the event rate."""
_TIMESLICE_NS = 1e8
_CC, _NC = 2, 3
_CORSIKA_PROTON, _PROTON = 14, 2212
_REAL_DATES = (1e9, 2**31)
"""Unix times. Simulations count seconds from zero, or leave garbage."""

Track = Mapping[str, np.ndarray]
"""(B,) dir_x, dir_y, dir_z, pos_x, pos_y, pos_z, t and energy. A true one also has type, by and cc."""


def only_triggered(batch: Batch) -> Batch:
    keep = batch.extras["triggered"] != 0
    counts = np.bincount(owners(offsets_from_counts(batch.counts))[keep], minlength=len(batch.counts))
    hits, extras = ({name: values[keep] for name, values in columns.items()} for columns in (batch.hits, batch.extras))
    return replace(batch, counts=counts, hits=hits, extras=extras)


def simulation_zero(mc_time: np.ndarray, frame_index: np.ndarray) -> np.ndarray:
    """(B,) the simulation's time zero on the hits' clock, which starts with each time slice and not with the run."""
    return mc_time - np.maximum(frame_index - 1, 0) * _TIMESLICE_NS


def window_labels(batch: Batch) -> Columns:
    """An event is a snapshot of all PMTs, which the sea's light fills from end to end."""
    offsets = offsets_from_counts(batch.counts)
    edges = (reduce_events(edge, batch.hits["t"], offsets, np.nan) for edge in (np.minimum, np.maximum))
    return dict(zip(WINDOW_LABELS, edges, strict=True))


def date_labels(seconds: np.ndarray, nanoseconds: np.ndarray, first_hit: np.ndarray) -> Columns:
    """`mjd`, from the start of the time slice."""
    is_real = (seconds > _REAL_DATES[0]) & (seconds < _REAL_DATES[1])
    # Some files date the event itself, which then does not lie on a slice's edge.
    within = np.where(nanoseconds % _TIMESLICE_NS == 0, np.nan_to_num(first_hit), 0)
    unix = np.where(is_real, seconds + (nanoseconds + within) / 1e9, np.nan)
    return {"mjd": mjd_from_unix(unix)} if is_real.any() else {}


def fit_labels(track: Track) -> Columns:
    """KM3NeT lists its best fit first."""
    direction = np.column_stack([track[f"dir_{axis}"] for axis in "xyz"])
    has_failed = ~(np.abs(np.linalg.norm(direction, axis=1) - 1) < 0.01)
    fit = _particle(track) | {"energy": np.where(track["energy"] > 0, track["energy"], np.nan)}
    return {f"fit_trks_{name}": np.where(has_failed, np.nan, values) for name, values in fit.items()}


def _particle(track: Track) -> Columns:
    labels = {"energy": track["energy"], "vertex_t": track["t"]}
    for axis in "xyz":
        labels |= {f"dir_{axis}": track[f"dir_{axis}"], f"vertex_{axis}": track[f"pos_{axis}"]}
    return labels


def true_labels(
    track: Track, weights: Sequence[np.ndarray], zero: np.ndarray, first_hit: np.ndarray, header: Mapping[str, str]
) -> Columns:
    """From each event's first simulated track."""
    truth = _particle(track) | {"pid": track["type"]}
    time = track["t"] + zero
    truth["vertex_t"] = np.where(np.abs(time - first_hit) > 1e6, np.nan, time)
    truth["bjorken_y"] = track["by"]
    truth["is_cc"] = pa.array(track["cc"] == _CC, mask=~np.isin(track["cc"], (_CC, _NC)))
    truth |= dict(zip(WEIGHTS, weights, strict=True))
    truth["weight"] = np.where(truth["weight"] == 0, np.nan, truth["weight"])  # No flux was applied.
    if any("corsika" in text.lower() for name, text in header.items() if name.startswith(("physics", "simul"))):
        truth["pid"] = _from_corsika(track["type"])
    return truth | {name: np.full(len(zero), value) for name, value in _generation(header).items()}


def _from_corsika(code: np.ndarray) -> np.ndarray:
    """CORSIKA calls a proton 14, and a nucleus 100 A + Z. Newer files already have PDG's codes."""
    mass, charge = np.divmod(code, 100)
    is_nucleus = (mass >= 2) & (mass < 60) & (charge > 0) & (charge <= mass) & (code != _PROTON)
    return np.where(code == _CORSIKA_PROTON, _PROTON, np.where(is_nucleus, 1e9 + 10_000 * charge + 10 * mass, code))


def _generation(header: Mapping[str, str]) -> dict[str, float]:
    """How many neutrinos were drawn, and from which spectrum."""
    try:
        events, index = float(header["genvol"].split()[4]), abs(float(header["spectrum"].split()[0]))
        low, high = map(float, header["cut_nu"].split()[:2])
    except (KeyError, IndexError, ValueError):
        return {}
    found = {"events": events, "min_energy": low, "max_energy": high, "index": index}
    return {f"generation_{name}": value for name, value in found.items()} if events > 0 else {}
