"""Neutrino events: tracks, single cascades and double cascades, from one spectrum and one volume."""

from typing import NamedTuple

import numpy as np

from neptune.events.frames import LIGHT_SPEED_M_PER_NS
from neptune.simulation import interactions
from neptune.simulation.config import DOUBLE_CASCADE_MIN_M, SimulationConfig
from neptune.simulation.muons import longest_range_m
from neptune.simulation.particles import (
    CASCADE,
    HADRON,
    MUON,
    Injection,
    Labels,
    Particles,
    draw_directions,
    draw_perpendicular,
    draw_power_law,
    one_per_event,
    primary_labels,
    vector_labels,
)
from neptune.simulation.site import Site

CHARGED_CURRENT, NEUTRAL_CURRENT = 1, 2


class _Scattering(NamedTuple):
    """B interactions, not yet placed."""

    energy: np.ndarray
    inelasticity: np.ndarray
    lepton_angle: np.ndarray
    hadron_energy: np.ndarray
    """Without a recoil that is too slow to shine."""
    neutrino_direction: np.ndarray
    lepton_direction: np.ndarray
    hadron_direction: np.ndarray
    phase_space: np.ndarray
    """One over the density of the draw, in GeV sr."""

    @property
    def lepton_energy(self) -> np.ndarray:
        return self.energy * (1 - self.inelasticity)

    def hadrons(self, vertex: np.ndarray) -> Particles:
        return one_per_event(HADRON, self.hadron_energy, vertex, self.hadron_direction)


def _scatter(config: SimulationConfig, count: int, rng: np.random.Generator) -> _Scattering:
    energy, spread = draw_power_law(*config.energy_range, config.spectral_index, count, rng)
    inelasticity, angle, hadron_energy = interactions.draw_scattering(energy, rng)
    neutrino = draw_directions(count, rng)
    lepton = np.cos(angle)[:, None] * neutrino + np.sin(angle)[:, None] * draw_perpendicular(neutrino, rng)
    hadron = neutrino - (1 - inelasticity)[:, None] * lepton
    hadron /= np.linalg.norm(hadron, axis=1, keepdims=True)
    return _Scattering(energy, inelasticity, angle, hadron_energy, neutrino, lepton, hadron, 4 * np.pi * spread)


def _labels(
    site: Site, scattering: _Scattering, vertex: np.ndarray, target_m3: np.ndarray, pid: np.ndarray, charged: np.ndarray
) -> Labels:
    """`target_m3` is the volume over which the vertex was spread, divided by the chance of its kind of draw."""
    energy, direction = scattering.energy, scattering.neutrino_direction
    nucleons = target_m3 * 1e6 * site.density * interactions.NUCLEONS_PER_GRAM
    cross_section = np.where(charged, *(interactions.cross_section_cm2(energy, current) for current in (True, False)))
    survival = interactions.survival(energy, direction[:, 2])
    return primary_labels(energy, vertex + site.origin, np.zeros(len(energy)), direction) | {
        "pid": pid,
        "interaction_type": np.where(charged, CHARGED_CURRENT, NEUTRAL_CURRENT),
        "inelasticity": scattering.inelasticity,
        "lepton_angle": np.where(charged, scattering.lepton_angle, np.nan),
        "weight": scattering.phase_space * nucleons * cross_section * survival,
        "survival": survival,
    }


def inject_tracks(config: SimulationConfig, site: Site, count: int, rng: np.random.Generator) -> Injection:
    """Charged-current muon neutrinos, which interact inside the injection volume or within a muon's range of it."""
    scattering = _scatter(config, count, rng)
    direction, muon_energy = scattering.lepton_direction, scattering.lepton_energy
    entry, area = site.injection.draw_entry(direction, rng)
    reach = np.minimum(longest_range_m(muon_energy, site.density), site.distance_from_surface(entry, direction))
    inside = rng.random(count) < config.starting_share
    upstream = entry - (reach * rng.random(count))[:, None] * direction
    vertex = np.where(inside[:, None], site.injection.draw_inside(count, rng), upstream)
    chance = np.where(inside, config.starting_share, 1 - config.starting_share)
    target_m3 = np.where(inside, site.injection.size_m3, area * reach) / chance

    labels = _labels(site, scattering, vertex, target_m3, np.full(count, 14), np.ones(count, bool))
    labels |= {"is_starting": site.inner.contains(vertex), "muon_energy": muon_energy}
    labels |= vector_labels("muon_dir", direction)
    labels |= {"generation_process": np.where(inside, "track_inside", "track_outside"), "generation_events": chance}
    return Injection.of([one_per_event(MUON, muon_energy, vertex, direction), scattering.hadrons(vertex)], labels)


def _shower_vertices(site: Site, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return site.injection.draw_inside(count, rng), np.full(count, site.injection.size_m3)


def _shower_labels(site: Site, vertex: np.ndarray, decay_length: np.ndarray, decay_energy: np.ndarray) -> Labels:
    return {
        "is_contained": site.inner.contains(vertex),
        "is_double_cascade": decay_length > DOUBLE_CASCADE_MIN_M,
        "decay_length": decay_length,
        "decay_energy": decay_energy,
    }


def inject_cascades(config: SimulationConfig, site: Site, count: int, rng: np.random.Generator) -> Injection:
    """Charged-current electron neutrinos and neutral-current muon neutrinos, in equal numbers."""
    scattering = _scatter(config, count, rng)
    vertex, target_m3 = _shower_vertices(site, count, rng)
    charged = rng.random(count) < 0.5
    labels = _labels(site, scattering, vertex, 2 * target_m3, np.where(charged, 12, 14), charged)
    labels |= _shower_labels(site, vertex, *np.full((2, count), np.nan))
    electrons = one_per_event(CASCADE, scattering.lepton_energy * charged, vertex, scattering.lepton_direction)
    return Injection.of([electrons, scattering.hadrons(vertex)], labels)


def inject_double_cascades(config: SimulationConfig, site: Site, count: int, rng: np.random.Generator) -> Injection:
    """Charged-current tau neutrinos. Only those whose tau flies over 10 m and gives no muon are wanted."""
    scattering = _scatter(config, count, rng)
    vertex, target_m3 = _shower_vertices(site, count, rng)
    length = rng.exponential(scattering.lepton_energy * interactions.TAU_M_PER_GEV)
    to_electron, visible_share = interactions.draw_tau_decay(count, rng)
    visible = scattering.lepton_energy * visible_share
    target_m3 *= 1 - interactions.TAU_TO_MUON
    labels = _labels(site, scattering, vertex, target_m3, np.full(count, 16), np.ones(count, bool))
    labels |= _shower_labels(site, vertex, length, visible)

    direction = scattering.lepton_direction
    kind = np.where(to_electron, CASCADE, HADRON)
    decays = one_per_event(
        kind, visible, vertex + length[:, None] * direction, direction, length / LIGHT_SPEED_M_PER_NS
    )
    wanted = np.flatnonzero(labels["is_double_cascade"])
    return Injection.of([scattering.hadrons(vertex), decays], labels)._replace(wanted=wanted)
