"""Which runs share their particles, and whole runs with noise, coincident muons and random arrays."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from neptune.events import Events, EventStore
from neptune.events.events import WINDOW_LABELS
from neptune.events.ragged import reduce_events
from neptune.events.splits import SPLIT_KEY, split_of
from neptune.shifts.windows import margins_ns
from neptune.simulation import SimulationConfig, simulate
from neptune.simulation.random_arrays import draw_array
from neptune.simulation.triggers import CoincidenceTrigger

SHOWERS = {"kind": "cascade", "events": 40, "seed": 3, "max_energy": 3e3, "workers": 1}


def events_of(**settings):
    return Events.concatenate(list(simulate(SimulationConfig(**SHOWERS | settings))))


def particles(events):
    """Each particle's key and split, by the two numbers that are drawn first."""
    drawn = zip(events.label("energy"), events.label("dir_z"), strict=True)
    return dict(zip(drawn, zip(events.label(SPLIT_KEY), split_of(events.label_table()), strict=True), strict=True))


def test_without_a_seed_a_fresh_one_is_drawn_and_recorded(cli, tmp_path):
    def run(name, *options):
        cli("simulate", "--kind", "cascade", "--events", 10, "--max_energy", 1e3, *options, "--out", tmp_path / name)
        return EventStore.open(tmp_path / name)

    first, second = run("first"), run("second")
    assert not particles(first.read()).keys() & particles(second.read()).keys()
    np.testing.assert_array_equal(run("again", "--seed", first.provenance["seed"]).read().time, first.read().time)

    shards = Events.concatenate([run(f"part{index}", "--shard", f"{index}/2").read() for index in range(2)])
    assert shards.event_id.tolist() == list(range(10))
    assert len(particles(shards)) == 10
    assert set(shards.label("generation_share")) == {0.5}


@pytest.mark.parametrize(
    "change",
    [
        {"clarity": 0.6},
        {"geometry": "arca"},
        {"trigger_modules": 20},
        {"noise": True},
        {"shard": "0/2"},
        {"events": 25},
    ],
    ids=str,
)
def test_a_particle_keeps_its_split_in_another_detector(change):
    ours, theirs = particles(events_of()), particles(events_of(**change))
    shared = ours.keys() & theirs.keys()
    assert len(shared) >= 8
    assert all(ours[particle] == theirs[particle] for particle in shared)
    assert len({*ours.values()} & {*theirs.values()}) == len(shared)


@pytest.mark.parametrize(
    "change",
    [{"kind": "double-cascade", "double_share": 0}, {"kind": "track"}, {"max_energy": 4e3}, {"seed": 3 + 2**64}],
    ids=str,
)
def test_other_particles_are_independent(change):
    ours, theirs = (events_of(trigger="none", **settings) for settings in ({}, change))
    for name in ("dir_z", SPLIT_KEY):
        assert not set(ours.label(name)) & set(theirs.label(name))
    assert abs(np.corrcoef(np.log(ours.label("energy")), np.log(theirs.label("energy")))[0, 1]) < 0.5


def test_plain_events_hold_only_light_and_noise_leaves_it_as_it_is():
    plain, noisy = (events_of(trigger="none", afterpulses=False, noise=noise) for noise in (False, True))
    assert set(plain.extras) == {"is_signal"}
    assert plain.extras["is_signal"].all()
    is_signal = noisy.extras["is_signal"] > 0
    np.testing.assert_allclose(noisy.time[is_signal], plain.time, atol=0.01)
    start, end = noisy.label("window_start"), noisy.label("window_end")
    assert np.count_nonzero(~is_signal) == pytest.approx(
        (end - start).sum() * 1e-9 * (4800 * 560 + 360 * 780), rel=0.12
    )
    assert ((noisy.time > start[noisy.event_index] - 0.01) & (noisy.time < end[noisy.event_index] + 0.01)).all()
    np.testing.assert_array_equal(np.array(noisy.labels["topology"]) == "noise", plain.num_hits == 0)


def test_afterpulses_are_no_signal():
    events = events_of(afterpulses=True)
    is_signal = events.extras["is_signal"] > 0
    # Some of the latest fall behind the window's end.
    assert 0.045 < events.charge[~is_signal].sum() / events.charge[is_signal].sum() < 0.062


def test_orca_looks_like_km3nets_files_down_to_a_few_gev():
    events = events_of(kind="track", geometry="orca", noise=True, min_energy=1, max_energy=10, starting_share=1)
    assert set(events.extras) == {"tot", "is_signal", "hlc", "triggered", "pmt_dir_x", "pmt_dir_y", "pmt_dir_z"}
    assert set(events.charge) == {1}
    np.testing.assert_allclose(events.extras["pmt_dir_z"], events.detector.directions[events.sensor, 2], atol=1e-6)
    is_signal, is_triggered = (events.extras[name] > 0 for name in ("is_signal", "triggered"))
    assert reduce_events(np.add, is_triggered, events.offsets).min() >= 6
    assert is_signal[is_triggered].mean() > 0.9
    assert 0.01 < is_signal.mean() < 0.2
    assert events.t.max() < 7000


