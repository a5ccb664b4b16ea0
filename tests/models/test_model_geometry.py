import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

from neptune.models.transformer.isolation import not_isolated
from neptune.models.transformer.track_geometry import PARTICLE_PATH, HitGeometry, track_step
from neptune.ops.segments import Segments

CHERENKOV_DELAY = 0.9


@pytest.mark.parametrize("truth", [(0.6, 0.0, 0.8), (0.0, 0.0, -1.0), (0.0, 1.0, 0.0)])
def test_track_steps_reach_scipys_least_squares(truth):
    rng, truth = np.random.default_rng(0), np.array(truth)
    where = rng.uniform(-5, 5, (60, 1)) * truth + rng.normal(0, 0.6, (60, 3))

    def arrival(start, direction, time):
        along = (where - start) @ direction
        radius = np.sqrt(((where - start) ** 2).sum(1) - along**2 + 0.05**2)
        return time + (along + CHERENKOV_DELAY * radius) / PARTICLE_PATH

    times = arrival(np.zeros(3), truth, 0) + rng.normal(0, 0.05, 60)
    guess = np.array([0.1, -0.1, 0.1, *(truth + 0.03), 0.1])
    best = least_squares(lambda p: arrival(p[:3], p[3:6] / np.linalg.norm(p[3:6]), p[6]) - times, guess).x[3:6]

    points = torch.tensor(np.column_stack([where, times]), dtype=torch.float32)
    center, heading = torch.tensor([[0.1, -0.1, 0.1, 0.1]]), torch.tensor(guess[None, 3:6], dtype=torch.float32)
    for _ in range(12):
        heading = heading / heading.norm()
        hits = HitGeometry.of(points, center, heading, CHERENKOV_DELAY)
        weights = torch.tensor([[100.0, 0.0]]).expand(60, 2)
        step = track_step(hits, heading, hits.track_delay.expand(60, 2), weights, CHERENKOV_DELAY, Segments())
        center, heading = center + step.move, heading + step.turn
    np.testing.assert_allclose(heading[0], best / np.linalg.norm(best), atol=2e-4)
    assert np.linalg.norm(heading[0].numpy() - truth) > 1e-3


def test_a_wish_to_be_nearer_moves_the_track_towards_the_hits():
    points = torch.tensor([[1.0, 0, z, 0] for z in (-2, 0, 2)])
    center, heading = torch.zeros(1, 4), torch.tensor([[0.0, 0, 1]])
    weights = torch.tensor([[0.0, 1e5]]).expand(3, 2)
    step = track_step(
        HitGeometry.of(points, center, heading, CHERENKOV_DELAY),
        heading,
        torch.full((3, 2), 0.25),
        weights,
        CHERENKOV_DELAY,
        Segments(),
    )
    np.testing.assert_allclose(torch.cat([step.move, step.turn], 1)[0], [0.25, 0, 0, 0, 0, 0, 0], atol=1e-3)


@pytest.mark.parametrize(("crowd", "stray"), [(100, 200), (10, 200), (10, 20), (100, 5)])
def test_the_most_isolated_points_go_as_brute_force_says(crowd, stray):
    rng = np.random.default_rng(crowd + stray)
    points = np.vstack([rng.normal(0, 40, (crowd, 4)), rng.uniform(-1500, 1500, (stray, 4))]).astype(np.float32)
    points = points[np.argsort(points[:, 3])]
    offsets = points[:, None] - points
    counted = (np.abs(offsets[:, :, 3]) < 600) & offsets[:, :, :3].any(2)
    company = (counted / (1 + (offsets**2).sum(2) / 100**2) ** 2).sum(1)
    staying = max(np.count_nonzero(company >= 0.15) + 12, 40)
    expected = np.isin(np.arange(len(points)), np.argsort(-company)[:staying])
    kept = not_isolated(np.array([0, len(points), 2 * len(points)]), np.vstack([points, points]))
    np.testing.assert_array_equal(kept, np.tile(expected, 2))
