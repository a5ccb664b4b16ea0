"""The table engine against the photon engine and against itself, where modules have kinds and PMTs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.events import Detector
from neptune.events.arrays import builtin_detector
from neptune.events.frames import unit_vector
from neptune.optics.emitters import Emitters, Showers, Tracks
from neptune.optics.equipping import equip
from neptune.optics.tables import MARKER, SHIPPED, load_tables
from neptune.simulation import SimulationConfig
from neptune.simulation.engines import open_engine
from neptune.simulation.site import open_detector

AXIS = [0.6, 0.0, 0.8]
ULTRAVIOLET = "wavelength_nm: [340, 390, 391]\nefficiency: [0.3, 0.3, 0]"


def shower(energy, position=(0.0, 0, 0), copies=1):
    return Emitters(Showers(*(np.array([x] * copies) for x in (position, AXIS, 0.0, energy / copies, 5.0, 0.6))))


def cloud(medium, kinds, nearest=12, furthest=30, **details):
    rng, numbers = np.random.default_rng(0), np.arange(len(kinds))
    sight = rng.normal(size=(len(kinds), 3))
    modules = sight / np.linalg.norm(sight, axis=1, keepdims=True) * rng.uniform(nearest, furthest, (len(kinds), 1))
    detector = Detector.from_sensors("cloud", modules, numbers, numbers, medium=medium, kind=np.array(kinds))
    return equip(replace(detector, origin=np.zeros(3), **details))


def light(detector, emitters, **options):
    """Each sensor's photoelectrons, and their mean time."""
    engine = open_engine(SimulationConfig(kind="track", events=1, **options), detector)
    sensor, time, count = map(np.concatenate, zip(*engine.stream(emitters, 0), strict=True))
    return np.bincount(sensor, count, len(detector)), np.average(time, weights=count)


@pytest.mark.parametrize(
    ("medium", "kind", "source", "photons"),
    [
        ("water", "km3net", "shower", 4e6),
        ("water", "km3net", "short-track", 4e6),
        ("ice", "mdom", "shower", 1e6),
        ("ice", "degg", "muon", 3e6),
        ("ice", "gen2", "short-track", 1.5e6),
    ],
)
def test_engines_agree_however_a_pmt_faces_the_light(validation, medium, kind, source, photons):
    scenes = validation.sensors.scenes_of(medium, kind, source, photons, np.random.default_rng(1))
    parts = [validation.sensors.pmts_of(s, s.photon_sums(0), s.table_sums(load_tables(medium))) for s in scenes]
    sums = np.concatenate(
        [columns for _, columns in validation.sensors.pooled(validation.sensors.joined(parts))], axis=1
    )
    exact, fast, exact_delay, fast_delay = sums[:, sums[0] > 300]
    assert len(exact) >= 5
    assert (np.abs(fast / exact - 1) < 0.07 + 2.5 / np.sqrt(exact)).all()
    assert (np.abs(fast_delay / fast - exact_delay / exact) < 0.08 + 3 / np.sqrt(exact)).all()


@pytest.mark.parametrize("source_z", [-130.0, -55.0, 560.0, -740.0])
def test_engines_agree_in_the_dust_layer_and_at_both_ends_of_gen2(validation, source_z):
    """Modules crowd on planes 40 and 80 m above and below the source, so that dim light too can be counted."""
    grid = np.mgrid[-60:61:6, -60:61:6].reshape(2, -1).T
    heights = [z for z in source_z + np.array([-80, -40, 40, 80]) if -790 < z < 650]
    detector = validation.depths.detector_of(np.array([[x, y, z] for z in heights for x, y in grid]), "ice", "dom")
    scene = validation.depths.Scene(detector, np.array([0, 0, source_z]), np.array(AXIS), (0, 0), 16.0, 4e5)
    exact, fast = (
        sums[0].reshape(len(heights), -1).sum(axis=1)
        for sums in (scene.photon_sums(0), scene.table_sums(load_tables("ice")))
    )
    assert np.count_nonzero(exact > 300) >= 2
    assert (np.abs(fast - exact) < 0.07 * exact + 4 * np.sqrt(exact + 1)).all()


@pytest.mark.parametrize("engine", ["tables", "photons"])
def test_mixed_kinds_in_ice_collect_their_published_light(engine):
    """Showers on a sphere light each module from all sides, and are too near for the ice to change their colour."""
    published, numbers = {"dom": 1.0, "dom-hqe": 1.35, "mdom": 2.2, "degg": 2.8, "gen2": 3.0}, np.arange(5)
    modules, kinds = np.outer(numbers, [300.0, 0, 0]), np.array([*published])
    detector = equip(Detector.from_sensors("row", modules, numbers, numbers, kind=kinds, depth_m=2400.0))
    sphere = unit_vector(np.arccos(np.linspace(-0.99, 0.99, 100)), 2.4 * np.arange(100))
    starts = (modules[:, None] - detector.origin - 6 * sphere).reshape(-1, 3)
    showers = Showers(starts, np.tile(sphere, (5, 1)), *np.outer([0, 30.0, 1, 0], np.ones(len(starts))))
    totals = np.bincount(detector.module_index, light(detector, Emitters(showers), engine=engine, oversize=8)[0])
    np.testing.assert_allclose(totals / totals[0], [*published.values()], rtol=0.08)


