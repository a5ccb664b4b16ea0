"""The detectors' own backgrounds against closed forms and brute force, and the columns and windows of added hits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from neptune import read_events
from neptune.events import Detector, Events, EventStore, write_store
from neptune.events.arrays import builtin_detector, string_rows, triangular_grid, with_modules
from neptune.events.random import EventRandom
from neptune.shifts.augment import AugmentConfig, augment, most_added_hits
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from neptune.shifts.noise import add_noise
from toy import toy_events

SEA = with_modules(
    Detector.from_sensors("six lines", *string_rows(triangular_grid(6, 20), 9.0 * np.arange(18)), medium="water"),
    "km3net",
)


def dark(detector, count, duration_ns, **extras):
    """Readouts without any hit."""
    labels = {"window_start": np.zeros(count), "window_end": np.full(count, duration_ns)}
    return Events.from_hits(detector, np.zeros(count + 1), [], np.zeros(0), labels=labels, extras=extras)


def shifted(events, **settings):
    return apply_shift(events, ShiftConfig(**settings))


def by_module(events):
    """The hits' rows by event, module and time, and the ns to the next hit of the same module."""
    group = events.event_index * events.detector.num_modules + events.detector.module_index[events.sensor]
    rows = np.lexsort((events.t, group))
    return rows, np.where(np.diff(group[rows]) == 0, np.diff(events.t[rows]), np.inf)


def test_potassium_has_its_singles_and_its_coincidences():
    events = shifted(dark(SEA, 1000, 1e5), detector_noise=1)
    module_s = 108 * 0.1
    assert len(events.t) / module_s == pytest.approx(31 * 5200 + 2 * 570 + 3 * 49 + 4 * 5.5, rel=0.003)

    rows, gap_ns = by_module(events)
    facing = np.einsum("nx,nx->n", *(SEA.directions[events.sensor[part]] for part in (rows[:-1], rows[1:])))
    # Chance pairs are as common at 20 to 35 ns as at 0 to 15 ns.
    sign = (gap_ns < 15).astype(int) - ((gap_ns >= 20) & (gap_ns < 35))
    assert sign.sum() / module_s == pytest.approx(570 + 2 * 49 + 3 * 5.5, rel=0.07)
    triples = np.count_nonzero(gap_ns[:-1] + gap_ns[1:] < 15) / module_s
    assert triples == pytest.approx(49 + 2 * 5.5 + 3, rel=0.2)

    cosines = (SEA.directions[:31] @ SEA.directions[:31].T)[np.triu_indices(31, 1)]
    weight = np.exp(2.4347 * cosines - 0.68884 * cosines**2 + 1.3911 * cosines**3)
    assert weight.sum() == pytest.approx(1205, rel=0.01)
    assert sign @ facing / sign.sum() == pytest.approx(np.average(cosines, weights=weight), abs=0.03)


