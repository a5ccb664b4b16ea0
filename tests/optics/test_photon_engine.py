import tracemalloc
from dataclasses import replace

import numba
import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.optics.emitters import LIGHT_SPEED, Emitters, Showers, Tracks
from neptune.optics.media import Scaling, load_medium
from neptune.optics.medium import ARRIVAL_COSINES
from neptune.optics.photons import PhotonEngine
from neptune.optics.targets import map_targets, next_strike
from neptune.optics.transport import flight, kernel_optics

NEARBY = np.array([[3.0, 0, 2], [0, 2, -1], [-4, 1, 0]])


def shower(energy, position=(0.0, 0, 0), direction=(0.0, 0, 1)):
    return Emitters(Showers(*(np.array([value]) for value in (position, direction, 0.0, energy, 3.0, 0.6))))


@pytest.mark.parametrize("oversize", [1.0, 5.0])
def test_track_in_a_clear_medium_follows_the_closed_form(oversize):
    water, index, absorption, r = load_medium("water"), 1.35, 0.05, 12.0
    ones = np.ones_like(water.scattering)
    clear = replace(
        water,
        scattering=1e-9 * ones,
        absorption=absorption * ones,
        phase_index=index * ones[:, 0],
        group_index=1.38 * ones[:, 0],
    )
    angle = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    modules = np.column_stack([r * np.cos(angle), r * np.sin(angle), np.full(60, 20.0)])
    copies = round(12 * oversize**2)
    track = Tracks(*(np.array([value] * copies) for value in ((0.0, 0, 0), (0.0, 0, 1), 100.0, 20.0, 1.0)))
    hits = PhotonEngine(clear, modules, oversize).propagate(Emitters(tracks=track), seed=0)

    cosine, sine = 1 / index, np.sqrt(1 - index**-2)
    flux = clear.photons_per_m / (2 * np.pi * r * sine) * np.exp(-absorption * r / sine)
    expected = (
        60 * copies * flux * np.pi * clear.module_radius**2 * np.interp(cosine, ARRIVAL_COSINES, clear.acceptance)
    )
    assert len(hits.time) == pytest.approx(expected, abs=4 * np.sqrt(expected))
    arrival = 100 + (20 - r * cosine / sine + 1.38 * (r / sine - 2 / 3 * clear.module_radius)) / LIGHT_SPEED
    assert hits.time.mean() == pytest.approx(arrival, abs=0.15)


def test_flight_matches_small_steps_through_the_layers():
    medium, rng = load_medium("ice"), np.random.default_rng(0)
    optics = kernel_optics(medium)
    for _ in range(50):
        z, rise, scatters = rng.uniform(-900, 900), rng.uniform(-1, 1), rng.uniform(0, 30)
        length, absorbed, _, _ = flight(optics, 9, np.uint64(rng.integers(171)), z, rise, scatters, 1e30)
        layers = medium.layer_at(z + rise * length * (np.arange(20_000) + 0.5) / 20_000)
        assert length * medium.scattering[9, layers].mean() / 0.1 == pytest.approx(scatters, rel=1e-3)
        assert length * medium.absorption[9, layers].mean() == pytest.approx(absorbed, rel=1e-3)


def test_first_module_struck_matches_brute_force():
    rng = np.random.default_rng(0)
    modules, radius, oversize = rng.uniform(-40, 40, (300, 3)), 2.0, 10.0
    targets, struck = map_targets(modules, radius / oversize, oversize), 0
    for _ in range(600):
        start, direction, length = rng.uniform(-60, 60, 3), rng.normal(size=3), rng.uniform(0, 150)
        direction /= np.linalg.norm(direction)
        along = (modules - start) @ direction
        inside = radius**2 - ((modules - start) ** 2).sum(axis=1) + along**2
        entry = along - np.sqrt(np.abs(inside)) / oversize
        entry[(inside < 0) | (entry < 0) | (entry > length)] = np.inf
        module, distance = next_strike(targets, tuple(start), tuple(direction), 0.0, length)
        if np.isfinite(entry.min()):
            assert (module, distance) == (entry.argmin(), pytest.approx(entry.min()))
            struck += 1
        else:
            assert module == -1
            assert distance <= max(np.linalg.norm(modules - start - length * direction, axis=1).min() - radius, 0)
    assert struck > 30


