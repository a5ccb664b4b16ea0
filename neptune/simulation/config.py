"""What to simulate."""

import math
import re
import secrets
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, Self

from neptune.errors import NeptuneError
from neptune.optics.medium import Scaling
from neptune.settings import check_ranges
from neptune.simulation.particles import MAX_ENERGY_GEV, MIN_ENERGY_GEV

DOUBLE_CASCADE_MIN_M = 10.0
MAX_EVENTS = 10**10
MAX_ARRAYS = 100_000
RANDOM = "random"
_LIMITS = {
    "seed": (0, math.inf),
    "spectral_index": (-2, 5),
    "starting_share": (0, 1),
    "double_share": (0, 1),
    "coincident_share": (0, 1),
    "bioluminescence": (0, 1),
    "pmt_dropout": (0, 1),
    "arrays": (1, MAX_ARRAYS),
    "depth_m": (1, 11_000),
    "clarity": (0.5, 2),
    "margin_m": (0, 1000),
    "trigger_modules": (1, math.inf),
    "jitter_ns": (0, 1000),
    "charge_spread": (0, 1),
    "saturation_pe_per_ns": (0, math.inf),
    "merge_ns": (0, 1000),
    "events": (1, MAX_EVENTS),
    "workers": (1, 1024),
    "min_energy": (MIN_ENERGY_GEV, MAX_ENERGY_GEV),
    "max_energy": (MIN_ENERGY_GEV, MAX_ENERGY_GEV),
}


