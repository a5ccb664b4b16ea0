from dataclasses import replace

import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.events import Events, EventStore, write_store
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from neptune.shifts.noise import add_noise
from toy import toy_events

EVENTS, MUONS = toy_events(300), toy_events(20, seed=1)
EVERYTHING = ShiftConfig(
    **{"muon_share": 0.5, "efficiency": 0.9, "efficiency_spread": 0.1, "noise_hz": 200, "burst_hz": 50},
    **{"detector_noise": 1, "bioluminescence": 0.001, "dead_pmts": 0.1, "pmt_dropout": 0.1},
    **{"afterpulses": 0.06, "dead_modules": 0.1, "dead_strings": 0.05, "module_dropout": 0.1, "drop_brightest": 2},
    **{"first_pulse_ns": 20, "time_smear_ns": 5, "clock_offset_ns": 3, "position_offset_m": 1, "string_offset_m": 1},
)


def shifted(events=EVENTS, **settings):
    return apply_shift(events, ShiftConfig(**settings), MUONS)


def every_module(count=2, hits=1, charge=1.0):
    """Events in which every module is hit at 0 ns, 100 ns and so on."""
    size = len(EVENTS.detector)
    sensor, time = np.tile(np.arange(size), count * hits), np.tile(np.repeat(100.0 * np.arange(hits), size), count)
    return Events.from_hits(
        EVENTS.detector, np.arange(count + 1) * size * hits, sensor, time, np.full(len(time), charge)
    )


def assert_same(a, b):
    for name in ("offsets", "x", "y", "z", "t", "charge", "sensor", "time_offset", "event_id"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))


def test_nothing_is_on_by_default_and_noise_is_that_of_the_noise_command():
    assert_same(shifted(), EVENTS)
    assert_same(shifted(noise_hz=300, seed=4, window="paper"), add_noise(EVENTS, 300, 4, "paper"))


def test_an_event_does_not_depend_on_its_batch():
    whole, rows = apply_shift(EVENTS, EVERYTHING, MUONS), [250, 3, 17]
    assert_same(apply_shift(EVENTS[rows], EVERYTHING, MUONS), whole[rows])
    assert whole.labels == EVENTS.labels
    assert (np.diff(whole.t)[np.diff(whole.event_index) == 0] >= 0).all()
    assert len(apply_shift(EVENTS, replace(EVERYTHING, seed=1), MUONS).t) != len(whole.t)


def test_events_without_hits_stay():
    empty = shifted(dead_modules=1)
    assert apply_shift(empty, EVERYTHING, MUONS).num_hits.tolist() == [0] * len(EVENTS)
    assert len(apply_shift(EVENTS[:0], EVERYTHING, MUONS)) == 0


def test_bursts_have_their_rate_and_size():
    duration_ns = EVENTS.t[EVENTS.offsets[1:] - 1] + 10_000
    starts = 100e-9 * duration_ns.sum() * 5160
    result = shifted(burst_hz=100, burst_hits=4)
    assert len(result.t) - len(EVENTS.t) == pytest.approx(5 * starts, rel=0.1)
    before, after = (len(np.unique(e.event_index * 5160 + e.sensor)) for e in (EVENTS, result))
    # Bursts from before the window reach into it, for as long as their last hit takes: 1.6 µs on average.
    assert after - before == pytest.approx(starts * (1 + 1600 / duration_ns.mean()), rel=0.07)


def test_afterpulses_follow_the_charge():
    result = shifted(every_module(charge=5), afterpulses=0.06)
    late = result.t > 0
    assert late.sum() == pytest.approx(0.06 * 5 * 2 * 5160, rel=0.05)
    assert (result.charge[late] == 1).all()
    # Sums of the published shares of the Gaussian peaks.
    assert [np.mean(result.t[late] < delay_ns) for delay_ns in (3800, 7833)] == pytest.approx([0.35, 0.74], abs=0.025)


def test_a_bright_pulse_has_few_but_large_afterpulses():
    result = shifted(every_module(charge=1000), afterpulses=0.06)
    assert set(result.charge[result.t > 0]) == {30}
    assert len(result.t) == 3 * 2 * 5160


def test_a_share_of_events_gets_one_whole_muon():
    added = shifted(muon_share=0.4).total_charge - EVENTS.total_charge
    assert np.mean(added > 0.1) == pytest.approx(0.4, abs=0.08)
    assert np.abs(added[added > 0.1, None] - MUONS.total_charge).min(axis=1).max() < 1e-3


