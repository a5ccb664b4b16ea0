import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from labelled import calibrated_predictions, labelled_events, with_columns
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from neptune.errors import NeptuneError
from neptune.evaluation.metrics import evaluate
from neptune.evaluation.predictions import method_names
from neptune.evaluation.statistics import Estimate, Ranking, Selection, bootstrap
from neptune.events import write_store

DIRECTION = ["event_id", "dir_x", "dir_y", "dir_z"]


@pytest.fixture(scope="module")
def events():
    return labelled_events(400)


@pytest.fixture(scope="module")
def table(events):
    return calibrated_predictions(events)


def angles_deg(events, table):
    return np.degrees(np.arccos(sum(events.label(name) * table[name].to_numpy() for name in DIRECTION[1:])))


def values(result):
    return {name: estimate.value for name, estimate in result.metrics.items()}


@pytest.mark.parametrize("seed", range(20))
def test_weighted_quantiles_equal_those_of_repeated_values(seed):
    rng = np.random.default_rng(seed)
    data, counts = rng.integers(0, 12, 15).astype(float), rng.integers(0, 4, 15)
    levels = (0.16, 0.25, 0.5, 0.75)
    ours = np.concatenate(Ranking(data).quantiles(0.1 * counts[None], *levels))
    np.testing.assert_array_equal(ours, np.quantile(np.repeat(data, counts), levels, method="averaged_inverted_cdf"))


def test_areas_equal_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    positive = rng.random(300) < 0.2
    score, weights = (positive + rng.normal(size=300)).round(1), rng.integers(0, 5, 300) * 0.3
    pr_auc, roc_auc = Selection(score, positive).areas(weights[None])
    assert pr_auc[0] == pytest.approx(average_precision_score(positive, score, sample_weight=weights))
    assert roc_auc[0] == pytest.approx(roc_auc_score(positive, score, sample_weight=weights))


