import numpy as np
import pytest

from neptune.events.detector import builtin_icecube
from neptune.simulation import SimulationConfig
from neptune.simulation.readout import Light, Pulses, collect, read_out, triggers

IDEAL = {"jitter_ns": 0, "charge_spread": 0, "saturation_pe_per_ns": 0}


def pulses_of(module, time, count=None, detector=None, **settings):
    time = np.array(time, dtype=float)
    light = Light(np.array(module, np.int32), time, np.ones(len(time)) if count is None else np.array(count, float))
    config = SimulationConfig(kind="track", events=1, **IDEAL | settings)
    return read_out(light, detector or builtin_icecube(), config, np.random.default_rng(0))


def test_close_photoelectrons_merge_and_late_ones_over_longer_times():
    module, time = [7, 3, 7, 7, 7, 7, 7], [104, 102, 100, 106, 1100, 1190, 1210]
    pulses = pulses_of(module, time)
    assert list(zip(*pulses, strict=True)) == [(3, 102, 1), (7, 100, 2), (7, 106, 1), (7, 1100, 2), (7, 1210, 1)]
    assert len(pulses_of(module, time, merge_ns=0).time) == 7


def test_jitter_and_smearing_have_their_widths():
    pulses = pulses_of(np.arange(5000), np.zeros(5000), np.full(5000, 4), jitter_ns=2, charge_spread=0.3)
    assert pulses.time.std() == pytest.approx(2, rel=0.04)
    assert (pulses.charge.mean(), pulses.charge.std()) == pytest.approx((4, 0.6), abs=0.03)


def test_only_large_currents_saturate():
    charge = pulses_of([0, 1], [0, 0], [10, 1e6], saturation_pe_per_ns=60).charge
    assert charge == pytest.approx([10, 60 * 5], rel=1e-3)


def test_the_trigger_needs_enough_modules_within_its_window():
    def fires(sensor, time):
        return triggers(Pulses(np.array(sensor), np.array(time, float), np.ones(len(time))), builtin_icecube(), 3)

    assert fires([1, 2, 3, 4], [-9000, 0, 10, 4900])
    assert not fires([1, 2, 3], [0, 10, 5100])
    assert not fires([1, 1, 2], [0, 10, 20])


def test_a_flood_of_light_is_thinned_without_losing_charge_or_first_times():
    rng = np.random.default_rng(0)
    module, time = rng.integers(20, size=1_200_000, dtype=np.int32), rng.exponential(500, 1_200_000)
    light = collect(Light(module[part::4], time[part::4], np.ones(300_000)) for part in range(4))
    assert len(light.time) < 20_000
    np.testing.assert_array_equal(np.bincount(light.module, light.photoelectrons), np.bincount(module))
    assert light.time[light.module == 5].min() == time[module == 5].min()
    assert np.average(light.time, weights=light.photoelectrons) == pytest.approx(time.mean(), rel=0.01)