@pytest.mark.parametrize("charge", [1, 4])
def test_efficiency_is_binomial(charge):
    events = every_module(charge=charge)
    result = shifted(events, efficiency=0.4)
    assert result.charge.sum() / events.charge.sum() == pytest.approx(0.4, abs=0.015)
    assert len(result.t) / len(events.t) == pytest.approx(1 - 0.6**charge, abs=0.015)


def test_a_long_time_over_threshold_shrinks_with_the_efficiency():
    """82 ns stand for 10 photoelectrons, 52 ns for 5 and 25 ns for 1."""
    events = every_module()
    events = replace(events, extras={"tot": np.where(events.sensor % 2, 82, 25).astype(np.float32)})
    result = shifted(events, efficiency=0.5)
    is_bright = result.sensor % 2 == 1
    assert (is_bright.sum(), (~is_bright).sum()) == pytest.approx((5160, 2580), rel=0.04)
    assert (np.median(result.extras["tot"][is_bright]), *set(result.extras["tot"][~is_bright])) == (52, 25)
    assert set(result.charge) == {1}


@pytest.mark.parametrize(("name", "same"), [("dead_modules", True), ("dead_strings", True), ("module_dropout", False)])
def test_modules_are_lost_whole(name, same):
    result = shifted(every_module(hits=2), **{name: 0.3})
    first, second = (np.bincount(result[i].sensor, minlength=5160) for i in (0, 1))
    assert set(first) == {0, 2}
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.15 if name == "dead_strings" else 0.02)
    assert (first == second).all() == same
    assert (set(shifted(every_module(), **{name: 0.3}, seed=9)[0].sensor) == set(result[0].sensor)) == same


def test_the_brightest_modules_go():
    result = shifted(drop_brightest=5)
    for i in range(20):
        charge = np.bincount(EVENTS[i].sensor, EVENTS[i].charge)
        assert set(result[i].sensor) == set(EVENTS[i].sensor) - set(np.argsort(-charge)[:5])


def test_times():
    assert set(shifted(every_module(hits=2), first_pulse_ns=20).time) == {20, 100}
    for name, same in {"clock_offset_ns": True, "time_smear_ns": False}.items():
        result = shifted(every_module(), **{name: 5})
        first, second = (result[i].time[np.argsort(result[i].sensor)] for i in (0, 1))
        assert first.std() == pytest.approx(5, rel=0.05)
        assert np.allclose(first, second, atol=1e-3) == same


@pytest.mark.parametrize(("name", "distinct"), [("position_offset_m", 5160), ("string_offset_m", 86)])
def test_positions_are_wrong_alike_in_every_event(name, distinct):
    events = every_module()
    result = shifted(events, **{name: 2})
    moves = np.column_stack([result.x - events.x, result.y - events.y, result.z - events.z]).reshape(2, -1, 3)
    np.testing.assert_array_equal(*moves)
    assert moves.std() == pytest.approx(2, rel=0.15)
    assert len(np.unique(moves[0, :, :2], axis=0)) == distinct


def test_bad_settings_are_refused():
    for settings in ({"efficiency": 1.1}, {"noise_hz": -1}, {"first_pulse_ns": np.nan}):
        with pytest.raises(NeptuneError, match=next(iter(settings))):
            ShiftConfig(**settings)
    other = replace(MUONS, detector=replace(MUONS.detector, positions=MUONS.detector.positions + 5))
    with pytest.raises(NeptuneError, match="another table"):
        apply_shift(EVENTS, EVERYTHING, other)


def test_the_command(tmp_path, cli, refusal):
    write_store(tmp_path / "events", [EVENTS], {})
    write_store(tmp_path / "muons", [MUONS], {})
    (tmp_path / "shift.yaml").write_text("muon_share: 0.5\nburst_hz: 30\n")
    line = ["shift", tmp_path / "events", "--config", tmp_path / "shift.yaml", "--out", tmp_path / "out"]
    assert "--muons" in refusal(*line)
    assert not (tmp_path / "out").exists()
    cli(*line, "--muons", tmp_path / "muons")
    assert_same(EventStore.open(tmp_path / "out").read(), shifted(muon_share=0.5, burst_hz=30))
