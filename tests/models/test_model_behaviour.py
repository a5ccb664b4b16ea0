from dataclasses import replace

import numpy as np
import pytest
import torch

import neptune
from neptune.errors import NeptuneError
from neptune.events import Detector, Events
from neptune.events.detector import builtin_icecube
from neptune.events.frames import GROUP_SPEED_M_PER_NS, angle_between
from neptune.models.batch import Batch
from neptune.models.frame import shared_origin, time_zero, to_model_frame
from neptune.models.transformer import TransformerConfig
from neptune.models.transformer.points import point_maker
from neptune.models.transformer.tokenizers import PaperTokenizer
from neptune.ops.kernels import use_kernels
from neptune.shifts.noise import add_noise
from toy import toy_events
from untrained import SMALL_PAPER, numbers, untrained


@pytest.fixture(scope="module", params=["tiny", "paper", "hexcnn"])
def model(request):
    return untrained(request.param, **(SMALL_PAPER if request.param == "paper" else {}))


@pytest.fixture(scope="module")
def events():
    return Events.concatenate([toy_events(5), toy_events(2, seed=1, reach_m=250)])


def assert_close(a, b, rtol=2e-4):
    np.testing.assert_allclose(numbers(a), numbers(b), rtol=rtol, atol=2e-3)


def test_an_answer_does_not_depend_on_the_batch(model, events):
    together = model.predict(events)
    assert np.ptp(together["dir_x"].to_numpy()) > 1e-3
    for index in range(len(events)):
        assert_close(model.predict(events[index]), together.slice(index, 1))


def test_kernels_and_their_plain_twins_give_one_answer_on_any_number_of_threads(events, monkeypatch):
    model = untrained(width=104, heads=1)  # Its hidden channels are no whole number of vectors.
    with use_kernels(False):
        expected = model.predict(events)
    assert_close(alone := model.predict(events), expected)
    monkeypatch.setattr("neptune.ops.kernels._ROWS_PER_THREAD", 50)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert model.predict(events).equals(alone)


def test_rounding_does_not_tip_the_answer_for_hits_on_two_strings():
    """They are symmetric about a plane. In float32, the fit layers leave it by up to degrees."""
    rng, detector, count = np.random.default_rng(0), builtin_icecube(), 60
    sensor = 60 * (rng.integers(0, 70, (count, 1)) + np.arange(24) % 2) + rng.integers(20, 28, (count, 24))
    events = Events.from_hits(detector, 24 * np.arange(count + 1), sensor.ravel(), rng.uniform(0, 600, sensor.size))
    across = np.cross(detector.positions[sensor[:, 1]] - detector.positions[sensor[:, 0]], [0, 0, 1])
    model = neptune.load_model("neptune-small-direction")
    for wanted in (True, False):
        with use_kernels(wanted), model.answering():
            axis = model.backbone(model.batch(to_model_frame(events, np.zeros(3))).arrays()).axis
        assert np.abs(np.degrees(angle_between(axis.numpy(), across)) - 90).max() < 0.01


def test_hit_order_clock_and_frame_change_nothing_but_the_coordinates(model, events):
    order = np.argsort(events.event_index + np.random.default_rng(0).random(len(events.t)))
    detector = events.detector
    lower = Detector.from_sensors("lower", detector.positions - [0, 0, 1948.07], detector.string, detector.module)
    moved = Events.from_hits(
        lower, events.offsets, events.sensor[order], events.time[order] + 1e9, events.charge[order]
    )
    table = model.predict(moved)
    for axis, shift in (("z", 1948.07), ("t", -1e9)):
        for name in (f"vertex_{axis}", f"vertex_{axis}_lower", f"vertex_{axis}_upper"):
            table = table.set_column(table.column_names.index(name), name, [table[name].to_numpy() + shift])
    # Another frame rounds float32 positions otherwise, which an untrained fit magnifies to centimetres.
    assert_close(table, model.predict(events), rtol=1e-3)


def test_an_event_without_hits_gets_a_row_and_a_status(model):
    events = Events.from_hits(builtin_icecube(), [0, 1, 1, 3], [9, 70, 71], [0, 5, 9], event_id=[7, 3, 5])
    table = model.predict(events)
    assert table["event_id"].to_pylist() == [7, 3, 5]
    assert table["status"].to_pylist() == ["ok", "no_hits", "ok"]
    assert table["dir_x"].null_count == 1
    assert np.isnan(model.embed(events)).all(axis=1).tolist() == [False, True, False]
    assert model.predict(events[:0]).schema == table.schema


def test_another_detector_is_refused(model):
    other = Detector.from_sensors("my.geo", np.random.default_rng(0).uniform(0, 500, (50, 3)), [0] * 50, range(50))
    with pytest.raises(NeptuneError, match=r"another detector.*my\.geo.*built-in IceCube.*[Ff]inetune"):
        model.predict(toy_events(2, detector=other))


