"""The table engine against a brute-force sum over its tables, and against the photon engine."""

import numpy as np
import pytest
from scipy import stats

from neptune.events.detector import builtin_icecube
from neptune.optics.emitters import LIGHT_SPEED, Emitters, Light, Showers, Tracks
from neptune.optics.splines import TIME_KNOTS
from neptune.optics.tables import load_tables
from neptune.optics.tilt import layer_shift
from neptune.optics.yields import delay_quantile, fill_delays, mean_yield
from neptune.simulation import SimulationConfig, table_engine
from neptune.simulation.engines import open_engine
from neptune.simulation.module_tree import box_distance, plant_tree

DETECTOR = builtin_icecube()
MODULES = DETECTOR.module_positions
AXIS = np.array([0.6, 0.0, 0.8])


def engine_of(name):
    return open_engine(SimulationConfig(kind="track", events=1, engine=name), DETECTOR)


@pytest.fixture(scope="module")
def engine():
    return engine_of("tables")


def copies(kind, count, start, *sizes):
    rows = kind(*(np.array([value] * count, dtype=float) for value in (start, AXIS, 100.0, *sizes)))
    return Emitters(showers=rows) if kind is Showers else Emitters(tracks=rows)


def collect(batches):
    return Light(*map(np.concatenate, zip(*batches, strict=True)))


def per_module(light):
    return np.bincount(light.sensor, light.photoelectrons, len(MODULES))


def arguments(table, source, module):
    tilt = load_tables("ice").tilt
    z = module[2] - (layer_shift(tilt, *module) + layer_shift(tilt, *source)) / 2
    return table, z, *(module - source), *AXIS


def summed_yield(vertex, depths):
    """Per GeV, in every module within 350 m, as the mean over points along the axis."""
    expected = np.zeros(len(MODULES))
    for module in np.flatnonzero(np.linalg.norm(MODULES - vertex, axis=1) < 350):
        points = [arguments(load_tables("ice").shower, vertex + depth * AXIS, MODULES[module]) for depth in depths]
        expected[module] = np.mean([mean_yield(*point) for point in points])
    return expected


@pytest.mark.parametrize(("count", "energy"), [(40_000, 5.0), (1, 2e5)], ids=["dim", "bright"])
def test_every_module_gets_poisson_light_about_its_tabulated_mean(engine, count, energy):
    vertex = np.array([-130.0, 95, -280])
    expected = count * energy * summed_yield(vertex, stats.gamma(6, scale=0.6).ppf((np.arange(8) + 0.5) / 8))
    seen = per_module(collect(engine.stream(copies(Showers, count, vertex, energy, 6, 0.6), seed=0)))
    pulls = ((seen - expected) / np.sqrt(expected + (0.01 * expected) ** 2 + 1e-30))[expected > 5]
    assert len(pulls) > 150
    assert abs(pulls.mean()) < 0.25
    assert pulls.std() == pytest.approx(1, abs=0.15)
    faint = (expected > 0) & (expected < 1)
    assert abs(seen[faint].sum() - expected[faint].sum()) < 4 * np.sqrt(expected[faint].sum())


def test_bunched_light_keeps_its_time_distribution_and_its_first_photoelectron(engine):
    module, vertex = 2150, MODULES[2150] - [30, 20, 10]
    point, knots = arguments(load_tables("ice").shower, vertex, MODULES[module]), np.empty(TIME_KNOTS)
    earliest, energy = 100 + fill_delays(*point, knots), 3000 / mean_yield(*point)
    runs = [collect(engine.stream(copies(Showers, 1, vertex, energy, 1, 0), 10 * seed)) for seed in range(30)]
    times = [
        np.repeat(run.time[run.sensor == module], run.photoelectrons[run.sensor == module].astype(int)) for run in runs
    ]
    assert np.sum(runs[0].sensor == module) < 300
    for quantile in (0.01, 0.5, 0.99):
        before = np.mean(np.concatenate(times) < earliest + delay_quantile(knots, quantile))
        assert before == pytest.approx(quantile, abs=0.1 * min(quantile, 0.2, 1 - quantile) + 5e-4)
    median_first = earliest + delay_quantile(knots, np.log(2) / 3000)
    assert 6 <= sum(time.min() < median_first for time in times) <= 24


def test_light_is_the_same_across_batches(engine):
    emitters = copies(Showers, 40, [-130, 95, -280], 1e5, 6, 0.6)
    batches = list(engine.stream(emitters, seed=0))
    assert len(batches) > 1
    assert max(len(batch.time) for batch in batches) < table_engine._BATCH_ROWS + 20_000
    once = per_module(collect(engine.stream(copies(Showers, 1, [-130, 95, -280], 4e6, 6, 0.6), seed=5)))
    np.testing.assert_allclose(per_module(collect(batches))[once > 2e4], once[once > 2e4], rtol=0.04)


def test_no_light_comes_from_before_a_tracks_start_or_after_its_end(engine):
    start = np.array([20.0, -30, -400])
    light = collect(engine.stream(copies(Tracks, 300, start, 200, 1.2), seed=0))
    offset = MODULES[light.sensor] - start
    along, distance = offset @ AXIS, np.linalg.norm(offset, axis=1)
    assert (light.time - 100 > distance / LIGHT_SPEED - 20).all()
    assert (light.time - 100 > distance / 0.225 - 20)[along < 0].all()
    assert np.mean(along > 350) < 0.01 < 0.6 < np.mean((along > 0) & (along < 220))


@pytest.mark.parametrize(
    "emitters",
    [copies(Showers, 1, [20, -30, -290], 1500, 6, 0.6), copies(Tracks, 12, [-100, -30, -480], 450, 1.25)],
    ids=["shower", "track"],
)
def test_whole_events_agree_with_the_photon_engine(engine, emitters):
    exact = collect(engine_of("photons").stream(emitters, seed=0))
    fast = collect(batch for seed in range(10) for batch in engine.stream(emitters, 10 * seed))
    assert exact.photoelectrons.sum() > 400
    assert fast.photoelectrons.sum() / 10 == pytest.approx(exact.photoelectrons.sum(), rel=0.15)
    # Where the engines agree, the photons' times fall evenly among the tables' times in the same module.
    ranks = [
        np.average(fast.time[same] < time, weights=fast.photoelectrons[same])
        for module, time in zip(exact.sensor, exact.time, strict=True)
        if (same := fast.sensor == module).sum() > 20
    ]
    assert stats.kstest(ranks, "uniform").statistic < 0.12
    assert np.corrcoef(per_module(fast), per_module(exact))[0, 1] > 0.9


def test_no_box_of_the_tree_is_further_than_its_nearest_module():
    rng = np.random.default_rng(0)
    modules, point = rng.normal(0, [300, 300, 30], (200, 3)), (100.0, -50.0, 80.0)
    tree, order = plant_tree(modules)
    distance = np.linalg.norm(modules[order] - point, axis=1)
    assert all(box_distance(tree, box, point) <= distance[a:b].min() for box, (a, b, _) in enumerate(tree.spans))
    leaves = tree.spans[tree.spans[:, 2] == np.arange(len(tree.spans)) + 1]
    assert sorted(np.concatenate([order[first:end] for first, end, _ in leaves])) == [*range(200)]


def test_pieces_of_a_track_skip_only_modules_to_which_it_looks_endless():
    for along, turn in np.random.default_rng(0).uniform([31, 0], [784, np.pi], (2000, 2)):
        radius = 0.999 * table_engine._endless_radius(along, 800.0)
        assert table_engine._looks_endless(along + radius * np.cos(turn), radius * np.sin(turn), 800.0)