def test_bootstrap_error_of_a_median_is_the_textbook_one():
    ranking = Ranking(stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    estimate = bootstrap(lambda weights: {"median": ranking.quantiles(weights, 0.5)[0]}, np.ones(2000), 400)["median"]
    assert estimate.error == pytest.approx(np.sqrt(np.pi / 2 / 2000), rel=0.12)


def test_estimates_print_to_the_precision_of_their_error():
    cases = [(1.23456, 0.0432), (1234.5, 120), (180, 0), (np.inf, np.nan), (np.nan, np.nan)]
    assert [str(Estimate(*case)) for case in cases] == ["1.235 ± 0.043", "1,234 ± 120", "180", "∞", "n/a"]


def test_metrics_equal_direct_computation_whatever_the_row_order(events, table):
    result = evaluate(events, table.take(np.random.default_rng(0).permutation(len(table))))
    assert list(result.tasks) == [
        "direction",
        "vertex",
        "energy",
        "vertex_x",
        "vertex_y",
        "vertex_z",
        "is_double_cascade",
    ]
    assert not result.notes

    angles, true, guess = angles_deg(events, table), events.label("energy"), table["energy"].to_numpy()
    direction, energy, classes = (values(result[name]) for name in ("direction", "energy", "is_double_cascade"))
    assert direction["median_deg"] == pytest.approx(np.median(angles))
    assert direction["coverage_68"] == np.mean(angles <= np.degrees(table["angular_error_68"].to_numpy()))
    for part, low in zip(result["direction"].by_decade, (1e2, 1e3, 1e4, 1e5), strict=True):
        assert part.metrics["median_deg"].value == pytest.approx(np.median(angles[(true >= low) & (true < 10 * low)]))

    q16, q84 = np.quantile(guess / true, [0.16, 0.84], method="averaged_inverted_cdf")
    assert energy["resolution"] == pytest.approx((q84 - q16) / 2)
    assert energy["bias"] == pytest.approx(np.median(guess / true) - 1)
    assert energy["pearson"] == pytest.approx(stats.pearsonr(np.log(true), np.log(guess)).statistic)
    assert energy["spearman"] == pytest.approx(stats.spearmanr(true, guess).statistic)
    lower, upper = table["energy_lower"].to_numpy(), table["energy_upper"].to_numpy()
    inside = (lower <= true) & (true <= upper)
    assert energy["coverage_68"] == inside.mean()
    fifths = inside[np.argsort(upper / lower)].reshape(5, -1).mean(axis=1)
    np.testing.assert_allclose([part.metrics["coverage_68"].value for part in result["energy"].by_error], fifths)

    positive = events.label("is_double_cascade")
    assert classes["pr_auc"] == pytest.approx(average_precision_score(positive, table["score"].to_numpy()))
    assert classes["charge_pr_auc"] == pytest.approx(average_precision_score(positive, events.total_charge))
    offset = [events.label(f"vertex_{axis}") - table[f"vertex_{axis}"].to_numpy() for axis in "xyz"]
    assert values(result["vertex"])["median_m"] == pytest.approx(np.median(np.linalg.norm(offset, axis=0)))


def test_weighting_equals_repeating_events():
    counts = np.random.default_rng(0).integers(0, 4, 150)
    events = labelled_events(150, weight=counts)
    table = calibrated_predictions(events).drop_columns(["vertex_x", "vertex_y", "vertex_x_sigma", "vertex_y_sigma"])
    rows = np.repeat(np.arange(150), counts)
    repeated = events[rows]
    repeated.event_id[:] = np.arange(len(rows))
    expected = evaluate(repeated, with_columns(table.take(rows), event_id=repeated.event_id))
    weighted = evaluate(events, table, weights="weight")
    for name in expected.tasks:
        assert values(weighted[name]) == pytest.approx(values(expected[name]))
    assert values(evaluate(events, table)["direction"]) != pytest.approx(values(expected["direction"]))


def test_right_uncertainties_give_unit_pulls_and_halved_ones_do_not():
    events = labelled_events(6000)
    names = [*DIRECTION, "angular_error_68", "energy", "energy_sigma", "energy_lower", "energy_upper", "vertex_z"]
    table = calibrated_predictions(events)
    result = evaluate(events, with_columns(table.select(names), vertex_z_sigma=table["vertex_z_sigma"].to_numpy() / 2))
    for name in ("direction", "energy"):
        curves = result[name].curves
        np.testing.assert_allclose(curves["coverage"], curves["stated_coverage"], atol=0.025)
    assert values(result["energy"])["pull_std"] == pytest.approx(1, abs=0.03)
    assert values(result["energy"])["pull_mean"] == pytest.approx(0, abs=0.04)
    assert values(result["vertex_z"])["pull_std"] == pytest.approx(2, abs=0.06)
    assert values(result["vertex_z"])["coverage_68"] == pytest.approx(0.383, abs=0.02)


def test_dropping_hard_events_never_improves_a_method(events, table):
    angles = angles_deg(events, table)
    hard = angles > np.quantile(angles, 0.8)
    honest = evaluate(events, table)
    picky = evaluate(events, with_columns(table, status=np.where(hard, "gave_up", "ok")))
    assert picky.statuses == {"ok": 320, "gave_up": 80}
    assert picky["direction"].failed == 80
    assert values(picky["direction"])["median_deg"] == values(honest["direction"])["median_deg"]
    assert values(picky["direction"])["mean_deg"] == pytest.approx(np.where(hard, 180, angles).mean())
    ratio = table["energy"].to_numpy() / events.label("energy")
    padded = np.concatenate([ratio[~hard], [-1e9, 1e9] * 40])
    q16, q84 = np.quantile(padded, [0.16, 0.84], method="averaged_inverted_cdf")
    assert values(picky["energy"])["resolution"] == pytest.approx((q84 - q16) / 2)
    positive, score = events.label("is_double_cascade"), np.where(hard, -1, table["score"].to_numpy())
    assert values(picky["is_double_cascade"])["pr_auc"] == pytest.approx(average_precision_score(positive, score))

    left_out = evaluate(events, table.filter(~hard), missing_as_failed=True)
    assert left_out.statuses["missing"] == 80
    assert values(left_out["energy"]) == values(picky["energy"])


def test_null_nan_and_zero_answers_are_failures(events, table):
    broken = {name: table[name].to_pylist() for name in DIRECTION[1:]}
    for name, column in broken.items():
        column[:3] = [None, np.nan if name == "dir_x" else 0.5, 0.0]
    assert evaluate(events, with_columns(table.select(DIRECTION), **broken))["direction"].failed == 3


def test_angles_alone_and_named_scores_are_understood(events, table):
    other = table.select(["event_id", "zenith", "azimuth"])
    other = with_columns(
        other, score=np.zeros(len(table)), is_double_cascade_score=table["score"], fit_speed=table["score"]
    )
    result = evaluate(events, other)
    assert list(result.tasks) == ["direction", "is_double_cascade"]
    assert values(result["direction"])["median_deg"] == pytest.approx(np.median(angles_deg(events, table)))
    assert values(result["is_double_cascade"])["roc_auc"] > 0.9


def test_suspicious_results_get_a_note(events, table):
    flipped = with_columns(table.select(DIRECTION), **{name: -table[name].to_numpy() for name in DIRECTION[1:]})
    assert "point against the labels" in evaluate(events, flipped).notes[0]
    shuffled = with_columns(table.select(DIRECTION), event_id=np.roll(events.event_id, 1))
    assert "better than chance" in evaluate(events, shuffled).notes[0]
    in_tev = pa.table({"event_id": events.event_id, "energy": events.label("energy") / 1000})
    assert "0.001 times the truth" in evaluate(events, in_tev).notes[0]
    unknown = with_columns(table.select(DIRECTION), inelasticity=np.ones(len(table)))
    assert evaluate(events, unknown).notes == ["Not scored, since the data has no such labels: inelasticity."]


def test_events_without_a_label_are_counted_out_loud():
    events = labelled_events(50, length=np.where(np.arange(50) < 20, np.nan, np.arange(50.0)))
    result = evaluate(events, pa.table({"event_id": events.event_id, "length": np.arange(50.0) + 2}))
    assert (result["length"].events, values(result["length"])["bias"]) == (30, 2)
    assert "20 of 50 events have no label" in result.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: with_columns(t, event_id=t["event_id"].to_numpy() + 1), "for other events than"),
        (lambda t: pa.concat_tables([t, t[:1]]), "duplicate event ids"),
        (lambda t: t[5:], "no row for 5 of the 400"),
        (lambda t: t.drop_columns("event_id"), "no column 'event_id'"),
        (lambda t: with_columns(t, event_id=t["event_id"].to_numpy() + 0.5), "not a whole number"),
        (lambda t: pa.table({"event_id": t["event_id"], "length": t["score"]}), "predicts length, but no event"),
        (lambda t: pa.table({"event_id": t["event_id"], "energy_score": t["score"]}), "must be 0 or 1"),
        (lambda t: t.select(["event_id"]), "predicts nothing"),
    ],
)
def test_predictions_that_cannot_be_scored_are_refused(events, table, change, message):
    with pytest.raises(NeptuneError, match=message):
        evaluate(events, change(table))