def test_a_model_of_some_strings_refuses_the_others():
    whole = builtin_icecube()
    rows = whole.string > 78
    core = Detector.from_sensors(
        "core", whole.positions[rows], whole.string[rows], whole.module[rows], icecube_origin=np.zeros(3)
    )
    assert shared_origin(whole, core) is not None and shared_origin(core, whole) is None


def test_a_table_collected_from_hits_takes_the_models_origin():
    positions = np.random.default_rng(0).uniform(0, 900, (300, 3))
    whole = Detector.from_sensors("whole", positions, np.zeros(300), np.arange(300))
    corner = positions[(positions < 500).all(axis=1)]
    part = Detector.from_sensors("part", corner, np.zeros(len(corner)), np.arange(len(corner)), complete=False)
    np.testing.assert_array_equal(shared_origin(whole, part), whole.origin)
    assert shared_origin(whole, replace(part, complete=True)) is None


def test_time_zero_ignores_early_noise():
    events = toy_events(200)
    noisy = add_noise(events, 600)
    clean_zero, noisy_zero = (time_zero(e.offsets, e.t, e.charge) + e.time_offset for e in (events, noisy))
    assert np.median(events.time_offset - noisy.time_offset) > 3000
    assert np.quantile(np.abs(noisy_zero - clean_zero), 0.8) < 500


def test_points_follow_the_bins():
    time = [0, 1, 2.9, 3, 10, 11, 2500, 4.5]
    events = Events.from_hits(builtin_icecube(), [0, 8], [5] * 7 + [6], time)
    paper = point_maker(TransformerConfig(tokenizer="paper"), events.detector)(events)
    assert paper["charge"].tolist() == [3, 1, 1, 2, 1]
    np.testing.assert_allclose(paper["features"][:, 0], np.log1p([3, 1, 1, 2, 1]))
    # Time is a length, so that it does not swamp space in the distances between points.
    np.testing.assert_allclose(paper["coordinates"][:, 3], np.array([0, 3, 4.5, 10, 2500]) * GROUP_SPEED_M_PER_NS)
    curves = point_maker(TransformerConfig(), events.detector)(events)
    assert curves["charge"].tolist() == [6, 1, 1]
    np.testing.assert_allclose(curves["features"][0], [np.log(7), 3 / 6, 4 / 6, 1, 1, 1, 1, 1, 1], rtol=1e-6)


def test_tokens_carry_all_the_light_of_a_bright_event():
    events, model = to_model_frame(toy_events(3, reach_m=300), np.zeros(3)), untrained()
    cells = model.backbone.arrange(points := model.batch(events))["cells"]
    assert len(cells) == 3 * 128 < len(points["charge"])
    np.testing.assert_allclose(cells[:, 0].view(3, -1).sum(1), events.total_charge, rtol=1e-5)


def test_the_paper_tokenizer_equals_its_plain_form(events):
    backbone = untrained("paper", **SMALL_PAPER).backbone
    counted = replace(events, charge=np.ceil(events.charge))
    points = Batch.of(backbone.inputs(to_model_frame(counted, np.zeros(3))))
    tokens, chosen = backbone.arrange(points).arrays(), backbone.points.sample(points.inputs, points.offsets)
    sampled = torch.tensor(np.repeat(np.diff(points.offsets) > 100, chosen["token_offsets"].diff()))[:, None]
    tokenizer: PaperTokenizer = backbone.tokenizer
    each = tokenizer.point(points["features"])
    expected = torch.where(sampled, tokenizer.group(each[chosen["neighbors"]].amax(1)), each[chosen["centers"]])
    assert 0 < sampled.float().mean() < 1
    torch.testing.assert_close(tokenizer(tokens, backbone.segments(tokens)), expected)


def test_the_paper_preset_has_the_papers_size():
    with torch.device("meta"):
        model = untrained("paper", "direction")
    # The uncertainty network is ours.
    count = sum(weight.numel() for name, weight in model.named_parameters() if "uncertainty" not in name)
    assert round(count / 1e6, 1) == 27.6


def test_bf16_moves_the_answer_little(events):
    model = untrained()
    exact = model.predict(events)
    model.precision = "bf16"
    assert 0 < np.abs(model.predict(events)["dir_z"].to_numpy() - exact["dir_z"].to_numpy()).max() < 0.01


def test_sampling_keeps_the_brightest_modules():
    events = toy_events(1, reach_m=400)
    distance = np.linalg.norm(
        events.detector.positions[events.sensor] - events.detector.positions[events.sensor[99]], axis=1
    )
    events = replace(events, charge=(1 + 3000 * np.exp(-distance / 20)).astype(np.float32))
    backbone = untrained().backbone
    inputs = Batch.of(backbone.inputs(to_model_frame(events, np.zeros(3))))
    bright = inputs["charge"] > 30
    assert len(bright) > 3 * 128 and bright.sum() > 5
    assert (backbone.arrange(inputs, carried=("charge",))["charge"] > 30).sum() >= 0.8 * bright.sum()
