"""A user's shift, from the example that the manual shows."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from neptune.errors import NeptuneError
from neptune.events import EventStore, write_store
from neptune.events.random import EventRandom
from neptune.shifts import register_shift, registry
from neptune.shifts.augment import AugmentConfig, augment
from neptune.shifts.compose import apply_shift
from neptune.shifts.config import ShiftConfig
from toy import toy_events

EVENTS = toy_events(200)
PLUGIN = Path(__file__).parents[1] / "plugins/shift_plugin.py"


@pytest.fixture(autouse=True)
def only_the_example(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    runpy.run_path(str(PLUGIN))


def test_it_works_in_the_shift_command(cli, tmp_path):
    write_store(tmp_path / "events", [EVENTS], {})
    cli("shift", tmp_path / "events", "--custom.gain_drift", 0.2, "--out", tmp_path / "out")
    store = EventStore.open(tmp_path / "out")
    gain = store.read().total_charge / EVENTS.total_charge
    assert (gain.min(), gain.max()) == pytest.approx((0.8, 1.2), abs=0.01)
    assert store.provenance["custom"] == {"gain_drift": 0.2}


def test_augmentation_draws_its_strength():
    config = AugmentConfig(max_noise_hz=0, module_dropout=0, shifts={"gain_drift": 0.3})
    gain = augment(EVENTS, config, EventRandom(EVENTS.event_id, 0)).total_charge / EVENTS.total_charge
    # The product of two uniform numbers, in (0, 0.3) and (-1, 1).
    assert np.std(gain) == pytest.approx(0.1, rel=0.15)


def test_mistakes_are_named(refusal, tmp_path):
    assert "--plugin" in refusal("shift", tmp_path, "--custom.gian_drift", 0.2, "--out", tmp_path / "out")
    with pytest.raises(NeptuneError, match="gain_drift"):
        AugmentConfig(shifts={"drift": 1})
    register_shift("halve", lambda events, strength, random: events[::2])
    with pytest.raises(NeptuneError, match="must return the events"):
        apply_shift(EVENTS, ShiftConfig(custom={"halve": 1}))
