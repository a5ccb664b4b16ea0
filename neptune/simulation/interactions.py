"""Neutrino scattering, absorption in the Earth and tau decay, averaged over neutrinos and antineutrinos."""

import numpy as np

from neptune.simulation.site import EARTH_RADIUS_M

NUCLEONS_PER_GRAM = 6.022e23
NUCLEON_MASS_GEV = 0.939
W_MASS_GEV = 80.4
_DELTA_MASS_GEV, _DEEP_MASS_GEV = 1.232, 1.4
"""The resonance that stands for all, and the mass of the hadrons above which scattering counts as deep inelastic."""
_FORM_FACTOR_GEV2 = 0.6
_DARK_RECOIL_GEV = 0.48
"""A proton with less kinetic energy is too slow to give Cherenkov light."""
TAU_M_PER_GEV = 87.03e-6 / 1.77686
"""The mean decay length: c times the lifetime, over the mass."""
TAU_TO_ELECTRON, TAU_TO_MUON = 0.178, 0.174
_CROSS_SECTION_FITS = {
    True: ((-1.826, -17.31, -6.406, 1.431, -17.91), (-1.033, -15.95, -7.247, 1.569, -17.72)),
    False: ((-1.826, -17.31, -6.448, 1.431, -18.61), (-1.033, -15.95, -7.296, 1.569, -18.30)),
}
"""For the charged and the neutral current: the coefficients of neutrinos and of antineutrinos."""
_EARTH_SHELLS = np.array([(1.22e6, 12.9), (3.48e6, 11.0), (5.70e6, 4.9), (6.346e6, 3.6), (EARTH_RADIUS_M, 2.7)])
"""Outer radius in metres and mean density, from the inner core to the crust."""


def draw_inelasticity(energy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share y of the energy that goes to hadrons, from (1 + (1 - y)²) y^(λ - 1).

    λ = 1 is the quark model. It falls with energy, as the W propagator favours small y.
    """
    power = np.interp(np.log10(energy), [3, 4, 5, 6, 7, 9], [1.0, 0.85, 0.6, 0.46, 0.4, 0.34])
    on_antiquark = rng.random(len(energy)) < 2 / (2 + (power + 1) * (power + 2))
    return rng.beta(power, np.where(on_antiquark, 3, 1)).clip(1e-9, 1 - 1e-9)


def _draw_deep(energy: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The inelasticity and Q² = 2 M E x y of deep inelastic scattering, with a valence-like x."""
    inelasticity, transfer, rows = np.empty(len(energy)), np.empty(len(energy)), np.arange(len(energy))
    while len(rows):
        y = draw_inelasticity(energy[rows], rng)
        reach = 2 * NUCLEON_MASS_GEV * energy[rows] * y
        q2 = reach * rng.beta(0.9, 3.5, len(rows))
        q2 /= 1 + q2 / W_MASS_GEV**2
        inelasticity[rows], transfer[rows] = y, q2
        is_heavy = NUCLEON_MASS_GEV**2 + reach - q2 > _DEEP_MASS_GEV**2
        rows = rows[~is_heavy | (q2 > 4 * energy[rows] ** 2 * (1 - y))]
    return inelasticity, transfer


def _draw_exclusive(energy: np.ndarray, mass: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The same where the nucleon stays whole, or becomes a resonance of this mass. Q² falls as (1 + Q² / 0.6)^-3."""
    excess = mass**2 - NUCLEON_MASS_GEV**2
    most = (4 * NUCLEON_MASS_GEV * energy**2 - 2 * energy * excess) / (NUCLEON_MASS_GEV + 2 * energy)
    share = rng.random(len(energy)) * (1 - (1 + most / _FORM_FACTOR_GEV2) ** -2)
    transfer = _FORM_FACTOR_GEV2 * ((1 - share) ** -0.5 - 1)
    return (excess + transfer) / (2 * NUCLEON_MASS_GEV * energy), transfer


def draw_scattering(energy: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inelasticity, the radians between neutrino and lepton, and the GeV of the hadrons that can make light.

    At 1 GeV half of the scattering is quasi-elastic and a third resonant, and at 10 GeV four fifths are deep inelastic.
    """
    odds = np.cumsum([np.full(len(energy), 0.45), -0.7 * np.expm1((0.3 - energy) / 1.2), 0.505 * (energy - 0.8)], 0)
    is_elastic, is_exclusive = odds[:2] > rng.random(len(energy)) * odds[2]
    inelasticity, transfer = np.empty((2, len(energy)))
    inelasticity[~is_exclusive], transfer[~is_exclusive] = _draw_deep(energy[~is_exclusive], rng)
    mass = np.where(is_elastic, NUCLEON_MASS_GEV, _DELTA_MASS_GEV)[is_exclusive]
    inelasticity[is_exclusive], transfer[is_exclusive] = _draw_exclusive(energy[is_exclusive], mass, rng)
    angle = 2 * np.arcsin(np.sqrt(np.minimum(transfer / (4 * energy**2 * (1 - inelasticity)), 1)))
    return inelasticity, angle, np.maximum(energy * inelasticity - _DARK_RECOIL_GEV * is_elastic, 0)


def draw_tau_decay(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For decays without a muon: whether each gives an electron, and the share of the energy that stays visible."""
    to_electron = rng.random(count) < TAU_TO_ELECTRON / (1 - TAU_TO_MUON)
    # An electron's share follows 5/3 - 3 z² + 4/3 z³.
    grid = np.linspace(0, 1, 257)
    electron = np.interp(rng.random(count), 5 / 3 * grid - grid**3 + grid**4 / 3, grid)
    # Hadrons of mass m take a share that is even between (m / m_tau)² and 1: a pion, a rho, or an a1 for the rest.
    mass = rng.choice([0.140, 0.775, 1.230], count, p=[0.18, 0.40, 0.42])
    return to_electron, np.where(to_electron, electron, rng.uniform((mass / 1.77686) ** 2, 1))


def cross_section_cm2(energy: np.ndarray, charged: bool) -> np.ndarray:
    """Per nucleon. Above 10 TeV it is the fit of Connolly, Thorne and Waters; below 300 GeV it is linear in energy."""
    knee = np.maximum(energy, 1e4)
    fitted = np.zeros_like(knee)
    for shift, constant, linear, square, inverse in _CROSS_SECTION_FITS[charged]:
        x = np.log(np.log10(knee) - shift)
        fitted += 10 ** (constant + linear * x + square * x**2 + inverse / x) / 2
    blend = np.interp(np.log(energy), np.log([300, 1e4]), [0, 1]) ** 2
    return energy * (blend * fitted / knee + (1 - blend) * (0.505e-38 if charged else 0.16e-38))


def earth_column(direction_z: np.ndarray) -> np.ndarray:
    """g/cm² that a neutrino crosses on its way to a detector just below the surface."""
    radius, density = _EARTH_SHELLS.T
    nearest2 = EARTH_RADIUS_M**2 * (1 - np.maximum(direction_z, 0) ** 2)
    chords = 2 * np.sqrt(np.maximum(radius**2 - nearest2[:, None], 0))
    return 100 * np.diff(chords, axis=1, prepend=0) @ density


def survival(energy: np.ndarray, direction_z: np.ndarray) -> np.ndarray:
    """The chance to cross the Earth without any interaction."""
    total = cross_section_cm2(energy, True) + cross_section_cm2(energy, False)
    return np.exp(-total * NUCLEONS_PER_GRAM * earth_column(direction_z))
