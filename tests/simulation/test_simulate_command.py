from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from neptune.events import Events, EventStore
from neptune.events.frames import GROUP_SPEED_M_PER_NS
from neptune.events.store import events_to_arrow
from neptune.simulation import SimulationConfig, simulate

HEADER = "event_id,kind,energy,x,y,z,t,dir_x,dir_y,dir_z\n"
PARTICLES = HEADER + (
    "70,muon,3000,100,-60,-300,1000000100,0,0,2\n"
    "5,cascade,2000,-150,30,-350,40,1,0,0\n"
    "9,cascade,1,5000,0,0,0,1,0,0\n"
    "70,Hadron,1000,100,-60,-330,1000000000,0,0,1\n"
)


def events_of(**settings):
    return Events.concatenate(list(simulate(SimulationConfig(**{"seed": 0} | settings))))


def columns(events, prefix, axes="xyz"):
    return np.column_stack([events.label(f"{prefix}_{axis}") for axis in axes])


def lateness_ns(events):
    """Of every hit, after the light that goes straight from the vertex."""
    vertex = columns(events, "vertex", "xyzt")[events.event_index]
    distance = np.linalg.norm(np.column_stack([events.x, events.y, events.z]) - vertex[:, :3], axis=1)
    return events.time - vertex[:, 3] - distance / GROUP_SPEED_M_PER_NS


@pytest.fixture
def particles(tmp_path):
    (path := tmp_path / "particles.csv").write_text(PARTICLES)
    return path


@pytest.mark.parametrize("kind", ["track", "double-cascade", "bundle"])
def test_a_seed_gives_the_same_events_with_any_number_of_workers(kind):
    settings = {"kind": kind, "events": 25, "max_energy": 1e6}
    one, three = (events_to_arrow(events_of(**settings, workers=workers)) for workers in (1, 3))
    assert one.equals(three)
    assert not set(one["energy"].to_pylist()) & set(events_of(**settings, seed=1).label("energy"))


def test_the_command_writes_triggered_tracks_whose_hits_follow_their_labels(cli, tmp_path):
    cli("simulate", "--kind", "track", "--events", 150, "--max_energy", 1e5, "--seed", 0, "--out", tmp_path / "out")
    events = EventStore.open(tmp_path / "out").read()
    assert events.event_id.tolist() == list(range(150))
    assert min(len(set(events[i].sensor)) for i in range(150)) >= 8
    np.testing.assert_allclose(np.cos(events.label("zenith")), -events.label("dir_z"), atol=1e-9)
    assert 0.2 < events.label("is_starting").mean() < 0.7
    assert (events.label("deposited_energy") <= events.label("energy")).all()

    offset = np.column_stack([events.x, events.y, events.z]) - columns(events, "vertex")[events.event_index]
    along = np.sum(offset * columns(events, "muon_dir")[events.event_index], axis=1)
    across = np.sqrt(np.sum(offset**2, axis=1) - along**2)
    late_ns = events.time - (along + 0.9 * across) / 0.2998
    assert late_ns.min() > -40
    assert np.median(late_ns[across < 20]) < 150


def test_single_and_double_cascades_differ_only_in_their_physics():
    events = events_of(
        kind="double-cascade", events=80, double_share=0.25, min_energy=2e5, max_energy=2e5, contained=True
    )
    double = events.label("is_double_cascade").astype(bool)
    assert double.sum() == 20
    assert 25 < events.event_id[double].mean() < 55
    assert (events.label("decay_length")[double] > 10).all()
    assert events.labels["decay_length"].null_count == 60
    assert events.label("is_contained").all()
    assert not events.label("vertex_t").any()
    assert lateness_ns(events[~double]).min() > -40


