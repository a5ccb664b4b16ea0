"""What Prometheus's own files say beyond hits and plain labels: the detector, and the final states."""

import json
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neptune.errors import NeptuneError
from neptune.events.frames import DIRECTION_LABELS, ICECUBE_DEPTH_M, LIGHT_SPEED_M_PER_NS, angle_between, unit_vector
from neptune.events.ragged import offsets_from_counts, owners
from neptune.readers.source import Batch, Job

_FINAL_STATE = ("energy", "type", "zenith", "azimuth", "x", "y", "z", "parent")
_TAU, _MUON = 15, 13
_MEDIA = {"olympus": "water", "ppc": "ice"}
"""What each of Prometheus's propagators of light is for."""
_MARGIN_NS = 20.0


def complete(batch: Batch, metadata: dict[bytes, bytes] | None, source: str, job: Job) -> None:
    """Add to a batch whose truth is Prometheus's mc_truth."""
    batch.medium, batch.icecube_origin_z = _site((metadata or {}).get(b"config_prometheus", b"{}"))
    geometry = job.geometry
    is_stated = geometry is not None and geometry.has_medium and job.options.medium is None
    if geometry and is_stated and batch.medium not in (None, geometry.detector.medium):
        raise NeptuneError(
            f"{source} was simulated in {batch.medium}, but {geometry.detector.name} is in {geometry.detector.medium}. "
            f"Pass --medium {batch.medium} if that is the right geometry."
        )
    truth, count = batch.truth, len(batch.counts)
    if "initial_state_x" in truth:
        truth.setdefault("vertex_t", np.zeros(count))
    if not all(f"final_state_{name}" in truth for name in _FINAL_STATE):
        return
    offsets = offsets_from_counts(pc.list_value_length(truth["final_state_type"]).fill_null(0).to_numpy())
    final = {name: _floats(pc.list_flatten(truth[f"final_state_{name}"])) for name in _FINAL_STATE}
    truth["tau_decay_length"], truth["tau_decays_to_muon"] = _tau_decays(final, offsets)
    if job.options.times != "keep" and "x" in batch.hits and "initial_state_x" in truth:
        _check_tau_times(batch, source)
    if job.options.angles == "auto" and "initial_state_azimuth" in truth:
        stated = unit_vector(_floats(truth["initial_state_zenith"]), _floats(truth["initial_state_azimuth"]))
        if (direction := _direction_of_final_states(stated, final, offsets)) is not None:
            truth |= dict(zip(DIRECTION_LABELS, direction.T, strict=True))
            job.say(source, "its initial_state angles contradict its final states, whose direction is taken instead.")


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy()


def _site(config_json: bytes) -> tuple[str | None, float | None]:
    """The medium and, for IceCube, the height of its origin."""
    try:
        # The keys have had spaces and underscores.
        config: Any = json.loads(config_json, object_hook=lambda d: {k.replace(" ", "_"): v for k, v in d.items()})
        propagator = config["photon_propagator"]["name"].lower()
        geometry = PurePosixPath(config.get("detector", {}).get("geo_file") or "").stem
    except (ValueError, KeyError, TypeError, AttributeError):
        return None, None
    medium = next((medium for name, medium in _MEDIA.items() if propagator.startswith(name)), None)
    return medium, -ICECUBE_DEPTH_M if geometry in ("icecube", "deepcore") and medium == "ice" else None


def _tau_decays(final: dict[str, np.ndarray], offsets: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """(B,) how far each event's tau flew, and whether it decayed to a muon. Missing without decay products."""
    event = owners(offsets)
    # Parents count from 1 within the event, and 0 is the neutrino.
    children = np.flatnonzero((final["parent"] > 0) & (final["parent"] <= np.diff(offsets)[event]))
    parents = offsets[event[children]] + final["parent"][children].astype(np.int64) - 1
    of_tau = np.abs(final["type"][parents]) == _TAU
    children, taus = children[of_tau], parents[of_tau]
    position = np.column_stack([final[axis] for axis in "xyz"])
    length = np.full(len(offsets) - 1, np.nan)
    np.fmax.at(length, event[children], np.linalg.norm(position[children] - position[taus], axis=1))
    has_muon = np.bincount(event[children[np.abs(final["type"][children]) == _MUON]], minlength=len(length)) > 0
    return length, pa.array(has_muon, mask=np.isnan(length))


def _check_tau_times(batch: Batch, source: str) -> None:
    """Until July 2026, a tau's decay was lit at the time of the interaction, so its light outruns the tau."""
    length = batch.truth["tau_decay_length"]
    if not (has_flown := length > _MARGIN_NS * LIGHT_SPEED_M_PER_NS).any():
        return
    event = owners(offsets_from_counts(batch.counts))
    steps = [batch.hits[axis] - _floats(batch.truth[f"initial_state_{axis}"])[event] for axis in "xyz"]
    is_early = batch.hits["t"] < np.linalg.norm(steps, axis=0) / LIGHT_SPEED_M_PER_NS - _MARGIN_NS
    # Noise, or a clock that does not start at the interaction, also puts hits before zero or into other events.
    has_early = np.bincount(event[is_early], minlength=len(has_flown)) >= 2
    elsewhere = has_early[np.isnan(length) & (batch.counts > 0)]
    is_explained = batch.hits["t"].min(initial=0) < -_MARGIN_NS or elsewhere.sum() > 0.2 * len(elsewhere)
    if has_early[has_flown].any() and not is_explained:
        raise NeptuneError(
            f"{source} has taus whose decay is lit at t = 0, before they arrive there, as Prometheus did until July "
            "2026. Real double cascades look different, so simulate them again with a newer "
            "Prometheus. Pass --times keep to read them as they are."
        )


def _direction_of_final_states(
    stated: np.ndarray, final: dict[str, np.ndarray], offsets: np.ndarray
) -> np.ndarray | None:
    """(B, 3) the directions of the neutrinos, if most of the stated ones contradict their own final states."""
    momenta = unit_vector(final["zenith"], final["azimuth"]) * (final["energy"] * (final["parent"] == 0))[:, None]
    total = np.zeros_like(stated)
    np.add.at(total, owners(offsets), momenta)
    if not (is_known := np.linalg.norm(total, axis=1) > 0).any():
        return None
    # The sum is only close to the neutrino's direction, so the stated one serves if a change of sign mends it.
    products = (total * stated)[is_known]
    across, up = (-1 if np.sign(votes).sum() < 0 else 1 for votes in (products[:, :2].sum(axis=1), products[:, 2]))
    mended = stated * (across, across, up)
    if np.median(angle_between(mended, total)[is_known]) > np.radians(30):
        return np.where(is_known[:, None], total, np.nan)
    return None if across == up == 1 else mended
