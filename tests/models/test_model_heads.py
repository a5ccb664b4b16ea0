import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import optimize, stats

from neptune.errors import NeptuneError
from neptune.events.frames import angle_between
from neptune.models.backbone import Encoding
from neptune.models.heads import build_head
from neptune.models.heads.calibration import Calibration
from neptune.models.heads.predictor import HeadConfig, Predictor
from neptune.models.tasks import TASKS, Target

UP = torch.tensor([[0.0, 0.0, 1.0]])
VMF = build_head(Target(label="direction", head="direction"))


@pytest.mark.parametrize("kappa", [1, 30, 1e3, 1e6])
def test_von_mises_fisher_matches_scipy_and_recovers_the_concentration(kappa):
    distribution = stats.vonmises_fisher([0, 0, 1], kappa, seed=0)
    truth = distribution.rvs(20_000)

    def loss(log_kappa):
        width = torch.full((len(truth), 1), -log_kappa / 2)
        return VMF.loss(UP, width, torch.from_numpy(truth), "likelihood").double()

    np.testing.assert_allclose(loss(np.log(kappa)), -distribution.logpdf(truth), atol=2e-3)
    best = optimize.minimize_scalar(lambda x: loss(x).mean().item(), bounds=(-3, 17), method="bounded").x
    assert np.exp(best) == pytest.approx(kappa, rel=0.05)
    radius = VMF.columns(UP, VMF.radius(UP, torch.tensor([[-np.log(kappa) / 2]]).float()))["angular_error_68"]
    assert np.mean(angle_between(truth, UP.numpy()) < radius.item()) == pytest.approx(0.68, abs=0.012)


def test_the_circularised_error_covers_and_ignores_the_radial_width():
    head = build_head(Target(label="direction", head="gaussian-direction"))
    radius = head.radius(UP, torch.tensor([[0.02, 0.02, 5.0]]).log()).item()
    misses = np.hypot(*np.random.default_rng(0).normal(0, 0.02, (2, 20_000)))
    assert np.mean(misses < radius) == pytest.approx(0.68, abs=0.012)


def test_gaussian_likelihood_and_interval_of_a_log_label():
    head = build_head(Target(label="energy", log=True))
    truth = torch.from_numpy(head.truth(pa.table({"energy": [10.0, 1000.0, None, 0.0]}), 4))
    assert truth[2:].isnan().all()
    head.fit_scaling(truth[:2])
    loss = head.loss(torch.zeros(2, 1), torch.full((2, 1), 0.5).log(), truth[:2], "likelihood")
    np.testing.assert_allclose(loss + np.log(2 * np.pi) / 2, -stats.norm(0, 0.5).logpdf([-1, 1]), rtol=1e-6)
    columns = {name: value.item() for name, value in head.columns(torch.zeros(1, 1), torch.ones(1)).items()}
    assert columns == pytest.approx({"energy": 100, "energy_lower": 10, "energy_upper": 1000, "energy_sigma": 495})


@pytest.mark.parametrize("kind", ["robust", "squared", "likelihood"])
def test_no_gradient_passes_through_the_uncertainty_networks_inputs(kind):
    predictor = Predictor(8, TASKS["cascade"], HeadConfig())
    features = torch.randn(5, 8, requires_grad=True)
    answers = predictor(Encoding(features))
    sum(answer.log_width.sum() for answer in answers).backward(retain_graph=True)
    assert features.grad is None
    assert all(weight.grad is None for weight in predictor.prediction.parameters())
    assert all(weight.grad.any() for weight in predictor.uncertainty.parameters())
    predictor.heads[0].loss(*answers[0], torch.ones(5, 1), kind).sum().backward()
    assert features.grad.any()


def test_calibration_restores_coverage_in_every_slice_of_new_events():
    def sample(seed):
        generator = torch.Generator().manual_seed(seed)
        radius, conditions = (
            torch.rand(8000, generator=generator).mul(3).exp(),
            torch.rand(8000, 2, generator=generator),
        )
        true_width = radius**0.7 * torch.exp(conditions[:, 0] - 0.6 * conditions[:, 1])
        return radius, conditions, true_width * torch.randn(8000, generator=generator).abs()

    calibration = Calibration()
    calibration.fit(*sample(0))
    radius, conditions, miss = sample(1)
    covered = (miss < calibration(radius, conditions)).float()
    for key in (radius, *conditions.T):
        np.testing.assert_allclose(covered[key.argsort()].view(5, -1).mean(1), 0.68, atol=0.045)


def test_class_labels():
    flavours = build_head(Target(label="pid", head="class", classes=("12", "14")))
    np.testing.assert_array_equal(flavours.truth(pa.table({"pid": [14.0, None, 12.0]}), 3)[:, 0], [1, np.nan, 0])
    with pytest.raises(NeptuneError, match="value 16"):
        flavours.truth(pa.table({"pid": [14, 16]}), 2)
    with pytest.raises(NeptuneError, match="value -1"):
        build_head(Target(label="flag", head="class")).truth(pa.table({"flag": [1, -1]}), 2)


def test_only_positions_and_times_move_with_the_frame():
    axes = [Target(label=label).axis for label in ("vertex_z", "entry_pos_t", "position_x", "bjorken_y", "dir_x")]
    assert axes == [2, 3, 0, None, None]
