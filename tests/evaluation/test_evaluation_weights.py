"""Fluxes, and runs that count once."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from labelled import calibrated_predictions, labelled_events, with_columns
from scipy import integrate, stats

from neptune.errors import NeptuneError
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.truth import Truth
from neptune.evaluation.weights import event_weights
from neptune.evaluation.weights.fluxes import atmospheric, parse_flux
from neptune.events import Events, write_store
from neptune.readers import ReadOptions, open_data


def area(energy):
    """A made-up effective area in cm² sr."""
    return 3 * energy**1.2


def rate_between(low, high):
    return integrate.quad(
        lambda x: area(np.exp(x)) * 1e-18 * (np.exp(x) / 1e5) ** -2.5 * np.exp(x), *np.log([low, high])
    )[0]


def drawn(count, low, high, index):
    """Energies at even quantiles, so that sums are integrals, and their weights as a run alone has them."""
    law = stats.loguniform(low, high) if index == 1 else stats.truncpareto(index - 1, high / low, scale=low)
    energy = law.ppf((np.arange(count) + 0.5) / count)
    return energy, area(energy) / law.pdf(energy) / count


def run(seed, low=1e2, high=1e6, index=1.0, count=400, **labels):
    energy, weight = drawn(count, low, high, index)
    facts = {"source_run": f"run{seed}", "generation_process": "cascade", "generation_margin_m": 50.0, "pid": 12}
    facts |= {"generation_min_energy": low, "generation_max_energy": high, "generation_index": index}
    facts |= {"generation_events": count, "interaction_type": 1} | labels
    events = labelled_events(count, seed, energy=energy, weight=weight, **{k: [v] * count for k, v in facts.items()})
    return replace(events, event_id=np.arange(count) + 10_000 * seed)


def keeping(events, *names, **more):
    return replace(events, labels=with_columns(events.labels.select(["energy", "dir_z", "pid", *names]), **more))


def rate(*parts, weights=None, flux=2.5):
    return event_weights(Truth(Events.concatenate(parts)), weights, flux).rate_hz


@pytest.mark.parametrize(
    ("runs", "ranges"),
    [
        ([{}], [(1e2, 1e6)]),
        ([{}, {}, {"count": 900}], [(1e2, 1e6)]),
        ([{}, {"index": 2.0}, {"index": 1.5, "count": 1500}], [(1e2, 1e6)]),
        ([{"high": 1e3}, {"low": 1e3, "index": 2.0}], [(1e2, 1e6)]),
        (
            [{"high": 1e4}, {"low": 3e2, "high": 1e7, "count": 2000}, {"low": 10.0, "high": 50.0}],
            [(1e2, 1e7), (10, 50)],
        ),
        ([{}, {}, {"generation_process": "track_inside"}], [(1e2, 1e6), (1e2, 1e6)]),
    ],
)
def test_joined_runs_give_the_integral_of_area_times_flux(runs, ranges):
    joined = [run(seed, **settings) for seed, settings in enumerate(runs)]
    assert rate(*joined) == pytest.approx(sum(rate_between(*span) for span in ranges), rel=0.003)


def test_a_copy_counts_once_and_a_shard_for_its_share():
    assert rate(run(0), run(0), run(1)) == pytest.approx(rate(run(0)))
    halves = [run(seed, generation_share=0.5) for seed in (1, 2)]
    halves = [replace(half, labels=with_columns(half.labels, weight=half.label("weight") / 2)) for half in halves]
    assert rate(*halves) == pytest.approx(rate(run(0)))


def test_a_run_counts_even_if_the_selection_leaves_none_of_its_events(tmp_path):
    store = write_store(tmp_path / "store", [run(0), run(1)], {})
    assert event_weights(Truth(store.select(np.arange(400))), flux=2.5).rate_hz == pytest.approx(rate(run(0)) / 2)


def test_rates_get_no_flux():
    bundles = run(1, generation_process="bundle")
    assert rate(bundles, weights="weight", flux=None) == pytest.approx(bundles.label("weight").sum())
    assert rate(run(0), bundles) == pytest.approx(rate(run(0)) + bundles.label("weight").sum())


def test_format_1_runs_are_shared_by_their_provenance(tmp_path):
    """Both have the seed 0, as most did."""
    settings = {"command": "simulate", "kind": "cascade", "seed": 0, "spectral_index": 1.0, "events": 400}
    settings |= {"min_energy": None, "starting_share": 0.5, "contained": False, "margin_m": 50.0}
    parts = [
        keeping(run(seed, high=high), "weight", source_run=[f"cascade-seed0-{seed}abc"] * 400)
        for seed, high in enumerate([1e6, 1e3])
    ]
    stores = [{"command": "noise", "input": settings | {"max_energy": high}} for high in (None, 1e3)]
    store = write_store(tmp_path / "store", parts, {"command": "convert", "stores": stores})
    assert event_weights(Truth(store), flux=2.5).rate_hz == pytest.approx(rate_between(1e2, 1e6), rel=0.003)
    with pytest.raises(NeptuneError, match="does not say how the run"):
        rate(*parts)


def test_other_groups_weights_give_the_same_rate():
    """Each file drew 400 neutrinos, of which 70% or half are of the events' type."""
    files = [run(seed) for seed in range(3)]

    def saved(label, factor, **facts):
        columns = {name: [value] * 400 for name, value in facts.items()}
        return [
            keeping(part, source_file=[f"{number}.h5"] * 400, **{label: part.label("weight") * factor}, **columns)
            for number, part in enumerate(files)
        ]

    whole = rate(files[0])
    assert rate(*saved("OneWeight", 400, NEvents=400)) == pytest.approx(whole)
    assert rate(*saved("OneWeight", 400 * 0.7, NEvents=400, gen_ratio=0.7)) == pytest.approx(whole / 2)
    year_m2 = 365.2422 * 86_400 * 1e-4
    assert rate(*saved("weight_differential", 800 * year_m2, generation_events=400)) == pytest.approx(whole, rel=1e-5)
    assert rate(*saved("weight_differential", 800e-4, weight_normalisation=1 / 400)) == pytest.approx(whole)
    assert rate(*saved("weight_differential", 1.0)) is None