@pytest.mark.parametrize("settings", [{"geometry": "orca"}, {"geometry": "orca", "kind": "noise"}, {}], ids=str)
def test_the_readout_follows_the_trigger_and_not_the_truth(settings):
    events = events_of(noise=True, min_energy=5, max_energy=3e3 if not settings else 20, **settings)
    before, after = margins_ns(events.detector)
    start, end = (events.label(name)[events.event_index] for name in WINDOW_LABELS)
    assert ((events.time > start - 0.01) & (events.time < end + 0.01)).all()
    assert (events.t[events.offsets[:-1]] == 0).all()
    is_triggered = events.extras["triggered"] > 0
    for room, margin in ((events.time - start, before), (end - events.time, after)):
        least = reduce_events(np.minimum, np.where(is_triggered, room, np.inf), events.offsets)
        assert least.max() < margin + 0.01
        assert np.mean(least > margin - 0.01) > 0.4  # In the others, stray hits beyond the light joined the trigger.


@pytest.mark.parametrize("geometry", ["arca", "orca", "upgrade"])
def test_no_event_is_lost_by_sparing_dim_ones_their_noise(geometry, monkeypatch):
    settings = {"geometry": geometry, "noise": True, "events": 25}
    settings |= {} if geometry == "arca" else {"min_energy": 3, "max_energy": 10, "volume": "dense", "margin_m": 10}
    spared = events_of(**settings)
    monkeypatch.setattr(CoincidenceTrigger, "is_near", lambda _, events: np.ones(len(events), bool))
    np.testing.assert_array_equal(spared.time, events_of(**settings).time)


def test_an_option_of_pulses_chooses_pulses_in_the_sea():
    assert "tot" not in events_of(geometry="arca", events=2, merge_ns=0).extras


@pytest.mark.parametrize("geometry", ["icecube", "arca"])
def test_a_shower_of_one_eev_stays_small(geometry):
    events = events_of(events=1, geometry=geometry, min_energy=1e9, max_energy=1e9, contained=True, noise=True)
    assert 5000 < len(events.t) < 300_000


def test_the_dense_volume_is_deepcore():
    events = events_of(volume="dense", contained=True, min_energy=5, max_energy=20, trigger="coincidence")
    assert np.hypot(events.label("vertex_x") - 46, events.label("vertex_y") + 35).max() < 75
    assert events.label("vertex_z").max() < -150


def test_coincident_muons_join_a_share_of_the_events():
    alone, crossed = events_of(), events_of(coincident_share=0.4)
    is_crossed = np.array(crossed.labels["topology"]) == "coincident"
    assert 8 <= is_crossed.sum() <= 24
    np.testing.assert_array_equal(crossed.label("energy"), alone.label("energy"))
    np.testing.assert_array_equal(crossed.num_hits > alone.num_hits, is_crossed)


def test_random_arrays_span_the_range_and_avoid_two_real_ones():
    rng = np.random.default_rng(0)
    arrays = [draw_array("random", rng) for _ in range(400)]
    strings = [array.string.max() for array in arrays]
    assert min(strings) == 1
    assert 150 < max(strings) <= 200
    assert len({kind for array in arrays for kind in array.kind}) == 6
    spacings = []
    for array in (array for array in arrays if array.string.max() >= 7):
        places = array.positions[array.module == 1, :2]
        across = np.median(KDTree(places).query(places, k=[2, 3, 4])[0])
        spacings.append((across, array.positions[0, 2] - array.positions[1, 2]))
    assert (np.min(spacings, axis=0)[0], np.max(spacings, axis=0)[0]) == pytest.approx((20, 240), rel=0.12)
    for real in [(60, 15), (80, 50), (100, 50)]:
        assert np.abs(np.log(np.divide(spacings, real))).max(axis=1).min() > 0.1


def test_random_arrays_are_a_folder_of_stores_whose_shards_add_up(cli, tmp_path):
    line = ["simulate", "--kind", "cascade", "--geometry", "random", "--events", 12, "--arrays", 3]
    line += ["--max_energy", 1e4, "--noise", "--seed", 1]
    cli(*line, "--out", tmp_path / "all")
    stores = [EventStore.open(path) for path in sorted((tmp_path / "all").glob("array-*"))]
    assert np.concatenate([store.read().event_id for store in stores]).tolist() == list(range(12))
    assert len({len(store.detector) for store in stores}) == len({s.provenance["clarity"] for s in stores}) == 3
    cli(*line, "--shard", "2/3", "--out", tmp_path / "last")
    np.testing.assert_array_equal(EventStore.open(tmp_path / "last/array-00002").read().time, stores[2].read().time)
