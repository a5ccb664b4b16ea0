from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from neptune.events import Events
from neptune.events.ragged import owners
from neptune.events.random import EventRandom
from neptune.models.frame import to_model_frame
from neptune.shifts.noise import add_noise
from neptune.training.config import MaskConfig
from neptune.training.objectives import MaskedCoordinates
from toy import toy_events
from untrained import SMALL_PAPER, untrained

KINDS = ["spatial", "temporal", "spatio-temporal"]


def masking(model, kind, ratio=None):
    return MaskedCoordinates(model, SimpleNamespace(mask=MaskConfig(kind=kind, ratio=ratio))).eval()


def reconstructed(objective, batch, **changes):
    tokens = objective.arrange(replace(batch, inputs=batch.inputs | changes)).arrays()
    return objective.reconstruct(tokens, objective.backbone.segments(tokens))


def masked_batch(kind, ratio, preset="tiny", bright=True):
    model = untrained(preset, task=None, **(SMALL_PAPER if preset == "paper" else {}))
    objective = masking(model, kind, ratio)
    parts = [toy_events(4, reach_m=30), *[toy_events(2, reach_m=300)] * bright]
    events = to_model_frame(Events.concatenate(parts), np.zeros(3))
    return objective, objective.prepare(events, np.zeros(3), EventRandom(np.arange(len(events)), 0))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ratio", [0.3, 1.0])
@pytest.mark.parametrize(("preset", "bright"), [("tiny", True), ("paper", False)])
def test_hidden_coordinates_reach_nothing(kind, ratio, preset, bright):
    """Through sampling, neighbours, their offsets, cell charges, positions and attention together."""
    objective, batch = masked_batch(kind, ratio, preset, bright)
    hidden = batch["masked"][:, None] & objective.axes
    change = 200 * torch.randn(hidden.shape)

    def estimate(where):
        return reconstructed(objective, batch, coordinates=batch["coordinates"] + change * where)

    assert torch.equal(estimate(hidden), estimate(False))
    if not hidden.all():
        assert not torch.equal(estimate(~hidden), estimate(False))


@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_reaches_a_hidden_coordinate_of_the_papers_sampled_tokens(kind):
    objective, batch = masked_batch(kind, 0.5, "paper")
    batch["coordinates"].requires_grad_()
    reconstructed(objective, batch).square().sum().backward()
    hidden = batch["masked"][:, None] & objective.axes
    assert not batch["coordinates"].grad[hidden].any()
    assert batch["coordinates"].grad[~hidden].any()


def test_features_do_not_say_where_or_when_a_point_is():
    objective, events = masking(untrained(task=None), "temporal"), add_noise(toy_events(1), 1000)
    sensor, time = events.sensor.copy(), events.time
    moved = sensor == sensor[events.charge.argmax()]
    sensor[moved], time[moved] = 0, time[moved] + 7000
    other = Events.from_hits(events.detector, events.offsets, sensor, time, events.charge)
    before, after = (
        objective.prepare(to_model_frame(e, np.zeros(3)), np.zeros(3), EventRandom([0], 0))["features"]
        for e in (events, other)
    )
    np.testing.assert_array_equal(np.unique(before, axis=0), np.unique(after, axis=0))


def test_token_order_says_nothing():
    objective, batch = masked_batch("temporal", 0.5, bright=False)
    event = owners(batch["offsets"].numpy())
    order = torch.from_numpy(np.argsort(event + np.random.default_rng(0).random(len(event))))
    shuffled = {name: values[order] for name, values in batch.inputs.items()}
    torch.testing.assert_close(
        reconstructed(objective, batch, **shuffled), reconstructed(objective, batch)[order], atol=1e-4, rtol=0
    )

    # Sampling starts at the first row, so the rows must not come in time order either.
    _, batch = masked_batch("temporal", 0.5)
    assert np.mean(np.diff(batch["coordinates"][:, 3]) > 0) == pytest.approx(0.5, abs=0.05)
    assert batch["masked"].float().mean() == pytest.approx(0.5, abs=0.06)


def test_the_constant_guess_is_the_best_one():
    objective, batch = masked_batch("temporal", 1.0, bright=False)
    with torch.no_grad():
        metrics = objective(objective.arrange(batch)).metrics
    reported = objective.summarize({name: (total / count).item() for name, (total, count) in metrics.items()})
    times = np.split(batch["coordinates"][:, 3].numpy() / 50, batch["offsets"][1:-1])

    def loss(guess):
        return np.mean([np.where(abs(t - guess) < 1, (t - guess) ** 2 / 2, abs(t - guess) - 0.5).mean() for t in times])

    assert reported["constant_guess_loss"] == pytest.approx(min(map(loss, np.linspace(-5, 5, 1001))), rel=2e-3)