def test_shards_add_up_to_one_sample_with_the_rate_of_the_unsharded_one():
    """Most of these events miss the trigger, so the weights must count the injected ones."""
    settings = {"kind": "cascade", "min_energy": 100, "max_energy": 100}
    events = Events.concatenate([events_of(**settings, events=301, shard=f"{index}/3") for index in range(3)])
    assert events.event_id.tolist() == list(range(301))
    assert len(set(events.label("vertex_x"))) == 301
    assert len(set(events.labels["source_run"].to_pylist())) == 1

    everything = events_of(**settings, events=2000, trigger="none", seed=1)
    fired = np.array([len(set(everything[i].sensor)) >= 8 for i in range(2000)])
    assert 0.05 < fired.mean() < 0.5
    assert events.label("weight").sum() == pytest.approx(everything.label("weight")[fired].sum(), rel=0.2)


def test_bundles_come_from_above_with_consistent_labels():
    events = events_of(kind="bundle", events=40, max_energy=1e7)
    assert (events.label("zenith") < np.pi / 2).all()
    chain = ["entry_energy", "muon_energy_first_mctree", "bundle_energy_in_mctree", "energy"]
    assert (np.diff([events.label(name) for name in chain], axis=0) >= 0).all()
    assert (events.label("bundle_energy_at_entry") >= events.label("entry_energy")).all()
    assert events.label("num_muons_at_entry").max() > 5
    np.testing.assert_allclose(columns(events, "muon_dir"), columns(events, "dir"))
    is_bundle = np.array(events.labels["topology"]) == "bundle"
    assert is_bundle[events.label("num_muons_at_entry") > 1].all()
    assert not is_bundle[events.label("num_muons_at_entry") == 1].any()
    assert (events.label("LengthInDetector") < events.label("Length") - 1000).all()


def test_a_ten_pev_shower_stays_small():
    events = events_of(kind="cascade", events=2, min_energy=1e7, max_energy=1e7, contained=True)
    assert events.num_hits.max() < 100_000
    assert (events.total_charge > 3 * events.num_hits).all()


def test_own_particles_keep_their_ids_clock_and_order(cli, particles, tmp_path, capsys):
    cli("simulate", "--particles", particles, "--seed", 0, "--out", tmp_path / "triggered")
    assert EventStore.open(tmp_path / "triggered").read().event_id.tolist() == [70, 5]
    assert "The other 1 " in capsys.readouterr().err

    events = events_of(particles=particles, trigger="none")
    assert events.event_id.tolist() == [70, 5, 9]
    assert events.num_hits[2] == 0
    assert events.label("energy").tolist() == [4000, 2000, 1]
    assert events.label("deposited_energy")[1:].tolist() == [2000, 0]
    assert columns(events, "vertex", "zt")[0].tolist() == [-330, 1e9]
    assert 0 < events.time_offset[0] - 1e9 < 500
    assert -40 < lateness_ns(events[1]).min() < 100

    parts = [events_of(particles=particles, trigger="none", shard=f"{index}/2") for index in range(2)]
    np.testing.assert_array_equal(Events.concatenate(parts).time, events.time)


def test_the_same_event_in_another_frame_gives_the_same_hits(shared, tmp_path):
    def run(geometry, z):
        row = {"event_id": 0, "kind": "cascade", "energy": 5e3, "x": 0, "y": 0, "z": z, "t": 0}
        pq.write_table(pa.Table.from_pylist([row | {"dir_x": 1, "dir_y": 0, "dir_z": 0}]), tmp_path / "one.parquet")
        return events_of(particles=tmp_path / "one.parquet", geometry=str(geometry))

    deep, centred = run(next(shared.rglob("icecube.geo")), -2248.07), run(shared / "physics/geometry.csv", -300)
    assert deep.total_charge == pytest.approx(centred.total_charge, rel=0.15)
    assert deep.z.mean() + 1948.07 == pytest.approx(centred.z.mean(), abs=15)


def test_arca_sees_prompter_light_than_icecube():
    water, ice = (events_of(kind="cascade", events=20, max_energy=1e4, geometry=name) for name in ("arca", "icecube"))
    assert water.detector.medium == "water"
    assert np.median(lateness_ns(water)) < 0.3 * np.median(lateness_ns(ice))


