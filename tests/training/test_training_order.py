import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from neptune.events import Events, store, write_store
from neptune.events.detector import builtin_icecube
from neptune.events.mapped import MappedEvents
from neptune.events.random import permutation_at
from neptune.events.splits import split_of
from neptune.events.subset import Subset
from neptune.shifts.augment import AugmentConfig
from neptune.training import schedule
from neptune.training.config import Stage, TrainOptions
from neptune.training.data import Source, TrainingData
from neptune.training.state import Position
from untrained import SMALL_PAPER, untrained


def counted_events(counts):
    hits, labels = counts.sum(), {"energy": np.arange(len(counts)) / 2}
    offsets = np.cumsum([0, *counts])
    return Events.from_hits(builtin_icecube(), offsets, np.arange(hits) % 5000, np.arange(hits), labels=labels)


def training_data(*stores, weights=()):
    sources = [Source(events=MappedEvents(one, ("energy",)), data_set=number) for number, one in enumerate(stores)]
    return TrainingData(sources, untrained(), AugmentConfig(enabled=False), 3, weights)


@pytest.fixture(scope="module")
def events():
    return counted_events(np.random.default_rng(0).integers(0, 30, 1000))


@pytest.fixture(scope="module")
def in_blocks(events, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "ROW_GROUP_HITS", 1000)
        return write_store(tmp_path_factory.mktemp("blocks") / "store", [events], {})


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 1000, 4097])
def test_a_permutation_holds_each_number_once_however_it_is_read(size):
    whole = permutation_at(np.arange(size), size, 5)
    assert sorted(whole) == list(range(size))
    np.testing.assert_array_equal(permutation_at(np.arange(size)[::-3], size, 5), whole[::-3])
    with pytest.raises(IndexError):
        permutation_at(np.array([size]), size, 5)


def test_permutations_are_evenly_spread():
    pairs = Counter(tuple(permutation_at(np.arange(2), 5, seed)) for seed in range(4000))
    assert len(pairs) == 20 and sum((count - 200) ** 2 / 200 for count in pairs.values()) < 44  # 99.9% of chi-square.
    batch = permutation_at(np.arange(10_000), 10**9, 0)
    assert np.ptp(np.bincount(batch // 10**8)) < 200 and abs(np.corrcoef(batch[1:], batch[:-1])[0, 1]) < 0.04


@pytest.mark.parametrize("share", [0, 0.003, 0.5, 1])
def test_a_subset_is_indexed_like_the_positions_in_its_mask(share):
    mask = np.random.default_rng(0).random(3001) < share
    np.testing.assert_array_equal(Subset(mask)[np.arange(len(Subset(mask)))], np.flatnonzero(mask))


def test_a_selection_is_read_across_blocks(events, in_blocks, tmp_path, monkeypatch):
    monkeypatch.setattr("neptune.events.unpacked.BLOCK_BYTES", 1)
    rows = np.r_[3:200:2, 700:1000]
    mapped = MappedEvents(in_blocks.select(rows), ("energy",), cache=tmp_path)
    pieces = list(mapped.pieces())
    assert len(pieces) > 3 and sum(len(num_hits) for *_, num_hits in pieces) == len(rows)
    for positions, labels, num_hits in pieces:
        np.testing.assert_array_equal(labels["energy"], rows[positions] / 2)
        np.testing.assert_array_equal(num_hits, events.num_hits[rows[positions]])
    positions = np.random.default_rng(0).integers(len(rows), size=50)
    taken, expected = mapped.take(positions), events[rows[positions]]
    assert taken.label_table() == expected.label_table() and mapped.event_ids(positions) == expected.event_id.tolist()
    np.testing.assert_array_equal(taken.time, expected.time)


def test_an_epoch_holds_every_training_event_evenly(events, in_blocks):
    train = np.flatnonzero((split_of(events.event_id) == "train") & (events.num_hits > 0))
    np.testing.assert_array_equal(np.sort(training_data(in_blocks).epoch(4)[:].index), train)
    mixed = training_data(in_blocks, in_blocks.select(np.arange(100)), weights=[1, 1])
    first, second = (np.bincount(mixed.epoch(number)[:].index, minlength=1100) for number in (0, 1))
    assert set(first[train]) == {0, 1} and np.ptp(first[1000 + train[train < 100]]) == 1
    assert (first != second).mean() > 0.2


def test_training_events_stand_in_for_a_missing_validation_split(events, in_blocks):
    rows = np.flatnonzero((split_of(events.event_id) == "train") & (events.num_hits > 0))
    data = training_data(in_blocks.select(rows))
    assert sorted(rows[data.validation[:].index]) == rows[::9].tolist()
    assert sorted(rows[data.epoch(0)[:].index]) == np.delete(rows, np.s_[::9]).tolist()


def test_the_token_budget_holds_under_loud_noise(in_blocks):
    model, loud = (
        untrained("paper", **SMALL_PAPER | {"max_tokens": 512}),
        AugmentConfig(min_noise_hz=4500, max_noise_hz=4500),
    )
    data = TrainingData([Source(events=MappedEvents(in_blocks))], model, loud, 0)
    for draw in data.cut(data.epoch(0)[:100], 3000)[:-1]:
        ((events, *_),) = data.load(draw, loud)
        assert 2000 < np.minimum(np.diff(model.backbone.inputs(events)["offsets"]), 512).sum() < 3200


@pytest.mark.parametrize("size", [{"batch_tokens": 300}, {"batch_tokens": 1, "batch_events": 37}])
def test_steps_depend_neither_on_the_look_ahead_nor_on_where_they_resume(in_blocks, monkeypatch, size):
    data = training_data(in_blocks)
    options = TrainOptions(data=["unread"], out=Path("unwritten"), epochs=2, learning_rate=1.0, **size)

    def plan(start):
        steps = schedule.plan_steps(data, options, [Stage()], start)
        return [(step.epoch, step.batch, step.events, step.draw.index.tolist()) for step in steps]

    expected = plan(Position())
    assert expected[-1][2] == 2 * data.epoch_size
    monkeypatch.setattr(schedule, "_LOOK_AHEAD", 7)
    for done in (1, 9, len([step for step in expected if step[0] == 0]), len(expected) - 2):
        epoch, batch, events, _ = expected[done - 1]
        assert plan(Position(step=done, epoch=epoch, batch=batch, events=events)) == expected[done:]


def test_the_data_keeps_under_three_bytes_an_event(in_blocks, tmp_path):
    many = write_store(tmp_path / "many", [counted_events(np.ones(200_000, dtype=int))], {})
    training_data(in_blocks).epoch(0)[:1]  # Imports and compiles.
    source, model = Source(events=MappedEvents(many, ("energy",))), untrained()
    TrainingData([source], model, AugmentConfig(enabled=False), 0)  # Fills what the store and its detector cache.
    tracemalloc.start()
    data = TrainingData([source], model, AugmentConfig(enabled=False), 0)
    order = data.epoch(0)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(order) > 150_000 and kept < 3 * len(many)
