"""Which events each step sees. All of it follows from the seed and the epoch, so a run can resume anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from neptune.errors import NeptuneError
from neptune.events import Detector, Events, EventStore
from neptune.events.mapped import MappedEvents
from neptune.events.ragged import offsets_from_counts, split_by_budget
from neptune.events.random import EventRandom, permutation_at
from neptune.events.splits import SPLITS, split_index
from neptune.events.subset import Subset
from neptune.models.frame import shared_origin, to_model_frame
from neptune.models.model import Model
from neptune.progress import note
from neptune.shifts.augment import AugmentConfig, augment, most_added_hits
from neptune.shifts.stray_columns import detector_with_directions
from neptune.shifts.windows import window_for

_MIN_VALIDATION_SHARE = 0.03
"""If a selection has left less of the validation split than this, training events are set aside instead."""
_MAX_COST = np.iinfo(np.uint16).max
_SAMPLED_EVENTS = 32


@dataclass(frozen=True)
class Draw:
    """Events drawn from the pool of all data sets, each with the number of its own stream of random numbers."""

    index: np.ndarray
    stream: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Draw":
        return Draw(self.index[rows], self.stream[rows])


class Order:
    """Events in a random order, of which only the part that is asked for is computed. Index it to get a `Draw`."""

    def __init__(
        self, sets: Sequence[tuple[int, Subset]], counts: Sequence[int], first_stream: int, *seed: int
    ) -> None:
        """`sets` are the data sets' first indices in the pool, and their events. `counts` say how many each gives."""
        self._sets, self._first_stream, self._seed = sets, first_stream, seed
        self._bounds = offsets_from_counts(np.array(counts))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, rows: slice | np.ndarray) -> Draw:
        places = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        slots = permutation_at(places, len(self), *self._seed, 0)
        owners = np.searchsorted(self._bounds, slots, "right") - 1
        index = np.empty_like(slots)
        for number in np.unique(owners).tolist():
            start, events = self._sets[number]
            ranks = (slots[owners == number] - self._bounds[number]) % len(events)
            # The second shuffle chooses the events that an epoch leaves out, or holds once more than the others.
            index[owners == number] = start + events[permutation_at(ranks, len(events), *self._seed, 1 + number)]
        return Draw(index, self._first_stream + places)


@dataclass(frozen=True, kw_only=True)
class Source:
    """One store of a data set. A folder of stores with different detectors has several."""

    events: MappedEvents
    data_set: int = 0
    usable: np.ndarray | None = None
    """Which events have what training needs beyond hits. None: hits are enough."""


