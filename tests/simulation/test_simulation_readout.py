import numpy as np
import pytest

from neptune.events.arrays import builtin_detector
from neptune.optics.emitters import Light
from neptune.shifts.pmts import charge_from_tot
from neptune.simulation import SimulationConfig
from neptune.simulation.readout import arrival_times, collect, read_pulses, read_tot

IDEAL = {"kind": "track", "events": 1, "jitter_ns": 0, "charge_spread": 0, "saturation_pe_per_ns": 0}


def light_of(sensor, time, count=None):
    time = np.array(time, dtype=float)
    return Light(np.array(sensor, np.int32), time, np.ones(len(time)) if count is None else np.array(count, float))


def pulses_of(*light, **settings):
    return read_pulses(light_of(*light), SimulationConfig(**IDEAL | settings), np.random.default_rng(0))


def tot_of(*light):
    return read_tot(light_of(*light), np.random.default_rng(0))


def delays_in(geometry, **settings):
    light, config = light_of(np.zeros(100_000), np.zeros(100_000)), SimulationConfig(**IDEAL | settings)
    return arrival_times(light, builtin_detector(geometry), config, np.random.default_rng(0))


def test_close_photoelectrons_merge_and_late_ones_over_longer_times():
    sensor, time = [7, 3, 7, 7, 7, 7, 7], [104, 102, 100, 106, 1100, 1190, 1210]
    pulses = list(zip(*pulses_of(sensor, time).values(), strict=True))
    assert pulses == [(3, 102, 1), (7, 100, 2), (7, 106, 1), (7, 1100, 2), (7, 1210, 1)]
    assert len(pulses_of(sensor, time, merge_ns=0)["time"]) == 7


def test_jitter_and_smearing_have_their_widths():
    assert delays_in("icecube", jitter_ns=2).std() == pytest.approx(2, rel=0.01)
    charge = pulses_of(np.arange(5000), np.zeros(5000), np.full(5000, 4), charge_spread=0.3)["charge"]
    assert (charge.mean(), charge.std()) == pytest.approx((4, 0.6), abs=0.03)


def test_late_pulses_have_their_published_share_and_delay():
    # A Gumbel distribution's mean lies Euler's constant times its width beyond its peak.
    means = np.array([37, 52.6, 66, 107, 141]) + np.euler_gamma * np.array([-3, -9, 3.47, 20, 2.75])
    ice_ns = np.average(means, weights=[7.9, 48.4, 32.4, 8.8, 2.6])
    for geometry, share, mean_ns in [("icecube", 0.035, ice_ns), ("orca", 0.03, 37.5)]:
        delay_ns = delays_in(geometry, afterpulses=True)
        assert np.mean(delay_ns > 0) == pytest.approx(share, rel=0.06)
        assert delay_ns[delay_ns > 0].mean() == pytest.approx(mean_ns, rel=0.03)


def test_only_large_currents_saturate():
    charge = pulses_of([0, 1], [0, 0], [10, 1e6], saturation_pe_per_ns=60)["charge"]
    assert charge == pytest.approx([10, 60 * 5], rel=1e-3)


@pytest.mark.parametrize(("count", "tot_ns"), [(1, 24.9), (3, 38.9), (10, 81.7), (50, 182.5), (100, 201.6)])
def test_the_time_over_threshold_grows_and_saturates(count, tot_ns):
    hits = tot_of(np.arange(2000), np.zeros(2000), np.full(2000, count))
    assert np.median(hits["tot"]) == pytest.approx(tot_ns, rel=0.045)
    assert set(hits["charge"]) == {1}
    assert len(hits["tot"]) > (1940 if count == 1 else 1998)
    assert charge_from_tot(np.array(tot_ns)) == pytest.approx(min(count, 91), rel=0.02)


def test_hits_that_overlap_join():
    sensor, time = [4, 4, 4, 4, 9, 9], [0, 3, 40, 400, 10, 200]
    hits = tot_of(sensor, time, [5, 5, 20, 10, 10, 10])
    assert list(zip(hits["sensor"], hits["time"], strict=True)) == [(4, 0), (4, 400), (9, 10), (9, 200)]
    width_ns = 40 + 28.4 + 7 * (20 * 0.958 - 1.39)
    assert hits["tot"][0] == pytest.approx(width_ns / np.hypot(1, width_ns / 210), rel=0.08)
    assert not len(tot_of([], [])["tot"])


def test_a_flood_of_light_is_thinned_without_losing_charge_or_first_times():
    rng = np.random.default_rng(0)
    sensor, time = rng.integers(20, size=1_200_000, dtype=np.int32), rng.exponential(500, 1_200_000)
    light = collect(Light(sensor[part::4], time[part::4], np.ones(300_000)) for part in range(4))
    assert len(light.time) < 20_000
    np.testing.assert_array_equal(np.bincount(light.sensor, light.photoelectrons), np.bincount(sensor))
    assert light.time[light.sensor == 5].min() == time[sensor == 5].min()
    assert np.average(light.time, weights=light.photoelectrons) == pytest.approx(time.mean(), rel=0.01)
