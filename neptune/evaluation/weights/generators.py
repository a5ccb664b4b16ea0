"""The weights that simulations write: neptune's, IceCube's OneWeight, and KM3NeT's w2."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neptune.errors import NeptuneError
from neptune.evaluation.truth import Truth
from neptune.evaluation.weights.runs import Draw, Spectrum, group_numbers, rows_by_group, shares

OURS, ICECUBE, KM3NET = "weight", "OneWeight", "weight_differential"
_NEUTRINO_PROCESSES = ("track_inside", "track_outside", "cascade", "double_cascade")
_FACTS = ("generation_min_energy", "generation_max_energy", "generation_index", "generation_events")
_VOLUME = ("generation_margin_m", "generation_volume")
_ICECUBE_FACTS = ("MinEnergyLog", "MaxEnergyLog", "PowerLawIndex", "NEvents")
_FORMAT_1_RUN = re.compile(r"(?P<kind>track|cascade|double-cascade|bundle)-seed(?P<seed>\d+)-\w+")
_ANY_ENERGY = Spectrum(1e-3, 1e12, 1.0)
"""For runs that do not say what they drew, and are taken to be alike."""
_YEAR_S = 31_556_926
_CM2_PER_M2 = 1e4


@dataclass(frozen=True)
class Generated:
    """The weights of a sample in which joined runs, and copies of an event, count once."""

    values: np.ndarray
    """(B,) in GeV cm² sr, for a flux of neutrinos plus antineutrinos, where `needs_flux`. Elsewhere in Hz."""
    needs_flux: np.ndarray
    runs: int
    is_absolute: bool
    """False if only the ratios of the values are known."""


def generator_label(truth: Truth) -> str | None:
    """The label with a simulation's own weights, if the sample has one that is understood."""
    if truth.knows(OURS) and (truth.knows("generation_process") or _is_format_1(truth)):
        return OURS
    return next((name for name in (ICECUBE, KM3NET) if truth.knows(name)), None)


def _is_format_1(truth: Truth) -> bool:
    names = truth.table(["source_run"])["source_run"].unique().to_pylist() if truth.knows("source_run") else []
    return any(_FORMAT_1_RUN.fullmatch(str(name)) for name in names)


def generated(truth: Truth, label: str) -> Generated:
    """`label` is from `generator_label`."""
    # A run counts even if the selection has left none of its events.
    whole, rows = truth.unselected()
    energy = whole.label("energy")
    run = group_numbers([whole.column("source_run" if label == OURS else "source_file")])
    if label == OURS:
        draw_of, draws, needs_flux = _our_draws(whole, run, energy)
        # A shard with a seed of its own is a run whose weights hold only a part of the rate.
        scale = 1 / np.nan_to_num(whole.label("generation_share"), nan=1.0)
    else:
        draw_of, draws, scale = _foreign_draws(whole, label, run)
        needs_flux = np.ones(len(whole), bool)
    draw_of, energy, scale, weight = draw_of[rows], energy[rows], scale[rows], truth.label(label)
    # A shifted copy has its original's labels.
    particle = group_numbers([draw_of, energy, weight, truth.label("dir_z"), truth.label("vertex_z")])
    copies = np.where(np.isnan(energy), 1, np.bincount(particle)[particle])
    is_absolute = not np.isnan(scale).any() and all(draw.spectrum.low < draw.spectrum.high for draw in draws.values())
    share = shares(draws, draw_of, np.where(energy > 0, energy, 1.0))
    values = weight * share / copies * (1 if np.isnan(scale).any() else scale)
    return Generated(values, needs_flux[rows], int(run.max(initial=0)) + 1, is_absolute)


def _first_rows(whole: Truth, names: list[str], groups: Mapping[int, np.ndarray]) -> list[dict[str, Any]]:
    """Those of the labels that each group's first event has."""
    table = whole.table(names)
    table = table.select([name for name in names if name in table.column_names]).take([g[0] for g in groups.values()])
    return [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]


