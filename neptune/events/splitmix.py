"""The SplitMix64 generator, written so that it runs on NumPy arrays and compiles in numba."""

from typing import Any

import numpy as np


def splitmix64(key: Any, counter: int) -> Any:
    """Output number `counter` of the generator that starts at the uint64 `key`, or at each of an array of them."""
    bits = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
