"""The shifts that users add."""

from collections.abc import Callable

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Events
from neptune.events.random import EventRandom

type Shift = Callable[[Events, np.ndarray, EventRandom], Events]

_REGISTERED: dict[str, Shift] = {}


def register_shift(name: str, shift: Shift) -> None:
    """Offer a shift to `neptune shift` and `study` as `custom.NAME`, and to training as `augment.shifts.NAME`.

    Args:
        shift: Called with the events, their (B,) strengths and a source of random numbers. It returns the same events
            in the same order, with their hits changed. A strength of 0 should change nothing.
    """
    if not name.isidentifier():
        raise NeptuneError(f"A shift cannot be called {name!r}. Use letters, digits and underscores.")
    _REGISTERED[name] = shift


def registered_shift(name: str) -> Shift:
    if name not in _REGISTERED:
        raise NeptuneError(
            f"No shift called {name!r} is registered (plugins have added: {', '.join(_REGISTERED) or 'none'}). "
            "Pass the module that registers it as --plugin."
        )
    return _REGISTERED[name]
