"""Summaries, the noise rate, dead modules, the direction check and the comparison."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from neptune.errors import NeptuneError
from neptune.evaluation.comparison import EMBEDDINGS, OUTPUTS, SUMMARIES, compare
from neptune.evaluation.comparison.forest import assign_folds, forest_test
from neptune.evaluation.dead_modules import dead_from_occupancy, find_dead_modules
from neptune.evaluation.inspection import inspect
from neptune.evaluation.inspection.convention import check_directions
from neptune.evaluation.inspection.survey import survey
from neptune.evaluation.noise_rate import estimate_noise_rate
from neptune.evaluation.summaries import hit_summaries
from neptune.events import Detector, Events, EventStore, write_store
from neptune.events.columns import directions
from neptune.events.detector import builtin_icecube
from neptune.events.frames import arrival_angles
from neptune.events.predictions import prediction_table
from neptune.events.ragged import offsets_from_counts
from neptune.readers import read_events
from neptune.shifts.hits import edit_hits
from neptune.shifts.noise import add_noise
from neptune.shifts.noise_meter import ISOLATION_M, NoiseMeter
from toy import toy_events


@pytest.fixture(scope="module")
def first():
    return toy_events(600, seed=1)


@pytest.fixture(scope="module")
def second():
    return toy_events(600, seed=2)


def small_detector(pmts=1):
    """25 strings of 8 modules."""
    string, module, pmt = np.mgrid[:25, :8, :pmts].reshape(3, -1)
    positions = np.column_stack([string // 5 * 60, string % 5 * 60, module * 30])
    return Detector.from_sensors("small", positions, string, module, pmt, medium="water")


def pure_noise(detector, count, rate_hz, window_ns, burst=1):
    rng = np.random.default_rng(0)
    bursts = rng.poisson(rate_hz / burst * window_ns * 1e-9 * detector.num_modules, count)
    sensor = rng.integers(len(detector), size=bursts.sum()).repeat(burst)
    time = rng.uniform(0, window_ns, bursts.sum()).repeat(burst) + rng.exponential(100, len(sensor))
    return Events.from_hits(detector, offsets_from_counts(bursts * burst), sensor, time)


def without_modules(events, rows):
    return edit_hits(events, t=np.where(np.isin(events.detector.module_index[events.sensor], rows), np.nan, events.t))


def test_summaries_equal_a_loop_over_events(first):
    events = Events.concatenate([first[:5], without_modules(first[5], np.arange(5160)), first[6:8]])
    summaries = hit_summaries(events)
    assert summaries["num_modules"][5] == 0 and np.isnan(summaries["time_lead"][5])
    for index in (0, 4, 6, 7):
        event = events[index]
        charge, z = event.charge.astype(float), event.z.astype(float)
        center = np.average(z, weights=charge)
        expected = {
            "num_modules": len(set(event.sensor)),
            "num_strings": len(set(event.detector.string[event.sensor])),
            "brightest_share": np.bincount(event.sensor, charge).max() / charge.sum(),
            "center_z": center,
            "spread_z": np.sqrt(np.average((z - center) ** 2, weights=charge)),
            "time_lead": float(np.quantile(event.t, 0.5, weights=charge, method="inverted_cdf")),
            "duration": event.t.max(),
        }
        assert {name: summaries[name][index] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_isolated_hits_equal_brute_force(first):
    events = add_noise(first[:20], 2000)
    for index, count in enumerate(NoiseMeter(events.detector).add(events)):
        event = events[index]
        positions, time = event.detector.positions[event.sensor], event.t // 50 * 50
        since = time[:, None] - time
        squared = ((positions[:, None] - positions) ** 2).sum(axis=-1) + (since * np.where(since > 0, 0.05, 0.22)) ** 2
        squared[event.sensor[:, None] == event.sensor] = np.inf
        assert count == np.count_nonzero(squared.min(axis=1) > ISOLATION_M**2) > 0


@pytest.mark.parametrize(("rate_hz", "window"), [(100, "readout"), (100, "paper"), (1000, "readout")])
def test_added_noise_is_measured(first, rate_hz, window):
    estimate = estimate_noise_rate(add_noise(first, rate_hz, window=window))
    assert estimate.value == pytest.approx(rate_hz, rel=0.2)
    assert abs(estimate.value - rate_hz) < 3 * estimate.error < 0.3 * rate_hz


def test_clean_events_have_no_noise(first):
    assert estimate_noise_rate(first).value < 2
    assert np.isnan(estimate_noise_rate(first[:0]).value)


@pytest.mark.parametrize(("pmts", "rate_hz", "burst"), [(31, 200_000, 1), (1, 20_000, 4)])
def test_rate_is_per_module_at_sea_water_rates_and_in_bursts(pmts, rate_hz, burst):
    events = pure_noise(small_detector(pmts), 200 * burst, rate_hz, 10_000, burst)
    assert estimate_noise_rate(events).value == pytest.approx(rate_hz, rel=0.08)


def test_dead_modules_and_strings_are_found_and_do_not_lower_the_rate():
    events = pure_noise(small_detector(), 300, 20_000, 10_000)
    assert (len(find_dead_modules(events)), find_dead_modules(events).judged) == (0, 200)
    dead = [3, *range(48, 56), *range(96, 104), *range(160, 168), 199]
    found = survey(without_modules(events, dead))
    assert found.dead.rows.tolist() == dead
    assert found.dead.names[:2] == [(0, 3), (6, 0)]
    assert found.noise_hz.value == pytest.approx(20_000, rel=0.06)
    assert str(find_dead_modules(without_modules(events[:20], dead))) == "cannot tell"


def test_uneven_light_is_not_taken_for_dead_modules():
    detector, rng = builtin_icecube(), np.random.default_rng(0)
    expected = 3000 * np.exp(-np.linalg.norm(detector.positions - [46, -35, -300], axis=1) / 80)
    for scale in (0.1, 1, 30):
        assert len(dead_from_occupancy(detector, rng.poisson(scale * expected))) == 0


@pytest.mark.parametrize(
    ("signs", "fault"),
    [((1, 1, 1), None), ((-1, -1, -1), "reversed"), ((-1, -1, 1), "azimuth"), ((1, 1, -1), "zenith")],
)
def test_a_flipped_convention_is_named(first, signs, fault):
    events = first[:40]
    labels = {f"dir_{axis}": sign * events.label(f"dir_{axis}") for axis, sign in zip("xyz", signs, strict=True)}
    inspection = inspect(replace(events, labels=pa.table(labels)))
    if fault is None:
        assert (inspection.direction.verdict, inspection.warnings()) == ("agrees", [])
    else:
        assert inspection.direction.verdict == "contradicted" and fault in inspection.direction.fault
        assert "contradict" in inspection.warnings()[0]


@pytest.mark.parametrize("scramble", [np.degrees, np.negative, lambda azimuth: np.pi / 2 - azimuth])
def test_a_scrambled_azimuth_never_agrees(first, scramble):
    zenith, azimuth = arrival_angles(directions(first.labels))
    events = replace(first, labels=pa.table({"zenith": zenith, "azimuth": scramble(azimuth)}))
    assert inspect(events[:200]).direction.fault == "unrelated in azimuth"
    assert inspect(events[:20]).direction.verdict != "agrees"


def test_labels_of_other_events_do_not_agree_just_because_all_come_from_above():
    true = np.random.default_rng(0).normal(size=(500, 3)) - [0, 0, 2]
    true /= np.linalg.norm(true, axis=1, keepdims=True)
    assert check_directions(true, true, true).verdict == "agrees"
    shuffled = check_directions(np.roll(true, 1, axis=0), true, true)
    assert shuffled.mean_cosine > 0.5 and shuffled.verdict == "inconclusive"


def test_many_labels_are_read_in_few_passes(first, tmp_path, monkeypatch):
    labels = pa.table({f"label_{number}": np.arange(9.0) + number for number in range(2000)})
    store, reads = write_store(tmp_path / "store", [replace(first[:9], labels=labels)], {}), []
    monkeypatch.setattr(EventStore, "labels", lambda *args, read=EventStore.labels: reads.append(1) or read(*args))
    assert inspect(store).labels["label_1999"].quantiles == [1999, 2003, 2007]
    assert len(reads) < 5


def test_truth_never_tells_samples_apart(first):
    """A simulation knows which hits are signal, and real data does not."""
    data = replace(add_noise(first[:60], 600), labels=pa.table({}), extras={})
    is_signal = (np.arange(len(data.t)) % 3 == 0).astype(np.float32)
    simulation = replace(data, labels=first[:60].labels, extras={"is_signal": is_signal})
    comparison = compare(simulation, data)
    with_truth, without = (sample.survey for sample in comparison.samples)
    np.testing.assert_equal(with_truth.summaries, without.summaries)
    assert with_truth.noise_hz == without.noise_hz and not comparison.tests[SUMMARIES].differs


def test_uninformative_hits_seldom_contradict_anything():
    vectors = np.random.default_rng(0).normal(size=(300, 3, 20, 3))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    verdicts = [check_directions(*sample).verdict for sample in vectors]
    assert verdicts.count("contradicted") <= 4 and verdicts.count("inconclusive") > 230


def test_a_vertex_at_the_end_of_the_track_does_not_overrule_the_line_fit():
    labelled, blur = np.random.default_rng(0).normal(size=(2, 200, 3))
    labelled, fitted = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (labelled, labelled + blur))
    assert check_directions(labelled, fitted, -labelled).fault is None


def test_sampling_leaves_the_totals_exact(first, tmp_path):
    sample = survey(write_store(tmp_path / "store", [first], {}), max_events=50)
    np.testing.assert_array_equal(sample.num_hits, first.num_hits)
    np.testing.assert_array_equal(sample.summaries["num_hits"], first.num_hits[sample.rows])
    assert len(sample.rows) == 50 and sample.rows.max() > 400


def test_forest_finds_a_difference_that_no_histogram_shows():
    """The paper's own check: variables whose correlation alone differs."""
    rng = np.random.default_rng(0)
    is_second = np.arange(600) >= 300
    features = {name: rng.normal(size=600) for name in ("x", "y", "u", "v")}
    features["y"] = np.where(is_second, 0.9, -0.9) * features["x"] + np.sqrt(1 - 0.81) * features["y"]
    test = forest_test(features, is_second, assign_folds(np.arange(300), np.arange(300, 600), 0))
    assert test.differs and test.auc.value > 0.85
    assert {feature.name for feature in test.features[:2]} == {"x", "y"}
    assert all(abs(feature.auc.value - 0.5) < 0.07 for feature in test.features)


