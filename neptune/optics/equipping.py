"""Settle which kind each module of a geometry is, and give it a row and a direction for each PMT."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.events.arrays import MODULE_LAYOUTS
from neptune.events.detector import ICECUBE, ICECUBE_UPGRADE
from neptune.events.ragged import rows_of
from neptune.optics.sensor_kinds import KINDS, MAX_PMTS, SensorKind, read_kind

_RECOGNISED = {"ice": ("mdom", "degg"), "water": ("km3net",)}
"""The kinds that a geometry need not name, as no other module in that medium has as many PMTs."""
_SAME_RING = 0.1
"""How closely the heights of the PMTs' axes must match for that."""
_ANY = "*"


class Choice(NamedTuple):
    """What `--sensors` says."""

    kinds: Mapping[str, SensorKind]
    """The built-in kinds and the user's own, which go by the stems of their files."""
    renamed: dict[str, str]
    """From a geometry's name for a kind, or `_ANY`, to a key of `kinds`."""


def parse_choice(sensors: str | None) -> Choice:
    """Read entries KIND or NAME=KIND, parted by commas. A KIND is a built-in one or a YAML file."""
    kinds, renamed = dict(KINDS), {}
    for entry in sensors.split(",") if sensors else []:
        old, _, new = (part.strip() for part in entry.rpartition("="))
        if new.lower() in KINDS:
            new = new.lower()
        elif not (path := Path(new)).is_file():
            raise NeptuneError(f"--sensors names {new!r}, which is no file. Give a YAML file, or {', '.join(KINDS)}.")
        elif (new := path.stem.lower()) in KINDS:
            raise NeptuneError(f"{path} has the name of a built-in kind of module. Rename the file.")
        else:
            kinds[new] = read_kind(path)
        renamed[old.lower() or _ANY] = new
    return Choice(kinds, renamed)


def module_kinds(detector: Detector) -> np.ndarray:
    """(modules,) each one's kind, or "" where the geometry does not say."""
    order, offsets = detector.sensors_by_module
    if detector.kind is None:
        return np.full(detector.num_modules, "")
    return np.strings.lower(detector.kind[order[offsets[:-1]]])


def known_directions(detector: Detector) -> np.ndarray:
    """(S, 3), NaN where unknown."""
    return np.full((len(detector), 3), np.nan) if detector.directions is None else detector.directions


def _recognised(detector: Detector) -> np.ndarray:
    """`module_kinds`, filled in where the number of PMTs tells, and their directions do not deny it."""
    order, offsets = detector.sensors_by_module
    names, heights = module_kinds(detector).astype(object), known_directions(detector)[order, 2]
    for name in _RECOGNISED[detector.medium]:
        expected = np.sort(KINDS[name].axes[:, 2])
        modules = np.flatnonzero((names == "") & (np.diff(offsets) == len(expected)))
        found = np.sort(heights[offsets[modules, None] + np.arange(len(expected))], axis=1)
        names[modules[~(np.abs(found - expected) > _SAME_RING).any(axis=1)]] = name
    return names


def _refuse(detector: Detector, modules: np.ndarray, names: np.ndarray, lack: str, remedy: str) -> None:
    if not modules.any():
        return
    order, offsets = detector.sensors_by_module
    groups = Counter(zip(names[modules].tolist(), np.diff(offsets)[modules].tolist(), strict=True))
    listed = [
        f"{count:,} {f'of the kind {name!r}' if name else 'of no stated kind'} with {pmts} PMT{'s' * (pmts > 1)}"
        for (name, pmts), count in groups.most_common(5)
    ]
    first = order[offsets[modules.argmax()]]
    raise NeptuneError(
        f"{detector.name} has modules {lack}: {', '.join(listed)}{', and more' * (len(groups) > 5)}. The first is "
        f"module {detector.module[first]} of string {detector.string[first]}. {remedy}"
    )


