"""Particles, volumes and weights, against closed forms and published figures. No light is involved."""

import numpy as np
import pytest
from scipy import integrate, stats

from neptune.events.arrays import builtin_detector
from neptune.events.frames import angle_between
from neptune.optics.emitters import ICE_DENSITY, LIGHT_SPEED
from neptune.simulation import SimulationConfig, bundles, interactions, neutrinos
from neptune.simulation.emission import emit, landmarks
from neptune.simulation.muons import longest_range_m
from neptune.simulation.particles import (
    CASCADE,
    HADRON,
    MUON,
    Particles,
    draw_directions,
    draw_power_law,
    one_per_event,
)
from neptune.simulation.site import Site
from neptune.simulation.truth import bundle_labels, muon_labels, topology
from neptune.simulation.volumes import Volume

BOX = np.array([(x, y, z) for x in (-100, 100) for y in (-200, 200) for z in (-300, 300)], dtype=float)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def site():
    return Site(builtin_detector("icecube"), ICE_DENSITY, 50.0)


def follow(site, kind, energy, start=(0, 0, 0), direction=(0, 0, -1)):
    energy = np.asarray(energy, dtype=float)
    start, direction = (np.tile(np.array(vector, dtype=float), (len(energy), 1)) for vector in (start, direction))
    particles = one_per_event(kind, energy, start, direction)
    return particles, *emit(particles, landmarks(site, particles), site.density, seed=1)


def test_rays_cross_a_box_where_they_should():
    start = np.array([[-500.0, 0, 0], [0, 0, 0], [-500, 250, 0], [500, 0, 0]])
    crossing = Volume(BOX).crossing(start, np.tile([1.0, 0, 0], (4, 1)))
    np.testing.assert_allclose(crossing, [[400, 600], [0, 100], [np.inf] * 2, [np.inf] * 2], atol=0.01)


def test_points_and_entries_are_even(rng):
    volume = Volume(BOX)
    for axis, half in zip(volume.draw_inside(5000, rng).T, (100, 200, 300), strict=True):
        assert stats.kstest(axis, stats.uniform(-half, 2 * half).cdf).pvalue > 1e-3
    direction = draw_directions(20_000, rng)
    entry, area = volume.draw_entry(direction, rng)
    np.testing.assert_allclose(area, np.abs(direction) @ [400 * 600, 200 * 600, 200 * 400], rtol=1e-3)
    # Over an even flux, area times mean chord is the volume.
    chord = np.diff(volume.crossing(entry - direction, direction))[:, 0]
    assert np.mean(area * chord) == pytest.approx(200 * 400 * 600, rel=0.02)


def test_a_single_string_has_a_volume():
    assert Volume(np.array([[0.0, 0, 0], [0, 0, 100]]), 50).size_m3 == pytest.approx(np.pi * 50**2 * 200, rel=0.05)


@pytest.mark.parametrize("index", [0.0, 1.0, 1.5, 2.0])
def test_power_law_weights_integrate_another_spectrum(index, rng):
    energy, spread = draw_power_law(100, 3000, index, 50_000, rng)
    assert np.mean(spread / energy) == pytest.approx(np.log(30), rel=0.02)


@pytest.mark.parametrize(("energy", "a", "b"), [(1e3, 0.267, 3.4e-4), (1e4, 0.267, 3.4e-4), (1e6, -0.65, 3.66e-4)])
def test_muons_lose_energy_at_the_published_rate(site, energy, a, b):
    """Klimushin, Bugaev and Sokalski's a + bE per metre of water, over the 1,000 m before the entry."""
    _, _, fates = follow(site, MUON, np.full(3000 if energy < 1e6 else 600, energy), start=(0, 0, 1701))
    expected = (energy + a / b) * np.exp(-b * 1000 * ICE_DENSITY) - a / b
    error = fates.entry_energy.std() / np.sqrt(len(fates.length))
    assert abs(fates.entry_energy.mean() - expected) < 0.03 * (energy - expected) + 3 * error
    assert fates.entry_energy.min() < 0.1 * expected, "some muons lose nearly everything at once"
    assert np.mean(fates.length > longest_range_m(energy, ICE_DENSITY)) < 0.005


