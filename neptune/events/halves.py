"""Two random halves of each event. How far their answers differ says how good an answer is, with no label."""

from dataclasses import replace

import numpy as np

from neptune.events.events import Events
from neptune.events.random import EventRandom
from neptune.events.splitmix import splitmix64


def halves(events: Events, seed: int = 0) -> tuple[Events, Events]:
    """Each module of an event goes to one half with all its hits. A half may be left with none."""
    keys = EventRandom(events.event_id, seed).keys()[events.event_index]
    is_first = splitmix64(keys, events.detector.module_index[events.sensor].astype(np.uint64)) >> np.uint64(63) == 0

    def half(rows: np.ndarray) -> Events:
        part = events.with_hit_rows(rows, np.searchsorted(rows, events.offsets))
        start = np.zeros(len(part), np.float32)
        start[part.num_hits > 0] = part.t[part.offsets[:-1][part.num_hits > 0]]
        return replace(part, t=part.t - start[part.event_index], time_offset=part.time_offset + start)

    return half(np.flatnonzero(is_first)), half(np.flatnonzero(~is_first))
