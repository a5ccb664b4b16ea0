"""Fluxes of neutrinos plus antineutrinos of one flavour, per GeV cm² sr s, where they reach the Earth."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neptune.errors import NeptuneError
from neptune.simulation.bundles import cosine_aloft

Flux = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From (B,) energies in GeV, cosines of the zenith angle and PDG codes to (B,) fluxes."""
_PIVOT_GEV = 1e5
_POWER_LAW = re.compile(r"(?:e(?:\^|\*\*)?-)?(?P<index>\d+\.?\d*)(?::(?P<norm>\d+\.?\d*(?:e-?\d+)?))?")
_STEEPEST = 10


@dataclass(frozen=True)
class PowerLaw:
    """The same from every direction, and for every flavour."""

    index: float
    at_100_tev: float = 1e-18

    def __call__(self, energy: np.ndarray, cos_zenith: np.ndarray, pid: np.ndarray) -> np.ndarray:
        return self.at_100_tev * (energy / _PIVOT_GEV) ** -self.index


def atmospheric(energy: np.ndarray, cos_zenith: np.ndarray, pid: np.ndarray) -> np.ndarray:
    """Neutrinos from pions, kaons and muons, in Chirkin's fit to CORSIKA (hep-ph/0407078). None is a tau neutrino."""
    cosine = np.abs(cos_zenith)  # What comes from below was made in the air of the far side, at the mirrored angle.
    boost = energy * cosine_aloft(cosine)
    pions, kaons = 1 / (1 + 6 * boost / 121), 0.213 / (1 + 1.44 * boost / 897)
    muon_flavour = 2.85e-2 * 0.646 * energy**-2.684 * (pions + kaons)

    kaons = 0.05 / (1 + 1.5 * boost / 897) + 0.185 / (1 + 1.5 * boost / 194)
    slanted = 0.11 - 2.4 * cosine + (0.69 * cosine - 0.22) * np.log10(energy)
    steep = -0.46 - 0.54 * cosine + 0.01 * (cosine - 1) * np.log10(energy)
    muons = 11.4 * energy ** np.where(cosine < 0.3, slanted, steep) / (1 + 1.21 * boost / 121)
    electron_flavour = 2.4e-3 * 0.828 * energy**-2.710 * (kaons + muons)
    flavour = np.abs(pid)
    return np.select([flavour == 12, flavour == 14, flavour == 16], [electron_flavour, muon_flavour, 0.0], np.nan)


NAMED_FLUXES: dict[str, Flux] = {
    "atmospheric": atmospheric,
    "icecube-tracks": PowerLaw(2.37, 1.44e-18),  # doi:10.3847/1538-4357/ac4d29
    "icecube-hese": PowerLaw(2.87, 2.12e-18),  # doi:10.1103/PhysRevD.104.022002
    "icecube-estes": PowerLaw(2.58, 1.68e-18),
}


def parse_flux(text: str) -> Flux:
    """A name, a power law's INDEX or INDEX:NORM, or several of those with + between."""
    parts = [_one_flux(part, text) for part in "".join(text.lower().split()).split("+")]
    return lambda *neutrinos: np.sum([part(*neutrinos) for part in parts], axis=0)


def _one_flux(part: str, text: str) -> Flux:
    if part in NAMED_FLUXES:
        return NAMED_FLUXES[part]
    if (match := _POWER_LAW.fullmatch(part)) and float(match["index"]) <= _STEEPEST:
        return PowerLaw(float(match["index"]), float(match["norm"] or PowerLaw.at_100_tev))
    raise NeptuneError(
        f"--flux {text[:200]!r} is not understood. Give one of {', '.join(NAMED_FLUXES)}; or a power law as its index "
        f"from 0 to {_STEEPEST}, such as 2.5 for E^-2.5, or as 2.5:1e-18 with the flux at 100 TeV. Add several with +."
    )
