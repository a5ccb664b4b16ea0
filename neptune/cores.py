"""How many threads are worth starting."""

import os


def available_cores() -> int:
    """Those that a batch system has given this process, where the platform tells."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