def test_a_muon_that_stops_inside_leaves_its_energy_on_its_track(site):
    _, (showers, tracks), fates = follow(site, MUON, np.full(300, 50.0))
    assert fates.length.mean() == pytest.approx(50 / 0.25, rel=0.1)
    np.testing.assert_allclose(tracks.length, fates.length)
    assert fates.deposited_energy.mean() == pytest.approx(50, rel=0.05)
    assert fates.deposited_energy.max() <= 50 + 1e-9
    np.testing.assert_allclose(showers.time, -showers.position[:, 2] / LIGHT_SPEED)


def test_showers_fluctuate_about_their_published_means(site):
    _, (electrons, _), _ = follow(site, CASCADE, np.full(3000, 1e3))
    depth = electrons.profile_shape * electrons.profile_scale
    assert (depth.mean(), depth.std()) == pytest.approx((3.95, 0.45), abs=0.04)
    assert (electrons.energy == 1e3).all()
    _, (hadrons, _), fates = follow(site, HADRON, np.full(3000, 1e3))
    assert (hadrons.energy.mean(), hadrons.energy.std()) == pytest.approx((829, 58), abs=5)
    np.testing.assert_array_equal(fates.deposited_energy, hadrons.energy)
    assert not follow(site, CASCADE, [1e3], start=(0, 0, 600))[2].deposited_energy.any()