@dataclass(frozen=True, kw_only=True)
class SimulationConfig:
    """Give either `kind` and `events`, or `particles`."""

    kind: Literal["track", "cascade", "double-cascade", "bundle", "noise"] | None = None
    """Muon neutrinos, single showers, a mix of single and double showers, atmospheric muon bundles, or noise alone."""
    events: int | None = None
    """How many events to write, counted after the trigger and over all shards."""
    geometry: str = "icecube"
    """icecube, upgrade, gen2, arca, orca, a geometry file, or random for a folder of stores with an array each."""
    noise: bool = False
    """Add the detector's own noise before the trigger, and the PMTs' stray pulses."""
    particles: Path | None = None
    """Your own particles instead: a CSV or Parquet table of event_id, kind, energy, x, y, z, t, dir_x, dir_y, dir_z."""
    seed: int | None = None
    """The same seed gives the same events, with any number of workers. By default a fresh one is drawn and recorded."""
    min_energy: float | None = None
    """GeV, of the primary. By default 100 for neutrinos, and 1e4 for the cosmic rays that make bundles."""
    max_energy: float | None = None
    """GeV. By default 1e6 for neutrinos and 1e8 for cosmic rays."""
    spectral_index: float = 1.0
    """Energies are drawn from E to the minus this."""
    starting_share: float = 0.5
    """The share of tracks injected with their vertex in the injection volume. The rest come from outside."""
    double_share: float = 1 / 21
    """The share of double cascades among the events that --kind double-cascade writes."""
    coincident_share: float = 0.0
    """The share of events that an unrelated atmospheric muon, or bundle, crosses in the same readout."""
    volume: Literal["all", "dense"] = "all"
    """Inject around all modules, or only around close-packed ones such as DeepCore's, which see the lowest energies."""
    contained: bool = False
    """Only showers with their vertex inside the outer strings and between the top and bottom modules."""
    margin_m: float = 50.0
    """How far the injection volume reaches beyond the outer modules."""

    arrays: int | None = None
    """How many arrays --geometry random draws. By default one for every 500 events."""
    sensors: str | None = None
    """The kind of module: dom, dom-hqe, mdom, degg, gen2, km3net, or a YAML file of your own. It replaces the
    geometry's unknown kinds, or all if none is unknown. Write NAME=KIND,... to choose for each."""
    medium: Literal["ice", "water"] | None = None
    """What the detector stands in, if not what its geometry says."""
    depth_m: float | None = None
    """How far the detector's origin lies below the surface. By default from its frame, or as in IceCube or ARCA."""
    engine: Literal["tables", "photons"] = "tables"
    """Draw hits from yield tables, or follow every photon, which is exact and far slower."""
    tables: Path | None = None
    """A folder from `neptune tabulate`. By default, the built-in tables of the detector's medium."""
    ice: Path | None = None
    """A folder of PPC ice tables, in place of the built-in ice."""
    clarity: float = 1.0
    """Scales the medium's lengths of scattering and absorption together. It needs no new tables."""
    scattering: float = 1.0
    """Scales the medium's scattering coefficient."""
    absorption: float = 1.0
    """Scales the medium's absorption coefficient."""
    efficiency: float = 1.0
    """Scales the modules' efficiency."""
    hole_ice: float = 1.0
    """Scales the modules' acceptance for light from straight below, which hole ice shades."""
    oversize: float = 5.0
    """Photon engine: widen the modules by this, and follow fewer photons by its square."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Photon engine: where it runs."""

    trigger: Literal["modules", "coincidence", "none"] | None = None
    """modules: the particles light --trigger_modules modules within 5 µs. coincidence: the detector's own trigger,
    which is the default with noise. none: keep all."""
    trigger_modules: int = 8
    """How many modules make a trigger."""
    readout: Literal["pulses", "tot"] | None = None
    """Pulses with a charge, or hits with a time over threshold, which is the default for KM3NeT's modules."""
    afterpulses: bool | None = None
    """Add afterpulses and late pulses. By default they come with --noise."""
    bioluminescence: float | None = None
    """The share of modules that a burst of living light shines on. By default 0.02 in the sea with --noise."""
    pmt_dropout: float = 0.0
    """The share of PMTs that are switched off, drawn for each event."""
    jitter_ns: float = 2.0
    """The spread of a photoelectron's measured time."""
    charge_spread: float = 0.3
    """The relative spread of a photoelectron's measured charge."""
    saturation_pe_per_ns: float = 60.0
    """The largest current that a sensor can report; 0 for no saturation."""
    merge_ns: float = 5.0
    """Photoelectrons this close in time form one pulse, and later ones over longer times; 0 for no merging."""

    shard: str = "0/1"
    """I/N: make only part I of N, counted from 0, as one job of an array. Ids are unique across the parts."""
    workers: int | None = None
    """Threads to use. By default, one for each available core, up to 8."""

    def __post_init__(self) -> None:
        check_ranges(self, _LIMITS)
        self._check_source()
        self._check_random()
        _ = self.scaling
        index, count = self.shard_of
        if not 0 <= index < count or count > (self.events or count):
            raise NeptuneError(
                f"--shard {self.shard} does not exist. Give I/N with 0 <= I < N, and N at most --events."
            )
        if self.tables and (self.engine == "photons" or self.ice):
            raise NeptuneError("--tables fixes the medium and needs the table engine. Drop it, or --ice and --engine.")
        if self.readout == "tot" and self.shapes_pulses:
            raise NeptuneError(f"--{self.shapes_pulses[0]} applies to pulses. Drop it, or --readout tot.")
        if self.device != "cpu" and self.engine != "photons":
            raise NeptuneError("The table engine runs on the CPU. Drop --device, or add --engine photons.")

    def _check_source(self) -> None:
        if self.particles is not None:
            names = ("kind", "events", "min_energy", "max_energy", "contained")
            if given := [name for name in names if getattr(self, name)]:
                raise NeptuneError(f"--particles says what every event holds, so --{given[0]} does not apply. Drop it.")
            return
        if self.kind is None or self.events is None:
            raise NeptuneError("Say what to simulate: --kind and --events, or --particles FILE.")
        low, high = self.energy_range
        if low > high:
            raise NeptuneError(f"--min_energy ({low:g} GeV) lies above --max_energy ({high:g} GeV). Change either.")
        if self.kind == "noise" and (self.trigger == "modules" or self.coincident_share):
            raise NeptuneError("--kind noise holds no particle. Drop --trigger modules and --coincident_share.")
        if self.contained and self.kind in ("track", "bundle"):
            raise NeptuneError(
                "--contained applies to showers. For starting tracks, use --starting_share 1 --margin_m 0."
            )

    def _check_random(self) -> None:
        if self.geometry != RANDOM:
            if self.arrays:
                raise NeptuneError("--arrays applies to --geometry random. Add that, or drop --arrays.")
            return
        if given := [name for name in ("particles", "tables", "ice", "depth_m") if getattr(self, name)]:
            raise NeptuneError(f"--{given[0]} fits one detector, and --geometry random draws many. Drop either.")
        if (self.arrays or 0) > (self.events or 0):
            raise NeptuneError(f"{self.events} events cannot fill {self.arrays} arrays. Lower --arrays.")

    def seeded(self) -> Self:
        """With a fresh seed, if it has none. That has at most 15 digits, and so survives JSON and spreadsheets."""
        return replace(self, seed=secrets.randbelow(10**15)) if self.seed is None else self

    @property
    def shapes_pulses(self) -> list[str]:
        """The options that were changed among those which only the readout of pulses has."""
        names = ("charge_spread", "saturation_pe_per_ns", "merge_ns")
        return [name for name in names if getattr(self, name) != getattr(SimulationConfig, name)]

    @property
    def has_noise(self) -> bool:
        return self.noise or self.kind == "noise"

    @property
    def has_stray_pulses(self) -> bool:
        return self.noise if self.afterpulses is None else self.afterpulses

    @property
    def chosen_trigger(self) -> str:
        return self.trigger or ("coincidence" if self.has_noise else "modules")

    @property
    def scaling(self) -> Scaling:
        return Scaling(**{field.name: getattr(self, field.name) for field in fields(Scaling)})

    @property
    def energy_range(self) -> tuple[float, float]:
        low, high = (1e4, 1e8) if self.kind == "bundle" else (1e2, 1e6)
        return self.min_energy or low, self.max_energy or high

    @property
    def shard_of(self) -> tuple[int, int]:
        """This part's index, and the number of parts."""
        if not (match := re.fullmatch(r"(\d+)/(\d+)", self.shard)):
            raise NeptuneError(f"--shard is {self.shard!r}. Write it as I/N, such as 0/10 for the first of ten parts.")
        return int(match[1]), int(match[2])

    def share_of(self, total: int) -> range:
        """This part's positions among `total` events."""
        index, count = self.shard_of
        return range(total * index // count, total * (index + 1) // count)