def _our_draws(whole: Truth, run: np.ndarray, energy: np.ndarray) -> tuple[np.ndarray, dict[int, Draw], np.ndarray]:
    is_tau = np.abs(whole.label("pid")) == 16
    draw_of = group_numbers([run, whole.column("generation_process"), is_tau])
    groups = rows_by_group(draw_of)
    names = ["event_id", "source_run", "generation_process", *_VOLUME, *_FACTS]
    draws, needs_flux = {}, np.zeros(len(whole), bool)
    volumes: dict[Hashable, set[Hashable]] = defaultdict(set)
    for (key, rows), facts in zip(groups.items(), _first_rows(whole, names, groups), strict=True):
        if "generation_process" not in facts:
            facts |= _format_1_facts(whole, facts.get("source_run"), energy[rows], is_tau[rows[0]], bool(run.any()))
        process = facts["generation_process"]
        spectrum: list[Any] = [facts.get(name) for name in _FACTS[:3]]
        is_known = all(spectrum[:2]) and spectrum[2] is not None
        draws[key] = Draw(process, Spectrum(*spectrum) if is_known else _ANY_ENERGY, facts.get(_FACTS[3]) or len(rows))
        needs_flux[rows] = process in (*_NEUTRINO_PROCESSES, "track")
        # Format 1 has one process for all tracks. It names no volume either, so it is never shared with newer runs.
        family = "track" if process.startswith("track") else process
        volumes[family].add(tuple(facts.get(name) for name in (*_VOLUME, "only_share")))
    if mixed := [str(family) for family, found in volumes.items() if len(found) > 1]:
        raise NeptuneError(
            f"{whole.name} joins {mixed[0]} runs that were drawn from different volumes (--margin_m, --contained, "
            "--volume) or by different versions of neptune, so their weights cannot be shared. Weight each alone."
        )
    return draw_of, draws, needs_flux


def _format_1_facts(whole: Truth, run: object, energy: np.ndarray, is_tau: bool, joined: bool) -> dict[str, Any]:
    """The labels that such a store lacks, from the settings in its provenance."""
    if not (match := _FORMAT_1_RUN.fullmatch(str(run))):
        return {"generation_process": "unknown"}
    kind = match["kind"]
    facts: dict[str, Any] = {"generation_process": "double_cascade" if is_tau else kind.removeprefix("double-")}
    usual = (1e4, 1e8) if kind == "bundle" else (1e2, 1e6)
    candidates = []
    for settings in _simulations(getattr(whole.data, "provenance", {})):
        low, high = settings["min_energy"] or usual[0], settings["max_energy"] or usual[1]
        spectrum = Spectrum(low, high, settings["spectral_index"])
        if (settings["kind"], settings["seed"]) == (kind, int(match["seed"])) and spectrum.holds(energy).all():
            candidates.append((spectrum, settings))
    if not candidates and joined:
        raise NeptuneError(
            f"{whole.name} does not say how the run {run} was drawn, so it cannot be weighted together with others. "
            "Give the stores that `neptune simulate` wrote, or simulate them again."
        )
    if not candidates:
        return facts
    # Runs may share a seed. The narrowest range that holds the events is theirs.
    spectrum, settings = min(candidates, key=lambda candidate: candidate[0].high / candidate[0].low)
    share = settings["starting_share"]
    facts |= dict(zip(_FACTS, (*spectrum, settings["events"]), strict=True))
    facts["generation_margin_m"] = 0.0 if settings["contained"] else settings["margin_m"]
    return facts | {"only_share": share if kind == "track" and share in (0, 1) else None}


def _simulations(provenance: Any) -> Iterator[Mapping[str, Any]]:
    """The settings of every `simulate` that went into a store."""
    if isinstance(provenance, Mapping) and provenance.get("command") == "simulate":
        yield provenance
    elif isinstance(provenance, Mapping | list):
        for part in provenance.values() if isinstance(provenance, Mapping) else provenance:
            yield from _simulations(part)


def _foreign_draws(whole: Truth, label: str, run: np.ndarray) -> tuple[np.ndarray, dict[int, Draw], np.ndarray]:
    """Each file is a run. The (B,) scale turns its weights into ours, and is NaN where the file does not tell it."""
    names = _ICECUBE_FACTS if label == ICECUBE else _FACTS
    low, high, index, events = (whole.label(name) for name in names)
    flavour = np.abs(whole.label("pid"))
    # Both weights are for the flux of the event's own type, which is half of neutrinos plus antineutrinos.
    if label == ICECUBE:
        low, high, channel = 10**low, 10**high, flavour
        stated = [whole.label(name) for name in ("TypeWeight", "gen_ratio")]
        scale = 0.5 / (events * np.select([share > 0 for share in stated], stated, 0.5))
    else:
        channel = flavour + 100 * (whole.label("is_cc") == 0)
        # Newer files hold one over the number drawn, and weights for a second. Older ones have weights for a year.
        per_second = whole.label("weight_normalisation")
        scale = 0.5 * _CM2_PER_M2 * np.where(per_second > 0, per_second, 1 / (events * _YEAR_S))
    draw_of = group_numbers([run, channel, low, high, index])
    draws = {}
    for key, rows in rows_by_group(draw_of).items():
        row = rows[0]
        is_known = 0 < low[row] <= high[row] and np.isfinite(index[row])
        spectrum = Spectrum(low[row], high[row], index[row]) if is_known else _ANY_ENERGY
        draws[key] = Draw(str(channel[row]), spectrum, events[row] if events[row] > 0 else 1.0)
    return draw_of, draws, scale