def test_a_seed_gives_the_same_particles_whatever_the_efficiency():
    settings = {"kind": "cascade", "events": 30, "max_energy": 1e5, "trigger": "none", "saturation_pe_per_ns": 0}
    nominal, dim = events_of(**settings), events_of(**settings, efficiency=0.5)
    np.testing.assert_array_equal(nominal.label("deposited_energy"), dim.label("deposited_energy"))
    assert dim.total_charge.sum() / nominal.total_charge.sum() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("recipe", sorted(Path(__file__).parents[2].glob("simulate_noise/simulate_*.yaml")), ids=str)
def test_recipes_run(cli, recipe, tmp_path):
    cli("simulate", "--config", recipe, "--events", 2, "--out", tmp_path / "out")
    assert EventStore.open(tmp_path / "out").provenance["kind"] == yaml.safe_load(recipe.read_text())["kind"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--kind tau --events 5", "double-cascade"),
        ("--kind track", "--kind and --events"),
        ("--kind track --events 0", "--events must be"),
        ("--kind track --events 5 --max_energy 1e12", "--max_energy must be between"),
        ("--kind track --events 5 --min_energy 1e7", "lies above --max_energy"),
        ("--kind track --events 5 --geometry nowhere.geo", "nowhere.geo does not exist"),
        ("--kind track --events 5 --engine photons --ice nowhere", "nowhere"),
        ("--kind track --events 5 --tables nowhere", "nowhere"),
        ("--kind track --events 5 --scattering 0", "scattering"),
        ("--kind track --events 5 --shard 2/2", "0 <= I < N"),
        ("--kind track --events 5 --contained", "applies to showers"),
        ("--kind track --events 5 --geometry arca --ice spice", "stands in water"),
        ("--kind bundle --events 5 --geometry orca --depth_m 800", "below the surface"),
        ("--kind track --events 5 --trigger_modules 6000", "can never fire"),
        ("--kind cascade --events 5 --min_energy 1 --max_energy 2 --trigger_modules 50", "None of the first"),
        ("--kind track --events 5 --readout tot --merge_ns 0", "applies to pulses"),
        ("--kind noise --events 5 --trigger modules", "holds no particle"),
        ("--kind track --events 5 --geometry arca --volume dense", "Drop --volume"),
        ("--kind track --events 5 --arrays 2", "applies to --geometry random"),
        ("--kind track --events 5 --geometry random --depth_m 2000", "fits one detector"),
        ("--kind track --events 5 --geometry random --sensors mdum", "mdum"),
        ("--kind double-cascade --events 50 --max_energy 1000", "Raise --max_energy"),
    ],
)
def test_bad_settings_get_one_message_and_leave_nothing(refusal, tmp_path, arguments, message):
    assert message in refusal("simulate", *arguments.split(), "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("3,tau,100,0,0,0,0,0,0,1", "event 3 is of the unknown kind 'tau'"),
        ("3,muon,-5,0,0,0,0,0,0,1", "has the energy -5"),
        ("3,muon,1e15,0,0,0,0,0,0,1", "Give it in GeV"),
        ("3,muon,100,0,,0,0,0,0,1", "infinite y"),
        ("3,muon,100,0,0,0,0,0,0,0", "direction of length 0"),
        ("3,muon,100,0,0,0,0,0,0,1\n3,muon,100,0,0,0,1e12,0,0,1", "within 10 ms"),
        ("3,cascade,100,0,0,-2000,0,0,0,1", "frame of built-in IceCube"),
        ("", "has no particles"),
    ],
)
def test_bad_particles_are_named(refusal, particles, tmp_path, rows, message):
    particles.write_text(HEADER + rows)
    said = refusal("simulate", "--particles", particles, "--out", tmp_path / "out")
    assert message in said
    assert str(particles) in said
