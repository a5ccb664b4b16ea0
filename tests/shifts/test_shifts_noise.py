from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from neptune.events import Detector, Events, EventStore, write_store
from neptune.events.detector import builtin_icecube
from neptune.events.random import EventRandom
from neptune.shifts.augment import AugmentConfig, augment
from neptune.shifts.hits import NewHits, edit_hits
from neptune.shifts.noise import add_noise
from toy import toy_events


def two_hit_events(count, detector=None, charge=1.0):
    return Events.from_hits(
        detector or builtin_icecube(),
        2 * np.arange(count + 1),
        np.zeros(2 * count),
        np.tile([5e8, 5e8 + 2000], count),
        np.full(2 * count, charge),
    )


@pytest.mark.parametrize(("window", "start", "stop"), [("readout", -4000, 8000), ("paper", 0, 3000)])
def test_noise_is_poisson_on_every_module_over_the_window(window, start, stop):
    noisy = add_noise(two_hit_events(4000), 600, window=window)
    counts, expected = noisy.num_hits - 2, 600e-9 * (stop - start) * 5160
    assert counts.mean() == pytest.approx(expected, abs=4 * np.sqrt(expected / 4000))
    assert counts.var() == pytest.approx(expected, rel=0.1)
    assert stats.kstest(noisy.time[noisy.sensor > 0] - 5e8, stats.uniform(start, stop - start).cdf).pvalue > 1e-3
    assert stats.chisquare(np.bincount(noisy.sensor, minlength=5160)[1:]).pvalue > 1e-3
    np.testing.assert_allclose(noisy.z, noisy.detector.positions[noisy.sensor, 2], atol=1e-3)


def test_the_rate_is_per_module_however_many_pmts_it_has():
    detector = Detector.from_sensors("mixed", np.eye(4, 3), [0] * 4, [0, 1, 1, 1], [0, 0, 1, 2])
    counts = np.bincount(add_noise(two_hit_events(500, detector), 1e6).sensor) - [1000, 0, 0, 0]
    np.testing.assert_allclose(counts, [6000, 2000, 2000, 2000], rtol=0.08)


def test_noise_charges_look_like_the_events_own():
    assert set(add_noise(two_hit_events(50), 600).charge) == {1}
    noisy = add_noise(two_hit_events(200, charge=0.875), 600)
    charge = noisy.charge[noisy.sensor > 0]
    assert (charge.mean(), charge.std()) == pytest.approx((1, 0.3), abs=0.02)


def test_an_events_noise_does_not_depend_on_the_others():
    events = toy_events(10)
    together, alone = add_noise(events, 500, seed=3)[7], add_noise(events[7], 500, seed=3)
    np.testing.assert_array_equal(together.time, alone.time)
    assert not np.array_equal(alone.sensor, add_noise(events[7], 500, seed=4).sensor)


@pytest.mark.parametrize("spread_ns", [3, 5000])
def test_editing_equals_sorting_by_hand(spread_ns):
    rng = np.random.default_rng(0)
    events = toy_events(6, reach_m=300)
    t = (events.t + rng.normal(0, spread_ns, len(events.t))).astype(np.float32)
    t[rng.random(len(t)) < 0.2] = np.nan
    t[events.offsets[2] : events.offsets[3]] = np.nan
    new_t = np.sort(rng.uniform(-1000, 3000, (2, 5))).ravel()
    new = NewHits(np.array([0, 5, 5, 5, 10, 10, 10]), np.arange(10), new_t, np.ones(10))
    edited = edit_hits(events, t=t, add=new)
    for index in range(6):
        old, added = slice(*events.offsets[index : index + 2]), slice(*new.offsets[index : index + 2])
        hits = zip([*t[old], *new_t[added]], [*events.sensor[old], *new.sensor[added]], strict=True)
        hits = sorted(hit for hit in hits if np.isfinite(hit[0]))
        np.testing.assert_allclose(edited[index].time - events.time_offset[index], [h[0] for h in hits], atol=0.01)
        assert edited[index].sensor.tolist() == [hit[1] for hit in hits]


def test_augmentation_drops_whole_modules_and_shifts_their_clocks():
    events = toy_events(300)
    config = AugmentConfig(max_noise_hz=0, module_dropout=0.4, jitter_ns=6, rough_share=0)
    changed = augment(events, config, EventRandom(events.event_id, 0))
    assert changed.num_hits.sum() / events.num_hits.sum() == pytest.approx(0.81, abs=0.04)
    delays = []
    for before, after in zip(events, changed, strict=True):
        for sensor in set(after.sensor):
            delay = after.time[after.sensor == sensor] - before.time[before.sensor == sensor]
            assert np.ptp(delay) < 0.01
            delays.append(delay[0])
    assert np.std(delays) == pytest.approx(6 / np.sqrt(3), rel=0.12)


def test_augmentation_adds_its_mean_of_noise_and_bursts():
    events = toy_events(600)
    config = AugmentConfig(max_noise_hz=200, burst_hz=100, module_dropout=0)
    added = augment(events, config, EventRandom(events.event_id, 0)).num_hits.sum() - events.num_hits.sum()
    # Four in five events have noise, half of those have bursts, and a burst has six hits.
    mean_hz = 0.8 * (200 / 2 + 0.5 * 100 / 2 * 6)
    seconds = 1e-9 * (events.t[events.offsets[1:] - 1] + 10_000).sum()
    assert added == pytest.approx(mean_hz * events.detector.num_modules * seconds, rel=0.12)


def test_rough_events_have_six_times_the_jitter():
    events = toy_events(300)
    config = AugmentConfig(max_noise_hz=0, module_dropout=0, jitter_ns=1, rough_share=1)
    changed = augment(events, config, EventRandom(events.event_id, 0))
    before, after = (e.time[np.lexsort((e.time, e.sensor, e.event_index))] for e in (events, changed))
    assert np.std(after - before) == pytest.approx(6 / np.sqrt(3), rel=0.12)


def test_noise_command_keeps_labels_and_needs_the_whole_detector(tmp_path, cli, refusal):
    events = toy_events(20)
    write_store(tmp_path / "clean", [events], {})
    cli("noise", tmp_path / "clean", "--rate_hz", 500, "--out", tmp_path / "noisy")
    noisy = EventStore.open(tmp_path / "noisy").read()
    assert noisy.labels.equals(events.labels)
    assert (noisy.num_hits > events.num_hits).all()
    write_store(tmp_path / "partial", [replace(events, detector=replace(events.detector, complete=False))], {})
    assert "--geometry" in refusal("noise", tmp_path / "partial", "--rate_hz", 500, "--out", tmp_path / "other")
    assert "limit" in refusal("noise", tmp_path / "clean", "--rate_hz", 1e12, "--out", tmp_path / "other")
    assert not (tmp_path / "other").exists()
