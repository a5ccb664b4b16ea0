"""Predictions as other programs write them, in folders, and inside the events' own files."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from labelled import calibrated_predictions, labelled_events, with_columns
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from neptune.errors import NeptuneError
from neptune.evaluation.figures import confusion_figure
from neptune.evaluation.metrics import evaluate, evaluate_file_fits
from neptune.events import write_store
from neptune.events.predictions import write_predictions
from neptune.readers import ReadOptions, open_data
from toy import toy_events

ANGLES = ["zenith", "azimuth", "angular_error_68"]
VECTOR = ["dir_x", "dir_y", "dir_z"]


@pytest.fixture(scope="module")
def events():
    return labelled_events(120)


@pytest.fixture(scope="module")
def table(events):
    ours = calibrated_predictions(events).select(["event_id", *ANGLES, "energy"])
    return with_columns(ours, status=["ok"] * 110 + ["gave_up"] * 10)


def values(result):
    return {(task, name): v.value for task, scored in result.tasks.items() for name, v in scored.metrics.items()}


def in_degrees(table, names=ANGLES):
    return with_columns(table, **{name: np.degrees(table[name]) for name in names})


def printed_methods(capsys):
    return next(line for line in capsys.readouterr().out.splitlines() if line.startswith("    ")).split()


@pytest.mark.parametrize(
    "saved",
    [
        in_degrees,
        lambda t: in_degrees(t, ["azimuth"]).rename_columns({"azimuth": "Azimuth [deg]", "zenith": "zenith_rad"}),
        lambda t: in_degrees(t, ANGLES[2:]).rename_columns({"angular_error_68": "angular_error_68_deg"}),
        lambda t: t.rename_columns([name.upper().replace("_", " ") for name in t.column_names]),
        lambda t: with_columns(t, status=["OK", " Ok. ", "Success", None, "poor_fit"] * 22 + ["FAILED"] * 10),
        lambda t: with_columns(t, status=[True] * 110 + [False] * 10),
        lambda t: t.to_pandas().set_index("event_id"),
        lambda t: t.to_pydict(),
        # GraphNeT's form, with the truth beside the answers.
        lambda t: with_columns(
            t.rename_columns({"event_id": "event_no"} | {n: f"{n}_pred" for n in ("zenith", "azimuth", "energy")}),
            energy=labelled_events(120).label("energy"),
            vertex_z=labelled_events(120).label("vertex_z"),
        ),
    ],
)
def test_another_programs_table_gives_the_same_scores(events, table, saved):
    assert values(evaluate(events, saved(table))) == pytest.approx(values(evaluate(events, table)))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda t: in_degrees(t, ["azimuth"]), "only its azimuth looks like degrees"),
        (lambda t: in_degrees(t, ANGLES[2:]), "angular_error_68_deg"),
        (lambda t: with_columns(t, status=[0] * 120), "status is never 'ok'"),
        (lambda t: with_columns(t, energy=["12 GeV"] * 120), "12 GeV"),
        (lambda t: with_columns(t, Zenith=t["zenith"]), "two columns named 'zenith'"),
    ],
)
def test_an_ambiguous_table_is_refused(events, table, saved, message):
    with pytest.raises(NeptuneError, match=message):
        evaluate(events, saved(table))


def test_marks_for_no_answer_are_failures_and_no_degrees(events, table):
    marked = {name: np.where(np.arange(120) < 50, 999.0, table[name]) for name in ANGLES[:2]}
    assert evaluate(events, with_columns(table, **marked))["direction"].failed == 60


def test_every_format_gives_the_same_scores(events, table, tmp_path):
    store = write_store(tmp_path / "store", [events], {})
    names = ["ours.parquet", "ours.csv", "ours.db", "ours.h5"]
    for name in names:
        write_predictions(tmp_path / name, store, lambda chunk: table)
    frame = in_degrees(table).to_pandas().rename(columns=str.title)
    (tmp_path / "theirs.csv").write_text("My fit\n" + frame.to_csv(sep=";", decimal=","))
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as database:
        frame.to_sql("results", database, index=False)
    expected = values(evaluate(events, table))
    for name in [*names, "theirs.csv", "theirs.db"]:
        assert values(evaluate(store, tmp_path / name)) == pytest.approx(expected), name


def test_a_folder_is_one_method_in_parts_or_else_several(events, table, tmp_path, cli, capsys):
    store = write_store(tmp_path / "store", [events], {})
    for folder, parts in {"shards": (table[50:], table[:50]), "methods": (table, table)}.items():
        (tmp_path / folder).mkdir()
        pq.write_table(parts[0], tmp_path / folder / "a.parquet")
        pyarrow.csv.write_csv(parts[1], tmp_path / folder / "b.csv")
    assert values(evaluate(store, tmp_path / "shards")) == pytest.approx(values(evaluate(events, table)))
    cli("evaluate", store.path, tmp_path / "shards", tmp_path / "methods")
    assert printed_methods(capsys) == ["shards", "a", "b"]


@pytest.mark.parametrize("ids_repeat", [False, True])
def test_a_split_of_a_folder_of_stores_takes_the_predictions_of_all(ids_repeat, tmp_path, cli, capsys):
    for seed in (0, 1):
        part = replace(toy_events(40, seed), event_id=np.arange(40) + 40 * seed * (not ids_repeat))
        write_store(tmp_path / f"stores/{seed}", [part], {})
    cli("fit", tmp_path / "stores", "--method", "linefit", "--out", tmp_path / "line.parquet")
    cli("evaluate", tmp_path / "stores", tmp_path / "line.parquet", "--split", "test")
    count = len(open_data(tmp_path / "stores", ReadOptions(split="test")))
    together = capsys.readouterr().out
    assert 0 < count < 20 and together.startswith(f"{count} events of")
    # As a job array makes them, one file for each store.
    for seed in (0, 1):
        cli("fit", tmp_path / f"stores/{seed}", "--method", "linefit", "--out", tmp_path / f"line/{1 - seed}.parquet")
    cli("evaluate", tmp_path / "stores", tmp_path / "line", "--split", "test")
    assert capsys.readouterr().out == together


def test_events_are_known_by_content_and_not_by_name(tmp_path, cli, refusal, capsys):
    for seed in (1, 2):
        events = toy_events(12, seed)
        hits = {"event_id": events.event_index} | {name: getattr(events, name) for name in ("x", "y", "z", "t")}
        hits |= {name: events.label(name)[events.event_index] for name in VECTOR}
        (tmp_path / f"r{seed}").mkdir()
        pq.write_table(pa.table(hits), tmp_path / f"r{seed}/events.parquet")
    cli("fit", tmp_path / "r1/events.parquet", "--method", "linefit", "--out", line := tmp_path / "line.parquet")
    assert "for other events" in refusal("evaluate", tmp_path / "r2/events.parquet", line)
    cli("evaluate", shutil.move(tmp_path / "r1/events.parquet", tmp_path / "renamed.parquet"), line)
    assert "0 of 12" in capsys.readouterr().out


def test_fits_in_the_file_are_scored_like_predictions(events, tmp_path, cli, refusal, capsys):
    theirs = calibrated_predictions(events, scale=2).select(["event_id", *VECTOR, "angular_error_68", "energy"])
    lost = np.arange(120) < 7
    theirs = with_columns(theirs, **{name: pa.array(theirs[name].to_numpy(), mask=lost) for name in VECTOR})
    labels = {f"fit_spline_mpe_{name}": theirs[name] for name in theirs.column_names[1:]}
    labels |= {"fit_retro_energy": theirs["energy"], "fit_none_energy": pa.nulls(120, pa.float64())}
    store = write_store(tmp_path / "store", [replace(events, labels=with_columns(events.labels, **labels))], {})
    spline, retro = evaluate_file_fits(store, weights="weight")
    assert values(spline) == values(evaluate(events, theirs, weights="weight"))
    assert (spline.name, spline["direction"].failed, list(retro.tasks)) == ("spline_mpe", 7, ["energy"])

    pq.write_table(theirs, ours := tmp_path / "ours.parquet")
    for arguments, names in [((), ["spline_mpe"]), ((ours,), ["ours", "spline_mpe"])]:
        cli("evaluate", store.path, *arguments)
        assert printed_methods(capsys) == names
    assert "No predictions were given" in refusal("evaluate", store.path, "--file_fits", "false")


def test_the_muons_direction_is_scored_against_the_muons(events):
    muons = labelled_events(120, seed=5)
    answers = calibrated_predictions(muons).select([*VECTOR, "angular_error_68"])
    both = replace(events, labels=with_columns(events.labels, **{f"muon_{n}": muons.labels[n] for n in VECTOR}))
    table = calibrated_predictions(events).select(["event_id", *VECTOR])
    result = evaluate(both, with_columns(table, **{f"muon_{name}": answers[name] for name in answers.column_names}))
    expected = evaluate(muons, with_columns(answers, event_id=muons.event_id))
    assert list(result.tasks) == ["direction", "muon_direction"] and not result.notes
    assert result["muon_direction"].metrics == expected["direction"].metrics


def test_topology_is_scored_as_a_choice_among_classes():
    rng, names = np.random.default_rng(0), np.array(["cascade", "starting_track", "track", "noise"])
    true = rng.choice(3, 150, p=[0.6, 0.3, 0.1])
    scores = rng.random((150, 4)) + 0.4 * np.eye(4)[true]
    events = labelled_events(150, topology=names[true])
    table = {"event_id": events.event_id} | {f"topology_score_{n}": scores[:, i] for i, n in enumerate(names)}
    result = evaluate(events, table)
    assert list(result.tasks) == ["topology", *(f"topology={name}" for name in names[:3])]
    found = scores.argmax(axis=1)
    assert values(result)["topology", "accuracy"] == pytest.approx(accuracy_score(true, found))
    with pytest.warns(UserWarning, match="classes not in y_true"):
        assert values(result)["topology", "balanced_accuracy"] == pytest.approx(balanced_accuracy_score(true, found))
    named = evaluate(events, {"event_id": events.event_id, "topology": np.char.upper(names[found])})
    assert named["topology"].metrics == result["topology"].metrics
    drawn = confusion_figure(result, "topology").axes[0].images[0].get_array()
    assert drawn[0, 0] == pytest.approx(np.mean(found[true == 0] == 0))
