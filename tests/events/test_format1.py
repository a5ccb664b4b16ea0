"""Files that the released version wrote must open whole, and give the answers that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import neptune
from neptune.events import EventStore
from neptune.events.columns import directions
from neptune.events.mapped import MappedEvents
from neptune.outputs import check_file, check_folder


@pytest.fixture(scope="module", params=["fixtures", "shared"])
def released(request, tmp_path_factory):
    if request.param == "shared":
        return request.getfixturevalue("shared") / "released"
    folder = tmp_path_factory.mktemp("format1")
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format1/files.tar.xz", folder, filter="data")
    return folder


def degrees_between(first, second):
    a, b = directions(first), directions(second)
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), (a * b).sum(axis=1)))


@pytest.mark.parametrize("name", ["store", "sea"])
def test_a_store_opens_whole(released, name):
    store, table = EventStore.open(released / name), pq.read_table(released / name)
    manifest = json.loads((released / name / "_store.json").read_text())
    assert manifest["format_version"] == 1 and store.provenance == manifest["provenance"]
    assert store.detector.to_json().items() >= manifest["detector"].items()
    mapped = MappedEvents(store, tuple(store.label_names)).take(np.arange(len(store)))
    for events in (store.read(), mapped):
        for column in ("x", "y", "z", "t", "charge", "sensor"):
            np.testing.assert_array_equal(getattr(events, column), np.concatenate(table[column].to_numpy()))
        np.testing.assert_array_equal(events.time_offset, table["time_offset"])
        assert events.label_table() == table.drop_columns(["time_offset", "x", "y", "z", "t", "charge", "sensor"])


def test_a_store_keeps_its_splits_also_when_renumbered(released, tmp_path):
    shutil.copytree(released / "store", tmp_path / "copy")
    for split, ids in json.loads((released / "answers/splits.json").read_text()).items():
        assert neptune.read_events(released / "store", split=split).event_id.tolist() == ids
        twice = neptune.read_events([tmp_path / "copy", released / "store"], split=split)
        assert twice.labels["source_event_id"].to_pylist() == ids * 2


def test_an_encoder_gives_its_embeddings(released):
    found = neptune.load_model(released / "encoder").embed(neptune.read_events(released / "store"))
    np.testing.assert_allclose(found, np.load(released / "answers/encoder.npy"), atol=5e-3)


@pytest.mark.parametrize("model", ["expanded", "hexcnn", "expanded.onnx"])
def test_a_model_gives_its_predictions(released, model, cli, tmp_path):
    if model.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    cli("predict", released / model, released / "store", "--out", tmp_path / "found.parquet")
    found, expected = map(pq.read_table, (tmp_path / "found.parquet", released / f"answers/{model}.parquet"))
    numbers = [field.name for field in expected.schema if field.type == "double"]
    assert found.select(expected.drop_columns(numbers).column_names) == expected.drop_columns(numbers)
    # For hits in one plane, the stored answers hold rounding that the released code magnified: by itself it moves
    # them by 0.26° from one batch size or CPU to another. Those must agree to a twentieth of their error.
    events = neptune.read_events(released / "store")
    thickness = np.array([np.linalg.eigvalsh(np.cov(event.x, event.y))[0] for event in events])
    firm = (thickness > 1) | (model == "hexcnn")
    allowed = np.where(firm, 0.05, np.degrees(expected["angular_error_68"]) / 20)
    assert firm.mean() > 0.8 and (degrees_between(found, expected) < allowed).all()
    for name in set(numbers) - {"azimuth"}:
        np.testing.assert_allclose(found[name].filter(firm), expected[name].filter(firm), 5e-3, 2e-3, err_msg=name)


def test_tables_still_fit_tracks(released, cli, tmp_path):
    """A better fit may differ from the stored one, but may not be much further from the truth."""
    stored = pq.read_table(released / "answers/track-fit.parquet")
    data = (released / "sea", "--select", f"event_id in {stored['event_id'].to_pylist()}")
    cli("fit", *data, "--method", "track", "--tables", released / "tables", "--out", tmp_path / "found.parquet")
    truth = pq.read_table(released / "sea").slice(0, len(stored))
    found, before = (degrees_between(table, truth) for table in (pq.read_table(tmp_path / "found.parquet"), stored))
    # Half of these dim tracks are lost either way, so a median would jump with one of them.
    assert np.count_nonzero(found < 5) >= np.count_nonzero(before < 5) - 1 > 3


def test_released_outputs_may_be_overwritten(released):
    for name, marker in {"store": "_store.json", "expanded": "model.safetensors", "tables": "tables.json"}.items():
        check_folder(released / name, True, marker)
        with pytest.raises(neptune.NeptuneError, match="Pass --overwrite"):
            check_folder(released / name, False, marker)
    for name in ("expanded.onnx", "answers/hexcnn.parquet", "answers/track-fit.parquet"):
        with pytest.raises(neptune.NeptuneError, match="Pass --overwrite"):
            check_file(released / name, False)
