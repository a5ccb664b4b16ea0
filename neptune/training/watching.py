"""The log of a run's steps, which can be read while it goes on."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from neptune.training.processes import Processes


class StepLog:
    """Lines of JSON in the run's folder, and the same for accelerate's trackers."""

    def __init__(self, path: Path, processes: Processes, step: int) -> None:
        """Lines beyond `step` go, since a resumed run takes those steps again."""
        self._path, self._processes = path, processes
        self._start()
        if processes.rank == 0:
            lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
            path.write_text(
                "".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= step), encoding="utf-8"
            )

    def _start(self) -> None:
        self._since, self._waited_s = time.perf_counter(), 0.0
        self._steps: list[tuple[float, float, int]] = []

    def timed[T](self, loader: Iterable[T]) -> Iterator[T]:
        """Pass on the loader's batches, and count the time spent waiting for them."""
        asked = time.perf_counter()
        for item in loader:
            self._waited_s += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    def count(self, loss: float, gradient_norm: float, events: int) -> None:
        self._steps.append((loss, gradient_norm, events))

    def summarize(self, step: int, learning_rate: float) -> None:
        """Write the means of the steps that were counted since the last time."""
        if self._steps:
            losses, norms, events = zip(*self._steps, strict=True)
            seconds = time.perf_counter() - self._since
            means = {"loss": sum(losses) / len(losses), "gradient_norm": sum(norms) / len(norms)}
            speed = {"data_wait_share": self._waited_s / seconds, "events_per_second": sum(events) / seconds}
            record = {"step": step, **means, "learning_rate": learning_rate, **speed}
            self._processes.accelerator.log(record, step=step)
            self.write(record)
            self._start()

    def write(self, record: dict[str, Any]) -> None:
        if self._processes.rank == 0:
            # A full disk must not end a run that may yet find room for its model.
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.write(f"{json.dumps(record)}\n")