@pytest.mark.parametrize(
    ("text", "at_1_pev"),
    [
        ("2", 1e-20),
        ("E^-2", 1e-20),
        (" e**-3 : 2e-18", 2e-21),
        ("0", 1e-18),
        ("IceCube-Tracks + 2", 1.44e-18 * 10**-2.37 + 1e-20),
    ],
)
def test_fluxes_are_understood(text, at_1_pev):
    assert parse_flux(text)(np.array([1e6]), np.zeros(1), np.array([14]))[0] == pytest.approx(at_1_pev, abs=0, rel=1e-9)


def test_the_atmospheric_flux_has_the_shape_of_hondas():
    """Honda et al. (2015) at Fréjus, for 10 GeV and 10 TeV at cos zenith -0.95 and -0.05. Ours is a third lower."""
    energy, cos_zenith = np.repeat([10.0, 1e4], 2), np.tile([-0.95, -0.05], 2)
    honda = {14: [4.50e-5, 8.24e-5, 7.09e-15, 4.28e-14], -12: [7.76e-6, 4.05e-5, 2.16e-16, 1.59e-15]}
    for pid, flux in honda.items():
        np.testing.assert_allclose(atmospheric(energy, cos_zenith, np.full(4, pid)) / flux, 0.64, atol=0.12)


def test_an_expression_is_the_same_as_the_flux():
    truth = Truth(Events.concatenate([run(0), run(1, high=1e3)]))
    written_out = event_weights(truth, "weight * energy**-2.2")
    np.testing.assert_allclose(written_out.values, event_weights(truth, flux=2.2).values)
    np.testing.assert_allclose(written_out.values, event_weights(truth, flux=lambda e, cos, pid: e**-2.2).values)


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([run(0)], {"flux": "honda"}, "atmospheric, icecube-tracks"),
        ([run(0)], {"flux": -2.5}, "2.5 for E"),
        ([run(0)], {"weights": "weight * enrgy"}, "no label 'enrgy'"),
        ([run(0, pid=16)], {"flux": "atmospheric"}, "zero for every event"),
        ([run(0), run(1, generation_margin_m=0.0)], {"flux": 2}, "different volumes"),
        ([labelled_events(5)], {"flux": 2}, "no simulation's weights"),
        ([labelled_events(5, OneWeight=np.ones(5))], {"flux": 2, "weights": "weight"}, "already holds a flux"),
    ],
)
def test_weights_without_meaning_are_refused(parts, options, message):
    with pytest.raises(NeptuneError, match=message):
        event_weights(Truth(Events.concatenate(parts)), **options)


def test_simulated_runs_count_once_after_convert_noise_and_split(tmp_path, cli, capsys):
    def flux_rate(events):
        return events.label("weight") * 1e-18 * (events.label("energy") / 1e5) ** -2.5

    for seed in (1, 2):
        settings = ("--kind", "cascade", "--events", 30, "--max_energy", 3e3, "--min_energy", 1e3, "--workers", 1)
        cli("simulate", *settings, "--seed", seed, "--out", tmp_path / f"runs/{seed}")
    cli("noise", tmp_path / "runs/1", "--rate_hz", 100, "--out", tmp_path / "noisy")
    cli("convert", tmp_path / "runs", tmp_path / "noisy", "--out", tmp_path / "all")
    alone = [open_data(tmp_path / f"runs/{seed}").read() for seed in (1, 2)]
    tested = [open_data(tmp_path / f"runs/{seed}", ReadOptions(split="train")).read() for seed in (1, 2)]
    joined = event_weights(Truth(open_data(tmp_path / "runs")), flux=2.5)
    assert joined.rate_hz == pytest.approx(np.mean([flux_rate(part).sum() for part in alone]), abs=0, rel=1e-9)
    table = calibrated_predictions(open_data(tmp_path / "all").read()).select(range(5))
    pq.write_table(table, tmp_path / "all.parquet")
    cli("evaluate", tmp_path / "all", tmp_path / "all.parquet", "--flux", 2.5, "--split", "train")
    rate_hz = np.mean([flux_rate(part).sum() for part in tested])
    assert f"2 runs count as one; these events have a rate of {rate_hz:.3g} Hz" in capsys.readouterr().out

    # The label alone holds no flux, and must not be used as it is.
    table = calibrated_predictions(alone[0]).select(range(5))
    expected = evaluate(
        replace(alone[0], labels=with_columns(alone[0].labels, mine=flux_rate(alone[0]))), table, weights="mine"
    )
    found = evaluate(alone[0], table, weights="weight")
    assert found.flux == "E^-2.5"
    assert found["direction"].metrics["mean_deg"].value == pytest.approx(
        expected["direction"].metrics["mean_deg"].value
    )
    pq.write_table(table, tmp_path / "one.parquet")
    cli("evaluate", tmp_path / "runs/1", tmp_path / "one.parquet")
    assert "--flux 2.5" in capsys.readouterr().err