def test_equal_ids_from_another_source_are_refused():
    events = labelled_events(5, source_file=["a.db"] * 5)
    with pytest.raises(NeptuneError, match=r"'b\.db' in the predictions and 'a\.db' in the data"):
        evaluate(events, with_columns(calibrated_predictions(events), source_file=["b.db"] * 5))


def test_a_selection_takes_the_predictions_of_the_whole_store(events, table, tmp_path):
    keep = events.label("energy") > 1e4
    result = evaluate(write_store(tmp_path / "store", [events], {}).select(keep), table.select(DIRECTION))
    assert values(result["direction"])["median_deg"] == pytest.approx(np.median(angles_deg(events, table)[keep]))


def test_method_names_differ():
    assert method_names(["a/x.parquet", "a/y.parquet"]) == ["x", "y"]
    assert method_names(["a/x.parquet", "b/x.parquet"]) == ["a/x", "b/x"]
    assert len(set(method_names(["x.parquet", "x.csv"]))) == 2


def test_command(events, table, tmp_path, cli, refusal, capsys):
    store, out = tmp_path / "store", tmp_path / "report"
    write_store(store, [events], {})
    pq.write_table(table.select(DIRECTION), tmp_path / "ours.parquet")
    pyarrow.csv.write_csv(table.select(["event_id", "zenith", "azimuth"]), tmp_path / "[bold]theirs.csv")
    command = ("evaluate", store, tmp_path / "ours.parquet", tmp_path / "[bold]theirs.csv")
    cli(*command, "--out", out)
    printed = capsys.readouterr()
    assert "unweighted" in printed.out and "[bold]theirs" in printed.out and "--weights weight" in printed.err
    for method in json.loads((out / "evaluation.json").read_text())["methods"]:
        median = method["tasks"]["direction"]["metrics"]["median_deg"]["value"]
        assert median == pytest.approx(np.median(angles_deg(events, table)))

    cli(*command, "--weights", "weight")
    assert "direction (weighted)" in capsys.readouterr().out
    assert "--overwrite" in refusal(*command, "--out", out)
    assert "no label 'wieght'" in refusal(*command, "--weights", "wieght")
    assert "negative" in refusal(*command, "--weights", "dir_x")
    assert "does not exist" in refusal("evaluate", store, tmp_path / "absent.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "ours.parquet").read_bytes()[:500])
    assert "cut.parquet" in refusal("evaluate", store, tmp_path / "cut.parquet")


def test_each_class_of_a_label_is_scored_against_the_others():
    flavour = np.array([12, 14, 16] * 20)
    events = labelled_events(60, pid=flavour)
    scores = {f"pid_score_{pid}": np.random.default_rng(pid).random(60) + 0.5 * (flavour == pid) for pid in (12, 14)}
    result = evaluate(events, pa.table({"event_id": events.event_id} | scores))
    assert list(result.tasks) == ["pid=12", "pid=14"]
    assert values(result["pid=14"])["roc_auc"] == pytest.approx(roc_auc_score(flavour == 14, scores["pid_score_14"]))


def test_bounds_that_are_symmetric_in_the_logarithm_give_pulls_in_it():
    pulls = np.random.default_rng(0).normal(size=100)
    events = labelled_events(100, length=np.linspace(1, 900, 100))
    guess = events.label("length") * 2**pulls
    table = pa.table(
        {"event_id": events.event_id, "length": guess, "length_lower": guess / 2, "length_upper": guess * 2}
    )
    assert values(evaluate(events, table)["length"])["pull_std"] == pytest.approx(pulls.std())


def test_a_selection_from_a_foreign_file_takes_the_predictions_of_all_of_it(shared, tmp_path, cli, capsys):
    data = shared / "data/graphnet/prometheus_raw/22980001_photons.parquet"
    cli("fit", data, "--method", "linefit", "--out", tmp_path / "line.parquet")
    cli("evaluate", data, tmp_path / "line.parquet", "--select", "num_hits < 5")
    assert "2 of 5" in capsys.readouterr().out