def test_hits_depend_on_the_seed_and_not_on_the_threads(monkeypatch):
    engine, results = PhotonEngine(load_medium("ice"), NEARBY), []
    for threads, seed in ((1, 4), (3, 4), (3, 5)):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(engine.propagate(shower(200.0), seed))
    assert len(results[0].time) > 300
    np.testing.assert_array_equal(results[0], results[1])
    assert not np.isin(results[2].time, results[0].time).any()


def test_source_beside_a_module_loses_no_hit():
    engine = PhotonEngine(replace(load_medium("water"), acceptance=np.ones(512)), [[0, 0, 4.0]] * 40, oversize=16)
    counts = np.bincount(engine.propagate(shower(100.0), seed=0).module)
    assert counts.max() > engine.mean_photons(shower(100.0)).sum() / 4  # Twice the room that a share starts with.


def test_ten_pev_shower_streams_in_bounded_memory():
    engine = PhotonEngine(load_medium("water"), NEARBY)
    engine.propagate(shower(1.0), seed=0)
    tracemalloc.start()
    first = next(engine.stream(shower(1e7), seed=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1000 < len(first.time) < 1e6
    assert peak < 50e6


def test_no_light_gives_no_hits():
    assert len(PhotonEngine(load_medium("ice"), NEARBY).propagate(Emitters(), seed=0).time) == 0


@pytest.mark.parametrize(
    ("emitters", "message"),
    [
        (shower(np.nan), "not finite"),
        (shower(-1.0), "negative"),
        (shower(1.0, direction=(0.0, 0, 0)), "unit vector"),
        (shower(1.0, position=(0.0, 0, 1e31)), "beyond 1000 km"),
    ],
)
def test_bad_sources_are_refused(emitters, message):
    with pytest.raises(NeptuneError, match=message):
        PhotonEngine(load_medium("ice"), NEARBY).propagate(emitters, seed=0)


@pytest.mark.parametrize(("modules", "oversize"), [(np.empty((0, 3)), 5), (NEARBY * np.nan, 5), (NEARBY, 0.5)])
def test_bad_detector_is_refused(modules, oversize):
    with pytest.raises(NeptuneError, match=r"at least one module|oversize factor"):
        PhotonEngine(load_medium("ice"), modules, oversize)


@pytest.mark.parametrize(
    ("setup", "sources"), [("mie_flat", ["c1", "c6"]), ("mie_dom", ["c2", "m2"]), ("ftp", ["c1", "c4", "m1"])]
)
def test_yields_and_delays_match_ppc(shared, validation, setup, sources):
    reference = shared / "physics"
    medium = validation.photons.setup_medium(reference, setup)
    shells = list(validation.photons.compare(reference, setup, medium, 0.1, sources))
    assert sum(shell.is_total for shell in shells) == len(sources)
    assert [shell for shell in shells if not (shell.yield_agrees and shell.delay_agrees)] == []
    assert max(shell.chi_square for shell in shells if shell.is_total) < 2


def test_comparison_with_ppc_notices_a_wrong_ice(shared, validation):
    medium = validation.photons.setup_medium(shared / "physics", "ftp").scaled(Scaling(scattering=1.3, absorption=1.3))
    total = list(validation.photons.compare(shared / "physics", "ftp", medium, 0.1, ["c1"]))[-1]
    assert total.is_total
    assert not total.yield_agrees


def test_birefringent_ice_is_brighter_along_the_flow(shared):
    azimuth = np.radians(np.repeat([130, 310, 40, 220], 20))
    height = np.tile(np.linspace(-400, -300, 20), 4)
    modules = np.column_stack([125 * np.cos(azimuth), 125 * np.sin(azimuth), height])
    engine = PhotonEngine(load_medium(shared / "physics/spice_ftp-v3m"), modules, oversize=16)
    across = engine.propagate(shower(8000.0, position=(0.0, 0, -350)), seed=0).module >= 40
    assert 1.4 < (~across).sum() / across.sum() < 2.6  # IceCube's flashers show up to a factor of two at 125 m.