def test_two_seeds_cannot_be_told_apart(first, second):
    comparison = compare(first, second, max_events=300)
    auc = comparison.tests[SUMMARIES].auc
    assert abs(auc.value - 0.5) < auc.error < 0.08
    assert comparison.findings() == [f"The event summaries cannot be told apart: AUC {auc}."]


def test_a_sample_equals_itself(first):
    """Folds that parted twins would give an AUC far below 0.5."""
    assert compare(first[:100], first[:100]).tests[SUMMARIES].auc.value == pytest.approx(0.5)


def test_weights_undo_a_biased_draw(first, second):
    bright = second.label("energy") > 300
    keep = bright | (np.arange(600) % 6 == 0)
    biased = replace(second, labels=pa.table({"weight": np.where(bright, 1.0, 6.0)}))[keep]
    plain, weighted = (compare(first[:300], biased, weights=label).tests[SUMMARIES] for label in (None, "weight"))
    assert plain.differs and not weighted.differs
    with pytest.raises(NeptuneError, match="Neither"):
        compare(first, second, weights="weight")


class Centroid:
    """A model whose answers move with the file's frame and clock, as real ones do."""

    task = "vertex"

    def predict(self, events):
        depth = np.add.reduceat(events.z, events.offsets[:-1]) / events.num_hits
        return prediction_table(events, ["ok"] * len(events), {"vertex_z": depth, "vertex_t": events.time_offset})

    def embed(self, events):
        return np.column_stack([events.total_charge, events.num_hits])