class TrainingData:
    """Several data sets as one pool, split into training and validation events. The test split is never touched.

    It holds two and a half bytes an event: the cost, and a bit for each split.
    """

    def __init__(
        self, sources: Sequence[Source], model: Model, config: AugmentConfig, seed: int, weights: Sequence[float] = ()
    ) -> None:
        """`weights` are the data sets' shares of an epoch."""
        self.sources, self.seed = [source.events for source in sources], seed
        stores, backbone = [source.store for source in self.sources], model.backbone
        self.fingerprint = " ".join(store.fingerprint for store in stores)
        self.origins = [_origin(model.detector, store) for store in stores]
        self._detectors = [detector_with_directions(store) if backbone.extras else store.detector for store in stores]
        self._windows = [window_for(store, config.window) if config.enabled else config.window for store in stores]
        self._data_sets = np.array([source.data_set for source in sources])
        self._starts = offsets_from_counts(np.array([len(store) for store in stores]))
        self.costs = np.empty(self._starts[-1], dtype=np.uint16)
        self._train, held_out = [], []
        left_out = {"hits": 0, "labels": 0}
        for number, (start, source) in enumerate(zip(self._starts.tolist(), sources, strict=False)):
            split, filled = np.empty(len(source.events), dtype=np.int8), np.empty(len(source.events), dtype=bool)
            added = round(backbone.noise_share * self._most_added_hits(number, config))
            for rows, labels, num_hits in source.events.pieces():
                self.costs[start:][rows] = np.minimum(np.ceil(backbone.cost(num_hits + added)), _MAX_COST)
                split[rows], filled[rows] = split_index(labels), num_hits > 0
            kept = filled if source.usable is None else filled & source.usable
            left_out["hits"] += int(np.count_nonzero(~filled))
            left_out["labels"] += int(np.count_nonzero(filled & ~kept))
            train, validation = _split(split, kept)
            self._train.append((start, train))
            held_out.append((start, validation))
        for what, count in left_out.items():
            if count:
                note(f"Events without {what} are left out of training ({count:,} of {len(self.costs):,}).")
        self.validation = Order(held_out, [len(events) for _, events in held_out], 0, 0)
        self._per_epoch = self._counts(weights)
        self.epoch_size: int = sum(self._per_epoch)

    def _counts(self, weights: Sequence[float]) -> list[int]:
        """How many events each source gives to an epoch."""
        counts = np.array([len(events) for _, events in self._train])
        totals = np.bincount(self._data_sets, counts)
        if not totals.all():
            store = self.sources[int(np.argmax(self._data_sets == totals.argmin()))].store
            raise NeptuneError(
                f"{store.name} has too few usable events to train on, after the test and validation splits are set "
                f"aside ({len(store):,} events in all). Give more events, or a wider selection."
            )
        shares = np.array(weights) / sum(weights) if weights else totals / totals.sum()
        wanted = np.round(counts * (shares / totals)[self._data_sets] * totals.sum()).astype(np.int64)
        return np.maximum(counts > 0, wanted).tolist()

    def _take(self, source: int, rows: np.ndarray, config: AugmentConfig) -> tuple[Events, AugmentConfig]:
        events = replace(self.sources[source].take(rows), detector=self._detectors[source])
        return events, replace(config, window=self._windows[source])

    def _most_added_hits(self, source: int, config: AugmentConfig) -> float:
        rows = np.linspace(0, len(self.sources[source]) - 1, _SAMPLED_EVENTS).astype(np.int64)
        return float(most_added_hits(*self._take(source, rows, config)).mean())

    def epoch(self, number: int) -> Order:
        """The training events of one epoch. A data set repeats whole before any of its events does again."""
        return Order(self._train, self._per_epoch, number + 1 << 40, self.seed, number + 1)

    def _source_of(self, draw: Draw) -> np.ndarray:
        return np.searchsorted(self._starts, draw.index, "right") - 1

    def data_set_of(self, draw: Draw) -> np.ndarray:
        return self._data_sets[self._source_of(draw)]

    def cut(self, draw: Draw, tokens: int) -> list[Draw]:
        """Consecutive parts within a budget."""
        bounds = split_by_budget(self.costs[draw.index], tokens)
        return [draw[start:stop] for start, stop in pairwise(bounds)]

    def cut_evenly(self, draw: Draw, tokens: int) -> list[Draw]:
        """As `cut`, with parts of about one size."""
        costs = self.costs[draw.index].astype(np.int64)
        parts = max(-(-costs.sum() // tokens), 1)
        return self.cut(draw, min(tokens, costs.sum() // parts + costs.max(initial=1)))

    def share(self, draw: Draw, rank: int, processes: int) -> Draw:
        """One process's events. Dealing them by size, back and forth, gives every process about as many tokens."""
        by_cost = np.argsort(_MAX_COST - self.costs[draw.index], kind="stable")
        turn = np.arange(len(draw)) % (2 * processes)
        return draw[np.sort(by_cost[np.minimum(turn, 2 * processes - 1 - turn) == rank])]

    def unaugmented(self, draw: Draw) -> list[Events]:
        """Each source's events in the draw, as they are stored."""
        sources = self._source_of(draw)
        return [self.sources[own].take(draw.index[sources == own] - self._starts[own]) for own in np.unique(sources)]

    def load(self, draw: Draw, config: AugmentConfig) -> list[tuple[Events, np.ndarray, Draw]]:
        """For each source in the draw: its events, augmented and in the model's frame; their origin; their draw."""
        sources = self._source_of(draw)
        parts = []
        for source in np.unique(sources):
            part = draw[sources == source]
            events = augment(
                *self._take(source, part.index - self._starts[source], config), EventRandom(part.stream, self.seed)
            )
            parts.append((to_model_frame(events, self.origins[source]), self.origins[source], part))
        return parts


def _origin(detector: Detector, store: EventStore) -> np.ndarray:
    origin = shared_origin(detector, store.detector)
    if origin is None:
        raise NeptuneError(
            f"{store.name} is from another detector ({store.detector.name}) than the first data set "
            f"({detector.name}). Pass the geometry that they share as --geometry, or, for one model of several "
            "detectors, put their stores into one folder."
        )
    return origin


def _split(split: np.ndarray, kept: np.ndarray) -> tuple[Subset, Subset]:
    """The events to train on and to validate on, given each one's place in `SPLITS` and whether it can be used."""
    train, validation = (kept & (split == SPLITS.index(part)) for part in ("train", "validation"))
    if np.count_nonzero(validation) <= _MIN_VALIDATION_SHARE * np.count_nonzero(train):
        train |= validation
        validation[:] = False
        validation[np.flatnonzero(train)[::9]] = True
        train &= ~validation
    return Subset(train), Subset(validation)
