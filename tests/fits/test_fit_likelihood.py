"""The model and its likelihoods, against brute force."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import nbinom, norm, poisson

from neptune.fits.binning import bin_pulses
from neptune.fits.cascade import CascadeFit
from neptune.fits.config import LikelihoodConfig
from neptune.fits.hypothesis import BALANCE, SEPARATION, SIZE, TURN, hypothesis, take_step
from neptune.fits.likelihood import Readings
from neptune.fits.model import LightModel, Stage, Surface
from neptune.fits.observation import observe
from neptune.optics.splines import TIME_KNOTS
from neptune.optics.yields import delay_quantile, fill_delays, mean_yield
from neptune.simulation.site import open_detector

NOTHING_FREE = np.zeros(SIZE, bool)
DIRECTION = np.array([0.48, -0.6, 0.64])


@pytest.mark.parametrize("geometry", ["icecube", "arca"])
def test_expected_light_is_the_tables_with_gaussian_jitter_and_noise(geometry):
    model = LightModel(open_detector(geometry, None), LikelihoodConfig(tilt=False, jitter_ns=3))
    source = hypothesis(np.array([70.0, -50, -250]), 40.0, DIRECTION, 1e4)
    edges = np.concatenate([np.arange(0.0, 700, 5), [1500, 20_000]])
    expected, noise = model.expected(source, edges), model.expected(source, edges, noise_hz=1e5)
    np.testing.assert_allclose(noise - expected, np.broadcast_to(1e-4 * np.diff(edges), noise.shape), atol=1e-9)

    knots, quantiles = np.empty(TIME_KNOTS), (np.arange(1000) + 0.5) / 1000
    for module in np.argsort(-expected.sum(axis=1))[:30:3]:
        placement = (model.positions[module, 2], *(model.positions[module] - source[:3]), *DIRECTION)
        earliest = 40 + fill_delays(model.tables.shower, *placement, knots)
        times = earliest + np.array([delay_quantile(knots, quantile) for quantile in quantiles])
        kind = model.detector.kind[model.detector.module_index == module][0]
        total = 1e4 * mean_yield(model.tables.shower, *placement) * (1.34 if kind == "dom-hqe" else 1)
        assert expected[module].sum() == pytest.approx(total, rel=2e-3)
        # Direct light is placed only to within a part of the jitter.
        exact = norm.cdf(edges[1:, None], times, 3).mean(axis=1)
        assert np.abs(expected[module].cumsum() / total - exact).max() < (0.02 if times[300] > earliest + 10 else 0.08)


@pytest.mark.parametrize("model_error", [0.0, 0.3])
def test_likelihood_is_poisson_or_negative_binomial_over_all_modules(shine, model_error):
    event = shine(
        [(0, "cascade", 2e4, (70, -50, -250), DIRECTION, 0)], merge_ns=0, charge_spread=0, saturation_pe_per_ns=0
    )
    config = LikelihoodConfig(model_error=model_error, noise_hz=300, merge_ns=0, saturation_pe_per_ns=0)
    model = LightModel(event.detector, config)
    fit = CascadeFit(model, next(observe(event, model, pa.table({}), "cascade")))
    source = hypothesis(np.array([72.0, -53, -247]), 15 - event.time_offset[0], DIRECTION, 2e4)
    here = fit.surface.minimum(source, NOTHING_FREE, fit.final._replace(stray_share=0.0, jitter_ns=config.jitter_ns))

    def log_likelihood(counts, means):
        shape = model_error and model_error**-2
        return (nbinom.logpmf(counts, shape, shape / (shape + means)) if shape else poisson.logpmf(counts, means)).sum()

    readings = fit.surface.readings
    edges = np.unique([readings.start, *readings.times])
    arrived = np.cumsum(np.pad(model.expected(source, edges, noise_hz=300), ((0, 0), (1, 0))), axis=1)
    in_all_time = model.expected(source, [-1e4, 1e6])[:, 0] + 300e-9 * readings.duration
    exact = log_likelihood(0, np.delete(in_all_time, readings.lit))
    for module, own in zip(readings.lit, np.split(readings.times, readings.bounds[1:-1]), strict=True):
        own = np.append(readings.start, own)
        counts = np.histogram(event.t[event.sensor == module], own, weights=event.charge[event.sensor == module])[0]
        exact += log_likelihood(counts.round(), np.diff(arrived[module, np.searchsorted(edges, own)]))
    assert fit.results(here)["fit_log_likelihood"] == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("kind", ["cascade", "two-cascade", "track"])
def test_gradients_match_finite_differences(showers, kind):
    model, event = LightModel(showers.detector), showers[0]
    fit = CascadeFit(model, next(observe(event, model, pa.table({}), "cascade")))
    vertex = np.array([event.label(f"vertex_{axis}")[0] for axis in "xyz"])
    source = hypothesis(vertex + 6, event.label("vertex_t")[0] - event.time_offset[0], DIRECTION, 1.3e4)
    surface, stage = fit.surface, Stage(4.0, 0.01, 50.0, 0, 0.0, model_error=0.2, grain_pe=1e-9, charge_power=0.8)
    if kind == "two-cascade":
        source[[BALANCE, SEPARATION]] = 0.7, 30.0
    if kind == "track":
        lit = np.unique(event.sensor, return_index=True)
        hits = lit[0].astype(int), np.arange(len(lit[0]) + 1), event.t[lit[1]].astype(float), lit[0] % 3 + 1.0
        surface, source[4] = Surface(model.tracks, Readings(*hits, np.arange(0), 0.0, 4000.0, 1e-6)), 1.0

    def cost(step):
        moved = np.empty_like(source)
        take_step(source, step, moved)
        return surface.minimum(moved, NOTHING_FREE, stage).cost

    steps = np.array([0.05, 0.05, 0.05, 0.1, 0.01, 0.01, 0.05, 0.002, 0.002])
    checked = np.arange(SIZE) if kind == "two-cascade" else np.r_[:BALANCE, TURN:SIZE]
    changes = [(cost(step) - cost(-step)) / 2 for step in np.diag(steps)[checked]]
    gradient = surface.minimum(source, NOTHING_FREE, stage).gradient
    assert np.abs(changes).min() > 0.002
    np.testing.assert_allclose((gradient * steps)[checked], changes, rtol=0.02, atol=5e-4)


def test_bins_keep_all_charge_and_leave_out_saturated_times():
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 1, 300, 4, 40])
    time = np.concatenate([np.sort(rng.exponential(400, count)) for count in np.diff(offsets)])
    charge = rng.exponential(2, len(time))
    for merge_ns in (0.0, 5.0):
        bounds, ends, charges = bin_pulses(offsets, time, charge, 5000.0, merge_ns, np.inf)
        np.testing.assert_allclose(np.add.reduceat(charges, bounds[:-1]), np.add.reduceat(charge, offsets[:-1]))
        assert all((np.diff(own) > 0).all() and own[-1] >= 5000 for own in np.split(ends, bounds[1:-1]))
    pulses = np.array([0, 3]), np.array([100.0, 106, 300]), np.array([200.0, 3, 1])
    _, ends, charges = bin_pulses(*pulses, 5000.0, 5.0, 15.0)
    assert (ends[:3].tolist(), charges[:3].tolist()) == ([95, 105, 115], [0, -1, 3])