def test_model_features_ignore_frame_and_clock_and_catch_a_real_shift(first, second):
    detector = first.detector
    lowered = Detector.from_sensors("low", detector.positions - [0, 0, 1948.07], detector.string, detector.module)
    part = second[:100]
    moved = Events.from_hits(lowered, part.offsets, part.sensor, part.time + 1e8, 10 * part.charge)
    tests = compare(first[:100], moved, model=Centroid()).tests
    assert not tests[OUTPUTS].differs
    assert tests[EMBEDDINGS].differs and tests[EMBEDDINGS].features[0].name == "embedding_0"
    assert tests[SUMMARIES].features[0].name == "total_charge"


def test_dead_modules_are_named_by_the_comparison():
    events = pure_noise(small_detector(), 300, 20_000, 10_000)
    findings = compare(events, without_modules(events, [3, 90]), names=("sim", "data"), max_events=40).findings()
    assert findings[1:] == [
        "data has dead modules that are live in sim: 2 in all. As (string, module): (0, 3), (11, 2)."
    ]


def test_command_detects_names_and_measures_100_hz(first, second, tmp_path, cli, refusal, capsys):
    write_store(tmp_path / "sim", [first], {})
    write_store(tmp_path / "data", [add_noise(second, 100)], {})
    cli("compare", tmp_path / "sim", tmp_path / "data", "--out", tmp_path / "out")
    assert "data has more noise" in capsys.readouterr().out
    result = json.loads((tmp_path / "out" / "compare.json").read_text())
    assert result["tests"][SUMMARIES]["auc"]["value"] > 0.95
    assert "isolated_hits" in [feature["name"] for feature in result["tests"][SUMMARIES]["features"][:3]]
    assert result["noise_difference_hz"]["value"] == pytest.approx(100, rel=0.2)
    assert "--overwrite" in refusal("compare", tmp_path / "sim", tmp_path / "data", "--out", tmp_path / "out")
    assert "the test needs 25" in refusal("compare", tmp_path / "sim", tmp_path / "data", "--select", "event_id < 9")