def equip(detector: Detector, sensors: str | None = None) -> Detector:
    """The detector with a known kind and a direction for every PMT. Rows are added where a module has but one.

    A module with one row and no kind stays as it is, and counts as the medium's standard module.

    Args:
        sensors: As `parse_choice` reads it. A lone KIND goes to the unknown modules, or to all if none is unknown.
    """
    kinds, renamed = parse_choice(sensors)
    order, offsets = detector.sensors_by_module
    counts, stated = np.diff(offsets), _recognised(detector)
    if absent := set(renamed) - {*stated, _ANY}:
        present = ", ".join(sorted({*stated} - {""})) or "none"
        raise NeptuneError(f"--sensors renames {min(absent)!r}, but {detector.name} has only these kinds: {present}.")
    names = np.array([renamed.get(name, name) for name in stated], object)
    unknown = np.array([name not in kinds for name in names]) & ((names != "") | (counts > 1))
    if _ANY in renamed:
        others = np.array([name not in renamed for name in stated])
        names[unknown if unknown.any() else others] = renamed[_ANY]
    else:
        remedy = f"Choose their kind with --sensors KIND or --sensors NAME=KIND: {', '.join(KINDS)}, or a YAML file."
        _refuse(detector, unknown, stated, "of an unknown kind", remedy)
    _refuse(detector, counts > MAX_PMTS, stated, f"with over {MAX_PMTS} PMTs", "Check the geometry's module numbers.")

    pmts = np.array([len(kinds[name].directions) if name else 1 for name in names])
    aimless = np.logical_or.reduceat(np.isnan(known_directions(detector)[order, 0]), offsets[:-1])
    exchanged = (names != stated) & np.array([name in KINDS for name in stated])
    # One PMT with a direction is a single sensor only if the geometry lists no others in any module.
    is_centre = (counts == 1) & (aimless | (counts.max() == 1))
    rebuilt = (pmts != counts) & (exchanged | is_centre)
    remedy = "Give each PMT's direction in the geometry, or choose a kind with that many PMTs with --sensors."
    _refuse(detector, aimless & ~rebuilt & (pmts != counts), names, "whose PMTs have no directions", remedy)
    return _laid_out(detector, kinds, names, np.where(rebuilt, pmts, counts), rebuilt, aimless)


def _laid_out(
    detector: Detector,
    kinds: Mapping[str, SensorKind],
    names: np.ndarray,
    counts: np.ndarray,
    rebuilt: np.ndarray,
    aimless: np.ndarray,
) -> Detector:
    """Give each module `counts` rows. Those `rebuilt` get their kind's PMTs, and the `aimless` its directions."""
    order, offsets = detector.sensors_by_module
    order = order[np.lexsort((detector.pmt[order], detector.module_index[order]))]
    module = np.repeat(np.arange(len(names)), counts)
    rank = rows_of(np.zeros(len(names), np.int64), counts)
    fresh = rebuilt[module]
    source = order[offsets[module] + np.where(fresh, 0, rank)]
    positions, directions = detector.positions[source], known_directions(detector)[source]
    for name in {*names} - {""}:
        rows = ((names == name) & (rebuilt | aimless))[module]
        directions[rows] = kinds[name].axes[rank[rows]]
        rows &= fresh
        offset_m = MODULE_LAYOUTS[name].offset_m if name in MODULE_LAYOUTS else 0.0
        positions[rows] = detector.module_positions[module[rows]] + offset_m * directions[rows]
    dead = detector.dead
    if dead is not None:
        dead = np.where(fresh, np.logical_and.reduceat(dead[order], offsets[:-1])[module], dead[source])
    keep = np.argsort(source, kind="stable")  # The geometry's own order of rows.
    return replace(
        detector,
        positions=positions[keep],
        string=detector.string[source[keep]],
        module=detector.module[source[keep]],
        pmt=np.where(fresh, rank, detector.pmt[source])[keep],
        family=ICECUBE_UPGRADE if detector.family == ICECUBE and counts.max() > 1 else detector.family,
        directions=None if np.isnan(directions).all() else directions[keep],
        kind=names.astype(np.str_)[module[keep]] if any(names) else None,
        dead=None if dead is None else dead[keep],
    )
