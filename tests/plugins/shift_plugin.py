"""A shift of one's own: the gain drifts, so that all charges of an event are too high or too low.

neptune shift events --plugin shift_plugin --custom.gain_drift 0.2 --out drifted
neptune finetune --data events --plugin shift_plugin --augment.shifts.gain_drift 0.2 --out model
"""

from dataclasses import replace

import numpy as np

from neptune.events import Events
from neptune.events.random import EventRandom
from neptune.shifts import register_shift


def gain_drift(events: Events, strength: np.ndarray, random: EventRandom) -> Events:
    """`strength` and `random.uniform()` hold one number for each event."""
    gain = 1 + strength * (2 * random.uniform() - 1)
    return replace(events, charge=(events.charge * gain[events.event_index]).astype(np.float32))


register_shift("gain_drift", gain_drift)