@pytest.mark.parametrize(
    ("path", "wrong", "verdict"),
    [
        ("graphnet/prometheus_raw/22980001_photons.parquet", "origin", "agrees"),
        # Five events of a few GeV show their zenith, but not their azimuth.
        ("graphnet/sqlite/oscNext_genie_level7_v02_first_5_frames.db", "travel", "inconclusive"),
    ],
)
def test_real_files_read_with_the_wrong_angles_are_flagged(shared, path, wrong, verdict):
    assert inspect(read_events(shared / "data" / path)).direction.verdict == verdict
    assert "contradict the direction labels" in inspect(read_events(shared / "data" / path, angles=wrong)).warnings()[0]


def test_command_takes_an_encoder_and_a_finetuned_model(first, second, tmp_path, cli, capsys):
    write_store(sim := tmp_path / "sim", [first[:40]], {})
    write_store(data := tmp_path / "data", [add_noise(second[:40], 3000)], {})
    training = ("--data", sim, "--preset", "tiny", "--steps", 2)
    cli("pretrain", *training, "--out", tmp_path / "encoder")
    cli("finetune", *training, "--task", "direction", "--out", tmp_path / "model")
    for model, has_outputs in (("encoder", False), ("model", True)):
        capsys.readouterr()
        cli("compare", sim, data, "--model", tmp_path / model)
        printed = capsys.readouterr().out
        assert "The model embeddings differ" in printed
        assert ("angular_error_68" in printed) == has_outputs