def test_engines_agree_on_a_users_own_kind(tmp_path):
    (tmp_path / "uv.yaml").write_text("area_cm2: 900\ndirections: [[1, 0, 0], [0, 0, 1]]\n" + ULTRAVIOLET)
    sensors = str(tmp_path / "uv.yaml")
    detector = equip(cloud("ice", [""] * 100, 20, 60, depth_m=2200.0), sensors)
    fast, exact = (
        np.bincount(detector.pmt, light(detector, shower(energy), sensors=sensors, **options)[0]) / energy
        for energy, options in ((2e4, {}), (1000.0, {"engine": "photons", "oversize": 10}))
    )
    np.testing.assert_allclose(fast, exact, rtol=0.1)


def test_many_dim_sources_give_each_pmt_what_one_bright_one_does():
    detector = cloud("water", ["km3net", "degg", "dom"] * 4)
    bright, dim = (light(detector, shower(1e5, copies=copies))[0] for copies in (1, 20_000))
    pulls = ((dim - bright) / np.sqrt(1 + dim + bright + (0.02 * bright) ** 2))[dim + bright > 40]
    assert len(pulls) > 80
    assert abs(pulls.mean()) < 4 / np.sqrt(len(pulls))
    assert pulls.std() < 1.4


@pytest.mark.parametrize("engine", ["tables", "photons"])
def test_dead_sensors_see_nothing_and_the_others_no_more(engine):
    detector = cloud("water", ["km3net"] * 20 + [""] * 20)
    dead = np.arange(len(detector)) % 2 == 0
    whole, halved = (light(replace(detector, dead=d), shower(800.0), engine=engine)[0] for d in (None, dead))
    assert halved[dead].sum() == 0 < whole[dead].sum()
    assert halved[~dead].sum() == pytest.approx(whole[~dead].sum(), abs=5 * np.sqrt(2 * whole[~dead].sum()))


@pytest.mark.parametrize("medium", ["ice", "water"])
def test_engines_agree_in_a_murkier_medium(medium):
    detector = cloud(medium, [""] * 150, 25, 45, depth_m=2100.0)
    track = Tracks(*(np.array([x] * 40) for x in ((-6.0, 0, -8), AXIS, 0.0, 20.0, 1.3)))
    emitters = shower(700.0)._replace(tracks=track)
    clear, _ = light(detector, emitters)
    (fast, fast_ns), (exact, exact_ns) = (
        light(detector, emitters, clarity=0.6, engine=engine, oversize=10) for engine in ("tables", "photons")
    )
    assert fast.sum() == pytest.approx(exact.sum(), rel=0.1)
    assert fast_ns == pytest.approx(exact_ns, rel=0.06)
    assert fast.sum() < 0.85 * clear.sum()


@pytest.mark.parametrize("engine", ["tables", "photons"])
def test_the_ice_is_placed_by_depth(engine):
    """The same modules see the same light, whether they are part of IceCube or a detector with an origin of its own."""
    icecube, vertex = builtin_detector("icecube"), np.array([20.0, -10, -252])
    near = np.linalg.norm(icecube.positions - vertex, axis=1) < 90
    positions = icecube.positions[near] - [0, 0, 1948.07]
    part = Detector.from_sensors("part", positions, icecube.string[near], icecube.module[near], kind=icecube.kind[near])
    part = replace(part, origin=np.array([0.0, 0, -2035]), depth_m=2035.0)
    inside = light(icecube, shower(2000.0, vertex))[0][near].sum()
    alone = light(equip(part), shower(2000.0, vertex + np.array([0, 0, 2035 - 1948.07])), engine=engine)[0].sum()
    assert alone == pytest.approx(inside, rel=0.15)


def test_deepcores_file_sees_the_light_of_its_depth(shared):
    detector = open_detector(str(shared / "data/prometheus/geometry/deepcore.geo"), None)
    seen = light(detector, shower(3e4, np.array([20, -10, -2200]) - detector.origin))[0].sum() / 100
    assert seen == pytest.approx(174, rel=0.1)  # Ice that is centred on the modules gives 3.


@pytest.mark.parametrize("geometry", ["gen2", "upgrade", "data/prometheus/geometry/icecube_gen2.geo"])
def test_the_shipped_tables_cover_icecubes_successors(geometry, request):
    path = geometry if "/" not in geometry else str(request.getfixturevalue("shared") / geometry)
    detector = open_detector(path, None)
    for row in (detector.positions[:, 2].argmin(), detector.positions[:, 2].argmax(), len(detector) - 1):
        seen = light(detector, shower(1e3, detector.positions[row] - detector.origin + [10, 0, 0]))[0]
        assert seen[detector.module_index == detector.module_index[row]].sum() > 10


def test_tables_of_format_1_keep_their_light_and_share_it_among_the_pmts(tmp_path):
    folder = shutil.copytree(
        SHIPPED / "water", tmp_path / "old", ignore=shutil.ignore_patterns("bare*", "*dir*", "cone*")
    )
    (folder / MARKER).write_text(json.dumps(json.loads((folder / MARKER).read_text()) | {"format_version": 1}))
    whole = light(cloud("water", [""] * 10), shower(2e5), tables=folder)[0]
    detector = cloud("water", ["km3net"] * 10)
    old, new = (light(detector, shower(2e5), tables=tables)[0] for tables in (folder, None))
    np.testing.assert_allclose(np.bincount(detector.module_index, old), whole, rtol=0.06)
    assert np.corrcoef(old, new)[0, 1] > 0.99


def test_hole_ice_is_refused_where_it_would_change_nothing():
    with pytest.raises(NeptuneError, match="--hole_ice"):
        light(cloud("water", ["km3net"]), shower(1.0), hole_ice=2.0)
