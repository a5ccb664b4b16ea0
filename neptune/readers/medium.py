"""Ice or water, where nothing states it: from the detector's layout, or else from how its light arrives."""

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.detector import Detector
from neptune.events.ragged import offsets_from_counts, owners
from neptune.progress import note
from neptune.readers.source import Batch
from neptune.readers.surroundings import has_km3net_spacing, is_in_sea

_SAMPLE_HITS = 100_000
_DIM_MODULE_HITS = 6
_EDGES_NS = (0.0, 15.0, 500.0, 1000.0)
"""Gaps between a module's hits that are prompt, that scattering explains, and that only noise does."""
_ICE_BELOW, _WATER_ABOVE = 0.15, 0.55
"""Of `prompt_share`. neptune's own simulation gives 0.03 (TeV, sparse) to 0.42 (GeV, dense) in ice, and 0.27 to 0.69 in
water."""
_ENOUGH_TO_ASK = 200
"""Fewer hits than this are somebody's trial of a format."""


def medium_of(detector: Detector, batch: Batch, sensor: np.ndarray, source: str) -> str:
    """The medium of a detector that has been taken to be in ice. `sensor` is the (N,) row of each hit."""
    is_at_pole = detector.site is not None and detector.medium == "ice"
    # Prometheus also puts IceCube's layout into water, as for one of NuBench's sets.
    if is_at_pole and (batch.simulator is None or batch.is_standard):
        return "ice"
    if not is_at_pole:
        # All of NuBench's other sets are in water, and only KM3NeT has its spacing with a time over threshold.
        is_km3net = "tot" in batch.extras and has_km3net_spacing(detector)
        if is_in_sea(detector) or is_km3net or batch.simulator == "nubench":
            return "water"
    share = prompt_share(batch, detector.module_index[sensor[:_SAMPLE_HITS]])
    if share < _ICE_BELOW:
        return "ice"
    if share > _WATER_ABOVE and not is_at_pole:
        note(f"{source}: its light is hardly scattered, so the medium is taken to be water. --medium overrides that.")
        return "water"
    # Without a geometry nothing can be fitted or simulated, so the medium is asked for once there is one.
    is_open = batch.simulator == "nubench" or share > _WATER_ABOVE if is_at_pole else detector.complete
    if is_open and len(sensor) >= _ENOUGH_TO_ASK:
        raise NeptuneError(
            f"Neither {source} nor its geometry says whether the detector is in ice or in water, and the hits do not "
            "settle it. Pass --medium ice or --medium water."
        )
    return "ice"


def prompt_share(batch: Batch, module: np.ndarray) -> float:
    """How often a dim module's next hit follows within nanoseconds, or NaN if too few tell. Ice scatters light."""
    event = owners(offsets_from_counts(batch.counts))[: len(module)]
    time = batch.hits["t"][: len(module)]
    order = np.lexsort((time, module, event))
    is_same = (np.diff(event[order]) == 0) & (np.diff(module[order]) == 0)
    group = np.r_[0, np.cumsum(~is_same)]
    gaps = np.diff(time[order])[is_same & (np.bincount(group)[group[1:]] <= _DIM_MODULE_HITS)]
    prompt, late, noise = np.histogram(gaps, _EDGES_NS)[0]
    widths = np.diff(_EDGES_NS) / (_EDGES_NS[3] - _EDGES_NS[2])
    prompt, late = prompt - noise * widths[0], late - noise * widths[1]
    return float(prompt / (prompt + max(late, 0))) if prompt + late > 50 + 2 * noise else np.nan