def test_labels_of_a_vertical_bundle(site):
    particles, _, fates = follow(site, MUON, [10, 3e3, 1e6], start=(30, 40, 1900))
    labels = muon_labels(particles, fates, np.array([0, 0, -2000.0])) | bundle_labels(particles, fates)
    top, bottom = site.modules[:, 2].max() + 200, site.modules[:, 2].min() - 200
    expected = {
        **{"entry_pos_x": 30, "entry_pos_y": 40, "entry_pos_z": top - 2000, "entry_pos_t": (1900 - top) / LIGHT_SPEED},
        **{"center_pos_x": 30, "center_pos_z": -2000, "center_pos_t": 1900 / LIGHT_SPEED},
        **{"LengthInDetector": top - bottom, "muon_energy_first_mctree": 1e6, "num_muons_at_entry": 2},
    }
    assert {name: labels[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert 0 < labels["bundle_energy_at_entry"] - labels["entry_energy"] < 3e3
    assert labels["Length"] > 1900 - bottom


def test_muons_follow_elberts_formula(rng):
    count = 2000
    shower, energy = bundles.draw_muons(np.full(count, 1e6), np.full(count, 56), np.full(count, 0.5), rng)
    for least in (250, 1000, 4000):
        x = least * 56 / 1e6
        expected = count * 14.5 * 56 / (least * 0.5) * x**-0.757 * (1 - x) ** 5.25
        assert abs(np.sum(energy > least) - expected) < 4 * np.sqrt(expected)
    assert np.bincount(shower).var() == pytest.approx(len(shower) / count, rel=0.15)


def test_bundle_weights_give_the_muon_flux_at_the_surface(site, rng):
    """Gaisser's inclusive formula is a separate result, which Elbert's reproduces to a few tens of per cent."""
    config = SimulationConfig(kind="bundle", events=1, min_energy=300, max_energy=1e7, spectral_index=1.4)
    labels = bundles.inject_bundles(config, site, 40_000, rng).labels
    steep = labels["dir_z"] < -0.8
    area = site.injection.draw_entry(np.column_stack([labels[f"dir_{axis}"] for axis in "xyz"]), rng)[1]
    intensity = np.mean(steep * labels["weight"] * labels["num_muons"] / area) / (2 * np.pi * 0.2)
    expected = integrate.quad(lambda e: 1400 * e**-2.7 * (1 / (1 + e / 116) + 0.054 / (1 + e / 859)), 250, 1e5)[0]
    assert intensity == pytest.approx(expected, rel=0.25)


def test_interactions_conserve_energy_and_momentum(site, rng):
    injection = neutrinos.inject_tracks(SimulationConfig(kind="track", events=1), site, 4000, rng)
    is_bright = np.diff(injection.offsets) == 2
    assert is_bright.mean() > 0.99
    particles = injection.particles.take(is_bright[injection.particles.event])
    labels = {name: column[is_bright] for name, column in injection.labels.items()}
    muon, hadron = (particles.take(particles.kind == kind) for kind in (MUON, HADRON))
    neutrino = np.column_stack([labels[f"dir_{axis}"] for axis in "xyz"])
    np.testing.assert_allclose(muon.energy + hadron.energy, labels["energy"], atol=0.481)
    np.testing.assert_allclose(angle_between(muon.direction, neutrino), labels["lepton_angle"], atol=1e-9)
    recoil = labels["energy"][:, None] * neutrino - muon.energy[:, None] * muon.direction
    assert angle_between(recoil, hadron.direction).max() < 1e-6
    assert labels["inelasticity"][labels["energy"] < 1e3].mean() == pytest.approx(7 / 16, abs=0.03)
    assert labels["inelasticity"][labels["energy"] > 3e5].mean() == pytest.approx(0.27, abs=0.04)
    assert stats.kstest(np.log10(labels["energy"]), stats.uniform(2, 4).cdf).pvalue > 1e-3
    assert (particles.position[:, 2] < site.surface_z).all()


@pytest.mark.parametrize(("energy", "elastic", "resonant"), [(1.0, 0.52, 0.36), (10.0, 0.08, 0.12)])
def test_slow_neutrinos_leave_hadrons_of_a_possible_mass(energy, elastic, resonant, rng):
    y, angle, shining = interactions.draw_scattering(np.full(20_000, energy), rng)
    # From the four-momenta: the nucleon at rest takes what the lepton does not.
    lepton = energy * (1 - y)
    momentum2 = (energy - lepton * np.cos(angle)) ** 2 + (lepton * np.sin(angle)) ** 2
    mass = np.sqrt((0.939 + energy * y) ** 2 - momentum2)
    is_nucleon, is_delta = np.isclose(mass, 0.939), np.isclose(mass, 1.232)
    assert (is_nucleon.mean(), is_delta.mean()) == pytest.approx((elastic, resonant), abs=0.015)
    assert mass[~is_nucleon & ~is_delta].min() > 1.4 - 1e-6
    is_slow = np.sqrt(momentum2) / (0.939 + energy * y) < 1 / 1.33
    assert np.mean((shining == 0) == (is_nucleon & is_slow)) > 0.99


def test_a_muon_of_one_gev_goes_as_far_as_the_tables_say(site):
    """The Particle Data Group gives 471 g/cm² of water for a kinetic energy of 1 GeV."""
    assert follow(site, MUON, np.full(200, 1.106))[2].length.mean() == pytest.approx(4.71 / ICE_DENSITY, rel=0.07)


DOWN, SIDEWAYS = (0, 0, -1), (1, 0, 0)


@pytest.mark.parametrize(
    ("expected", "rows"),
    [
        ("cascade", [(CASCADE, 1e3, (0, 0, 0), DOWN), (HADRON, 1e3, (0, 0, -9), DOWN)]),
        ("double_cascade", [(HADRON, 1e3, (0, 0, 0), DOWN), (CASCADE, 1e3, (0, 0, -11), DOWN)]),
        ("starting_track", [(MUON, 1e2, (0, 0, 490), DOWN), (HADRON, 1e3, (0, 0, 490), DOWN)]),
        ("track", [(MUON, 1e2, (0, 0, 510), DOWN), (HADRON, 1e3, (0, 0, 510), DOWN)]),
        ("track", [(MUON, 1e5, (0, 0, 1900), DOWN), (MUON, 50, (5, 0, 1900), DOWN)]),
        ("track", [(MUON, 1e5, (-2000, 0, 750), SIDEWAYS)]),
        ("bundle", [(MUON, 1e5, (0, 0, 1900), DOWN), (MUON, 1e5, (5, 0, 1900), DOWN)]),
        ("coincident", [(MUON, 1e5, (0, 0, 1900), DOWN), (MUON, 1e5, (-1500, 0, 0), SIDEWAYS)]),
    ],
)
def test_topology(site, expected, rows):
    kind, energy, start, direction = (np.array(column) for column in zip(*rows, strict=True))
    particles = Particles(0 * kind, kind, energy, 1.0 * start, 1.0 * direction, 0 * energy)
    assert topology(particles, emit(particles, landmarks(site, particles), site.density, 1)[1], site) == expected


def test_the_starting_share_does_not_change_weighted_rates(site, rng):
    def rates(share):
        config = SimulationConfig(kind="track", events=1, min_energy=1e3, max_energy=1e3, starting_share=share)
        labels = neutrinos.inject_tracks(config, site, 20_000, rng).labels
        return labels["weight"].mean(), np.mean(labels["weight"] * labels["is_starting"])

    total, starting = rates(0.3)
    assert rates(0.8) == pytest.approx((total, starting), rel=0.05)
    # 4π times the nucleons inside the strings times 5e-36 cm², with hardly any absorption at 1 TeV.
    assert starting == pytest.approx(4 * np.pi * site.inner.size_m3 * 1e6 * ICE_DENSITY * 6.022e23 * 5e-36, rel=0.06)


def test_the_earth_has_its_mass_and_stops_pev_neutrinos():
    cosine = np.linspace(0, 1, 2001)
    grams = integrate.trapezoid(interactions.earth_column(cosine) * 2 * np.pi * 6.371e8**2 * cosine, cosine)
    assert grams == pytest.approx(5.972e27, rel=0.02)
    from_below, from_above = interactions.survival(np.full(2, 1e6), np.array([1.0, -1.0]))
    assert from_below < 0.01 < 0.99 < from_above


def test_taus_fly_an_exponential_length(site, rng):
    config = SimulationConfig(kind="double-cascade", events=1, min_energy=1e4)
    injection = neutrinos.inject_double_cascades(config, site, 5000, rng)
    labels = injection.labels
    mean_m = 49.0 * labels["energy"] * (1 - labels["inelasticity"]) / 1e6
    assert stats.kstest(labels["decay_length"] / mean_m, "expon").pvalue > 1e-3
    np.testing.assert_array_equal(injection.wanted, np.flatnonzero(labels["decay_length"] > 10))
    first, second = (injection.particles.take(slice(start, None, 2)) for start in (0, 1))
    np.testing.assert_allclose(
        np.linalg.norm(second.position - first.position, axis=1), labels["decay_length"], atol=1e-9
    )
    np.testing.assert_allclose(second.time * LIGHT_SPEED, labels["decay_length"])
    assert (first.energy + second.energy <= labels["energy"]).all()
    assert np.mean(second.kind == CASCADE) == pytest.approx(0.215, abs=0.02)


def test_the_built_in_arca_is_like_the_real_one(shared):
    real = np.loadtxt(next(shared.rglob("arca.geo")), comments=["#", "Medium", "DOM"])[:, :3]
    ours = builtin_detector("arca").module_positions
    assert len(ours) == len(real)
    assert np.ptp(ours[:, 2]) == pytest.approx(np.ptp(real[:, 2]))
    assert Volume(ours).size_m3 == pytest.approx(Volume(real).size_m3, rel=0.15)
