"""Which events each step sees. All of it follows from the seed and the epoch, so a run can resume anywhere."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.mapped import MappedEvents
from neptune.events.ragged import offsets_from_counts, split_by_budget
from neptune.events.random import EventRandom, permutation_at
from neptune.events.selection import SPLITS, split_index
from neptune.events.subset import Subset
from neptune.models.frame import shared_origin, to_model_frame
from neptune.progress import note
from neptune.shifts.augment import AugmentConfig, augment

_MIN_VALIDATION_SHARE = 0.03
"""If a selection has left less of the validation split than this, training events are set aside instead."""
_MAX_COST = np.iinfo(np.uint16).max


@dataclass(frozen=True)
class Draw:
    """Events drawn from the pool of all data sets, each with its own ticket to random numbers."""

    index: np.ndarray
    ticket: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Draw":
        return Draw(self.index[rows], self.ticket[rows])


class Order:
    """Events in a random order, of which only the part that is asked for is computed. Index it to get a `Draw`."""

    def __init__(
        self, sets: Sequence[tuple[int, Subset]], counts: Sequence[int], first_ticket: int, *seed: int
    ) -> None:
        """`sets` are the data sets' first indices in the pool, and their events. `counts` say how many each gives."""
        self._sets, self._first_ticket, self._seed = sets, first_ticket, seed
        self._bounds = offsets_from_counts(np.array(counts))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, rows: slice | np.ndarray) -> Draw:
        places = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        slots = permutation_at(places, len(self), *self._seed, 0)
        owners = np.searchsorted(self._bounds, slots, "right") - 1
        index = np.empty_like(slots)
        for number, (start, events) in enumerate(self._sets):
            ranks = (slots[owners == number] - self._bounds[number]) % len(events)
            # The second shuffle chooses the events that an epoch leaves out, or holds once more than the others.
            index[owners == number] = start + events[permutation_at(ranks, len(events), *self._seed, 1 + number)]
        return Draw(index, self._first_ticket + places)


class TrainingData:
    """Several data sets as one pool, split into training and validation events. The test split is never touched.

    It holds two and a half bytes an event: the cost, and a bit for each split.
    """

    def __init__(
        self,
        sources: Sequence[MappedEvents],
        usable: Sequence[np.ndarray] | None,
        weights: Sequence[float],
        detector: Detector,
        cost: Callable[[np.ndarray], np.ndarray],
        seed: int,
    ) -> None:
        """`usable` masks each source's events that have what training needs beyond hits. None: hits are enough."""
        self.sources, self.seed = sources, seed
        self.origins = [_origin(detector, source) for source in sources]
        self._starts = offsets_from_counts(np.array([len(source) for source in sources]))
        self.costs = np.empty(self._starts[-1], dtype=np.uint16)
        self._train, held_out = [], []
        ids, sizes = hashlib.sha256(), hashlib.sha256()
        for number, (start, source) in enumerate(zip(self._starts.tolist(), sources, strict=False)):
            split, filled = np.empty(len(source), dtype=np.int8), np.empty(len(source), dtype=bool)
            for rows, labels, num_hits in source.pieces():
                event_id = labels["event_id"].to_numpy()
                self.costs[start:][rows] = np.minimum(np.ceil(cost(num_hits)), _MAX_COST)
                split[rows], filled[rows] = split_index(event_id), num_hits > 0
                ids.update(event_id.data)
                sizes.update(num_hits.data)
            train, validation = _split(source.store.name, split, filled, None if usable is None else usable[number])
            self._train.append((start, train))
            held_out.append((start, validation))
        self.fingerprint = hashlib.sha256(ids.digest() + sizes.digest()).hexdigest()
        """Tells one set of events from another, by their ids and numbers of hits."""
        self.validation = Order(held_out, [len(events) for _, events in held_out], 0, 0)
        counts = np.array([len(events) for _, events in self._train])
        shares = np.array(weights) / sum(weights) if weights else counts / counts.sum()
        self._per_epoch = np.maximum(1, np.round(shares * counts.sum()).astype(np.int64)).tolist()
        self.epoch_size: int = sum(self._per_epoch)

    def epoch(self, number: int) -> Order:
        """The training events of one epoch. A data set repeats whole before any of its events does again."""
        return Order(self._train, self._per_epoch, number + 1 << 40, self.seed, number + 1)

    def source_of(self, draw: Draw) -> np.ndarray:
        return np.searchsorted(self._starts, draw.index, "right") - 1

    def event_ids(self, draw: Draw) -> list[int]:
        sources, ids = self.source_of(draw), np.empty(len(draw), dtype=np.int64)
        for source in np.unique(sources):
            rows = draw.index[sources == source] - self._starts[source]
            ids[sources == source] = self.sources[source].event_ids(rows)
        return ids.tolist()

    def cut(self, draw: Draw, tokens: int) -> list[Draw]:
        """Consecutive parts within a budget."""
        bounds = split_by_budget(self.costs[draw.index], tokens)
        return [draw[start:stop] for start, stop in pairwise(bounds)]

    def share(self, draw: Draw, rank: int, processes: int) -> Draw:
        """One process's events. Dealing them by size, back and forth, gives every process about as many tokens."""
        by_cost = np.argsort(_MAX_COST - self.costs[draw.index], kind="stable")
        turn = np.arange(len(draw)) % (2 * processes)
        return draw[by_cost[np.minimum(turn, 2 * processes - 1 - turn) == rank]]

    def load(self, draw: Draw, config: AugmentConfig) -> list[tuple[Events, np.ndarray, Draw]]:
        """For each data set in the draw: its events, augmented and in the model's frame; their origin; their draw."""
        sources = self.source_of(draw)
        parts = []
        for source in np.unique(sources):
            part = draw[sources == source]
            events = self.sources[source].take(part.index - self._starts[source])
            events = augment(events, config, EventRandom(part.ticket, self.seed))
            parts.append((to_model_frame(events, self.origins[source]), self.origins[source], part))
        return parts


def _origin(detector: Detector, source: MappedEvents) -> np.ndarray:
    origin = shared_origin(detector, source.store.detector)
    if origin is None:
        raise NeptuneError(
            f"{source.store.name} is from another detector ({source.store.detector.name}) than the first data set "
            f"({detector.name}). Train on one detector at a time, or pass the geometry that they share as --geometry."
        )
    return origin


def _split(name: str, split: np.ndarray, filled: np.ndarray, usable: np.ndarray | None) -> tuple[Subset, Subset]:
    """The events to train on and to validate on, given each one's place in `SPLITS` and whether it has hits."""
    total, kept = len(split), filled if usable is None else filled & usable
    if left_out := total - np.count_nonzero(filled):
        note(f"{name}: events without hits are left out of training ({left_out:,} of {total:,}).")
    if left_out := np.count_nonzero(filled) - np.count_nonzero(kept):
        note(f"{name}: events without labels are left out of training ({left_out:,} of {total:,}).")
    train, validation = (kept & (split == SPLITS.index(part)) for part in ("train", "validation"))
    if np.count_nonzero(validation) <= _MIN_VALIDATION_SHARE * np.count_nonzero(train):
        train |= validation
        validation[:] = False
        validation[np.flatnonzero(train)[::9]] = True
        train &= ~validation
    if not train.any():
        raise NeptuneError(
            f"{name} has too few usable events to train on, after the test and validation splits are set aside "
            f"({total:,} events in all). Give more events, or a wider selection."
        )
    return Subset(train), Subset(validation)
