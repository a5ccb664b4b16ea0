"""CPU time of augmentation: python benchmarks/augment.py STORE [EVENTS_PER_BATCH]."""

import sys
import time

from neptune.events import EventStore
from neptune.events.random import EventRandom
from neptune.memory import keep_freed_memory
from neptune.shifts.augment import AugmentConfig, augment

if __name__ == "__main__":
    keep_freed_memory()
    events = EventStore.open(sys.argv[1]).select(slice(2048)).read()
    size = int(sys.argv[2]) if len(sys.argv) > 2 else 128
    batches = [events[start : start + size] for start in range(0, len(events), size)]
    for name, config in {"default": AugmentConfig(), "4.5 kHz": AugmentConfig(max_noise_hz=4500)}.items():
        seconds = []
        for seed in range(8):
            start = time.process_time()
            for batch in batches:
                augment(batch, config, EventRandom(batch.event_id, seed))
            seconds.append(time.process_time() - start)
        print(f"{name}: {1e6 * min(seconds) / len(events):.1f} µs for an event of {events.num_hits.mean():.0f} hits")
