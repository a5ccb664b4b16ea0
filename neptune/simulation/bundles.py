"""Atmospheric muon bundles: Gaisser's H3a cosmic rays, and their muons at the surface by Elbert's formula."""

import numpy as np

from neptune.errors import NeptuneError
from neptune.events.ragged import offsets_from_counts, owners
from neptune.simulation.config import SimulationConfig
from neptune.simulation.muons import longest_range_m
from neptune.simulation.particles import (
    MUON,
    Injection,
    Particles,
    draw_directions,
    draw_perpendicular,
    draw_power_law,
    primary_labels,
)
from neptune.simulation.site import LIGHT_MARGIN_M, Site

SOFTEST_MUON_GEV = 250.0
"""At the surface. Softer muons stop within a kilometre."""
_LEAST_OVERBURDEN_M = 1000.0
MASSES, _CHARGES = np.array([1, 4, 14, 27, 56]), np.array([1, 2, 7, 13, 26])
_H3A = (
    ((7860, 3550, 2200, 1430, 2120), (2.66, 2.58, 2.63, 2.67, 2.63), 4e6),
    ((20, 20, 13.4, 13.4, 13.4), (2.4,) * 5, 3e7),
    ((1.7, 1.7, 1.14, 1.14, 1.14), (2.4,) * 5, 2e9),
)
"""Three populations, each with a norm and an index per group of nuclei, and the rigidity in GV at which it ends."""
_PRODUCTION_HEIGHT_M = 18_000.0
_MEAN_TRANSVERSE_MOMENTUM_GEV = 0.4


def cosmic_ray_flux(energy: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Nuclei per GeV, m², sr and second. `group` indexes `MASSES`."""
    terms = [
        np.take(norm, group) * energy ** -np.take(index, group) * np.exp(-energy / (rigidity * _CHARGES[group]))
        for norm, index, rigidity in _H3A
    ]
    return np.sum(terms, axis=0)


def cosine_aloft(cosine: np.ndarray) -> np.ndarray:
    """Chirkin's cosine of the zenith angle where the muons are made, which the Earth's curve keeps above 0.1."""
    floor, first, second = 0.102573, -0.068287, 0.0407253
    bend = first * cosine**0.958633 + second * cosine**0.817285
    return np.sqrt((cosine**2 + floor**2 + bend) / (1 + floor**2 + first + second))


def draw_muons(
    energy: np.ndarray, mass: np.ndarray, cosine: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each muon's shower, and its energy at the surface.

    With x as a muon's share of a nucleon's energy, 14.5 GeV A x^-0.757 (1 - x)^5.25 / (E cos θ) muons lie above E. They
    are drawn from the pure power law, which has more at every energy, and thinned.
    """
    per_nucleon, slope, cutoff = energy / mass, 1.757, 5.25
    least = SOFTEST_MUON_GEV / per_nucleon
    shower = owners(
        offsets_from_counts(rng.poisson(14.5 * mass / (per_nucleon * cosine) * least**-slope * (least < 1)))
    )
    x = np.minimum(least[shower] * (1 + rng.pareto(slope, len(shower))), 1)
    kept = rng.random(len(x)) < (1 - x) ** (cutoff - 1) * (1 - x + cutoff / slope * x)
    return shower[kept], (x * per_nucleon[shower])[kept]


def inject_bundles(config: SimulationConfig, site: Site, count: int, rng: np.random.Generator) -> Injection:
    """Showers from above whose axis crosses the injection volume. The vertex is where the axis meets the surface."""
    if site.surface_z - site.modules[:, 2].max() < _LEAST_OVERBURDEN_M:
        raise NeptuneError(
            f"Bundles hold only muons above {SOFTEST_MUON_GEV:g} GeV, so the top modules must lie at least "
            f"{_LEAST_OVERBURDEN_M:g} m below the surface. Check --depth_m."
        )
    energy, spread = draw_power_law(*config.energy_range, config.spectral_index, count, rng)
    group = rng.integers(len(MASSES), size=count)
    direction = draw_directions(count, rng, max_z=0)
    entry, area = site.injection.draw_entry(direction, rng)
    overburden = site.distance_from_surface(entry, direction)
    vertex = entry - overburden[:, None] * direction

    cosine = cosine_aloft(-direction[:, 2])
    shower, muon_energy = draw_muons(energy, MASSES[group], cosine, rng)
    labels = primary_labels(energy, vertex + site.origin, np.zeros(count), direction) | {
        "primary_mass": MASSES[group],
        "num_muons": np.bincount(shower, minlength=count),
        "bundle_energy_in_mctree": np.bincount(shower, muon_energy, count).astype(float),
        "weight": 2 * np.pi * spread * area * len(MASSES) * cosmic_ray_flux(energy, group),
    }

    may_arrive = longest_range_m(muon_energy, site.density) > overburden[shower] - 2 * LIGHT_MARGIN_M
    shower, muon_energy = shower[may_arrive], muon_energy[may_arrive]
    kick = rng.gamma(2, _MEAN_TRANSVERSE_MOMENTUM_GEV / 2, len(shower))
    offset = kick / muon_energy * _PRODUCTION_HEIGHT_M / cosine[shower]
    position = vertex[shower] + offset[:, None] * draw_perpendicular(direction[shower], rng)
    muons = Particles(
        shower, np.full(len(shower), MUON), muon_energy, position, direction[shower], np.zeros(len(shower))
    )
    return Injection.of([muons], labels)