def test_the_noise_of_ice_is_that_of_one_long_vuvuzela_run():
    rng = np.random.default_rng(1)
    scale, seconds = 560 / (169 + 66.6 * 9.38), 400
    times = [rng.uniform(0, seconds * 1e9, rng.poisson(169 * scale * seconds))]
    for start in rng.uniform(0, seconds * 1e9, rng.poisson(66.6 * scale * seconds)):
        times.append(start + np.cumsum([0, *np.sort(10 ** rng.normal(4.41, 1.79, rng.poisson(8.38)))]))
    times = np.concatenate(times)
    theirs = np.bincount(np.unique(times[times < seconds * 1e9] // 1e4, return_counts=True)[1])[1:5] / seconds

    detector = Detector.from_sensors("plain", np.arange(3000.0).reshape(-1, 3), np.zeros(1000), np.arange(1000))
    events = shifted(dark(detector, 20_000, 1e4), detector_noise=1)
    ours = np.bincount(np.unique(events.event_index * 1000 + events.sensor, return_counts=True)[1])[1:5] / 200
    np.testing.assert_allclose(ours, theirs, rtol=0.06)
    assert len(events.t) / 200 == pytest.approx(560, rel=0.015)
    assert stats.kstest(events.time[::20], stats.uniform(0, 1e4).cdf).pvalue > 1e-3


def test_each_kind_of_module_has_its_own_rate_and_dead_ones_none():
    detector = builtin_detector("upgrade")
    detector = replace(detector, dead=detector.string == 5)
    hits = np.bincount(shifted(dark(detector, 100, 1e5), detector_noise=1).sensor, minlength=len(detector))
    rates = {kind: 100 * hits[(detector.kind == kind) & ~detector.dead].mean() for kind in set(detector.kind)}
    assert rates == pytest.approx({"dom": 560, "dom-hqe": 780, "mdom": 753, "degg": 850}, rel=0.08)
    assert not hits[detector.dead].any()


def test_bioluminescence_lights_one_side_of_some_modules():
    unvetoed = replace(SEA, kind=np.full(len(SEA), "mdom"))
    events = shifted(dark(unvetoed, 500, 2e4), bioluminescence=0.02)
    mean_peak_hz = (1e6 - 2e4) / np.log(50)
    assert len(events.t) == pytest.approx(500 * 2e-5 * 0.02 * len(SEA) * mean_peak_hz / 4, rel=0.12)
    _, group, counts = np.unique(
        events.event_index * 108 + SEA.module_index[events.sensor], return_inverse=True, return_counts=True
    )
    assert len(counts) / 500 / 108 == pytest.approx(0.02, rel=0.12)
    pull = np.column_stack([np.bincount(group, axis) for axis in SEA.directions[events.sensor].T]) / counts[:, None]
    assert np.median(np.linalg.norm(pull[counts > 30], axis=1)) == pytest.approx(2 / 3, abs=0.03)


def test_the_veto_and_faults_switch_single_pmts_off():
    count, size = 150, len(SEA)
    lit = Events.from_hits(SEA, size * np.arange(count + 1), np.tile(np.arange(size), count), np.zeros(count * size))
    rng = np.random.default_rng(0)
    peak_hz, cosine, share_of_slice = 2e4 * 50 ** rng.random(10**5), rng.uniform(-1, 1, 10**5), rng.random(10**5)
    muted = 1 - len(shifted(lit, bioluminescence=0.1, window="hits").t) / len(lit.t)
    assert muted == pytest.approx(0.1 * np.mean(peak_hz * cosine * share_of_slice > 2e4), rel=0.15)

    for name, is_lasting in {"dead_pmts": True, "pmt_dropout": False}.items():
        events = shifted(lit[:2], **{name: 0.2})
        assert len(events.t) / size / 2 == pytest.approx(0.8, abs=0.025)
        assert len(set(SEA.module_index[events[0].sensor])) == 108
        assert (set(events[0].sensor) == set(events[1].sensor)) == is_lasting


def km3net_like(detector=SEA, count=40):
    """Triggered hits of 100 ns, and a column that says which event they are in."""
    rng = np.random.default_rng(0)
    sensor = rng.integers(31, size=count * 20) + 31 * np.tile(np.arange(20), count)
    extras = {f"pmt_dir_{axis}": SEA.directions[sensor, index] for index, axis in enumerate("xyz")}
    extras |= {"tot": np.full(len(sensor), 100), "mine": np.repeat(np.arange(count), 20)}
    extras |= dict.fromkeys(("triggered", "is_signal"), np.ones(len(sensor)))
    time = np.tile(40.0 * np.arange(20), count)
    return Events.from_hits(detector, 20 * np.arange(count + 1), sensor, time, extras=extras)


@pytest.mark.parametrize("setting", ["noise_hz=2e5", "burst_hz=4e4", "detector_noise=1", "afterpulses=1"])
def test_added_hits_have_columns_of_their_own(setting):
    settings = {setting.split("=")[0]: float(setting.split("=")[1])}
    events = shifted(km3net_like(), **settings)
    added = events.extras["is_signal"] == 0
    assert added.sum() == len(events.t) - 800 > 500
    np.testing.assert_allclose(events.extras["pmt_dir_z"], SEA.directions[events.sensor, 2], atol=1e-6)
    np.testing.assert_array_equal(events.extras["triggered"], ~added)
    np.testing.assert_array_equal(events.extras["mine"], events.event_index)
    assert np.median(events.extras["tot"][added]) == pytest.approx(25, abs=1)
    assert events.extras["tot"][added].max() < 40
    assert set(events.charge) == {1}
    alone = shifted(km3net_like()[7], **settings)
    np.testing.assert_equal(alone.extras, events[7].extras)


def test_directions_that_only_the_hits_give_are_used_for_their_own_sensors_alone(cli, tmp_path):
    clean = km3net_like(replace(SEA, directions=None))
    write_store(tmp_path / "clean", [clean], {})
    cli("noise", tmp_path / "clean", "--out", tmp_path / "noisy")
    noisy = EventStore.open(tmp_path / "noisy").read()
    expected = np.where(np.isin(noisy.sensor, clean.sensor), SEA.directions[noisy.sensor, 2], np.nan)
    assert len(noisy.t) > 2000
    np.testing.assert_allclose(noisy.extras["pmt_dir_z"], expected, atol=1e-6)


def test_noise_and_afterpulses_stay_in_the_stated_window():
    events = toy_events(30)
    start = events.time_offset - 100
    events = replace(events, labels=pa.table({"window_start": start, "window_end": start + 6000}))
    result = shifted(events, noise_hz=5000, burst_hz=500, afterpulses=0.5)
    since_start = result.time - start[result.event_index]
    assert (since_start.min(), since_start.max()) == pytest.approx((0, 6000), abs=10)


def test_events_that_hold_noise_show_their_own_window(cli, tmp_path):
    orca = replace(shifted(dark(SEA, 30, 2000), detector_noise=1), labels=pa.table({}))
    write_store(tmp_path / "orca", [orca], {})
    cli("noise", tmp_path / "orca", "--rate_hz", 2e5, "--out", tmp_path / "noisier")
    noisier = EventStore.open(tmp_path / "noisier").read()
    assert len(noisier.t) > 2 * len(orca.t)
    assert noisier.t.max() < 2000

    flagged = replace(orca, extras={"triggered": np.zeros(len(orca.t), np.float32)})
    assert add_noise(flagged, 2e5).t.max() < 2000

    write_store(tmp_path / "clean", [toy_events(30)], {})
    cli("noise", tmp_path / "clean", "--rate_hz", 2000, "--out", tmp_path / "noisy")
    assert EventStore.open(tmp_path / "noisy").read().t.max() > 10_000


def test_noise_added_twice_is_new_noise():
    once = add_noise(dark(SEA, 5, 2000), 2e5)
    twice = add_noise(once, 2e5)
    assert len(np.unique(twice.time.round(1) * 1e4 + twice.sensor)) == len(twice.t) > len(once.t)


def test_an_overlaid_muon_keeps_its_columns_and_changes_the_topology():
    events = replace(km3net_like(), labels=pa.table({"topology": ["cascade"] * 40}))
    result = apply_shift(events, ShiftConfig(muon_share=0.5), km3net_like(count=3))
    assert result.labels["topology"].to_pylist() == np.where(result.num_hits > 20, "coincident", "cascade").tolist()
    assert 10 < np.count_nonzero(result.num_hits == 40) < 30
    assert set(result.extras["tot"]) == {100}


@pytest.mark.parametrize(
    ("in_the_sea", "settings"),
    [(False, {"max_noise_hz": 4500, "burst_hz": 0}), (True, {"max_noise_hz": 0, "detector_noise": 1.5})],
)
def test_training_can_tell_how_many_hits_augmentation_adds(in_the_sea, settings):
    events = km3net_like(count=500) if in_the_sea else toy_events(500)
    config = AugmentConfig(module_dropout=0, **settings)
    added = augment(events, config, EventRandom(events.event_id, 0)).num_hits - events.num_hits
    most = most_added_hits(events, config)
    assert added.sum() / most.sum() == pytest.approx(0.4, rel=0.1)
    assert (added < most + 4 * np.sqrt(most)).all()


def test_augmentation_never_empties_an_event():
    events = toy_events(50)
    config = AugmentConfig(max_noise_hz=0, shifts={"drop_brightest": 100})
    result = augment(events, config, EventRandom(events.event_id, 0))
    assert result.labels.equals(events.labels)
    assert result.num_hits.min() > 0
    assert result.num_hits.sum() < events.num_hits.sum()


def test_noise_on_km3nets_own_events(cli, tmp_path):
    testdata = pytest.importorskip("km3net_testdata")
    folder = Path(testdata.data_path("detx")).parent
    (path,), (geometry,) = folder.glob("offline/mcv6.0.gsg_muon_highE*.905.root"), folder.glob("detx/D_ORCA006_*")
    cli("noise", path, "--geometry", geometry, "--out", tmp_path / "noisy")
    before, after = read_events(path, geometry=geometry), EventStore.open(tmp_path / "noisy").read()
    duration_ns = before.t[before.offsets[1:] - 1]
    np.testing.assert_allclose(after.t[after.offsets[1:] - 1], duration_ns, atol=0.1)
    assert len(after.t) - len(before.t) == pytest.approx(duration_ns.sum() * 1e-9 * 108 * 162_500, rel=0.05)
    assert after.extras["triggered"].sum() == before.extras["triggered"].sum()
